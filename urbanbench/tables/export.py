"""One row per region, written as Parquet, CSV, .npy or GeoPackage."""

import io
from pathlib import Path

import numpy as np
import pandas as pd

from urbanbench.data.city import City
from urbanbench.errors import UserError
from urbanbench.files import atomic_write, to_csv

FORMATS = (".parquet", ".csv", ".npy", ".gpkg")


def check_format(path: Path, city: City) -> None:
    if path.suffix.lower() not in FORMATS:
        raise UserError(f"Cannot tell which format to write to {path}. End its name with {', '.join(FORMATS)}.")
    if path.suffix.lower() == ".gpkg" and city.geometry is None:
        raise UserError(f"A GeoPackage needs polygons, and '{city.name}' has none. Write .parquet or .csv.")


def export(frame: pd.DataFrame, path: Path, city: City) -> None:
    """`frame` is indexed by region id. An array cannot hold the ids, so they go in a file beside it."""
    suffix, content = path.suffix.lower(), io.BytesIO()
    if suffix == ".parquet":
        frame.to_parquet(content)
    elif suffix == ".csv":
        rows = frame.reset_index().astype(object)
        content.write(to_csv(rows.where(rows.notna(), None).to_dict("records")).encode())  # type: ignore[arg-type]
    elif suffix == ".npy":
        np.save(content, frame.to_numpy())
        export(frame[[]], path.with_suffix(".ids.csv"), city)
    else:
        import geopandas

        assert city.geometry is not None
        regions = geopandas.GeoDataFrame(frame.reset_index(), geometry=city.geometry.polygons())
        regions.to_file(content, driver="GPKG", layer="regions")
    with atomic_write(path) as file:
        file.write(content.getvalue())
