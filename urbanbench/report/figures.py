"""What all figures share."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from urbanbench.files import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442"]
MARKERS = "osD^vPXh"
GREY = "#777777"
# With no date in them, the same numbers give the same files.
METADATA: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def series_style(index: int) -> dict[str, str]:
    """A colour and a marker, so that a figure survives printing in grey."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[(index + index // len(COLOURS)) % len(MARKERS)]}


@contextmanager
def drawing(size: tuple[float, float], *paths: Path) -> Iterator["Figure"]:
    """A figure that is saved to each of the paths when the block ends."""
    import matplotlib
    from matplotlib.figure import Figure

    style: Any = {
        # Users' names stay text, even with a dollar sign in them.
        "text.parse_math": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        # Publishers refuse the default Type 3 fonts.
        "pdf.fonttype": 42,
    }
    with matplotlib.rc_context(style):
        figure = Figure(size, layout="constrained")
        yield figure
        for path in paths:
            content, form = io.BytesIO(), path.suffix.lower()[1:]
            figure.savefig(content, format=form, dpi=150, metadata=METADATA.get(form))
            with atomic_write(path) as file:
                file.write(content.getvalue())
