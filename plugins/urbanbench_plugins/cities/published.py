"""Manhattan, Chicago and San Francisco, as HAFusion's authors published them, with polygons added."""

import csv
import json
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from urbanbench import Array, City, Dataset, Geometry, LabelledCity, PaperFolds, PinnedFile, Task, hookimpl
from urbanbench.data.folder import NPY_TASKS, NPY_VIEWS
from urbanbench_plugins.cities.tasks import CHECKIN, CRIME, DISTRICTS, POPULATION, SERVICE

DATA = files("urbanbench_plugins.cities") / "data"


def shipped(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((DATA / name).read_text("utf-8").splitlines()))


def fetch(path: str) -> Path:
    (row,) = (row for row in shipped("sources.csv") if row["path"] == path)
    return PinnedFile(row["repo"], row["commit"], path, row["sha256"]).fetch()


def read_shapes(path: str) -> Any:
    import geopandas

    if path.endswith(".shp"):
        for suffix in (".shx", ".dbf", ".prj"):
            fetch(path.removesuffix(".shp") + suffix)
    return geopandas.read_file(fetch(path))


def assemble(
    name: str,
    folder: str,
    shapes: Any,
    *,
    folds: PaperFolds,
    more_labels: Mapping[Task, Array] | None = None,
    unlabelled_checkins: tuple[int, ...] = (),
    extras: Mapping[str, Array] | None = None,
) -> LabelledCity:
    """`shapes` is in the arrays' row order, and indexed by region id."""
    views = {view: np.load(fetch(f"{folder}/{file}.npy")) for view, file in NPY_VIEWS.items()}
    labels = {
        task: np.load(fetch(f"{folder}/{NPY_TASKS[task.name]}.npy")).astype(float) for task in (CHECKIN, CRIME, SERVICE)
    }
    labels[CHECKIN][list(unlabelled_checkins)] = np.nan
    labels |= more_labels or {}
    city = City(name, list(shapes.index), views, Geometry.from_polygons(shapes.geometry), extras or {})
    return LabelledCity(city, list(labels), {task.name: values for task, values in labels.items()}, folds)


def nyc() -> LabelledCity:
    population = [float(row["population_2010"]) for row in shipped("nyc_population_2010.csv")]
    districts = json.loads(fetch("Data/mh_cd.json").read_bytes())
    return assemble(
        "nyc",
        "data_NY",
        read_shapes("Data/mh-180/mh-180.shp").set_index("region_id"),
        folds=PaperFolds(10, shuffle=False),
        more_labels={
            POPULATION: np.array(population),
            DISTRICTS: np.array([districts[str(row)] for row in range(len(population))]),
        },
        extras={
            "poi_similarity": np.load(fetch("data_NY/poi_simi.npy")),
            "patterns": np.load(fetch("Data/mob_patterns.npy")),
        },
    )


def chi() -> LabelledCity:
    shapes = read_shapes("data-raw/chicagocomm.shp").set_index("NID").sort_index()
    population = shapes["POP2010"].to_numpy()
    return assemble(
        "chi",
        "data_Chi",
        shapes,
        folds=PaperFolds(25),
        more_labels={POPULATION: population},
        unlabelled_checkins=(8, 9, 75),
    )


def sf() -> LabelledCity:
    tracts = [row["TRACTCE00"] for row in shipped("sf_row_to_tract.csv")]
    shapes = read_shapes("SF census tracts/sf-tracts-2000-clipped.geojson").set_index("TRACTCE00").loc[tracts]
    return assemble("sf", "data_SF", shapes, folds=PaperFolds(10), unlabelled_checkins=(0,))


def card(name: str) -> str:
    return "\n".join((DATA / f"{part}.md").read_text("utf-8") for part in (name, "all"))


@hookimpl
def urbanbench_dataset() -> list[Dataset]:
    return [
        Dataset("nyc", nyc, summary="Manhattan, 180 regions", card=card("nyc"), damaged_view="landuse"),
        Dataset("chi", chi, summary="Chicago, 77 community areas", card=card("chi"), damaged_view="poi"),
        Dataset("sf", sf, summary="San Francisco, 175 census tracts", card=card("sf"), damaged_view="mobility"),
    ]
