"""Measuring one method alone, in a new process."""

import logging
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime
from functools import partial

import psutil

from urbanbench.execution.jobs import Failure, pack
from urbanbench.execution.measure import measure
from urbanbench.execution.plan import Training, Unit
from urbanbench.execution.workers import LocalWorkers
from urbanbench.records import Profile

log = logging.getLogger("urbanbench")

BUSY_CORES = 0.5
STEPS = 20


def profile_units(units: Sequence[Unit], steps: int = STEPS) -> Profile:
    """`units` are those of one training and one adapter."""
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
