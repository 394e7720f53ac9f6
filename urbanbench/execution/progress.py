"""Progress on standard error: bars in a terminal, and a line now and then in a log."""

import time
from collections.abc import Hashable
from datetime import timedelta
from typing import Self

from rich import progress
from rich.console import Console

LOG_EVERY_SECONDS = 60


class Progress:
    """Work is measured in estimated cost, so that the time left allows for long and short jobs."""

    def __init__(self, total_cost: float | None, shown: bool) -> None:
        self._console = Console(stderr=True, quiet=not shown, markup=False, highlight=False, emoji=False)
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("left"),
            progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            speed_estimate_period=300,
            disable=not self._console.is_terminal,
        )
        self._all = self._bars.add_task("all", total=total_cost)
        self._running: dict[Hashable, tuple[progress.TaskID, float, float]] = {}
        self._logged = time.monotonic()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._bars.stop()

    def start(self, job: Hashable, label: str, cost: float) -> None:
        self._running[job] = (self._bars.add_task(label, total=1), cost, 0.0)

    def update(self, job: Hashable, share: float) -> None:
        bar, cost, before = self._running[job]
        self._running[job] = (bar, cost, share)
        self._bars.update(bar, completed=share)
        self.advance((share - before) * cost)

    def advance(self, cost: float) -> None:
        self._bars.update(self._all, advance=cost)
        if self._bars.disable and time.monotonic() - self._logged > LOG_EVERY_SECONDS:
            self.say("Working")

    def finish(self, job: Hashable) -> None:
        self.update(job, 1.0)
        self._bars.remove_task(self._running.pop(job)[0])

    def say(self, message: str) -> None:
        overall = self._bars.tasks[0]
        if self._bars.disable and overall.percentage >= 2 and (left := overall.time_remaining):
            message += f" [{overall.percentage:.0f}% done, {timedelta(seconds=left)} left]"
        self._console.print(message, soft_wrap=True)
        self._logged = time.monotonic()
