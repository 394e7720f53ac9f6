"""Running the units that a results folder lacks. Only this process writes there, and only whole files."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from urbanbench.errors import RunFailed
from urbanbench.evaluation.scoring import Evaluation, score_together
from urbanbench.execution.jobs import Failure, Report, pack
from urbanbench.execution.plan import Training, Unit
from urbanbench.execution.progress import Progress
from urbanbench.execution.workers import Workers
from urbanbench.files import cannot_write
from urbanbench.records import FOLDER, Record, current, read_records
from urbanbench.training.loop import train
from urbanbench.training.trained import Trained

# In the units of `Workload.cost`, for each region: about half a second for a city of 180.
EVALUATION_COST = 3e7
POLL_SECONDS = 0.25

# A training, or the units that one worker scores together.
Job = Training | tuple[Unit, ...]


def execute(
    units: Sequence[Unit], results: Path, start_workers: Callable[[], Workers], *, progress: bool
) -> list[Record]:
    """One record for each unit: found in `results`, or else made and saved there. Failures are tried again."""
    saved = read_records(results / FOLDER)
    scored = {record.key: record for record in saved if record.error is None}
    distinct = {unit.key: unit for unit in units}
    runner = _Runner([unit for key, unit in distinct.items() if key not in scored], results)
    records = [scored[key] for key in distinct if key in scored]
    standing = {record.key for record in current(saved)}
    for record in records:
        if record.key not in standing:
            # An edit was undone: the leaderboard must go back to this record too.
            record.renewed().write(results)
    runner.finish(start_workers, progress)
    return records + runner.records


def obtain(training: Training, results: Path, start_workers: Callable[[], Workers], *, progress: bool) -> Trained:
    """One training, found in `results` or else run and saved there."""
    runner = _Runner([], results, [training])
    runner.finish(start_workers, progress)
    if runner.failure:
        raise RunFailed(runner.failure)
    return Trained.read(runner.path(training))


class _Runner:
    def __init__(self, units: Sequence[Unit], results: Path, wanted: Sequence[Training] = ()) -> None:
        self.failure: str | None = None
        self._results = results
        self.records: list[Record] = []
        self._waiting: dict[str, list[Unit]] = defaultdict(list)
        self._ready = deque(unit for unit in units if isinstance(unit.source, Trained))
        trainings = {training.key: training for training in wanted}
        for unit in units:
            if isinstance(unit.source, Training):
                trainings[unit.source.key] = unit.source
                self._waiting[unit.source.key].append(unit)
        for training in list(trainings.values()):
            if self.path(training).exists():
                Trained.read(self.path(training))  # A corrupt file is reported now, not an hour in.
                self._ready += self._waiting.pop(trainings.pop(training.key).key, [])
        # The longest first, so that no core is left with a long job at the end.
        self._trainings = deque(sorted(trainings.values(), key=_cost, reverse=True))
        self.total_cost = _cost(tuple(units)) + sum(map(_cost, self._trainings))
        if self.has_work:
            _check_writable(results)

    @property
    def has_work(self) -> bool:
        return bool(self._ready or self._trainings)

    def finish(self, start_workers: Callable[[], Workers], progress: bool) -> None:
        if self.has_work:
            with closing(start_workers()) as workers, Progress(self.total_cost, progress) as display:
                self._run(workers, display)

    def _run(self, workers: Workers, display: Progress) -> None:
        running: dict[Future[Any], Job] = {}
        while running or self.has_work:
            while len(running) < workers.capacity and (job := self._next(display)):
                display.start(job, job.label if isinstance(job, Training) else job[0].label, _cost(job))
                running[workers.submit(self._pack(job))] = job
            finished, _ = wait(running, POLL_SECONDS, FIRST_COMPLETED)
            for future in finished:
                job, outcome = running.pop(future), workers.outcome(future)
                display.finish(job)
                if isinstance(job, Training):
                    self._save_training(job, outcome, display)
                else:
                    self._save_scores(job, outcome, display)
            for future, job in running.items():
                display.update(job, workers.share_done(future))

    def _next(self, display: Progress) -> Job | None:
        """Scoring comes first: it is short, and turns a finished training into records."""
        while self._trainings and not self._ready:
            training = self._trainings.popleft()
            if not self.path(training).exists():
                return training
            # Another command on this folder has trained it meanwhile.
            self._ready += self._waiting.pop(training.key, [])
            display.advance(_cost(training))
        if not self._ready:
            return None
        first = self._ready.popleft()
        partners = [unit for unit in self._ready if first.shares_fits_with(unit)]
        for unit in partners:
            self._ready.remove(unit)
        return first, *partners

    def _pack(self, job: Job) -> bytes:
        if isinstance(job, Training):
            return pack(partial(train, job.workload.setup, job.workload.city, job.context), job.threads)
        unit = job[0]
        trained = unit.source if isinstance(unit.source, Trained) else Trained.read(self.path(unit.source))
        if not unit.evaluation.protocol.selects_on_test_labels:
            trained = replace(trained, snapshots=None)
        return pack(partial(_score, [each.evaluation for each in job], trained), unit.fields["threads"])

    def _save_training(self, training: Training, outcome: Trained | Failure, display: Progress) -> None:
        units = self._waiting.pop(training.key, [])
        if isinstance(outcome, Failure):
            self.failure = f"{training.label}: {outcome.message}"
            if units:
                display.say(f"Failed: {self.failure}")
            for unit in units:
                self._save(unit.record(error=outcome.message))
        else:
            outcome.write(self.path(training))
            if outcome.embedding.size:
                display.say(f"Trained {training.label} in {outcome.seconds:.1f} s")
            self._ready += units

    def _save_scores(self, units: Sequence[Unit], outcome: list[dict[str, Any]] | Failure, display: Progress) -> None:
        for index, unit in enumerate(units):
            if isinstance(outcome, Failure):
                display.say(f"Failed: {unit.label}: {outcome.message}")
                self._save(unit.record(error=outcome.message))
            else:
                self._save(unit.record(**outcome[index]))

    def _save(self, record: Record) -> None:
        record.write(self._results)
        self.records.append(record)

    def path(self, training: Training) -> Path:
        return self._results / "trainings" / f"{training.key}.npz"


def _score(evaluations: Sequence[Evaluation], trained: Trained, report: Report) -> list[dict[str, Any]]:
    return [
        vars(scores) | {"seconds": (trained.seconds, scores.seconds), "loss_weights": trained.loss_weights}
        for scores in score_together(evaluations, trained)
    ]


def _cost(job: Job) -> float:
    return (
        job.workload.cost
        if isinstance(job, Training)
        else EVALUATION_COST * sum(len(unit.evaluation.data.city) for unit in job)
    )


def _check_writable(results: Path) -> None:
    try:
        results.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=results, buffering=0) as file:
            file.write(b"urbanbench")
    except OSError as error:
        raise cannot_write(results, error) from error
