"""Numbers written with a decimal point or a decimal comma. What could be either is never guessed."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from urbanbench.data.city import Array
from urbanbench.errors import UserError
from urbanbench.tables.text import folded

BLANKS = {"", "-", "na", "n/a", "#n/a", "nan", "null", "(null)", "none"}
SAMPLE = 2000
SPELLINGS = {
    mark: re.compile(rf"[+-]?([1-9]\d{{0,2}}([{other} ']\d{{3}})+|\d*)([{mark}]\d*)?(?<![^\d{mark}])(e[+-]?\d+)?")
    for mark, other in (".,", ",.")
}


def number(text: str, mark: str) -> float | None:
    """NaN for a blank, and None for what is no number with this decimal mark."""
    text = folded(text).replace("\N{MINUS SIGN}", "-")
    if text in BLANKS:
        return math.nan
    if negated := re.fullmatch(r"\((.+)\)|(.+)-", text):
        text = f"-{negated[1] or negated[2]}"
    if not SPELLINGS[mark].fullmatch(text) or not re.match(r"\D*\d", text.partition("e")[0]):
        return None
    value = float(re.sub(rf"[^-+e\d{mark}]", "", text).replace(",", "."))
    return value if math.isfinite(value) else None


def _marked(column: Any) -> list[str]:
    """A sample of the values that hold a point or a comma."""
    if not pa.types.is_string(column.type):
        return []
    return column.filter(pc.or_(pc.match_substring(column, "."), pc.match_substring(column, ",")))[:SAMPLE].to_pylist()


def _proven_marks(texts: Iterable[str]) -> set[str]:
    readings = ([mark for mark in SPELLINGS if number(text, mark) is not None] for text in texts)
    return {marks[0] for marks in readings if len(marks) == 1}


class NumberReader:
    """Reads one file's numeric columns, batch after batch.

    Args:
        mark: The decimal mark, if the user gave it.
        points_usual: 1.234 needs no proof, as in a file whose fields are separated by commas.
    """

    def __init__(self, subject: str, mark: str | None, *, points_usual: bool) -> None:
        self._subject, self._given, self._points_usual = subject, mark, points_usual
        self._marks: dict[str, str] = {}

    def read(self, columns: dict[str, Any]) -> dict[str, tuple[Array, Array]]:
        """Each column's values, NaN where there is none, and marks on those that are neither number nor blank."""
        samples = {name: _marked(column) for name, column in columns.items() if name not in self._marks}
        proofs = {name: _proven_marks(sample) for name, sample in samples.items()}
        anywhere = set(self._marks.values()).union(*proofs.values())
        for name, sample in samples.items():
            if mark := self._given or self._decide(name, sample, proofs[name] or anywhere):
                self._marks[name] = mark
        return {name: _parsed(column, self._marks.get(name, ".")) for name, column in columns.items()}

    def _decide(self, name: str, sample: list[str], proven: set[str]) -> str | None:
        numeric = [text for text in sample if any(number(text, mark) is not None for mark in SPELLINGS)]
        if not numeric:
            return None
        if len(proven) == 1:
            return next(iter(proven))
        if not proven and self._points_usual and not any("," in text for text in numeric):
            return "."
        raise UserError(
            f"{self._subject}: in column '{name}', it is unclear whether '{numeric[0].strip()}' has a decimal mark or "
            f'a thousands mark. Give the decimal mark: decimal = "." or "," in the TOML, or --decimal.'
        )


def _parsed(column: Any, mark: str) -> tuple[Array, Array]:
    def cast(texts: Any) -> Array:
        return pc.cast(texts, pa.float64(), safe=False).to_numpy(zero_copy_only=False).copy()

    if not pa.types.is_string(column.type):
        values = cast(column)
        return np.where(np.isinf(values), np.nan, values), np.isinf(values)
    column = pc.ascii_trim_whitespace(column)
    plain = pc.fill_null(pc.match_substring_regex(column, rf"^-?\d{{1,99}}([{mark}]\d+)?([eE][+-]?\d\d?)?$"), True)
    texts = pc.if_else(plain, column, None)
    values = cast(texts if mark == "." else pc.replace_substring(texts, ",", "."))
    bad = np.zeros(len(values), bool)
    # Only the rare spellings go through Python.
    odd = np.flatnonzero(~plain.to_numpy(zero_copy_only=False))
    encoded = column.take(odd).dictionary_encode()
    read = [number(text, mark) for text in encoded.dictionary.to_pylist()]
    positions = encoded.indices.to_numpy()
    values[odd] = np.array(read, float)[positions]
    bad[odd] = np.array([value is None for value in read], bool)[positions]
    return values, bad
