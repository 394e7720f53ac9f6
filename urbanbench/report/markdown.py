"""A leaderboard as Markdown that also reads well in a terminal."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from urbanbench.records import Record
from urbanbench.report.table import Cell, Pool, Row, Section

OPTIMISTIC = (
    "**Optimistic.** This protocol keeps the checkpoint that scores best on the test labels. "
    "It is for checking published figures, not for choosing a method."
)


def escape(text: str) -> str:
    """Users' text stays text: no markup, and no way out of a table's cell."""
    # An underscore between two letters or digits is no markup.
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def table(headers: Sequence[str], rows: Sequence[Sequence[object]], text_columns: int) -> str:
    alignment = ["left"] * text_columns + ["right"] * (len(headers) - text_columns)
    return tabulate(rows, headers, "pipe", disable_numparse=True, colalign=alignment if rows else None)


def render(sections: Sequence[Section], failures: Sequence[Record]) -> str:
    blocks = [block for section in sections for block in _section(section)]
    if failures:
        lines = {
            f"- {escape(f'{record.method} {record.variant_label}')} on {escape(record.city)}, "
            f"seed {record.seed}: {escape(record.error or '')}"
            for record in failures
        }
        blocks += ["## Failed runs", "\n".join(sorted(lines))]
    return "\n\n".join(blocks) + "\n"


def _section(section: Section) -> Iterator[str]:
    marks = {
        "optimistic": section.protocol == "paper",
        "quick": section.quick,
        "synthetic": section.synthetic,
    }
    notes = ", ".join(mark for mark, applies in marks.items() if applies)
    yield f"## Protocol: {section.protocol}" + (f" ({notes})" if notes else "")
    if marks["optimistic"]:
        yield OPTIMISTIC
    if section.quick:
        yield "Quick runs train for a tenth of the epochs. Do not publish them."
    if section.synthetic:
        yield "These cities are synthetic. Their scores say nothing about real ones."

    if section.embeddings:
        yield "### Embeddings: R² under the common probe"
        yield _ranking(section, section.embeddings, adapters=False)
    if section.systems and section.systems != section.embeddings:
        yield "### Systems: R² with each method's own adapter"
        yield _ranking(section, section.systems, adapters=True)
    if section.clusterings:
        yield "### Clustering: k-means on the embedding"
        yield _clusterings(section)
    if section.rows:
        yield "### All metrics"
        yield _details(section)

    legend = ["± is the standard deviation over seeds."]
    if unranked := [_name(section, cell) for cell in section.cells if cell not in section.ranked_cells]:
        legend.append(f"The mean leaves out {', '.join(unranked)}.")
    if any(_developed(pool) for row in section.rows for pool in row.pools.values()):
        legend.append("† marks a city on which the method was developed or tried out.")
    yield " ".join(legend)


def _ranking(section: Section, rows: list[Row], *, adapters: bool) -> str:
    cells = section.ranked_cells
    overalls = [overall for row in rows if (overall := row.overall(cells)) is not None]
    lines = []
    for row in rows:
        if (overall := row.overall(cells)) is None:
            rank, mean = "-", f"{len(row.covered(cells))} of {len(cells)} cells"
        else:
            rank, mean = str(1 + sum(other > overall for other in overalls)), f"{overall:.3f}"
        scores = [_score(row.pools.get(cell)) for cell in section.cells]
        lines.append([rank, escape(row.label), *([escape(row.adapter)] if adapters else []), mean, *scores])
    names = ["rank", "method", *(["adapter"] if adapters else [])]
    return table([*names, "mean", *(_name(section, cell) for cell in section.cells)], lines, len(names))


def _clusterings(section: Section) -> str:
    pools = [(cell, row, pool) for row in section.clusterings for cell, pool in row.pools.items()]
    lines = [
        [_name(section, cell), escape(row.label), pool.seeds, _score(pool, "nmi"), _score(pool, "ari")]
        for cell, row, pool in sorted(pools, key=lambda each: (each[0], -(each[2].mean("nmi") or 0)))
    ]
    return table(["cell", "method", "seeds", "NMI", "ARI"], lines, 2)


def _details(section: Section) -> str:
    paper = section.protocol == "paper"
    lines = []
    for cell in section.cells:
        name = _name(section, cell)
        for row in section.rows:
            if pool := row.pools.get(cell):
                seeds = f"{pool.seeds}, {pool.failed} failed" if pool.failed else pool.seeds
                errors = [_number(pool.mean(metric), ".6g") for metric in ("mae", "rmse")]
                r2s = [_number(r2, ".4f") for r2 in [pool.mean("r2"), *([pool.label_free_r2] if paper else [])]]
                lines.append([name, escape(row.label), escape(row.adapter), seeds, *errors, *r2s])
    headers = [
        "cell",
        "method",
        "adapter",
        "seeds",
        "MAE",
        "RMSE",
        "R²",
        *(["label-free R²"] if paper else []),
    ]
    return table(headers, lines, 3)


def _name(section: Section, cell: Cell) -> str:
    rivals = Counter((other.city, other.task) for other in section.cells)[cell.city, cell.task] > 1
    return escape(f"{cell.city} {cell.task}" + (f" (data {cell.data_hash[:6]})" if rivals else ""))


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _developed(pool: Pool) -> bool:
    return any(record.developed_here for record in pool.records)


def _score(pool: Pool | None, metric: str = "r2") -> str:
    if pool is None:
        return "-"
    if pool.failed:
        return f"{pool.failed} of {len(pool.records)} failed"
    spread = "" if (deviation := pool.deviation(metric)) is None else f" ±{deviation:.3f}"
    return _number(pool.mean(metric), ".3f") + spread + ("†" if _developed(pool) else "")
