"""What became of a file's rows."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Tally:
    """One use of one file. `dropped` counts rows by the reason."""

    role: str
    file: str
    read: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    @property
    def placed(self) -> int:
        return self.read - self.dropped.total()

    def drop(self, reason: str, count: int) -> None:
        if count:
            self.dropped[reason] += int(count)

    @property
    def reasons(self) -> str:
        return "; ".join([*(f"{count:,} with {reason}" for reason, count in self.dropped.items()), *self.notes])
