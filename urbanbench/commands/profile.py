"""`urbanbench profile`."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from typing import Any

import psutil

from urbanbench.commands.experiment import experiment
from urbanbench.commands.options import AnyPath, Names
from urbanbench.commands.run import plan
from urbanbench.errors import UserError
from urbanbench.execution.hardware import find_hardware
from urbanbench.execution.jobs import Failure, pack
from urbanbench.execution.measure import measure
from urbanbench.execution.plan import Planner, Training, Unit
from urbanbench.execution.workers import LocalWorkers
from urbanbench.records import Profile
from urbanbench.report.profiles import Profiles

log = logging.getLogger("urbanbench")

BUSY_CORES = 0.5


def profile(
    methods: Names,
    cities: AnyPath | Iterable[AnyPath],
    *,
    steps: int = 20,
    settings: Mapping[str, Any] | None = None,
    device: str | None = None,
    threads: int | None = None,
    plugins: AnyPath | Iterable[AnyPath] | None = None,
    out: AnyPath | None = None,
) -> Profiles:
    """Measure what methods cost: one at a time, each in a new process. The records go to `out/profiles`.

    `steps` is how many training steps are timed, after a warm-up. The other arguments are those of `run`.
    """
    if steps < 1:
        raise UserError(f"Bad value {steps} for 'steps': time at least 1.")
    asked = experiment(
        methods=methods,
        cities=cities,
        seeds=1,
        settings=settings,
        device=device,
        threads=threads,
        plugins=plugins,
        out=out,
    )
    planner = Planner(find_hardware(asked.device, asked.threads))
    records = []
    for planned in plan(asked, planner):
        units = [unit for unit in planned if not unit.evaluation.task.clusters]
        # The last adapter planned for a method is its own.
        own = units[-1].fields["adapter"]
        records.append(_profile([unit for unit in units if unit.fields["adapter"] == own], steps))
        records[-1].write(asked.out.expanduser())
    return Profiles(records)


def _profile(units: list[Unit], steps: int) -> Profile:
    training, fields = units[0].source, units[0].fields
    assert isinstance(training, Training)
    log.info("Profiling %s on %s", fields["method"], fields["city"])
    busy = sum(psutil.cpu_percent(0.2, percpu=True)) / 100
    if busy > BUSY_CORES:
        log.warning("Other programs keep %.1f cores busy, so these times will be too long.", busy)
    with closing(LocalWorkers(1, fields["threads"])) as workers:
        job = pack(partial(measure, training, [unit.evaluation for unit in units], steps), fields["threads"])
        outcome = workers.outcome(workers.submit(job))
    return Profile(
        **{name: value for name, value in fields.items() if name in Profile.model_fields},
        **({"error": outcome.message} if isinstance(outcome, Failure) else outcome),
        regions=len(training.workload.city),
        busy_cores=busy,
        finished=datetime.now(UTC),
    )
