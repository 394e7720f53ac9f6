"""A leaderboard as one HTML page that needs no network."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jinja2 import Environment, PackageLoader

from urbanbench.records import Record
from urbanbench.report import layout
from urbanbench.report.document import Block
from urbanbench.report.table import Section

ALL = ""


class View(NamedTuple):
    """Blocks for one choice of the filters. A cell's table also shows under `ALL`; a ranking does not."""

    city: str
    task: str
    exact: bool
    blocks: list[Block]


def render(sections: Sequence[Section], failures: Sequence[Record]) -> str:
    environment = Environment(
        loader=PackageLoader("urbanbench"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    cells = [cell for section in sections for cell in section.cells + section.clustered_cells]
    return environment.get_template("leaderboard.html").render(
        protocols=[
            (layout.title(*each.circumstances), list(layout.opening(each)), list(_views(each))) for each in sections
        ],
        cities=sorted({cell.city for cell in cells}),
        tasks=sorted({cell.task for cell in cells}),
        failures=list(layout.failures(failures)),
    )


def _views(section: Section) -> Iterator[View]:
    """Each ranking is made here, so that the page never ranks by rules of its own."""
    cities, tasks = sorted({cell.city for cell in section.cells}), sorted({cell.task for cell in section.cells})
    for city, task in [(ALL, ALL), *((city, ALL) for city in cities), *((ALL, task) for task in tasks)]:
        narrowed = section.narrowed(city, task)
        yield View(city, task, True, [*layout.rankings(narrowed), *layout.legend(narrowed)])
    for cell in section.cells:
        yield View(cell.city, cell.task, False, list(layout.details(section, cell)))
    for cell in section.clustered_cells:
        yield View(cell.city, cell.task, False, list(layout.clusterings(section, [cell])))
