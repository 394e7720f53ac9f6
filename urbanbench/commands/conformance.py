"""The checks that every method must pass, built in or not. They need no network and take seconds."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from urbanbench.commands.options import AnyPath, paths
from urbanbench.data.city import Array, City, LabelledCity, Task
from urbanbench.data.geometry import Geometry
from urbanbench.errors import UserError
from urbanbench.evaluation.protocols import PROTOCOLS
from urbanbench.evaluation.scoring import Evaluation
from urbanbench.execution.jobs import Failure, attempt, pack
from urbanbench.plugin.hooks import PROJECT
from urbanbench.plugin.registry import Registry
from urbanbench.plugin.resolve import ADAPTER, METHOD, SWAPPABLE, MethodChoice, Setup
from urbanbench.plugin.specs import Cited, Context, Supervised
from urbanbench.report.markdown import escape, table
from urbanbench.tables.text import read_toml
from urbanbench.training.loop import train
from urbanbench.training.trained import Trained

REGIONS, PRIME_REGIONS, ROW_LENGTH = 24, 23, 6
LONG_EPOCHS, SHORT_EPOCHS = 30, 2
CONTEXT = Context(0, "cpu")
TASKS = [Task("first"), Task("second", count=False)]


@dataclass(frozen=True)
class Check:
    """`outcome` is `passed`, `failed`, or `skipped` where the city lacks something that the method declares."""

    method: str
    name: str
    outcome: str
    detail: str = ""


class Conformance:
    """What `check` returns. Printing it gives a table."""

    def __init__(self, checks: list[Check]) -> None:
        self.checks = checks
        self.failures = [each for each in checks if each.outcome == "failed"]

    def __str__(self) -> str:
        rows = [[escape(text) for text in vars(each).values()] for each in self.checks]
        return table(["method", "check", "outcome", "detail"], rows, 4) + "\n"


def check(
    target: AnyPath, *, backbone: str | None = None, plugins: AnyPath | Iterable[AnyPath] | None = None
) -> Conformance:
    """Run the conformance suite on a method such as `prism+pcgrad`, or on all that a plugin supplies.

    A plugin is a Python file, or the folder of a package, which need not be installed. With `backbone`, the name of
    a recipe, its encoders, fusions, balancers and adapters are also tried, each as a part of that recipe.
    """
    path = Path(target).expanduser()
    if path.suffix != ".py" and not (path / "pyproject.toml").is_file():
        return Conformance(list(_checks(MethodChoice(Registry(paths(plugins)), os.fspath(target), {}))))
    files = [path] if path.suffix == ".py" else _entry_point_files(path)
    registry = Registry([*files, *paths(plugins)], files_win=True)
    own = [entry for entry in registry.entries(METHOD, *SWAPPABLE) if Path(entry.plugin) in map(Path.resolve, files)]
    usable = [entry for entry in own if not isinstance(entry.spec, Cited | Supervised)]
    names = [
        entry.name if entry.kind == METHOD else f"{backbone}+{entry.name}"
        for entry in usable
        if backbone or entry.kind == METHOD
    ]
    if not names:
        raise UserError(f"{path} supplies no method. To check its parts, name a recipe to try them in with --backbone.")
    return Conformance([each for name in names for each in _checks(MethodChoice(registry, name, {}))])


def _entry_point_files(package: Path) -> list[Path]:
    points = read_toml(package / "pyproject.toml").get("project", {}).get("entry-points", {}).get(PROJECT, {})
    if not points:
        raise UserError(f"{package / 'pyproject.toml'} has no [project.entry-points.{PROJECT}] table.")
    files = []
    for module in points.values():
        stem = module.partition(":")[0].replace(".", "/")
        found = [
            (root, file)
            for root in (package, package / "src")
            for file in (root / f"{stem}.py", root / stem / "__init__.py")
            if file.is_file()
        ]
        if not found:
            raise UserError(f"The entry point '{module}' names no module in {package}.")
        # So that the module can import the rest of its package.
        sys.path.insert(0, str(found[0][0].resolve()))
        files.append(found[0][1])
    return files


def sample_city(regions: int = REGIONS) -> LabelledCity:
    """Squares on a grid, with every view that the built-in cities have."""
    generator = np.random.default_rng(0)
    grid = np.column_stack(np.divmod(np.arange(regions), ROW_LENGTH))
    steps = np.abs(grid[:, None] - grid).max(axis=-1)
    size = generator.lognormal(0, 0.6, regions)
    patterns = generator.poisson(30 * np.outer(size, size) * np.exp(-steps), (2, regions, regions))
    views = {name: generator.poisson(np.outer(size, generator.uniform(1, 9, 5))) for name in ("poi", "landuse")}
    geometry = Geometry(1000.0 * grid, np.full(regions, 1e6), np.argwhere(steps == 1), "")
    city = City(
        "sample",
        [f"{row:02d}" for row in range(regions)],
        views | {"flow": patterns.sum(0)},
        geometry,
        {"patterns": patterns},
    )
    return LabelledCity(city, TASKS, {"first": generator.poisson(50 * size), "second": np.log(size)})


def awkward_cities() -> Iterator[tuple[str, City]]:
    city = sample_city().city
    kept = (np.arange(len(city)) != 3).astype(float)
    pairs = np.outer(kept, kept)
    views = {name: values * (pairs if name == "flow" else kept[:, None]) for name, values in city.views.items()}
    yield (
        "a region with no trips or POIs",
        replace(city, views=views, extras={"patterns": city.extras["patterns"] * pairs}),
    )

    assert city.geometry is not None
    centroids, neighbours = city.geometry.centroids.copy(), city.geometry.neighbours
    centroids[0] -= 50_000
    yield (
        "an island",
        replace(
            city, geometry=replace(city.geometry, centroids=centroids, neighbours=neighbours[neighbours.all(axis=1)])
        ),
    )
    yield "a prime number of regions", sample_city(PRIME_REGIONS).city
    for missing in city.views:
        yield (
            f"no {missing} view",
            replace(city, views={name: values for name, values in city.views.items() if name != missing}),
        )


def _checks(choice: MethodChoice) -> Iterator[Check]:
    setup, data = choice.setup(), sample_city()
    trials: list[tuple[str, City, Callable[[], None]]] = [
        ("shape, finite values and a falling loss", data.city, partial(_learns, setup, data.city)),
        ("the same seed gives the same result", data.city, partial(_repeats, setup, data)),
        ("no held-out label is seen", data.city, partial(_keeps_labels_out, setup, data)),
        *((name, city, partial(_copes, setup, city)) for name, city in awkward_cities()),
    ]
    for name, city, trial in trials:
        try:
            setup.check_needs(city)
        except UserError as error:
            yield Check(choice.typed, name, "skipped", str(error).partition(". ")[0])
            continue
        outcome = attempt(pack(lambda _, trial=trial: trial(), threads=1))  # type: ignore[misc]
        yield Check(choice.typed, name, *(("failed", outcome.message) if isinstance(outcome, Failure) else ("passed",)))


def _train(setup: Setup, city: City, epochs: int) -> Trained:
    own = setup.slots[METHOD]
    if usual := getattr(own.settings, "epochs", None):
        own = replace(own, settings=own.settings.model_copy(update={"epochs": min(usual, epochs)}))
    return train(Setup({**setup.slots, METHOD: own}), city, CONTEXT)


def _predict(setup: Setup, data: LabelledCity, embedding: Array) -> Array:
    """Predictions for the first third of the regions, from a batch in which another fit trains on them."""
    thirds = np.arange(len(data.city)) * 3 // len(data.city)
    # Nothing is downloaded here, so an adapter that prepares a resource goes without.
    evaluation = Evaluation(data, TASKS[0], PROTOCOLS["standard"], setup.slots[ADAPTER], CONTEXT)
    return evaluation.predict(embedding, np.stack([thirds == 0, thirds == 1])).values[0, thirds == 0]


def _learns(setup: Setup, city: City) -> None:
    trained = _train(setup, city, LONG_EPOCHS)
    if trained.embedding.size and not np.ptp(trained.embedding.astype(float), axis=0).any():
        raise UserError("Every region has the same vector.")
    if trained.history and (total := np.sum(list(trained.history.values()), axis=0))[-3:].min() >= total[0]:
        raise UserError(f"The loss went from {total[0]:.4g} to {total[-1]:.4g} in {len(total)} epochs.")


def _repeats(setup: Setup, data: LabelledCity) -> None:
    first, second = (_train(setup, data.city, SHORT_EPOCHS).embedding for _ in range(2))
    same_predictions = np.array_equal(_predict(setup, data, first), _predict(setup, data, first))
    if not (np.array_equal(first, second) and same_predictions):
        raise UserError("Two runs differ. Draw random numbers from context.seed, or from the global generators.")


def _keeps_labels_out(setup: Setup, data: LabelledCity) -> None:
    first_third = np.arange(len(data.city)) < len(data.city) // 3
    changed = replace(
        data, labels={name: np.where(first_third, 9 * values + 100, values) for name, values in data.labels.items()}
    )
    embedding = _train(setup, data.city, SHORT_EPOCHS).embedding
    if not np.array_equal(_predict(setup, data, embedding), _predict(setup, changed, embedding)):
        raise UserError("A held-out label changed its own prediction. Fits in a batch must not affect each other.")


def _copes(setup: Setup, city: City) -> None:
    _predict(setup, replace(sample_city(len(city)), city=city), _train(setup, city, SHORT_EPOCHS).embedding)
