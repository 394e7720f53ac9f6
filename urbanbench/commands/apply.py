"""`urbanbench embed` and `urbanbench predict`: one method, put to use on one city."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from urbanbench.commands.experiment import Experiment, experiment
from urbanbench.commands.options import AnyPath
from urbanbench.data.city import Array, City, LabelledCity
from urbanbench.errors import RunFailed, UserError
from urbanbench.evaluation.protocols import PROTOCOLS
from urbanbench.evaluation.scoring import Evaluation, metrics
from urbanbench.execution.jobs import Failure, Report, attempt, pack
from urbanbench.execution.plan import Subject, subjects
from urbanbench.execution.site import Site
from urbanbench.plugin.cities import CityChoice
from urbanbench.plugin.registry import Registry
from urbanbench.plugin.resolve import ADAPTER, MethodChoice, choose_methods
from urbanbench.plugin.specs import Prediction
from urbanbench.report.maps import Panel, check_map, draw
from urbanbench.tables.export import check_format, export


def embed(
    method: str,
    city: AnyPath,
    *,
    output: AnyPath | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    quick: bool = False,
    device: str | None = None,
    threads: int | None = None,
    plugins: AnyPath | Iterable[AnyPath] | None = None,
    out: AnyPath | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """A method's embedding of a city, indexed by `region_id`. A training that `out` holds is not done again.

    `output` is a .parquet, .csv, .npy or .gpkg file to write it to. The other arguments are those of `run`.
    """
    asked = experiment(settings=settings, quick=quick, device=device, threads=threads, plugins=plugins, out=out)
    choice, place = _choose(asked, method, city, seed)
    if choice.entry.spec.embed is None:
        raise UserError(f"'{choice.name}' is a supervised baseline, and has no embedding. Try 'urbanbench predict'.")
    subject = Subject(place.load(), place, [], [])
    paths = _checked_paths(subject.data.city, output)
    site = Site(asked.device, asked.threads, jobs=1)
    (training,) = site.planner.trainings(choice, subject, [seed], quick)
    (trained,) = site.train([training], asked.out.expanduser(), progress=progress)
    frame = _by_region(subject.data.city, {f"e{index}": column for index, column in enumerate(trained.embedding.T)})
    for path in paths:
        export(frame, path, subject.data.city)
    return frame


def predict(
    method: str,
    city: AnyPath,
    task: str,
    *,
    output: AnyPath | None = None,
    map: AnyPath | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    quick: bool = False,
    device: str | None = None,
    threads: int | None = None,
    plugins: AnyPath | Iterable[AnyPath] | None = None,
    out: AnyPath | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Fill in a task's unlabelled regions with the method's own adapter, or else the probe.

    No prediction has seen its own region's label. An unlabelled region's comes from a fit on all the labels,
    and a labelled one's is the mean of its out-of-fold predictions under the standard protocol.

    Args:
        output: A .parquet, .csv, .npy or .gpkg file for the table.
        map: A .png, .pdf or .svg file for maps of the label, the prediction and the error.

    Returns:
        By `region_id`: `label`, `prediction`, `error` (prediction minus label) and `filled` (the label, or else the
        prediction), and the 90% interval's `lower` and `upper` if the adapter has one. Its `attrs` hold the
        out-of-fold metrics.
    """
    asked = experiment(settings=settings, quick=quick, device=device, threads=threads, plugins=plugins, out=out)
    choice, place = _choose(asked, method, city, seed)
    (subject,) = subjects([place], [task], [PROTOCOLS["standard"]])
    data, (chosen,) = subject.data, subject.tasks
    if chosen.clusters:
        raise UserError(f"'{chosen.name}' is a clustering task, with no quantity to predict.")
    paths = _checked_paths(data.city, output)
    if map:
        check_map(Path(map), data.city.name, has_polygons=data.city.geometry is not None)
    site = Site(asked.device, asked.threads, jobs=1)
    (training,) = site.planner.trainings(choice, subject, [seed], quick)
    adapter = choice.setup(place.preset, quick=quick).slots[ADAPTER]
    evaluation = Evaluation(
        data, chosen, subject.protocols[0], adapter, training.context, site.planner.resource(adapter, chosen)
    )
    (trained,) = site.train([training], asked.out.expanduser(), progress=progress)
    frame = attempt(pack(partial(_predictions, evaluation, trained.embedding), asked.threads))
    if isinstance(frame, Failure):
        raise RunFailed(f"{choice.typed} on {data.city.name} {chosen.name}: {frame.message}")
    for path in paths:
        export(frame, path, data.city)
    if map:
        _draw(Path(map).expanduser(), frame, data, f"{data.city.name}: {chosen.name}, by {choice.typed}")
    return frame


def _choose(asked: Experiment, method: str, city: AnyPath, seed: int) -> tuple[MethodChoice, CityChoice]:
    if not 0 <= seed < 2**32:
        raise UserError(f"Bad value {seed} for 'seed': it must be from 0 to {2**32 - 1}.")
    registry = Registry(asked.plugins)
    return choose_methods(registry, [method], asked.settings)[0], CityChoice(registry, city)


def _checked_paths(city: City, output: AnyPath | None) -> list[Path]:
    paths = [Path(output).expanduser()] if output else []
    for path in paths:
        check_format(path, city)
    return paths


def _by_region(city: City, columns: Mapping[str, Array]) -> pd.DataFrame:
    return pd.DataFrame(columns, index=pd.Index(list(city.region_ids), name="region_id"))


def _predictions(evaluation: Evaluation, embedding: Array, report: Report) -> pd.DataFrame:
    labels = evaluation.labels
    unlabelled = np.isnan(labels)
    folded = evaluation.out_of_fold(embedding)
    fresh: Prediction = evaluation.predict(embedding, unlabelled[None]) if unlabelled.any() else folded
    estimates = {
        name: np.where(unlabelled, getattr(fresh, field)[0], getattr(folded, field).mean(axis=0))
        for name, field in {"prediction": "values", "lower": "lower", "upper": "upper"}.items()
        if getattr(folded, field) is not None
    }
    derived = {
        "error": estimates["prediction"] - labels,
        "filled": np.where(unlabelled, estimates["prediction"], labels),
    }
    frame = _by_region(evaluation.data.city, {"label": labels, **estimates, **derived})
    frame.attrs |= metrics(labels, folded)
    return frame


def _draw(path: Path, frame: pd.DataFrame, data: LabelledCity, title: str) -> None:
    assert data.city.geometry is not None
    shared = frame[["label", "prediction"]].to_numpy()
    panels = [
        Panel("Label (grey: none)", shared[:, 0], shared),
        Panel("Prediction", shared[:, 1], shared),
        Panel("Out-of-fold error (red: too high)", frame["error"].to_numpy(), signed=True),
    ]
    draw(path, f"{title} (out-of-fold R² {frame.attrs['r2']:.2f})", data.city.geometry.polygons(), panels)
