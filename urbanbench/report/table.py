"""Records pooled into rows and cells, and ranked."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import NamedTuple

from urbanbench.records import CLUSTERING, Record

PROBE = "ridge"


class Cell(NamedTuple):
    """One task of one city. Different data makes a different cell."""

    city: str
    task: str
    data_hash: str


@dataclass(frozen=True)
class Pool:
    """The seeds of one row in one cell."""

    records: list[Record]

    def values(self, metric: str) -> list[float]:
        return [record.metrics[metric] for record in self.records if record.metrics and metric in record.metrics]

    def mean(self, metric: str) -> float | None:
        return fmean(values) if (values := self.values(metric)) else None

    def deviation(self, metric: str) -> float | None:
        return stdev(values) if len(values := self.values(metric)) > 1 else None

    @property
    def label_free_r2(self) -> float | None:
        values = [record.label_free_metrics["r2"] for record in self.records if record.label_free_metrics]
        return fmean(values) if values else None

    @property
    def seeds(self) -> int:
        return len(self.records) - self.failed

    @property
    def failed(self) -> int:
        return sum(record.error is not None for record in self.records)


@dataclass(frozen=True)
class Row:
    """A method with one adapter and one set of settings. `notes` tell it from its namesakes."""

    method: str
    adapter: str
    notes: tuple[str, ...]
    pools: dict[Cell, Pool]

    @property
    def label(self) -> str:
        return f"{self.method} ({'; '.join(self.notes)})" if self.notes else self.method

    @property
    def example(self) -> Record:
        return next(iter(self.pools.values())).records[0]

    def covered(self, cells: Iterable[Cell]) -> list[float]:
        """The R² of each cell that is whole. A mean over the surviving seeds alone would flatter."""
        pools = (self.pools[cell] for cell in cells if cell in self.pools)
        return [fmean(pool.values("r2")) for pool in pools if not pool.failed]

    def overall(self, cells: Sequence[Cell]) -> float | None:
        scores = self.covered(cells)
        return fmean(scores) if len(scores) == len(cells) else None


@dataclass(frozen=True)
class Section:
    """Results that may be compared: one protocol, all quick or all full, all real or all synthetic.

    Attributes:
        ranked_cells: The cells whose mean R² gives the rank.
        rows: The best first, and those that lack a ranked cell last.
        clusterings: The rows of clustering tasks, which have no R² and no rank.
    """

    protocol: str
    quick: bool
    synthetic: bool
    cells: list[Cell]
    ranked_cells: list[Cell]
    rows: list[Row]
    clusterings: list[Row]

    @property
    def embeddings(self) -> list[Row]:
        return [row for row in self.rows if row.adapter == PROBE]

    @property
    def systems(self) -> list[Row]:
        return [row for row in self.rows if row.adapter != PROBE or row.example.own_adapter == PROBE]


def sections(records: Iterable[Record], *, rank_all: bool) -> list[Section]:
    grouped = defaultdict(list)
    for record in records:
        grouped[record.protocol, record.quick, record.synthetic].append(record)
    order = ["standard", "spatial", "paper"]
    found = []
    for (protocol, quick, synthetic), members in grouped.items():
        regressions = [record for record in members if record.adapter != CLUSTERING]
        clusterings = _rows([record for record in members if record.adapter == CLUSTERING])
        cells = sorted({_cell(record) for record in regressions})
        ranked = sorted({_cell(record) for record in regressions if record.core or rank_all}) or cells
        rows = _ranked(_rows(regressions), ranked)
        found.append(
            Section(protocol, quick, synthetic, cells, ranked, rows, sorted(clusterings, key=lambda row: row.label))
        )
    return sorted(found, key=lambda section: (section.synthetic, section.quick, order.index(section.protocol)))


def _cell(record: Record) -> Cell:
    return Cell(record.city, record.task, record.data_hash)


def _rows(records: list[Record]) -> list[Row]:
    def namesakes(record: Record) -> tuple[object, ...]:
        return record.method, record.method_version, record.variant_label, record.imported, record.adapter

    versions, settings = defaultdict(set), defaultdict(set)
    for record in records:
        versions[record.method, record.imported].add(record.method_version)
        settings[namesakes(record), record.city].add(record.settings_hash)

    rows: dict[tuple[object, ...], Row] = {}
    for record in sorted(records, key=lambda record: record.seed):
        possible = {
            record.variant_label: bool(record.variant),
            "imported": record.imported,
            f"version {record.method_version}": len(versions[record.method, record.imported]) > 1,
            f"settings {record.settings_hash[:6]}": len(settings[namesakes(record), record.city]) > 1,
        }
        notes = tuple(note for note, applies in possible.items() if applies)
        row = rows.setdefault((record.method, record.adapter, notes), Row(record.method, record.adapter, notes, {}))
        row.pools.setdefault(_cell(record), Pool([])).records.append(record)
    return list(rows.values())


def _ranked(rows: list[Row], cells: list[Cell]) -> list[Row]:
    def order(row: Row) -> tuple[object, ...]:
        overall = row.overall(cells)
        return overall is None, -(overall or 0), row.label, row.adapter

    return sorted(rows, key=order)
