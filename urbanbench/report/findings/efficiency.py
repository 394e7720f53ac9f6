"""R² against what an epoch costs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from urbanbench.records import Profile
from urbanbench.report.document import Block, Paragraph, Table, deviation, summarised
from urbanbench.report.figures import drawing
from urbanbench.report.findings import Findings
from urbanbench.report.findings.scores import Outcome
from urbanbench.report.pareto import Point, draw_front, front

SECONDS, MEMORY = "seconds per epoch", "peak memory, MB"


@dataclass(frozen=True)
class Efficiency(Findings):
    outcomes: Sequence[Outcome]
    profiles: Sequence[Profile]

    @property
    def failures(self) -> list[str]:
        unmeasured = [f"{each.method} on {each.city}: {each.error}" for each in self.profiles if each.error]
        return [*(error for outcome in self.outcomes for error in outcome.errors), *unmeasured]

    def _measured(self) -> Iterator[tuple[Outcome, dict[str, float]]]:
        for outcome, profile in zip(self.outcomes, self.profiles, strict=True):
            if outcome.by_seed() and profile.step_seconds:
                peak = profile.peak_gpu_bytes or profile.peak_bytes or 0
                yield outcome, {SECONDS: profile.step_seconds, MEMORY: peak / 1e6}

    def _points(self, city: str, cost: str) -> list[Point]:
        return [
            Point(each.method, costs[cost], fmean(each.by_seed()), deviation(each.by_seed()))
            for each, costs in self._measured()
            if each.city == city
        ]

    def _fronts(self, outcome: Outcome) -> str:
        on = {word: front(self._points(outcome.city, cost)) for word, cost in [("time", SECONDS), ("memory", MEMORY)]}
        return ", ".join(word for word, points in on.items() if any(each.name == outcome.method for each in points))

    def blocks(self) -> Iterator[Block]:
        lines = []
        for each, costs in self._measured():
            figures = [f"{costs[SECONDS]:.3g}", f"{costs[MEMORY]:.0f}", f"{fmean(each.by_seed()) / costs[SECONDS]:.3g}"]
            lines.append([each.city, each.method, self._fronts(each), summarised(each.by_seed()), *figures])
        yield Table(["city", "method", "on the front for", "mean R²", SECONDS, MEMORY, "R² per second"], lines, 3)
        yield Paragraph(f"Costs are measured one method at a time, on {self.profiles[0].machine}.")

    def rows(self) -> list[dict[str, object]]:
        return [
            {"city": each.city, "method": each.method, "r2": fmean(each.by_seed()), "r2_std": deviation(each.by_seed())}
            | {"epoch_seconds": costs[SECONDS], "peak_mb": costs[MEMORY], "front": self._fronts(each)}
            for each, costs in self._measured()
        ]

    def draw(self, title: str, paths: Sequence[Path]) -> None:
        cities = list(dict.fromkeys(each.city for each in self.outcomes))
        with drawing((10, 0.5 + 3.6 * len(cities)), *paths) as figure:
            figure.suptitle(title, fontweight="bold")
            for city, panels in zip(cities, figure.subplots(len(cities), 2, sharey="row", squeeze=False), strict=True):
                for axes, cost in zip(panels, (SECONDS, MEMORY), strict=True):
                    draw_front(axes, self._points(city, cost))
                    axes.set(title=city, xlabel=cost, ylabel="mean R²")
                panels[1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
