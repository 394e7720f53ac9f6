"""An Optuna search whose trials are ordinary runs, and the rerun of its best trials on fresh seeds."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import fmean

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState

from urbanbench.errors import UserError, describe
from urbanbench.execution.plan import Planner, Subject, Unit
from urbanbench.execution.runner import Errand
from urbanbench.files import digest
from urbanbench.plugin.resolve import QUICK_DIVISOR, Changes, MethodChoice
from urbanbench.records import Record
from urbanbench.report.search import Trial
from urbanbench.tuning.space import Space

log = logging.getLogger("urbanbench")

# Apart from each other, and from the seeds that leaderboards use.
SEARCH_SEED, FIRST_FRESH_SEED = 1000, 2000
OPENING_TRIALS, UNPRUNED_TRIALS = 6, 3
EARLY_STEP = 1
FINISHED = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)


@dataclass(frozen=True)
class Candidates:
    """Turns changes to one method's settings into runs on one city."""

    planner: Planner
    choice: MethodChoice
    subject: Subject
    quick: bool

    def units(self, changes: Changes, seeds: Sequence[int] = (SEARCH_SEED,)) -> list[Unit]:
        units = self.planner.own_units(self.choice.changed(changes), self.subject, seeds, self.quick)
        units[0].check()
        return units

    def shortened(self, changes: Changes) -> Changes | None:
        """The same with a tenth of the epochs, for a method that has enough of them."""
        epochs = self.subject.setup(self.choice.changed(changes), quick=False).values().get("epochs")
        enough = isinstance(epochs, int) and epochs >= QUICK_DIVISOR ** (1 + self.quick)
        return {**changes, "epochs": int(epochs or 0) // QUICK_DIVISOR} if enough else None


def scores_by_seed(records: Sequence[Record]) -> list[float]:
    """Each seed's mean R² over the tasks. One failure fails the candidate."""
    for record in records:
        if record.error is not None:
            raise UserError(record.error)
    seeds = groupby(records, lambda record: record.seed)
    return [fmean((record.metrics or {})["r2"] for record in tasks) for _, tasks in seeds]


class Search:
    def __init__(self, candidates: Candidates, space: Space, journal: Path) -> None:
        self._candidates, self._space = candidates, space
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            self._storage = JournalStorage(JournalFileBackend(str(journal), JournalFileOpenLock(str(journal))))
        except ValueError as error:
            raise UserError(
                f"The journal {journal} is corrupt ({describe(error)}). Delete it: its trials' runs are kept elsewhere."
            ) from error
        # Other data, code or ranges make another search in the same journal.
        name = digest([unit.key for unit in candidates.units({})], repr(space.distributions))
        # The better half goes on. A median of the finished trials alone would rise until it pruned nearly all.
        pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=EARLY_STEP, reduction_factor=2)
        self._study = optuna.create_study(
            storage=self._storage, study_name=name, direction="maximize", pruner=pruner, load_if_exists=True
        )

    def errands(self, trials: float, seconds: float) -> Iterator[Errand]:
        """The trials that an interruption cut short, and then new ones while the budget lasts."""
        deadline = time.monotonic() + seconds
        study_id = self._storage.get_study_id_from_name(self._study.study_name)
        for cut_short in self._study.get_trials(states=[TrialState.RUNNING]):
            trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, cut_short.number)
            yield self._attempt(optuna.Trial(self._study, trial_id))
        while (begun := len(self._study.get_trials(False, [*FINISHED, TrialState.RUNNING]))) < trials:
            if begun and time.monotonic() > deadline:
                return
            if begun < OPENING_TRIALS and not self._study.get_trials(False, [TrialState.WAITING]):
                self._study.enqueue_trial(self._space.opening(begun))
            # Seeded by the trial's number, so that a resumed search draws what an unbroken one would.
            self._study.sampler = optuna.samplers.TPESampler(seed=begun, n_startup_trials=OPENING_TRIALS)
            yield self._attempt(self._study.ask(self._space.distributions))

    def _attempt(self, trial: optuna.Trial) -> Errand:
        changes, score, state = self._space.changes(trial.params), None, TrialState.COMPLETE
        try:
            if shortened := self._candidates.shortened(changes):
                (early_score,) = scores_by_seed((yield self._candidates.units(shortened)))
                trial.report(early_score, EARLY_STEP)
                if trial.should_prune() and trial.number >= UNPRUNED_TRIALS:
                    state = TrialState.PRUNED
            if state == TrialState.COMPLETE:
                (score,) = scores_by_seed((yield self._candidates.units(changes)))
        except UserError as error:
            trial.set_user_attr("error", str(error))
            state = TrialState.FAIL
        except optuna.exceptions.UpdateFinishedTrialError:
            return  # Another command on this journal was running it.
        log.info("%s", self._described(self._study.tell(trial, score, state, skip_if_finished=True)))

    def _described(self, trial: optuna.trial.FrozenTrial) -> Trial:
        return Trial(
            trial.number,
            self._space.changes(trial.params),
            trial.intermediate_values.get(EARLY_STEP),
            trial.value if trial.state == TrialState.COMPLETE else None,
            trial.user_attrs.get("error"),
        )

    def trials(self) -> list[Trial]:
        return [self._described(trial) for trial in self._study.get_trials(states=FINISHED)]

    def importances(self) -> dict[str, float]:
        """Empty until two trials have different scores."""
        if len({trial.value for trial in self._study.get_trials(states=[TrialState.COMPLETE])}) < 2:
            return {}
        return optuna.importance.get_param_importances(self._study)
