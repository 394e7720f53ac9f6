"""What `run`, `evaluate` and `leaderboard` return."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from urbanbench.files import to_csv
from urbanbench.records import Record, current
from urbanbench.report import latex, layout, markdown
from urbanbench.report.comparison import Comparison
from urbanbench.report.spreadsheet import flat_rows
from urbanbench.report.table import sections

if TYPE_CHECKING:
    import pandas as pd


class Leaderboard:
    """Records, pooled over seeds and ranked. Printing it gives Markdown.

    Attributes:
        records: The records that count, failures included. Those of a search or an altered city do not.
        failures: Those among them that hold an error in place of a score.
    """

    def __init__(self, records: Iterable[Record], *, rank_all: bool = False) -> None:
        """With `rank_all` every cell counts towards the rank, and not only the core ones."""
        self.records = current(record for record in records if not record.condition)
        self.failures = [record for record in self.records if record.error is not None]
        self.sections = sections(self.records, rank_all=rank_all)

    def markdown(self) -> str:
        return markdown.render(layout.blocks(self.sections, self.failures))

    def latex(self) -> str:
        """A whole document."""
        return latex.render(layout.blocks(self.sections, self.failures))

    def html(self) -> str:
        """One page with sorting, filters and a plot. It needs no network."""
        from urbanbench.report import page

        return page.render(self.sections, self.failures)

    def compare(self, first: str, second: str) -> Comparison:
        """See `urbanbench.compare`."""
        return Comparison(self.sections, first, second)

    def csv(self) -> str:
        """One row per method, adapter, city, task and protocol."""
        return to_csv(flat_rows(self.sections))

    def frame(self) -> "pd.DataFrame":
        """The rows of `csv` as a DataFrame."""
        import pandas as pd

        return pd.DataFrame(flat_rows(self.sections))

    __str__ = _repr_markdown_ = markdown
