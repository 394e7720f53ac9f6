"""Where a command's work is done: this machine, or a cluster."""

from collections.abc import Sequence
from pathlib import Path

from urbanbench.execution.hardware import default_jobs, find_hardware
from urbanbench.execution.plan import Planner, Unit
from urbanbench.execution.runner import execute
from urbanbench.execution.workers import LocalWorkers, ThisProcess, Workers
from urbanbench.records import Record


class Site:
    def __init__(self, device: str, threads: int, jobs: int | None) -> None:
        self.planner = Planner(find_hardware(device, threads))
        self._jobs = jobs

    def execute(self, units: Sequence[Unit], results: Path, *, progress: bool) -> list[Record]:
        def start_workers() -> Workers:
            hardware = self.planner.hardware
            if self._jobs == 0:
                return ThisProcess()
            regions = max(len(unit.evaluation.data.city) for unit in units)
            return LocalWorkers(self._jobs or default_jobs(hardware, regions), hardware.threads)

        return execute(units, results, start_workers, progress=progress)
