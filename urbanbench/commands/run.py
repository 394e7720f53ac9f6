"""`urbanbench run`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from urbanbench.commands.experiment import Experiment, experiment
from urbanbench.commands.options import AnyPath, Names
from urbanbench.errors import UserError
from urbanbench.evaluation.protocols import find_protocol
from urbanbench.execution.plan import Planner, Unit, subjects
from urbanbench.execution.site import Site
from urbanbench.plugin.cities import CityChoice
from urbanbench.plugin.registry import Registry
from urbanbench.plugin.resolve import choose_methods, default_adapter
from urbanbench.plugin.specs import COMMON_PROBE
from urbanbench.report.board import Leaderboard


def run(
    methods: Names | None = None,
    cities: AnyPath | Iterable[AnyPath] | None = None,
    *,
    tasks: Names | None = None,
    seeds: int | None = None,
    protocols: Names | None = None,
    settings: Mapping[str, Any] | None = None,
    quick: bool | None = None,
    device: str | None = None,
    jobs: int | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    plugins: AnyPath | Iterable[AnyPath] | None = None,
    out: AnyPath | None = None,
    config: AnyPath | None = None,
    progress: bool = True,
) -> Leaderboard:
    """Train methods on cities, score them, and save the records. Work that `out` holds is not done again.

    An argument that is left out comes from `config`, or else takes the default named here.

    Args:
        methods: Such as `["prism", "hafusion+router+lasso"]`, or one text with commas.
        cities: Names such as `"nyc,chi"`, or the folders of cities of your own.
        tasks: By default, all that each city has.
        seeds: How many seeds, counted from 0. By default 3, or 1 when quick.
        protocols: Any of `standard` (the default), `spatial` and `paper`.
        settings: Changes such as `{"prism.epochs": 300}`.
        quick: Train for a tenth of the epochs.
        device: `auto` (the default), `cpu` or `cuda`.
        jobs: Worker processes; by default one for each core. With 0, everything runs in this process.
        threads: Threads for each worker; by default 1.
        scheduler: The address of a dask.distributed scheduler, whose workers then do the work.
        plugins: Python files to load as plugins.
        out: The results folder; by default `results`.
        config: A TOML file with any of the arguments above.
        progress: Show progress on standard error.

    Returns:
        The leaderboard of these runs. A failed run raises nothing, and is among its `failures`.

    Raises:
        UserError: Something is wrong with the request, the data or the results folder.
    """
    asked = experiment(
        Path(config) if config else None,
        methods=methods,
        cities=cities,
        tasks=tasks,
        seeds=seeds,
        protocols=protocols,
        settings=settings,
        quick=quick,
        device=device,
        jobs=jobs,
        threads=threads,
        scheduler=scheduler,
        plugins=plugins,
        out=out,
    )
    with Site(asked.device, asked.threads, asked.jobs, asked.scheduler) as site:
        units = [unit for group in plan(asked, site.planner) for unit in group]
        records = site.execute(units, asked.out.expanduser(), progress=progress)
    return Leaderboard(records, rank_all=bool(asked.tasks))


def plan(asked: Experiment, planner: Planner) -> list[list[Unit]]:
    """The units of each method on each city. Every name is checked before anything is downloaded."""
    if not (asked.methods and asked.cities and asked.protocols):
        raise UserError("Name the methods and cities, as in: --methods prism,raw --cities demo")
    registry = Registry(asked.plugins)
    methods = choose_methods(registry, asked.methods, asked.settings)
    cities = [CityChoice(registry, name) for name in asked.cities]
    protocols = [find_protocol(name) for name in asked.protocols]
    probe = default_adapter(registry, COMMON_PROBE)
    return [
        list(planner.method_units(method, subject, range(asked.seed_count), asked.quick, probe, asked.tuning(method)))
        for subject in subjects(cities, asked.tasks, protocols)
        for method in methods
    ]
