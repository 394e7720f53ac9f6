"""The gradient stability score over training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from urbanbench.report.document import Block, Paragraph, Table, deviation, summarised
from urbanbench.report.figures import drawing, series_style
from urbanbench.report.findings import Findings

KINDS = ("plain", "weighted")
TITLES = ("the losses' own gradients", "as the balancer weighs them")


@dataclass(frozen=True, eq=False)
class Course:
    """`scores` is seeds × epochs × `KINDS`."""

    city: str
    method: str
    epochs: NDArray[Any]
    scores: NDArray[Any]


@dataclass(frozen=True)
class Stability(Findings):
    courses: Sequence[Course]

    def blocks(self) -> Iterator[Block]:
        lines = []
        for each in self.courses:
            for kind, scores in zip(KINDS, each.scores.transpose(2, 0, 1), strict=True):
                moments = scores[:, 0], scores.mean(axis=1), scores[:, -1]
                lines.append([each.city, each.method, kind, *(summarised(seeds.tolist(), ".2f") for seeds in moments)])
        yield Table(["city", "method", "gradients", "first", "mean over training", "last"], lines, 3)
        yield Paragraph(
            "The score is the log of the longest gradient over the shortest, plus their mean conflict. Lower is more "
            "even. Weighted gradients are each loss's times the balancer's weight for it."
        )

    def rows(self) -> list[dict[str, object]]:
        return [
            {"city": each.city, "method": each.method, "gradients": kind, "epoch": int(epoch), "seeds": len(seeds)}
            | {"score": seeds.mean(), "score_std": deviation(seeds.tolist())}
            for each in self.courses
            for kind, scores in zip(KINDS, each.scores.T, strict=True)
            for epoch, seeds in zip(each.epochs, scores, strict=True)
        ]

    def draw(self, title: str, paths: Sequence[Path]) -> None:
        cities = list(dict.fromkeys(each.city for each in self.courses))
        with drawing((10, 0.5 + 3.4 * len(cities)), *paths) as figure:
            figure.suptitle(title, fontweight="bold")
            for city, panels in zip(cities, figure.subplots(len(cities), 2, sharey="row", squeeze=False), strict=True):
                for index, each in enumerate(course for course in self.courses if course.city == city):
                    style = series_style(index)
                    for axes, heading, scores in zip(panels, TITLES, each.scores.T, strict=True):
                        axes.plot(each.epochs, scores.mean(1), label=each.method, markevery=0.1, markersize=4, **style)
                        axes.fill_between(
                            each.epochs, scores.min(1), scores.max(1), color=style["color"], alpha=0.2, lw=0
                        )
                        axes.set(title=f"{city}: {heading}", xlabel="epoch")
                        axes.grid(axis="y", alpha=0.3)
                panels[0].set_ylabel("stability score (mean and range of seeds)")
                panels[1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
