"""`urbanbench profile`."""

from collections.abc import Iterable, Mapping
from typing import Any

from urbanbench.commands.experiment import experiment
from urbanbench.commands.options import AnyPath, Names
from urbanbench.commands.run import plan
from urbanbench.errors import UserError
from urbanbench.execution.hardware import find_hardware
from urbanbench.execution.plan import Planner
from urbanbench.execution.profiling import STEPS, profile_units
from urbanbench.report.profiles import Profiles


def profile(
    methods: Names,
    cities: AnyPath | Iterable[AnyPath],
    *,
    steps: int = STEPS,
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
        records.append(profile_units([unit for unit in units if unit.fields["adapter"] == own], steps))
        records[-1].write(asked.out.expanduser())
    return Profiles(records)
