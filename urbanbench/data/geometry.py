"""Regions' shapes, reduced to arrays so that training needs no geospatial library."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Geometry:
    """Where the regions are.

    Attributes:
        centroids: N × 2, in metres, in the local UTM zone.
        areas: N, in square metres.
        neighbours: K × 2 row numbers of the regions that share a boundary point, in both directions.
        geojson: The polygons in longitude and latitude, in row order.
    """

    centroids: NDArray[np.float64]
    areas: NDArray[np.float64]
    neighbours: NDArray[np.int64]
    geojson: str

    @classmethod
    def from_polygons(cls, polygons: Any) -> "Geometry":
        """Measure a `geopandas.GeoSeries` that has a CRS, and is indexed by region id."""
        metric = polygons.to_crs(polygons.estimate_utm_crs())
        pairs = polygons.sindex.query(polygons, predicate="intersects", sort=True).T
        return cls(
            # Rounded, so that a city has one hash whichever build of PROJ measured it.
            centroids=metric.centroid.get_coordinates().to_numpy().round(1),
            areas=np.maximum(metric.area.to_numpy().round(), 1.0),
            neighbours=pairs[pairs[:, 0] != pairs[:, 1]].astype(np.int64),
            geojson=polygons.to_crs(4326).to_json(show_bbox=False),
        )

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"centroids": self.centroids, "areas": self.areas, "neighbours": self.neighbours}

    def polygons(self) -> Any:
        """A `geopandas.GeoSeries` in longitude and latitude, in row order."""
        import geopandas

        return geopandas.GeoDataFrame.from_features(json.loads(self.geojson), crs=4326).geometry

    def distances(self, order: int = 2) -> NDArray[np.float64]:
        """Metres between all centroids: straight for order 2, Manhattan for order 1."""
        from scipy.spatial.distance import cdist

        return cdist(self.centroids, self.centroids, "minkowski", p=order)
