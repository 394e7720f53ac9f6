"""What `study` returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from urbanbench.files import to_csv, write_text
from urbanbench.report import latex, markdown
from urbanbench.report.document import Block, Bullets, Heading, Paragraph
from urbanbench.report.findings import Findings

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class StudyReport:
    """A study's table and figure. Printing it gives Markdown.

    Attributes:
        command: The command that makes it again.
        stem: Its files' path, less the endings .md, .csv, .tex, .png and .pdf.
    """

    title: str
    warnings: list[Block]
    findings: Findings
    command: str
    stem: Path

    @property
    def failures(self) -> list[str]:
        return self.findings.failures

    def path(self, ending: str) -> Path:
        return self.stem.with_name(f"{self.stem.name}.{ending}")

    def _blocks(self) -> Iterator[Block]:
        yield Heading(1, self.title)
        yield from self.warnings
        yield from self.findings.blocks()
        yield Paragraph("± is the standard deviation over seeds.")
        if self.failures:
            yield Heading(2, "Failed runs")
            yield Bullets(self.failures)

    def markdown(self) -> str:
        return markdown.render(self._blocks())

    def csv(self) -> str:
        return to_csv(self.findings.rows())

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.findings.rows())

    _repr_markdown_ = markdown

    def __str__(self) -> str:
        return f"{self.markdown()}\nThe figure is {self.path('png')}, with a PDF and the table beside it.\n"

    def write(self) -> None:
        command = "".join(f"    {line}\n" for line in self.command.splitlines())
        write_text(self.path("md"), f"{self.markdown()}\n![The figure]({self.path('png').name})\n\n{command}")
        write_text(self.path("csv"), self.csv())
        write_text(self.path("tex"), latex.render(self._blocks()))
        self.findings.draw(self.title, [self.path("png"), self.path("pdf")])
