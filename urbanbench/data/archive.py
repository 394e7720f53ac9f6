"""One file of named arrays and a JSON header: how cities, trainings and text vectors are cached."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from urbanbench.data.city import Array
from urbanbench.errors import UserError, describe
from urbanbench.files import atomic_write

FORMAT = 1
HEADER = "header"


def write_archive(path: Path, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    text = json.dumps({"format": FORMAT, **header}).encode()
    entries: dict[str, Any] = {HEADER: np.frombuffer(text, np.uint8), **arrays}
    with atomic_write(path) as file:
        np.savez(file, **entries)


def read_archive(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    try:
        with path.open("rb") as file, np.load(file) as archive:
            arrays = dict(archive)
        header = json.loads(arrays.pop(HEADER).tobytes())
        written = header.pop("format")
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise UserError(
            f"The cached file {path} is corrupt ({describe(error)}). Delete it, and it will be made again."
        ) from error
    if written > FORMAT:
        raise UserError(f"{path} was written by a newer urbanbench (format {written}). Upgrade to read it.")
    return header, arrays


def prefixed(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{prefix}/{name}": values for name, values in arrays.items()}


def under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    start = f"{prefix}/"
    return {name.removeprefix(start): values for name, values in arrays.items() if name.startswith(start)}
