"""What the studies find, each as a table and a figure."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

from urbanbench.report.document import Block


class Findings(ABC):
    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """The table, and what a reader needs to know of it."""

    @abstractmethod
    def rows(self) -> list[dict[str, object]]:
        """The numbers, unrounded."""

    @abstractmethod
    def draw(self, title: str, paths: Sequence[Path]) -> None: ...

    @property
    def failures(self) -> list[str]:
        return []
