"""The papers' figures beside ours, and their claims put to the paired test."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from statistics import fmean

from urbanbench import Leaderboard, Record
from urbanbench.records import current
from urbanbench.report import estimates, markdown
from urbanbench.report.document import Block, Heading, Table, interval, number
from urbanbench.report.estimates import Estimate
from urbanbench.report.table import Cell, Row, Section

TEST_CITIES = ("nyc", "sf")
PROTOCOLS = ("paper", "standard")
QUOTED = list(csv.DictReader((files("urbanbench_plugins") / "published.csv").read_text("utf-8").splitlines()))
TRANSFERRED = "resat_trained_on_nyc"
# Our row for a paper's, where the names differ.
OURS = {
    "mvure": "mvure-landuse",
    "bist": "bist-static",
    "urbanmoe": "urbanmoe-tabular",
    "prism_without_routing": "prism+concat",
    "prism_without_uncertainty": "prism+sum",
    "prism_without_pid": "prism (similarity=mse)",
    "resat_without_spatial": "resat (encoder.spatial=false)",
    "resat_without_semantic_prompt": "resat+prefix-prompt",
}
CLAIMS = {
    "PRISM beats HAFusion": ("prism", "hafusion"),
    "RE-SAT beats HAFusion": ("resat", "hafusion"),
    "PRISM's routing helps": ("prism", OURS["prism_without_routing"]),
    "PRISM's uncertainty weighting helps": ("prism", OURS["prism_without_uncertainty"]),
    "PRISM's PID loss helps": ("prism", OURS["prism_without_pid"]),
    "RE-SAT's spatial terms help": ("resat", OURS["resat_without_spatial"]),
    "RE-SAT's semantic prompt helps": ("resat", OURS["resat_without_semantic_prompt"]),
    "RE-SAT's prompt beats the common probe": ("resat", "resat+ridge"),
    "RE-SAT's text matters": ("resat", "resat (adapter.text=random)"),
}
HEADLINE = ("hafusion", "prism", "resat")
CONTROLS = ("random", "coordinates", "raw")
NO_NETWORK = (*CONTROLS, "multikernel")
VERDICTS = {1: "supported", 0: "inconclusive", -1: "contradicted"}

Scores = dict[tuple[str, str, str, str], list[float]]


def tables(board: Leaderboard, records: Iterable[Record]) -> dict[str, str]:
    """`records` includes the studies' own, which a leaderboard leaves out."""
    sections = {section.protocol: section for section in board.sections}
    ours: Scores = defaultdict(list)
    for section in board.sections:
        for row in section.rows:
            for cell, pool in row.pools.items():
                ours[row.name, cell.city, cell.task, section.protocol] = pool.values("r2")
    for each in current(records):
        if each.metrics and (each.method, each.condition) == ("resat", {"trained_on": "nyc"}):
            ours[TRANSFERRED, each.city, each.task, each.protocol].append(each.metrics["r2"])
    headers = ["claim", "rows", "cities", "verdict", "difference", "95% interval", "detectable"]
    return {
        "claims": markdown.render([Table(headers, list(_claims(sections["standard"], sections["paper"])), 4)]),
        "means": markdown.render([_means(ours)]),
        "figures": markdown.render(_figures(ours)),
    }


def _cells(section: Section, rows: Sequence[Row]) -> list[Cell]:
    """The test cities' cells where every row has several seeds, or failing that the development city's."""
    shared = [
        cell
        for cell in section.ranked_cells
        if all(row.is_ranked([cell]) and row.pools[cell].seeds > 1 for row in rows)
    ]
    return [cell for cell in shared if cell.city in TEST_CITIES] or shared


def _developed_on(row: Row, cells: Sequence[Cell]) -> bool:
    return any(record.developed_here for cell in cells for record in row.pools[cell].records)


def _line(claim: str, rows: str, cells: Sequence[Cell], gap: Estimate) -> list[str]:
    cities = ", ".join(sorted({cell.city + "†" * (cell.city not in TEST_CITIES) for cell in cells}))
    return [claim, rows, cities, VERDICTS[gap.sign], f"{gap.value:+.3f}", interval(gap, "+.3f"), number(gap.detectable)]


def _claims(standard: Section, paper: Section) -> Iterator[list[str]]:
    def against(claim: str, first: Row, second: Row, cells: Sequence[Cell]) -> list[str]:
        return _line(claim, f"{first.name} less {second.name}", cells, first.overall(cells) - second.overall(cells))

    named = {row.name: row for row in standard.rows}
    for claim, (first, second) in CLAIMS.items():
        yield against(claim, named[first], named[second], _cells(standard, [named[first], named[second]]))

    chosen = [row for row in paper.rows if row.name in HEADLINE]
    cells = _cells(paper, chosen)
    pools = [row.pools[cell] for row in chosen for cell in cells]
    added = estimates.mean([pool.estimate - estimates.r2(pool.records, label_free=True) for pool in pools])
    yield _line(
        "Choosing the checkpoint on test labels adds", "those three, less their label-free scores", cells, added
    )

    cells = _cells(standard, [named[name] for name in HEADLINE])
    for claim, rows in {"embeddings": standard.embeddings, "systems": standard.systems}.items():
        whole = [row for row in rows if row.is_ranked(cells) and not _developed_on(row, cells)]
        networks = [row for row in whole if row.method not in NO_NETWORK]
        controls = [row for row in whole if row.method in CONTROLS]
        network, control = (max(side, key=lambda row: row.overall(cells).value) for side in (networks, controls))
        yield against(f"A network beats the controls, as {claim}", network, control, cells)


def _ours(ours: Scores, quote: dict[str, str], protocol: str) -> list[float]:
    return ours.get((OURS.get(quote["method"], quote["method"]), quote["city"], quote["task"], protocol), [])


def _beside(quoted: float, measured: Sequence[float | None]) -> list[str]:
    pairs = ([number(each), number(None if each is None else each - quoted, "+.3f")] for each in measured)
    return [f"{quoted:.3f}", *(text for pair in pairs for text in pair)]


MEASURED = ["quoted R²", "ours, paper", "difference", "ours, standard", "difference"]


def _means(ours: Scores) -> Table:
    """Over the core pairs of each method's table that we have run, and so for the quoted mean too."""
    lines = []
    for method, source in zip(HEADLINE, ("PRISM table 1", "PRISM table 1", "RE-SAT table 2"), strict=True):
        quotes = [q for q in QUOTED if (q["method"], q["source"]) == (method, source) and q["task"] != "population"]
        run = [quote for quote in quotes if _ours(ours, quote, "paper")]
        seeds = {quote["city"]: len(_ours(ours, quote, "paper")) for quote in run}
        measured = [fmean(fmean(_ours(ours, quote, protocol)) for quote in run) for protocol in PROTOCOLS]
        coverage = [", ".join(f"{city} {count}" for city, count in seeds.items()), f"{len(run)} of {len(quotes)}"]
        lines.append([method, *coverage, *_beside(fmean(float(quote["r2"]) for quote in run), measured)])
    return Table(["method", "seeds", "pairs", *MEASURED], lines, 2)


def _figures(ours: Scores) -> Iterator[Block]:
    for source in sorted({quote["source"] for quote in QUOTED}):
        lines = []
        quotes = (quote for quote in QUOTED if quote["source"] == source)
        for quote in sorted(quotes, key=lambda quote: (quote["method"], quote["city"], quote["task"])):
            seeds = [_ours(ours, quote, protocol) for protocol in PROTOCOLS]
            row = OURS.get(quote["method"], quote["method"]) if any(seeds) else "-"
            measured = [fmean(scores) if scores else None for scores in seeds]
            lines.append([quote["method"], row, quote["city"], quote["task"], *_beside(float(quote["r2"]), measured)])
        yield Heading(3, source)
        yield Table(["the paper's row", "ours", "city", "task", *MEASURED], lines, 4)
