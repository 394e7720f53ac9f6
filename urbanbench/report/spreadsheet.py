"""A leaderboard as flat rows, and as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence

from urbanbench.report.table import Section

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def flat_rows(sections: Sequence[Section]) -> Iterator[dict[str, object]]:
    for section in sections:
        for row in section.rows + section.clusterings:
            for cell, pool in sorted(row.pools.items()):
                record = pool.records[0]
                yield {
                    "method": row.method,
                    "variant": record.variant_label,
                    "quick": section.quick,
                    "adapter": row.adapter,
                    "city": cell.city,
                    "task": cell.task,
                    "protocol": section.protocol,
                    "seeds": pool.seeds,
                    **{metric: pool.mean(metric) for metric in ("mae", "rmse", "r2")},
                    "r2_std": pool.deviation("r2"),
                    "label_free_r2": pool.label_free_r2,
                    **{metric: pool.mean(metric) for metric in ("coverage", "nmi", "ari")},
                    "failed": pool.failed,
                    "optimistic": section.protocol == "paper",
                    "synthetic": section.synthetic,
                    "imported": record.imported,
                    "developed_here": record.developed_here,
                    "method_version": record.method_version,
                    "settings_hash": record.settings_hash,
                    "data_hash": cell.data_hash,
                }


def to_csv(rows: Iterable[Mapping[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for index, row in enumerate(rows):
        if index == 0:
            writer.writerow(row)
        writer.writerow(map(_inert, row.values()))
    return text.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value
