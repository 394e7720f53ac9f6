"""Accuracy against cost, and the points that nothing cheaper beats."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from urbanbench.report.figures import GREY, series_style


class Point(NamedTuple):
    name: str
    cost: float
    score: float
    deviation: float | None = None


def front(points: Sequence[Point]) -> list[Point]:
    found: list[Point] = []
    for point in sorted(points, key=lambda point: (point.cost, -point.score)):
        if not found or point.score > found[-1].score:
            found.append(point)
    return found


def draw_front(axes: Any, points: Sequence[Point]) -> None:
    best = front(points)
    costs, scores = [each.cost for each in best], [each.score for each in best]
    axes.step(costs, scores, where="post", color=GREY, linestyle="--", linewidth=1, label="Pareto front")
    axes.plot(costs, scores, "o", color=GREY, markersize=13, fillstyle="none")
    for index, point in enumerate(points):
        axes.errorbar(point.cost, point.score, point.deviation, linestyle="", label=point.name, **series_style(index))
    axes.margins(0.1)
    axes.locator_params("x", nbins=5)
    axes.grid(alpha=0.3)
