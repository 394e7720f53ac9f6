"""What methods cost, as a table."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from urbanbench.files import to_csv
from urbanbench.records import Profile
from urbanbench.report.markdown import escape, table

if TYPE_CHECKING:
    import pandas as pd

# Heading: the field, its unit and its format.
COLUMNS = {
    "parameters": ("parameters", 1, ",.0f"),
    "GFLOP/step": ("step_flops", 1e9, ".2f"),
    "ms/step": ("step_seconds", 1e-3, ".1f"),
    "training s": ("training_seconds", 1, ".1f"),
    "adapter s": ("adapter_seconds", 1, ".2f"),
    "peak MB": ("peak_bytes", 1e6, ".0f"),
    "peak GPU MB": ("peak_gpu_bytes", 1e6, ".0f"),
}


class Profiles:
    """What `profile` returns. It has the methods and attributes of a `Leaderboard`."""

    def __init__(self, records: Iterable[Profile]) -> None:
        self.records = list(records)
        self.failures = [record for record in self.records if record.error is not None]

    def markdown(self) -> str:
        measured = [record for record in self.records if record.error is None]
        columns = {name: spec for name, spec in COLUMNS.items() if any(getattr(each, spec[0]) for each in measured)}
        rows = [
            [escape(record.method), escape(record.adapter), escape(record.city), record.regions]
            + [
                "-" if (value := getattr(record, field)) is None else format(value / unit, form)
                for field, unit, form in columns.values()
            ]
            for record in measured
        ]
        first = self.records[0]
        blocks = [
            table(["method", "adapter", "city", "regions", *columns], rows, 3),
            f"On {first.machine}; threads: {first.threads}. A recipe's training time is its median step times its "
            "epochs. The adapter's time is for all of the city's tasks under the standard protocol.",
            *(escape(f"Failed: {each.method} on {each.city}: {each.error}") for each in self.failures),
        ]
        return "\n\n".join(blocks) + "\n"

    def _rows(self) -> list[dict[str, object]]:
        return [record.model_dump(exclude={"format", "settings", "libraries"}) for record in self.records]

    def csv(self) -> str:
        return to_csv(self._rows())

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._rows())

    __str__ = _repr_markdown_ = markdown
