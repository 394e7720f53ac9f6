"""R² under each variation of a method, against its reference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

from urbanbench.report import estimates
from urbanbench.report.document import (
    Block,
    Bullets,
    Heading,
    Paragraph,
    Table,
    deviation,
    interval,
    number,
    summarised,
)
from urbanbench.report.estimates import Estimate
from urbanbench.report.figures import COLOURS, GREY, drawing, series_style
from urbanbench.report.findings import Findings
from urbanbench.report.table import Pool

MEAN, FLOPS = "mean of the tasks", "GFLOP per step"
NARROWEST_AXIS = 0.1


@dataclass(frozen=True, eq=False)
class Outcome:
    """One variation of one method on one city, by task. In a figure of curves it stands at `x` on `curve`."""

    city: str
    method: str
    label: str
    pools: Mapping[str, Pool]
    curve: str = ""
    x: Any = None
    flops: int | None = None

    @property
    def errors(self) -> list[str]:
        records = (record for pool in self.pools.values() for record in pool.records if record.error is not None)
        return sorted({f"{self.method}, {self.label}, on {self.city}, seed {r.seed}: {r.error}" for r in records})

    def by_seed(self, column: str = MEAN) -> list[float]:
        """Nothing if a seed failed: the survivors alone would flatter."""
        if self.errors:
            return []
        if column == FLOPS:
            return [] if self.flops is None else [self.flops / 1e9]
        pools = [pool for task, pool in self.pools.items() if column in (MEAN, task)]
        return [fmean(tasks) for tasks in zip(*(pool.values("r2") for pool in pools), strict=True)]

    def change(self, reference: "Outcome") -> Estimate | None:
        if self is reference or self.errors or reference.errors:
            return None
        return estimates.mean([pool.estimate - reference.pools[task].estimate for task, pool in self.pools.items()])


@dataclass(frozen=True)
class Scores(Findings):
    """`outcomes` has each method's reference first."""

    outcomes: Sequence[Outcome]
    passed_over: Sequence[str] = ()

    @property
    def failures(self) -> list[str]:
        return [error for outcome in self.outcomes for error in outcome.errors]

    def _groups(self) -> list[list[Outcome]]:
        return [list(group) for _, group in groupby(self.outcomes, lambda each: (each.city, each.method))]

    def blocks(self) -> Iterator[Block]:
        for group in self._groups():
            reference, flops = group[0], any(each.flops for each in group)
            lines = []
            for each in group:
                change = each.change(reference)
                scores = [summarised(each.by_seed(column)) for column in (MEAN, *each.pools)]
                costs = [number(each.flops and each.flops / 1e9, ".3g")] * flops
                lines.append(
                    [
                        each.label,
                        *scores,
                        number(change.value if change else None, "+.3f"),
                        interval(change, "+.3f"),
                        *costs,
                    ]
                )
            yield Heading(2, f"{reference.method} on {reference.city}")
            yield Table(["", "mean R²", *reference.pools, "change", "95% interval", *[FLOPS] * flops], lines, 1)
        pools = [pool for each in self.outcomes for pool in each.pools.values()]
        covers = "seeds and groups of regions" if len(pools[0].records) > 1 else "regions alone, as there is one seed"
        yield Paragraph(f"The change is in mean R², from the first row. Its interval is paired, and covers {covers}.")
        if developed := sorted({r.city for pool in pools for r in pool.records if r.developed_here}):
            yield Paragraph(f"Defaults used here were developed on {', '.join(developed)}.")
        if self.passed_over:
            yield Bullets(self.passed_over)

    def rows(self) -> list[dict[str, object]]:
        rows: list[dict[str, object]] = []
        for group in self._groups():
            for each in group:
                for column in (MEAN, *each.pools):
                    scores, change = each.by_seed(column), each.change(group[0]) if column == MEAN else None
                    low, high = (change and change.interval) or (None, None)
                    rows.append(
                        {"city": each.city, "method": each.method, "variation": each.label, "task": column}
                        | {"seeds": len(scores), "r2": fmean(scores) if scores else None, "r2_std": deviation(scores)}
                        | {"change": change and change.value, "change_low": low, "change_high": high}
                        | {"step_flops": each.flops}
                    )
        return rows

    def draw(self, title: str, paths: Sequence[Path]) -> None:
        """A row of panels for each method, or for each curve, with a column for the mean and for each task."""
        curves = dict.fromkeys((each.city, each.curve) for each in self.outcomes if each.curve)
        plot: Callable[[Any, Sequence[Outcome], str], None] = self._curves if curves else _dots
        strips = {
            f"{curve} on {city}": [
                each for each in self.outcomes if each.city == city and each.x is not None and each.curve in (curve, "")
            ]
            for city, curve in curves
        } or {f"{group[0].method} on {group[0].city}": group for group in self._groups()}
        heights = [2.4 if curves else 1.15 + 0.3 * len(outcomes) for outcomes in strips.values()]
        with drawing((11.5, 0.8 + sum(heights)), *paths) as figure:
            figure.suptitle(title, fontweight="bold")
            parts = figure.subfigures(len(strips), squeeze=False, height_ratios=heights).flat
            for part, (heading, outcomes) in zip(parts, strips.items(), strict=True):
                columns = [MEAN, *outcomes[0].pools, *[FLOPS] * any(each.flops for each in outcomes)]
                part.suptitle(heading, x=0.005, ha="left", fontsize="medium", fontweight="bold")
                panels = part.subplots(1, len(columns), sharey=not curves)
                for axes, column in zip(panels, columns, strict=True):
                    axes.set_title(column, fontsize="medium")
                    plot(axes, outcomes, column)
                if curves:
                    part.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")

    def _curves(self, axes: Any, outcomes: Sequence[Outcome], column: str) -> None:
        methods = list(dict.fromkeys(each.method for each in self.outcomes))
        # Ratios start from the reference, on a true scale. A setting's values may be of any kind, and stand evenly.
        ratios = not outcomes[0].curve
        ticks = list(dict.fromkeys(str(each.x) for each in outcomes))
        shown = list(dict.fromkeys(each.method for each in outcomes))
        for index, method in enumerate(shown):
            # A little apart, so that no error bar hides another.
            nudge = (index - (len(shown) - 1) / 2) * 0.016 * (1 if ratios else len(ticks))
            points = [(each, each.by_seed(column)) for each in outcomes if each.method == method]
            axes.errorbar(
                [nudge + (each.x if ratios else ticks.index(str(each.x))) for each, scores in points if scores],
                [fmean(scores) for _, scores in points if scores],
                [deviation(scores) or 0 for _, scores in points if scores],
                label=method,
                markersize=4,
                **series_style(methods.index(method)),
            )
        if not ratios:
            axes.set_xticks(range(len(ticks)), ticks, fontsize="small")
        if column == FLOPS:
            axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        else:
            axes.set_ylim(_widened(*axes.get_ylim()))
        score = "R² ± seeds' deviation" if any(len(each.by_seed()) > 1 for each in outcomes) else "R²"
        axes.set(xlabel="ratio" if ratios else outcomes[0].curve, ylabel=FLOPS if column == FLOPS else score)
        axes.grid(axis="y", alpha=0.3)


def _dots(axes: Any, outcomes: Sequence[Outcome], column: str) -> None:
    for place, each in enumerate(outcomes):
        if scores := each.by_seed(column):
            colour = COLOURS[0] if place else COLOURS[1]
            axes.plot([min(scores), max(scores)], [place] * 2, color=colour, alpha=0.4)
            axes.plot(scores, [place] * len(scores), "|", color=colour)
            axes.plot(fmean(scores), place, "o", color=colour)
            if not place:
                axes.axvline(fmean(scores), color=GREY, linestyle=":", linewidth=1)
    axes.set_yticks(range(len(outcomes)), [each.label + " (failed)" * bool(each.errors) for each in outcomes])
    axes.set(xlabel="R² (mean and seeds)", xlim=_widened(*axes.get_xlim()), ylim=(len(outcomes) - 0.5, -0.5))
    axes.locator_params("x", nbins=4)


def _widened(low: float, high: float) -> tuple[float, float]:
    """So that a gap of 0.001 does not fill a panel."""
    margin = max(NARROWEST_AXIS - (high - low), 0) / 2
    return low - margin, high + margin
