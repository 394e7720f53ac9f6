"""Running the units that a results folder lacks. Only this process writes there, and only whole files."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property, partial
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
from urbanbench.training.trained import Trained

# In the units of `Workload.cost`, for each region: about half a second for a city of 180.
EVALUATION_COST = 3e7
POLL_SECONDS = 0.25

# A training, or the units that one worker scores together.
Job = Training | tuple[Unit, ...]
# Work whose next units depend on the last ones' records: it yields the one, and is sent the other.
Errand = Generator[Sequence[Unit], list[Record], None]
Start = Callable[[], Workers]


def execute(units: Sequence[Unit], results: Path, start_workers: Start, *, progress: bool) -> list[Record]:
    """One record for each unit: found in `results`, or else made and saved there. Failures are tried again."""
    runner = _Runner(results)
    runner.add(units)
    runner.finish(start_workers, progress)
    return [runner.records[key] for key in dict.fromkeys(unit.key for unit in units)]


def obtain(trainings: Sequence[Training], results: Path, start_workers: Start, *, progress: bool) -> list[Trained]:
    """Trainings, found in `results` or else run and saved there."""
    runner = _Runner(results)
    runner.add([], trainings)
    runner.finish(start_workers, progress)
    if runner.failure:
        raise RunFailed(runner.failure)
    return [Trained.read(runner.path(training)) for training in trainings]


def pursue(errands: Iterable[Errand], results: Path, start_workers: Start, *, progress: bool) -> None:
    """Run errands to their ends. The next one is taken only when a worker has nothing else to do."""
    _Runner(results, errands).finish(start_workers, progress)


class _Runner:
    def __init__(self, results: Path, errands: Iterable[Errand] = ()) -> None:
        self.failure: str | None = None
        self.records: dict[str, Record] = {}
        self._results = results
        self._taken: set[str] = set()
        self._waiting: dict[str, list[Unit]] = {}
        self._ready: deque[Unit] = deque()
        self._trainings: deque[Training] = deque()
        self._total_cost = 0.0
        self._errands = iter(errands)
        self._under_way: dict[Errand, list[str]] = {}

    @cached_property
    def _saved(self) -> tuple[dict[str, Record], set[str]]:
        """The scores in the folder, and the keys of those that count on a leaderboard."""
        saved = read_records(self._results / FOLDER)
        return {each.key: each for each in saved if each.error is None}, {each.key for each in current(saved)}

    def add(self, units: Sequence[Unit], trainings: Sequence[Training] = ()) -> None:
        for training in trainings:
            self._train(training, [])
        for unit in units:
            if unit.key in self._taken:
                continue
            self._taken.add(unit.key)
            scored, standing = self._saved
            if record := scored.get(unit.key):
                self.records[unit.key] = record
                if record.key not in standing:
                    # An edit was undone: the leaderboard must go back to this record too.
                    record.renewed().write(self._results)
                continue
            self._total_cost += _cost((unit,))
            if isinstance(unit.source, Trained):
                self._ready.append(unit)
            else:
                self._train(unit.source, [unit])
        # The longest first, so that no core is left with a long job at the end.
        self._trainings = deque(sorted(self._trainings, key=_cost, reverse=True))

    def _train(self, training: Training, units: list[Unit]) -> None:
        if training.key in self._waiting:
            self._waiting[training.key] += units
        elif self.path(training).exists():
            if training.key not in self._taken:
                Trained.read(self.path(training))  # A corrupt file is reported now, not an hour in.
            self._ready += units
        else:
            self._waiting[training.key] = units
            self._trainings.append(training)
            self._total_cost += _cost(training)
        self._taken.add(training.key)

    def _find_work(self) -> bool:
        """Whether a job could start. Errands that have their records go on before a new one begins."""
        while True:
            answered = [errand for errand, keys in self._under_way.items() if self.records.keys() >= set(keys)]
            for errand in answered:
                self._advance(errand, [self.records[key] for key in self._under_way.pop(errand)])
            if self._ready or self._trainings:
                return True
            if not answered:
                if (new := next(self._errands, None)) is None:
                    return False
                self._advance(new, None)

    def _advance(self, errand: Errand, records: list[Record] | None) -> None:
        with suppress(StopIteration):
            units = next(errand) if records is None else errand.send(records)
            self._under_way[errand] = [unit.key for unit in units]
            self.add(units)

    def finish(self, start_workers: Start, progress: bool) -> None:
        if self._find_work():
            check_writable(self._results)
            total = None if self._under_way else self._total_cost
            with closing(start_workers()) as workers, Progress(total, progress) as display:
                self._run(workers, display)

    def _run(self, workers: Workers, display: Progress) -> None:
        running: dict[Future[Any], Job] = {}
        while running or self._find_work():
            while len(running) < workers.capacity and self._find_work() and (job := self._next(display)):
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
            return pack(job.run, job.threads)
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
        self.records[record.key] = record

    def path(self, training: Training) -> Path:
        return self._results / "trainings" / f"{training.key}.npz"


def _score(evaluations: Sequence[Evaluation], trained: Trained, report: Report) -> list[dict[str, Any]]:
    found = score_together(evaluations, trained)
    # Tasks that share their fits share the time too.
    seconds = trained.seconds, sum(scores.seconds for scores in found) / len(found)
    return [vars(scores) | {"seconds": seconds, "loss_weights": trained.loss_weights} for scores in found]


def _cost(job: Job) -> float:
    return (
        job.workload.cost
        if isinstance(job, Training)
        else EVALUATION_COST * sum(len(unit.evaluation.data.city) for unit in job)
    )


def check_writable(results: Path) -> None:
    try:
        results.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=results, buffering=0) as file:
            file.write(b"urbanbench")
    except OSError as error:
        raise cannot_write(results, error) from error
