"""What a search found, and whether it is more than luck."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from statistics import fmean, stdev, variance
from typing import Any

import tomli_w
from scipy.special import stdtrit

from urbanbench.errors import RunFailed
from urbanbench.files import to_csv, write_text
from urbanbench.records import Tuning
from urbanbench.report.figures import COLOURS, GREY, drawing
from urbanbench.report.markdown import escape, table

FALSE_ALARMS = 0.05


@dataclass(frozen=True)
class Trial:
    """`early_score` is the score after a tenth of the epochs. A pruned trial has no other."""

    number: int
    changes: Mapping[str, Any]
    early_score: float | None
    score: float | None
    error: str | None

    def __str__(self) -> str:
        if self.error is not None:
            return f"Trial {self.number} failed: {self.error}"
        if self.score is None:
            return f"Trial {self.number} is pruned at R² {self.early_score:.3f}"
        return f"Trial {self.number} scores R² {self.score:.3f}"


@dataclass(frozen=True)
class Finalist:
    """A trial, or None for the defaults, with its score on each fresh seed."""

    trial: Trial | None
    scores: Sequence[float]
    error: str | None = None

    @property
    def name(self) -> str:
        return f"trial {self.trial.number}" if self.trial else "defaults"


def seed_noise(defaults: Sequence[float], candidate: Sequence[float], candidates: int) -> float:
    """The gain that the luckiest of several candidates exceeds at most one time in twenty.

    It is never less than the deviation between seeds, however many there are.
    """
    deviation = math.sqrt((variance(defaults) + variance(candidate)) / 2)
    critical = float(stdtrit(2 * len(defaults) - 2, 1 - FALSE_ALARMS / candidates))
    return deviation * max(1, critical * math.sqrt(2 / len(defaults)))


@dataclass(frozen=True)
class SearchReport:
    """What `tune` returns. Printing it gives Markdown.

    Attributes:
        finalists: The defaults, and then the best trials, on fresh seeds.
        folder: Where the files are. `config` is the one for `run`.
    """

    method: str
    tuning: Tuning
    tasks: Sequence[str]
    fixed: Mapping[str, Any]
    plugins: Sequence[Path]
    trials: Sequence[Trial]
    finalists: Sequence[Finalist]
    importances: Mapping[str, float]
    folder: Path

    @property
    def best(self) -> Finalist:
        """The trial that did best on the fresh seeds."""
        if not (scored := [each for each in self.finalists[1:] if each.scores]):
            raise RunFailed(f"Every finalist failed on a fresh seed. The first: {self.finalists[1].error}")
        return max(scored, key=lambda each: fmean(each.scores))

    @property
    def settings(self) -> dict[str, Any]:
        """The best trial's settings, as `run` takes them."""
        assert self.best.trial is not None
        return {f"{self.method}.{name}": value for name, value in {**self.fixed, **self.best.trial.changes}.items()}

    @property
    def gain(self) -> float:
        defaults = self.finalists[0].scores
        return fmean(self.best.scores) - fmean(defaults) if defaults else math.inf

    @property
    def noise(self) -> float:
        defaults = self.finalists[0].scores
        return seed_noise(defaults, self.best.scores, len(self.finalists) - 1) if defaults else 0.0

    @property
    def recommended(self) -> bool:
        return self.gain > self.noise

    @property
    def verdict(self) -> str:
        if not self.finalists[0].scores:
            return f"Use {self.best.name}: the defaults failed."
        advice = f"Use {self.best.name}" if self.recommended else "Keep the defaults"
        return f"{advice}: {self.best.name} gains {self.gain:+.3f}, and seed noise could give {self.noise:.3f}."

    @property
    def config(self) -> Path:
        return self.folder / "best.toml"

    def markdown(self) -> str:
        failed = sum(trial.error is not None for trial in self.trials)
        pruned = sum(trial.score is None for trial in self.trials) - failed
        rows = [
            [
                each.name,
                escape(" ".join(f"{key}={value}" for key, value in each.trial.changes.items())) if each.trial else "",
                f"{each.trial.score:.3f}" if each.trial else "-",
                f"{fmean(each.scores):.3f} ±{stdev(each.scores):.3f}"
                if each.scores
                else escape(f"failed: {each.error}"),
            ]
            for each in self.finalists
        ]
        blocks = [
            "# " + escape(f"{self.method}, {self.tuning}"),
            f"{pruned} pruned and {failed} failed. The score is the mean R² of {escape(', '.join(self.tasks))} "
            "under the standard protocol.",
            table(["", "changes", "in the search", f"on {len(self.best.scores)} fresh seeds"], rows, 2),
            f"**{self.verdict}**",
        ]
        return "\n\n".join(blocks) + "\n"

    _repr_markdown_ = markdown

    def __str__(self) -> str:
        return f"{self.markdown()}\nThe settings of {self.best.name} are in {self.config}, for 'run --config'.\n"

    def write(self) -> None:
        # TOML has no None.
        settings = {name: value for name, value in self.settings.items() if value is not None}
        omitted = "".join(f"# Also set {name} to None.\n" for name in self.settings if name not in settings)
        plugins = {"plugins": [str(path.resolve()) for path in self.plugins]} if self.plugins else {}
        config = {"methods": [self.method], **plugins, "settings": settings}
        tuned = {"tuned": {self.method: self.tuning.model_dump()}}
        write_text(self.config, f"# {self.verdict}\n{omitted}{tomli_w.dumps(config | tuned)}")
        write_text(self.folder / "report.md", self.markdown())
        names = sorted({name for trial in self.trials for name in trial.changes})
        rows = [
            {"trial": trial.number, "early_r2": trial.early_score, "r2": trial.score, "error": trial.error}
            | {name: trial.changes.get(name) for name in names}
            for trial in self.trials
        ]
        write_text(self.folder / "trials.csv", to_csv(rows))
        self._draw_history()
        self._draw_importances()

    def _draw_history(self) -> None:
        whole = {trial.number: trial.score for trial in self.trials if trial.score is not None}
        pruned = {each.number: each.early_score for each in self.trials if each.score is None and not each.error}
        with drawing((9, 3.8), self.folder / "history.png") as figure:
            search, fresh = figure.subplots(1, 2, sharey=True, width_ratios=[2, 1])
            search.step(
                list(whole), list(accumulate(whole.values(), max)), where="post", color=COLOURS[1], label="best"
            )
            search.plot(list(whole), list(whole.values()), "o", color=COLOURS[0], label="finished")
            search.plot(list(pruned), list(pruned.values()), "x", color=GREY, label="pruned, at a tenth of the epochs")
            search.set(title=f"{self.method}, {self.tuning}", xlabel="trial", ylabel="mean R²")
            search.xaxis.get_major_locator().set_params(integer=True)
            for place, each in enumerate(self.finalists):
                fresh.plot([place] * len(each.scores), each.scores, "o", color=COLOURS[0], alpha=0.7)
            fresh.set_xticks(range(len(self.finalists)), [each.name for each in self.finalists], rotation=30)
            fresh.set(title="on fresh seeds", xmargin=0.2)
            figure.legend(loc="outside lower center", ncols=3)

    def _draw_importances(self) -> None:
        shares = dict(reversed(list(self.importances.items())))
        with drawing((6.5, 1.4 + 0.25 * len(shares)), self.folder / "importance.png") as figure:
            axes = figure.subplots()
            axes.barh(list(shares), list(shares.values()), color=COLOURS[0])
            finished = sum(trial.score is not None for trial in self.trials)
            title = f"{self.method}: from {finished} finished trials" if shares else "No two trials scored differently"
            axes.set(title=title, xlabel="share of importance")
