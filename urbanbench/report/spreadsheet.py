"""A leaderboard as flat rows."""

from collections.abc import Iterator, Sequence

from urbanbench.report.table import Section


def flat_rows(sections: Sequence[Section]) -> Iterator[dict[str, object]]:
    for section in sections:
        for row in section.rows + section.clusterings:
            for cell, pool in sorted(row.pools.items()):
                record = pool.records[0]
                scored = "r2" in (record.metrics or ()) and not pool.failed
                low, high = (scored and pool.estimate.interval) or (None, None)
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
                    "r2_low": low,
                    "r2_high": high,
                    "seconds": row.seconds([cell]),
                    "tuned": record.tuned and str(record.tuned),
                    "tuned_here": pool.tuned_here,
                    "machines": "; ".join(sorted(pool.machines)),
                }
