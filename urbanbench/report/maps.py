"""Maps of regions, side by side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urbanbench.errors import UserError
from urbanbench.report.figures import drawing

FORMATS = (".png", ".pdf", ".svg")
PANELS_PER_ROW = 3
MISSING = "#d9d9d9"


@dataclass(frozen=True, eq=False)
class Panel:
    """NaN is drawn grey. `scale` sets the colours' range, where two panels should share one."""

    title: str
    values: NDArray[Any]
    scale: NDArray[Any] | None = None
    signed: bool = False


def check_map(path: Path, city: str, *, has_polygons: bool) -> None:
    if not has_polygons:
        raise UserError(f"A map needs polygons, and '{city}' has none. Leave out --map.")
    if path.suffix.lower() not in FORMATS:
        raise UserError(f"Cannot tell which format to draw {path} in. End its name with {', '.join(FORMATS)}.")


def draw(path: Path, title: str, polygons: Any, panels: Sequence[Panel]) -> None:
    left, bottom, right, top = _in_metres(polygons).total_bounds
    columns = min(len(panels), PANELS_PER_ROW)
    rows = math.ceil(len(panels) / columns)
    height = 3.6 * np.clip((top - bottom) / (right - left), 0.5, 1.8) + 0.5
    with drawing((4.6 * columns, height * rows + 0.4), path) as figure:
        figure.suptitle(title, fontweight="bold")
        for index, panel in enumerate(panels):
            axes = figure.add_subplot(rows, columns, index + 1, title=panel.title)
            colours = _colours(panel)
            faces = colours.to_rgba(np.ma.masked_invalid(panel.values))
            paint(axes, polygons, faces)
            figure.colorbar(colours, ax=axes, shrink=0.7)


def paint(axes: Any, polygons: Any, faces: Any) -> None:
    _in_metres(polygons).plot(ax=axes, color=faces, edgecolor="#555555", linewidth=min(0.3, 100 / len(polygons)))
    axes.set_axis_off()


def _in_metres(polygons: Any) -> Any:
    return polygons.to_crs(polygons.estimate_utm_crs())


def _colours(panel: Panel) -> Any:
    from matplotlib import cm, colormaps, colors

    values = panel.values if panel.scale is None else panel.scale
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    norm: colors.Normalize
    if panel.signed:
        norm = colors.CenteredNorm(0, np.abs(values).max() or 1)
    else:
        # On a straight scale, one extreme region would leave all the others the same colour.
        skewed = values.min() >= 0 and values.max() > 4 * np.median(values)
        norm = colors.PowerNorm(0.5 if skewed else 1, values.min(), values.max())
    return cm.ScalarMappable(norm, colormaps["RdBu_r" if panel.signed else "viridis"].with_extremes(bad=MISSING))
