"""A prepared city on disk."""

from dataclasses import asdict
from pathlib import Path

from urbanbench.data.archive import prefixed, read_archive, under, write_archive
from urbanbench.data.city import City, LabelledCity, PaperFolds, Task
from urbanbench.data.geometry import Geometry


def write_city(path: Path, data: LabelledCity) -> None:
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
    write_archive(path, header, arrays)


def read_city(path: Path) -> LabelledCity:
    header, arrays = read_archive(path)
    shapes = under("geometry", arrays)
    geometry = Geometry(geojson=header["geojson"], **shapes) if shapes else None
    return LabelledCity(
        City(header["name"], header["region_ids"], under("views", arrays), geometry, under("extras", arrays)),
        [Task(**task) for task in header["tasks"]],
        under("labels", arrays),
        PaperFolds(**header["paper_folds"]),
    )
