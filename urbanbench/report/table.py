"""Records pooled into rows and cells, and ranked."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, median
from typing import NamedTuple

from urbanbench.files import digest
from urbanbench.records import CLUSTERING, Record
from urbanbench.report import estimates
from urbanbench.report.document import deviation
from urbanbench.report.estimates import Estimate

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
        return deviation(self.values(metric))

    @cached_property
    def estimate(self) -> Estimate:
        """Only for a pool in which no seed failed."""
        return estimates.r2(self.records)

    @property
    def tuned_here(self) -> bool:
        return any(record.tuned_here for record in self.records)

    @property
    def machines(self) -> set[str]:
        return {record.machine for record in self.records}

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
        return self.noted(self.method)

    @property
    def name(self) -> str:
        """As one would type it: the adapter is left out if it is the method's own."""
        return self.noted(self.method if self.adapter == self.example.own_adapter else f"{self.method}+{self.adapter}")

    def noted(self, name: str) -> str:
        return f"{name} ({'; '.join(self.notes)})" if self.notes else name

    @property
    def example(self) -> Record:
        return next(iter(self.pools.values())).records[0]

    def covered(self, cells: Iterable[Cell]) -> list[float]:
        """The R² of each cell that is whole. A mean over the surviving seeds alone would flatter."""
        pools = (self.pools[cell] for cell in cells if cell in self.pools)
        return [fmean(pool.values("r2")) for pool in pools if not pool.failed]

    def is_ranked(self, cells: Sequence[Cell]) -> bool:
        return len(self.covered(cells)) == len(cells) and not any(self.pools[cell].tuned_here for cell in cells)

    def overall(self, cells: Sequence[Cell]) -> Estimate:
        return estimates.mean([self.pools[cell].estimate for cell in cells])

    def seconds(self, cells: Sequence[Cell]) -> float | None:
        """The median seed's training and scoring on these cells, in the mean city. An imported row's is unknown."""
        if self.example.imported:
            return None
        training, scoring = {}, 0.0
        for cell in cells:
            timings = [record.timings for record in self.pools[cell].records]
            training[cell.city] = median(each.training_seconds for each in timings)
            scoring += median(each.evaluation_seconds for each in timings)
        return (sum(training.values()) + scoring) / len(training)


class Standing(NamedTuple):
    """`verdict` is `best`, `tied`, `behind`, `erratic`, or `untested` where one seed cannot show that a gap is real."""

    row: Row
    rank: int | None = None
    estimate: Estimate | None = None
    verdict: str = "-"


def standings(rows: Sequence[Row], cells: Sequence[Cell]) -> Iterator[Standing]:
    """`rows` have the best first."""
    ranked = [(row, row.overall(cells)) for row in rows if row.is_ranked(cells)]
    for row, estimate in ranked:
        gap = ranked[0][1] - estimate
        if row is ranked[0][0]:
            verdict = "best"
        elif gap.interval and not gap.sign:
            # One wild seed makes any gap insignificant, and "tied" would read as "as good".
            low, high = estimate.interval or (0, 0)
            verdict = "erratic" if high - low > 1 else "tied"
        else:
            verdict = "behind" if gap.sign and gap.sees_seed_noise else "untested"
        yield Standing(row, 1 + sum(other.value > estimate.value for _, other in ranked), estimate, verdict)
    yield from (Standing(row) for row in rows if not row.is_ranked(cells))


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
    def circumstances(self) -> tuple[str, bool, bool]:
        return self.protocol, self.quick, self.synthetic

    @property
    def clustered_cells(self) -> list[Cell]:
        return sorted({cell for row in self.clusterings for cell in row.pools})

    @cached_property
    def usual_machine(self) -> str:
        counts = Counter(record.machine for row in self.rows for pool in row.pools.values() for record in pool.records)
        return max(sorted(counts), key=counts.__getitem__)

    def timed_elsewhere(self, row: Row, cells: Iterable[Cell]) -> bool:
        return not row.example.imported and any(row.pools[cell].machines != {self.usual_machine} for cell in cells)

    def narrowed(self, city: str, task: str) -> "Section":
        """Ranked on one city or task alone. An empty name stands for all."""
        cells = [cell for cell in self.cells if city in ("", cell.city) and task in ("", cell.task)]
        ranked = [cell for cell in cells if task or cell in self.ranked_cells] or cells
        rows = [replace(row, pools={cell: row.pools[cell] for cell in cells if cell in row.pools}) for row in self.rows]
        return replace(self, cells=cells, ranked_cells=ranked, rows=_ranked([row for row in rows if row.pools], ranked))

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

    versions, settings, searches = defaultdict(set), defaultdict(set), defaultdict(set)
    for record in records:
        searches[record.method, record.adapter, str(record.tuned)].add(record.variant_label)
        versions[record.method, record.imported].add(record.method_version)
        settings[namesakes(record), record.city].add(record.settings_hash)

    rows: dict[tuple[object, ...], Row] = {}
    for record in sorted(records, key=lambda record: record.seed):
        rivals = len(searches[record.method, record.adapter, str(record.tuned)]) > 1
        possible = {
            # A search changes too many settings to list.
            record.variant_label: bool(record.variant) and not record.tuned,
            str(record.tuned): bool(record.tuned),
            f"variant {digest(record.variant)[:6]}": bool(record.tuned) and rivals,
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
        scores = row.covered(cells)
        return not row.is_ranked(cells), -len(scores), -sum(scores), row.label, row.adapter

    return sorted(rows, key=order)
