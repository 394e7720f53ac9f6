"""Two rows of a leaderboard, set against each other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from urbanbench.errors import UserError, unknown
from urbanbench.report import estimates, layout, markdown
from urbanbench.report.document import Block, Paragraph, Table, interval, number
from urbanbench.report.estimates import Estimate
from urbanbench.report.table import Cell, Row, Section


@dataclass(frozen=True, eq=False)
class Difference:
    """One row's mean R² less another's, over the cells of one section that both have.

    Attributes:
        estimate: Its `value`, its 95% `interval`, and the smallest `detectable` difference.
    """

    section: Section
    first: Row
    second: Row
    cells: Sequence[Cell]
    estimate: Estimate

    @property
    def verdict(self) -> str:
        if not self.estimate.sign:
            return "They cannot be told apart."
        ahead = self.first if self.estimate.sign > 0 else self.second
        if not self.estimate.sees_seed_noise:
            return f"{ahead.name} leads, but one seed cannot rule out luck. Run more."
        return f"{ahead.name} is better."


class Comparison:
    """What `compare` returns. Printing it gives Markdown.

    Attributes:
        differences: One for each protocol that both methods have, the standard one first.
    """

    def __init__(self, sections: Sequence[Section], first: str, second: str) -> None:
        everywhere = [row for section in sections for row in section.rows]
        names = [_full_name(everywhere, typed) for typed in (first, second)]
        if names[0] == names[1]:
            raise UserError(f"'{first}' and '{second}' are the same row. Name two.")
        self.differences = [found for section in sections if (found := _difference(section, names))]
        if not self.differences:
            raise UserError(
                f"'{first}' and '{second}' share no cell under one protocol, with the same data and neither tuned "
                "there. Run both on one city, and both quick or both in full."
            )

    def markdown(self) -> str:
        return markdown.render(block for difference in self.differences for block in _blocks(difference))

    __str__ = _repr_markdown_ = markdown


def _full_name(rows: Sequence[Row], typed: str) -> str:
    """`resat` is its own adapter's row with no changes. The notes in brackets are needed only to tell rows apart."""
    wanted = " ".join(typed.lower().split())
    exact = {row.name for row in rows if wanted in (row.name.lower(), row.noted(f"{row.method}+{row.adapter}").lower())}
    near = exact or {row.name for row in rows if row.name.lower().startswith(f"{wanted} (")}
    if len(near) > 1:
        raise UserError(f"'{typed}' fits several rows. Name one of: {'; '.join(sorted(near))}.")
    if not near:
        note = "For the published baselines, add --with-published."
        raise unknown("method in these records:", typed, {row.name for row in rows}, note)
    return near.pop()


def _difference(section: Section, names: Sequence[str]) -> Difference | None:
    rows = [row for name in names for row in section.rows if row.name == name]
    shared = [cell for cell in section.cells if len(rows) == 2 and all(row.is_ranked([cell]) for row in rows)]
    if not (cells := [cell for cell in shared if cell in section.ranked_cells] or shared):
        return None
    first, second = rows
    estimate = estimates.mean([first.pools[cell].estimate - second.pools[cell].estimate for cell in cells])
    return Difference(section, first, second, cells, estimate)


def _blocks(difference: Difference) -> Iterator[Block]:
    section, estimate, rows = difference.section, difference.estimate, (difference.first, difference.second)
    yield from layout.opening(section)
    yield Paragraph(
        f"The difference in mean R² over {len(difference.cells)} cells is {estimate.value:+.3f}, with a 95% interval "
        f"of {interval(estimate, '+.3f')}. The smallest difference that these data would show four times in five is "
        f"{number(estimate.detectable)}.",
        lead=difference.verdict,
    )
    lines = []
    for cell in difference.cells:
        pools = [row.pools[cell] for row in rows]
        gap = pools[0].estimate.value - pools[1].estimate.value
        seeds = ", ".join(str(pool.seeds) for pool in pools)
        lines.append([layout.cell_name(section, cell), *map(layout.score, pools), f"{gap:+.3f}", seeds])
    yield Table(["cell", *(row.name for row in rows), "difference", "seeds"], lines, 1)
    if any(record.developed_here for row in rows for cell in difference.cells for record in row.pools[cell].records):
        yield Paragraph(layout.DEVELOPED)
