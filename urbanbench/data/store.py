"""A prepared city on disk."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from urbanbench.data.archive import prefixed, read_archive, under, write_archive
from urbanbench.data.city import Array, City, LabelledCity, PaperFolds, Task
from urbanbench.data.geometry import Geometry


def taken_apart(data: LabelledCity) -> tuple[dict[str, Any], dict[str, Array]]:
    city = data.city
    header = {
        "name": city.name,
        "region_ids": city.region_ids,
        "tasks": [asdict(task) for task in data.tasks],
        "paper_folds": asdict(data.paper_folds),
        "geojson": city.geometry.geojson if city.geometry else None,
    }
    arrays = {
        **prefixed("views", city.views),
        **prefixed("extras", city.extras),
        **prefixed("geometry", city.geometry.arrays if city.geometry else {}),
        **prefixed("labels", data.labels),
    }
    return header, arrays


def assembled(header: dict[str, Any], arrays: dict[str, Array]) -> LabelledCity:
    shapes = under("geometry", arrays)
    geometry = Geometry(geojson=header["geojson"], **shapes) if shapes else None
    return LabelledCity(
        City(header["name"], header["region_ids"], under("views", arrays), geometry, under("extras", arrays)),
        [Task(**task) for task in header["tasks"]],
        under("labels", arrays),
        PaperFolds(**header["paper_folds"]),
    )


def write_city(path: Path, data: LabelledCity) -> None:
    write_archive(path, *taken_apart(data))


def read_city(path: Path) -> LabelledCity:
    return assembled(*read_archive(path))
