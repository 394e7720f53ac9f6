"""Text files, names and ids."""

import re
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from urbanbench.errors import UserError, describe

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
ENCODING_SAMPLE_BYTES = 2**24
WHOLE_NUMBER = re.compile(r"(\d+)([.,]0*)?")


def encoding_of(path: Path) -> str:
    from charset_normalizer import from_bytes

    with path.open("rb") as file:
        sample = file.read(ENCODING_SAMPLE_BYTES)
    # Cut at a line's end, and so never inside a character.
    whole = sample if len(sample) < ENCODING_SAMPLE_BYTES else sample[: sample.rfind(b"\n") // 2 * 2]
    match = from_bytes(whole, cp_isolation=ENCODINGS, threshold=1.0).best()
    return match.encoding if match else "utf_8"


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding_of(path)).removeprefix("\ufeff"))
    except (OSError, ValueError) as error:
        hint = (
            " Write a Windows path with / or in 'single quotes'." if "\\" in str(error) or "hex" in str(error) else ""
        )
        raise UserError(f"Cannot read {path} as TOML: {describe(error)}.{hint}") from error


def tidy(value: object) -> str:
    """Text without the differences that nobody can see."""
    return " ".join(unicodedata.normalize("NFKC", str(value)).strip(' \t"\ufeff\0').split())


def folded(value: object) -> str:
    return tidy(value).casefold()


def column_key(name: object) -> str:
    """The same for `from_lon` and `From Lon`."""
    return re.sub(r"[ _-]", "", folded(name))


def examples(values: Iterable[object], most: int = 3) -> str:
    distinct = list(dict.fromkeys(map(str, values)))
    return ", ".join(f"'{value}'" for value in distinct[:most]) + (", ..." if len(distinct) > most else "")


class RegionIndex:
    """Finds a region's row from its id, also once a spreadsheet has turned 007 into 7 or 7.0.

    Such a spelling counts only when it can mean one region alone.
    """

    UNKNOWN = -1

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = ids
        self._exact = {tidy(name): row for row, name in enumerate(ids)}
        claims = Counter(map(_loose, ids))
        self._loose = {_loose(name): row for row, name in enumerate(ids) if claims[_loose(name)] == 1}

    def find(self, name: object) -> int:
        return self._exact.get(tidy(name), self._loose.get(_loose(name), self.UNKNOWN))


def _loose(name: object) -> str:
    # A leading apostrophe is how spreadsheets, and our own CSV files, mark text.
    text = folded(name).removeprefix("'")
    return number[1].lstrip("0") or "0" if (number := WHOLE_NUMBER.fullmatch(text)) else text
