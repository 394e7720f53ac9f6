"""Where a command's work is done: this machine, or a cluster."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from urbanbench.execution.hardware import default_jobs, find_hardware
from urbanbench.execution.plan import Planner, Training, Unit
from urbanbench.execution.runner import Errand, execute, obtain, pursue
from urbanbench.execution.workers import LocalWorkers, ThisProcess, Workers
from urbanbench.records import Record
from urbanbench.training.trained import Trained


class Site:
    def __init__(self, device: str, threads: int, jobs: int | None, scheduler: str | None = None) -> None:
        self._device, self._threads, self._jobs = device, threads, jobs
        self._cluster = None
        if scheduler:
            from urbanbench.execution.cluster import Cluster

            self._cluster = Cluster(scheduler)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._cluster:
            self._cluster.close()

    @cached_property
    def planner(self) -> Planner:
        return Planner((self._cluster.hardware if self._cluster else find_hardware)(self._device, self._threads))

    def execute(self, units: Sequence[Unit], results: Path, *, progress: bool) -> list[Record]:
        regions = max((len(unit.evaluation.data.city) for unit in units), default=0)
        return execute(units, results, partial(self._workers, regions), progress=progress)

    def train(self, trainings: Sequence[Training], results: Path, *, progress: bool) -> list[Trained]:
        regions = max(len(training.workload.city) for training in trainings)
        return obtain(trainings, results, partial(self._workers, regions), progress=progress)

    def pursue(self, errands: Iterable[Errand], regions: int, results: Path, *, progress: bool) -> None:
        pursue(errands, results, partial(self._workers, regions), progress=progress)

    def _workers(self, regions: int) -> Workers:
        if self._cluster:
            self._cluster.require(self.planner.installed_modules)
            return self._cluster
        if self._jobs == 0:
            return ThisProcess()
        return LocalWorkers(self._jobs or default_jobs(self.planner.hardware, regions), self._threads)
