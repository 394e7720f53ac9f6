"""What a leaderboard says, in any format."""

from collections import Counter
from collections.abc import Iterator, Sequence

from urbanbench.records import Record
from urbanbench.report.document import Block, Bullets, Heading, Paragraph, Table, interval, number, spread
from urbanbench.report.table import Cell, Pool, Row, Section, standings

OPTIMISTIC = Paragraph(
    "This protocol keeps the checkpoint that scores best on the test labels. "
    "It is for checking published figures, not for choosing a method.",
    lead="Optimistic.",
)
DEVELOPED = "† marks a city on which the method was developed."
ELSEWHERE = "§"


def blocks(sections: Sequence[Section], failed: Sequence[Record]) -> Iterator[Block]:
    for section in sections:
        yield from opening(section)
        yield from rankings(section)
        yield from legend(section)
        for cell in section.cells:
            yield from details(section, cell)
        yield from clusterings(section, section.clustered_cells)
    yield from failures(failed)


def title(protocol: str, quick: bool, synthetic: bool) -> str:
    marks = {"optimistic": protocol == "paper", "quick": quick, "synthetic": synthetic}
    notes = ", ".join(mark for mark, applies in marks.items() if applies)
    return protocol + (f" ({notes})" if notes else "")


def warnings(protocol: str, quick: bool, synthetic: bool) -> Iterator[Block]:
    if protocol == "paper":
        yield OPTIMISTIC
    if quick:
        yield Paragraph("Quick runs train for a tenth of the epochs. Do not publish them.")
    if synthetic:
        yield Paragraph("These cities are synthetic. Their scores say nothing about real ones.")


def opening(section: Section) -> Iterator[Block]:
    yield Heading(2, f"Protocol: {title(*section.circumstances)}")
    yield from warnings(*section.circumstances)


def rankings(section: Section) -> Iterator[Block]:
    if section.embeddings:
        yield Heading(3, "Embeddings: R² under the common probe")
        yield ranking(section, section.embeddings, adapters=False)
    if section.systems and section.systems != section.embeddings:
        yield Heading(3, "Systems: R² with each method's own adapter")
        yield ranking(section, section.systems, adapters=True)


def ranking(section: Section, rows: Sequence[Row], *, adapters: bool) -> Table:
    cells = section.ranked_cells
    by_city = {cell.city: [each for each in cells if each.city == cell.city] for cell in cells}
    # With several cities, a column for each cell would not fit a page.
    columns = by_city if len(by_city) > 1 else {cell_name(section, cell): [cell] for cell in section.cells}
    lines = []
    for row, rank, estimate, verdict in standings(rows, cells):
        mean = number(estimate.value) if estimate else _why_unranked(row, cells)
        names = [str(rank or "-"), row.label, *[row.adapter] * adapters]
        scores = [_mean_score(row, shown) for shown in columns.values()]
        seeds = min(pool.seeds for cell, pool in row.pools.items() if cell in cells or not rank)
        cost = _cost(section, row, cells) if rank else "-"
        lines.append([*names, mean, interval(estimate), verdict, str(seeds), cost, *scores])
    names = ["rank", "method", *["adapter"] * adapters]
    return Table([*names, "mean", "95% interval", "vs best", "seeds", "seconds", *columns], lines, len(names))


def _why_unranked(row: Row, cells: Sequence[Cell]) -> str:
    covered = len(row.covered(cells))
    return f"{covered} of {len(cells)} cells" if covered < len(cells) else "tuned here"


def legend(section: Section) -> Iterator[Block]:
    if not section.rows:
        return
    records = [record for row in section.rows for pool in row.pools.values() for record in pool.records]
    tasks = sorted({cell.task for cell in section.cells} - {cell.task for cell in section.ranked_cells})
    sentences = {
        "± is the standard deviation over seeds. Intervals cover seeds and groups of regions.": True,
        "A tied row cannot be told from the best by a paired test at the 5% level. Nor can an erratic one, whose "
        "interval is wider than 1.": len(section.rows) > 1,
        "With one seed the interval covers regions alone, so such a row is never called behind.": any(
            pool.seeds == 1 for row in section.rows for pool in row.pools.values()
        ),
        "Seconds are for one seed on one city, training and scoring.": True,
        f"{ELSEWHERE} marks seconds that cannot be compared: they include runs on another kind of machine than the "
        f"usual one ({section.usual_machine}).": any(section.timed_elsewhere(row, row.pools) for row in section.rows),
        f"The mean leaves out {', '.join(tasks)}.": bool(tasks),
        DEVELOPED: any(each.developed_here for each in records),
        "‡ marks the city on which the settings were tuned: they are ranked on other cities only.": any(
            each.tuned_here for each in records
        ),
    }
    yield Paragraph(" ".join(sentence for sentence, applies in sentences.items() if applies))


def details(section: Section, cell: Cell) -> Iterator[Block]:
    paper = section.protocol == "paper"
    pools = [(row, row.pools[cell]) for row in section.rows if cell in row.pools]
    pools.sort(key=lambda each: (bool(each[1].failed), each[1].tuned_here, -(each[1].mean("r2") or 0)))
    lines = [
        [row.label, row.adapter, str(pool.seeds), score(pool), interval(None if pool.failed else pool.estimate)]
        + [number(pool.label_free_r2)] * paper
        + [number(pool.mean("mae"), ".5g"), number(pool.mean("rmse"), ".5g"), _cost(section, row, [cell])]
        for row, pool in pools
    ]
    headers = ["method", "adapter", "seeds", "R²", "95% interval", *["label-free R²"] * paper, "MAE", "RMSE", "seconds"]
    yield Heading(3, cell_name(section, cell))
    yield Table(headers, lines, 2)


def clusterings(section: Section, cells: Sequence[Cell]) -> Iterator[Block]:
    for cell in cells:
        pools = [(row, row.pools[cell]) for row in section.clusterings if cell in row.pools]
        pools.sort(key=lambda each: (each[1].tuned_here, -(each[1].mean("nmi") or 0)))
        lines = [[row.label, str(pool.seeds), score(pool, "nmi"), score(pool, "ari")] for row, pool in pools]
        yield Heading(3, f"{cell_name(section, cell)}: k-means on the embedding")
        yield Table(["method", "seeds", "NMI", "ARI"], lines, 1)


def failures(records: Sequence[Record]) -> Iterator[Block]:
    if records:
        names = ((" ".join(filter(None, [each.method, each.variant_label])), each) for each in records)
        yield Heading(2, "Failed runs")
        yield Bullets(sorted({f"{name} on {each.city}, seed {each.seed}: {each.error}" for name, each in names}))


def cell_name(section: Section, cell: Cell) -> str:
    rivals = Counter(other[:2] for other in section.cells + section.clustered_cells)[cell[:2]] > 1
    return f"{cell.city} {cell.task}" + (f" (data {cell.data_hash[:6]})" if rivals else "")


def _cost(section: Section, row: Row, cells: Sequence[Cell]) -> str:
    seconds = row.seconds(cells)
    return number(seconds, ".0f" if (seconds or 0) >= 10 else ".2g") + ELSEWHERE * section.timed_elsewhere(row, cells)


def _mark(pools: Sequence[Pool]) -> str:
    if any(pool.tuned_here for pool in pools):
        return "‡"
    return "†" * any(record.developed_here for pool in pools for record in pool.records)


def _mean_score(row: Row, cells: Sequence[Cell]) -> str:
    if len(cells) == 1:
        return score(row.pools.get(cells[0]))
    scores = row.covered(cells)
    return (
        number(sum(scores) / len(scores)) + _mark([row.pools[c] for c in cells]) if len(scores) == len(cells) else "-"
    )


def score(pool: Pool | None, metric: str = "r2") -> str:
    if pool is None:
        return "-"
    if pool.failed:
        return f"{pool.failed} of {len(pool.records)} failed"
    return spread(pool.mean(metric), pool.deviation(metric)) + _mark([pool])
