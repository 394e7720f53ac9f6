"""`urbanbench tune`."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from urbanbench.commands.experiment import experiment
from urbanbench.commands.options import AnyPath, Names, names
from urbanbench.errors import RunFailed, UserError
from urbanbench.evaluation.protocols import PROTOCOLS
from urbanbench.execution.plan import subjects
from urbanbench.execution.runner import check_writable
from urbanbench.execution.site import Site
from urbanbench.files import digest, file_name
from urbanbench.plugin.cities import CityChoice
from urbanbench.plugin.registry import Registry
from urbanbench.plugin.resolve import choose_methods
from urbanbench.records import Tuning
from urbanbench.report.search import Finalist, SearchReport
from urbanbench.tuning.search import FIRST_FRESH_SEED, Candidates, Search, scores_by_seed
from urbanbench.tuning.space import Space

DEFAULT_TRIALS = 30


def tune(
    method: str,
    city: AnyPath,
    *,
    trials: int | None = None,
    minutes: float | None = None,
    hold: Names | None = None,
    finalists: int = 3,
    seeds: int = 3,
    tasks: Names | None = None,
    settings: Mapping[str, Any] | None = None,
    quick: bool = False,
    device: str | None = None,
    jobs: int | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    plugins: AnyPath | Iterable[AnyPath] | None = None,
    out: AnyPath | None = None,
    progress: bool = True,
) -> SearchReport:
    """Search a method's declared space for the best mean R² of its own adapter, under the standard protocol.

    The journal, the report, its plots and `best.toml` go to `out/tuning/METHOD.CITY`.

    Args:
        trials: Trials in all, counting those of earlier calls. By default 30, or no limit if `minutes` is given.
        minutes: Start no trial after this long. The finalists run afterwards.
        hold: Settings to leave out of the search. So are those that `settings` fixes.
        finalists: How many of the best trials run again beside the defaults.
        seeds: On how many fresh seeds they do.
        tasks: The tasks whose mean counts; by default the core ones.

    The other arguments are those of `run`.
    """
    for name, value, least in [("trials", trials, 2), ("finalists", finalists, 1), ("seeds", seeds, 2)]:
        if value is not None and value < least:
            raise UserError(f"Bad value {value} for '{name}': a search needs at least {least}.")
    if minutes is not None and not minutes > 0:
        raise UserError(f"Bad value {minutes} for 'minutes': give a time above 0.")
    asked = experiment(
        tasks=tasks, settings=settings, device=device, jobs=jobs, threads=threads, plugins=plugins, out=out
    )
    registry, results = Registry(asked.plugins), asked.out.expanduser()
    (choice,) = choose_methods(registry, [method], asked.settings)
    place = CityChoice(registry, city)
    space = Space(choice, choice.setup(place.preset), names(hold))
    (subject,) = subjects([place], asked.tasks, [PROTOCOLS["standard"]])
    subject = replace(subject.scored(every=bool(asked.tasks)), condition={"search": True})
    regions = subject.data.city
    folder = results / "tuning" / file_name(choice.typed, regions.name, *["quick"] * quick)

    with Site(asked.device, asked.threads, asked.jobs, scheduler) as site:
        candidates = Candidates(site.planner, choice, subject, quick)
        check_writable(folder)
        search = Search(candidates, space, folder / "journal.log")
        budget = trials or (math.inf if minutes else DEFAULT_TRIALS), 60 * (minutes or math.inf)
        site.pursue(search.errands(*budget), len(regions), results, progress=progress)

        done = search.trials()
        whole = [trial for trial in done if trial.score is not None and trial.changes]
        distinct = {digest(trial.changes): trial for trial in reversed(whole)}.values()
        best = sorted(distinct, key=lambda trial: (-(trial.score or 0), trial.number))[:finalists]
        if not best:
            reason = next((f"The first failure: {trial.error}" for trial in done if trial.error), "Give it more.")
            raise RunFailed(f"None of the {len(done)} trials scored any settings but the defaults. {reason}")
        fresh = range(FIRST_FRESH_SEED, FIRST_FRESH_SEED + seeds)
        reruns = [(trial, candidates.units(trial.changes if trial else {}, fresh)) for trial in (None, *best)]
        records = site.execute([unit for _, units in reruns for unit in units], results, progress=progress)

    by_key, rerun = {record.key: record for record in records}, []
    for trial, units in reruns:
        try:
            rerun.append(Finalist(trial, scores_by_seed([by_key[unit.key] for unit in units])))
        except UserError as error:
            rerun.append(Finalist(trial, [], str(error)))
    report = SearchReport(
        method=choice.typed,
        tuning=Tuning(city=regions.name, data_hash=regions.fingerprint, trials=len(done), quick=quick),
        tasks=[task.name for task in subject.tasks],
        fixed=choice.changes,
        plugins=asked.plugins,
        trials=done,
        finalists=rerun,
        importances=search.importances(),
        folder=folder,
    )
    report.write()
    return report
