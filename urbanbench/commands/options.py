"""Arguments as people give them."""

import os
from collections.abc import Iterable
from pathlib import Path

Names = str | Iterable[str]
AnyPath = str | os.PathLike[str]


def names(given: Names | None) -> list[str]:
    """A list, a text with commas, or a list of such texts, as distinct names in lower case."""
    texts = [given] if isinstance(given, str) else given or []
    words = (word.strip().lower() for text in texts for word in text.split(","))
    return list(dict.fromkeys(filter(None, words)))


def places(given: Iterable[str | Path]) -> list[str | Path]:
    """Names and folders. A folder keeps its letter case, and any comma in it."""
    found: list[str | Path] = []
    for each in given:
        whole = isinstance(each, Path) or Path(each).expanduser().is_dir()
        found += [each] if whole else filter(None, map(str.strip, str(each).split(",")))
    return list(dict.fromkeys(found))


def paths(given: AnyPath | Iterable[AnyPath] | None) -> list[Path]:
    several = [given] if isinstance(given, str | os.PathLike) else given or []
    return [Path(path).expanduser() for path in several]
