"""A report as blocks of plain text, which each format then escapes in its own way."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from urbanbench.report.estimates import Estimate


@dataclass(frozen=True)
class Heading:
    level: int
    text: str


@dataclass(frozen=True)
class Paragraph:
    """`lead` is set in bold before the text."""

    text: str
    lead: str = ""


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Table:
    """The first `text_columns` are aligned left, and the rest right."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int


Block = Heading | Paragraph | Bullets | Table


def number(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def spread(mean: float | None, deviation: float | None, form: str = ".3f") -> str:
    return number(mean, form) + ("" if deviation is None else f" ±{deviation:{form}}")


def interval(estimate: Estimate | None, form: str = ".3f") -> str:
    ends = estimate and estimate.interval
    return f"{ends[0]:{form}} to {ends[1]:{form}}" if ends else "-"


def deviation(seeds: Sequence[float]) -> float | None:
    return stdev(seeds) if len(seeds) > 1 else None


def summarised(seeds: Sequence[float], form: str = ".3f") -> str:
    return spread(fmean(seeds), deviation(seeds), form) if seeds else "failed"
