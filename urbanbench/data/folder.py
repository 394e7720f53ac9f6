"""Cities as folders: ours, of JSON, GeoJSON and .npy files, and HAFusion's."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from urbanbench.data.archive import FORMAT
from urbanbench.data.city import Array, City, LabelledCity, Task, array_digest
from urbanbench.data.store import assembled, taken_apart
from urbanbench.errors import UserError, describe
from urbanbench.files import atomic_write

HEADER, POLYGONS = "city.json", "polygons.geojson"
NPY_VIEWS = {"poi": "poi_dist", "landuse": "landUse_dist", "flow": "mob-adj", "mobility": "mob_dist"}
NPY_TASKS = {"checkin": "check_counts", "crime": "crime_counts", "service": "serviceCall_counts"}
NPY_EXTRAS = {"poi_similarity": "poi_simi", "landuse_similarity": "landUse_simi"}


def check_destination(folder: Path) -> None:
    if folder.exists() and not (folder / HEADER).is_file() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} exists and is not a city, so nothing in it is overwritten. Choose a new folder.")


def write_folder(folder: Path, data: LabelledCity, columns: Mapping[str, Sequence[str]]) -> None:
    header, arrays = taken_apart(data)
    geojson = header.pop("geojson")
    # The header goes first, so that the folder is known as a city; its hashes tell whether the rest arrived.
    header = {"format": FORMAT, **header, "columns": columns, "arrays": {k: array_digest(v) for k, v in arrays.items()}}
    texts = {HEADER: json.dumps(header, indent=1, ensure_ascii=False), **({POLYGONS: geojson} if geojson else {})}
    for name, text in texts.items():
        with atomic_write(folder / name) as file:
            file.write(text.encode())
    for name, values in arrays.items():
        with atomic_write(folder / f"{name}.npy") as file:
            np.save(file, values)


def read_folder(folder: Path) -> LabelledCity:
    try:
        return _read_ours(folder) if (folder / HEADER).exists() else _read_hafusions(folder)
    except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"The city in {folder} is damaged ({describe(error)}). Build or copy it again.") from error


def _read_ours(folder: Path) -> LabelledCity:
    header = json.loads((folder / HEADER).read_bytes())
    if header["format"] > FORMAT:
        raise UserError(f"{folder} was written by a newer urbanbench (format {header['format']}). Upgrade to read it.")
    arrays = {name: np.load(folder / f"{name}.npy") for name in header["arrays"]}
    for name, values in arrays.items():
        if array_digest(values) != header["arrays"][name]:
            raise ValueError(f"{name}.npy is not the file that was built")
    geojson = (folder / POLYGONS).read_text("utf-8") if "geometry/areas" in arrays else None
    return assembled(header | {"geojson": geojson}, arrays)


def _read_hafusions(folder: Path) -> LabelledCity:
    present = {path.stem.lower(): path for path in folder.iterdir() if path.suffix.lower() == ".npy"}

    def load(files: Mapping[str, str]) -> dict[str, Array]:
        return {name: np.load(present[file.lower()]) for name, file in files.items() if file.lower() in present}

    if not (views := load(NPY_VIEWS)):
        expected = ", ".join(f"{file}.npy" for file in NPY_VIEWS.values())
        raise UserError(
            f"{folder} is not a city: it has neither {HEADER} nor any of {expected}. "
            "Make one with 'urbanbench city build'."
        )
    known = {file.lower() for file in NPY_TASKS.values()}
    others = {stem.removesuffix("_counts"): stem for stem in sorted(present.keys() - known) if stem.endswith("_counts")}
    labels = {name: values.ravel() for name, values in load(NPY_TASKS | others).items()}
    regions = len(next(iter(views.values())))
    city = City(folder.resolve().name, [str(row) for row in range(regions)], views, extras=load(NPY_EXTRAS))
    return LabelledCity(city, [Task(name) for name in labels], labels)
