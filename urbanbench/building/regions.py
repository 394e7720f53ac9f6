"""A city's regions, and which of them a point falls in."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import geopandas
import numpy as np
import pyproj
import shapely

from urbanbench.building.spec import Regions
from urbanbench.building.tally import Tally
from urbanbench.data.city import Array, check_size
from urbanbench.errors import UserError, describe
from urbanbench.tables.table import FileOptions, Table, distinct_texts
from urbanbench.tables.text import RegionIndex, examples

LONGITUDE_LATITUDE = "EPSG:4326"
NOWHERE = RegionIndex.UNKNOWN


def crs_of(options: FileOptions) -> pyproj.CRS:
    try:
        return pyproj.CRS.from_user_input(options.crs or LONGITUDE_LATITUDE)
    except pyproj.exceptions.CRSError as error:
        raise UserError(f"Unknown crs '{options.crs}' for {options.path.name}. Write it as \"EPSG:4326\".") from error


def parse_shapes(column: Any) -> Array:
    """Geometries from WKT text or WKB bytes, and None where there is neither."""
    values = column.to_numpy(zero_copy_only=False)
    if "binary" in str(column.type):
        return shapely.from_wkb(values, on_invalid="ignore")
    return shapely.from_wkt(
        [value.strip(' "') if isinstance(value, str) else None for value in values], on_invalid="ignore"
    )


def checked_shapes(shapes: Any, options: FileOptions) -> Any:
    """A `GeoSeries` whose CRS is known, and fits its coordinates."""
    name = options.path.name
    if shapes.crs is None:
        raise UserError(
            f'{name} does not say its CRS (a shapefile\'s is in its .prj). Add it, as in crs = "EPSG:2263".'
        )
    left, bottom, right, top = shapes.total_bounds
    if shapes.crs.is_geographic and (max(-left, right) > 360 or max(-bottom, top) > 90):
        raise UserError(
            f"{name} has coordinates such as ({left:.6g}, {top:.6g}), which are not longitude and latitude. "
            'Give its true CRS, as in crs = "EPSG:2263".'
        )
    return shapes


@dataclass(frozen=True, eq=False)
class RegionSet:
    """`polygons` is a `GeoSeries` in the order of `ids`, or None."""

    ids: list[str]
    polygons: Any

    @cached_property
    def index(self) -> RegionIndex:
        return RegionIndex(self.ids)

    def locate(self, x: Array, y: Array, crs: Any) -> Array:
        """Each point's region. One on a border, or in an overlap, goes to the first of its regions."""
        if not self.polygons.crs.equals(crs, ignore_axis_order=True):
            x, y = pyproj.Transformer.from_crs(crs, self.polygons.crs, always_xy=True).transform(x, y)
        # Sorted by x, a polygon's candidates are one slice, and no point need become a geometry.
        order = np.argsort(x)
        x, y, found = x[order], y[order], np.full(len(x), NOWHERE)
        shapes = self.polygons.to_numpy()
        shapely.prepare(shapes)
        for row, (shape, (left, bottom, right, top)) in enumerate(zip(shapes, shapely.bounds(shapes), strict=True)):
            strip = slice(x.searchsorted(left), x.searchsorted(right, "right"))
            near = strip.start + np.flatnonzero((y[strip] >= bottom) & (y[strip] <= top) & (found[strip] == NOWHERE))
            found[near[shapely.intersects_xy(shape, x[near], y[near])]] = row
        regions = np.empty_like(found)
        regions[order] = found
        return regions


def read_regions(spec: Regions, city: str) -> tuple[RegionSet, Tally]:
    columns = [spec.id] if spec.geometry is None else [spec.id, spec.geometry]
    table, tally = Table(spec, columns), Tally("regions", spec.path.name)
    members: dict[str, list[Any]] = {}
    for (ids, *texts), shapes in table.batches([table.position(column) for column in columns]):
        names, positions = distinct_texts(ids)
        shapes = parse_shapes(texts[0]) if texts else [None] * len(ids) if shapes is None else shapes
        for position, shape in zip(positions, shapes, strict=True):
            members.setdefault(names[position], []).append(shape)
        tally.read += len(ids)
        check_size(city, len(members) - ("" in members))
    tally.drop("no id", len(members.pop("", [])))
    if len(members) < 2:
        raise UserError(
            f"{spec.path.name} has {len(members)} distinct ids in column '{spec.id}'. A city needs more regions."
        )
    if repeated := [name for name, shapes in members.items() if len(shapes) > 1]:
        tally.notes.append(f"rows that share an id were merged ({examples(repeated)})")
    if table.shapes is None and spec.geometry is None:
        return RegionSet(list(members), None), tally

    try:
        polygons = [_merged(shapes) for shapes in members.values()]
    except shapely.errors.GEOSException as error:
        raise UserError(f"Cannot merge the polygons of {spec.path.name}: {describe(error)}") from error
    if empty := [name for name, polygon in zip(members, polygons, strict=True) if not polygon.area]:
        raise UserError(
            f"{spec.path.name} has no polygon for {len(empty)} regions ({examples(empty)}). Draw or remove them."
        )
    crs = crs_of(spec) if table.shapes is None else table.shapes.crs
    return RegionSet(list(members), checked_shapes(geopandas.GeoSeries(polygons, list(members), crs), spec)), tally


def _merged(shapes: list[Any]) -> Any:
    valid = shapely.make_valid(shapely.force_2d(shapes), method="structure", keep_collapsed=False)
    return shapely.union_all(valid)
