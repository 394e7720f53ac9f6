"""Remake every table from the records: python -m leaderboards.publish"""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from adjustText import adjust_text

import urbanbench
from leaderboards import reproduction
from urbanbench import Leaderboard
from urbanbench.files import write_text
from urbanbench.records import read_records
from urbanbench.report import layout, markdown
from urbanbench.report.document import Block, Heading, Table
from urbanbench.report.figures import COLOURS, GREY, drawing
from urbanbench.report.pareto import Point, front
from urbanbench.report.table import Section

FOLDER = Path(__file__).parent
EXPERIMENT = tomllib.loads((FOLDER / "experiment.toml").read_text("utf-8"))
TOP_ROWS = 6


def pages() -> dict[Path, str]:
    board = urbanbench.leaderboard(FOLDER)
    by_protocol = {
        each.protocol: Leaderboard(r for r in board.records if r.protocol == each.protocol) for each in board.sections
    }
    standard = by_protocol["standard"].sections[0]
    test_cities = Leaderboard(record for record in board.records if record.city in reproduction.TEST_CITIES)
    unseen = [block for each in test_cities.sections for block in _overview(each)]
    return {
        **{FOLDER / f"{protocol}.md": each.markdown() for protocol, each in by_protocol.items()},
        FOLDER / "test-cities.md": markdown.render([Heading(1, "Without the development city"), *unseen]),
        FOLDER / "leaderboard.html": board.html(),
        FOLDER / "leaderboard.tex": board.latex(),
        FOLDER / "leaderboard.csv": board.frame().to_csv(index=False, float_format="%.6g", lineterminator="\n"),
        FOLDER / "reproduction.md": _filled(
            FOLDER / "reproduction.md", **reproduction.tables(board, read_records(FOLDER))
        ),
        FOLDER.parent / "README.md": _filled(FOLDER.parent / "README.md", top=markdown.render([_top(standard)])),
    }


def _overview(section: Section) -> Iterator[Block]:
    for part in (layout.opening, layout.rankings, layout.legend):
        yield from part(section)


def _filled(path: Path, **parts: str) -> str:
    """A page written by hand, with what stands between <!-- NAME --> and <!-- end --> made anew."""
    marked = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    return marked.sub(lambda found: f"{found[1]}\n{parts[found[2]]}\n{found[3]}", path.read_text("utf-8"))


def _top(section: Section) -> Table:
    whole = layout.ranking(section, section.systems, adapters=True)
    return Table(whole.headers, whole.rows[:TOP_ROWS], whole.text_columns)


def draw(section: Section, path: Path) -> None:
    cells, drawn = section.ranked_cells, set(EXPERIMENT["methods"]) - {"random"}
    rows = (row for row in section.systems if row.is_ranked(cells) and row.name in drawn)
    marks = {False: "", True: layout.ELSEWHERE}
    points = [
        Point(row.name + marks[section.timed_elsewhere(row, cells)], row.seconds(cells) or 0, row.overall(cells).value)
        for row in rows
    ]
    best = front(points)
    with drawing((9, 5.4), path) as figure:
        axes = figure.subplots()
        axes.step([each.cost for each in best], [each.score for each in best], where="post", color=GREY, linestyle="--")
        for each in points:
            axes.plot(each.cost, each.score, "o", color=COLOURS[each in best])
        cities = ", ".join(sorted({cell.city for cell in cells}))
        cost = f"seconds for one seed on one city ({layout.ELSEWHERE} partly on another kind of machine)"
        axes.set(xscale="log", xlabel=cost, ylabel=f"mean R² on {cities}", xmargin=0.12)
        axes.xaxis.set_major_formatter("{x:g}")
        labels = [axes.text(each.cost, each.score, each.name, fontsize="small") for each in points]
        adjust_text(labels, ax=axes, expand=(1.15, 1.7), iter_lim=500, arrowprops={"arrowstyle": "-", "color": GREY})


if __name__ == "__main__":
    for page, text in pages().items():
        write_text(page, text)
    draw(urbanbench.leaderboard(FOLDER, protocols="standard").sections[0], FOLDER / "accuracy-and-cost.png")
