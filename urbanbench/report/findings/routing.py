"""Which view each region trusts most."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urbanbench.report.document import Block, Paragraph, Table, deviation, summarised
from urbanbench.report.figures import COLOURS, drawing
from urbanbench.report.findings import Findings
from urbanbench.report.maps import paint

MAPPED_SEEDS = 3


@dataclass(frozen=True, eq=False)
class Routes:
    """`weights` is seeds × regions × views. `polygons` is a GeoSeries, or None."""

    city: str
    method: str
    views: Sequence[str]
    weights: NDArray[Any]
    polygons: Any

    def by_view(self) -> Iterator[tuple[str, list[float], list[float]]]:
        """For each seed, the share of regions that have the view on top, and its mean weight."""
        for index, view in enumerate(self.views):
            shares = (self.weights.argmax(-1) == index).mean(axis=1)
            yield view, shares.tolist(), self.weights[..., index].mean(axis=1).tolist()


@dataclass(frozen=True)
class Routing(Findings):
    routes: Sequence[Routes]

    def blocks(self) -> Iterator[Block]:
        lines = [
            [each.city, each.method, view, summarised(shares), summarised(weights)]
            for each in self.routes
            for view, shares, weights in each.by_view()
        ]
        yield Table(["city", "method", "view", "share of regions with it on top", "mean weight"], lines, 3)
        yield Paragraph("The weights are those of the label-free checkpoint, which serves every task.")

    def rows(self) -> list[dict[str, object]]:
        return [
            {"city": each.city, "method": each.method, "view": view, "seeds": len(shares)}
            | {"top_share": np.mean(shares), "top_share_std": deviation(shares), "mean_weight": np.mean(weights)}
            for each in self.routes
            for view, shares, weights in each.by_view()
        ]

    def draw(self, title: str, paths: Sequence[Path]) -> None:
        maps = min(len(self.routes[0].weights), MAPPED_SEEDS) * any(each.polygons is not None for each in self.routes)
        with drawing((4.5 + 2.6 * maps, 0.5 + 3.5 * len(self.routes)), *paths) as figure:
            figure.suptitle(title, fontweight="bold", wrap=True)
            grid = figure.subplots(len(self.routes), 1 + maps, squeeze=False, width_ratios=[1.5, *[1] * maps])
            for each, (bars, *panels) in zip(self.routes, grid, strict=True):
                colours = np.resize(COLOURS, len(each.views))
                for (view, shares, _), colour in zip(each.by_view(), colours, strict=True):
                    bars.bar(view, np.mean(shares), color=colour)
                    bars.plot([view] * len(shares), shares, "o", color="black", markersize=4, clip_on=False)
                bars.set(title=f"{each.method} on {each.city}", xlabel="top view", ylim=(0, 1))
                bars.set_ylabel("share of regions (mean and seeds)")
                for seed, axes in enumerate(panels):
                    axes.set_axis_off()
                    if each.polygons is not None:
                        paint(axes, each.polygons, colours[each.weights[seed].argmax(-1)])
                        axes.set_title(f"top view, seed {seed}")
