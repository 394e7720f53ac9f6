"""Embeddings made elsewhere, put into a city's row order."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from urbanbench.data.city import Array, City
from urbanbench.errors import UserError, describe, unknown
from urbanbench.tables.numbers import NumberReader, number
from urbanbench.tables.table import FileOptions, Table, distinct_texts
from urbanbench.tables.text import RegionIndex, examples, folded

log = logging.getLogger("urbanbench")

ID_NAMES = ("region_id", "region id", "regionid", "region", "id")
NO_IDS = "none"

Columns = list[tuple[str, Any]]


def read_embedding(source: object, city: City, id_column: str | None, decimal: Any) -> tuple[Array, str]:
    """The numbers of an array, a DataFrame or a file, and what to call them in a message."""
    subject = "The embedding"
    numbers = NumberReader(subject, decimal, points_usual=True)
    if isinstance(source, np.ndarray):
        return source, subject
    if isinstance(source, pd.DataFrame):
        columns = _of_frame(source, id_column)
    elif isinstance(source, str | os.PathLike):
        path, subject = Path(source).expanduser(), f"The embedding in {source}"
        try:
            if path.suffix.lower() == ".npy":
                with path.open("rb") as file:
                    return np.lib.format.read_array(file), subject
            if path.suffix.lower() == ".parquet":
                columns = _of_frame(pd.read_parquet(path), id_column)
            else:
                columns, numbers = _of_table(FileOptions(path=path, decimal=decimal), id_column)
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot read {source} as a table of numbers: {describe(error)}") from error
    else:
        raise UserError(f"An embedding is an array, a DataFrame or a file, not a {type(source).__name__}.")

    # Row numbers that pandas wrote are neither ids nor features.
    if (
        columns
        and columns[0][0] in ("", "Unnamed: 0")
        and _texts(columns[0][1]) == (rows := [str(row) for row in range(len(columns[0][1]))])
    ):
        columns.pop(0)
        if (
            _id_position(columns, id_column) is None
            and id_column is None
            and rows != list(city.region_ids)
            and set(rows) == set(city.region_ids)
        ):
            raise UserError(
                f"{subject} is numbered 0, 1, 2, which could be rows or the ids of '{city.name}'. "
                "Name that index region_id, or pass 'none' for the id column."
            )
    order = None
    if (position := _id_position(columns, id_column)) is not None:
        name, ids = columns.pop(position)
        order = _row_order(_texts(ids), city, f"{subject} has ids in column '{name}' that do not fit '{city.name}'")
    features = []
    read = numbers.read({f"{name or index}": values for index, (name, values) in enumerate(_numbered(columns))})
    for (name, (values, bad)), (_, column) in zip(read.items(), columns, strict=True):
        # A column of remarks is passed over, but never one that might hold the ids.
        if bad.any() and np.isnan(values).all() and (order is not None or len(set(_texts(column))) < len(column) / 2):
            log.info("%s: column '%s' holds no numbers, and is left out", subject, name)
            continue
        if bad.any():
            raise UserError(
                f"{subject} has {examples(column.filter(bad).to_pylist())} in column '{name}'. "
                "Keep only ids and numbers."
            )
        features.append(values)
    embedding = np.array(features).T
    return (embedding if order is None or not features else embedding[order]), subject


def _numbered(columns: Columns) -> Columns:
    counts = Counter(name for name, _ in columns)
    return [
        (name if counts[name] == 1 else f"{name} ({index})", values) for index, (name, values) in enumerate(columns)
    ]


def _of_frame(frame: pd.DataFrame, id_column: str | None) -> Columns:
    """The index counts as a column, unless the ids are elsewhere."""
    frame = frame.drop(columns="geometry", errors="ignore")
    if frame.index.nlevels > 1:
        raise UserError("The embedding has an index of several levels. Keep the region ids alone in it.")
    columns: Columns = []
    if id_column is None and not any(folded(name) in ID_NAMES for name in frame.columns):
        plain = frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame)))
        columns = [("" if plain else ID_NAMES[0], frame.index.to_series())]
    elif id_column == frame.index.name is not None:
        columns = [(str(id_column), frame.index.to_series())]
    columns += [(str(name), values) for name, values in frame.items()]
    return [
        (name, pa.array(values) if pd.api.types.is_numeric_dtype(values) else pa.array(map(str, values), pa.string()))
        for name, values in columns
    ]


def _of_table(options: FileOptions, id_column: str | None) -> tuple[Columns, NumberReader]:
    table = Table(options, [id_column] if id_column and id_column != NO_IDS else [])
    names = [name for name in table.names[1:] if name]
    numbered = names in ([str(start + index) for index in range(len(names))] for start in (0, 1))
    if (
        not numbered
        and table.shapes is None
        and all(number(name, ".") is not None or number(name, ",") is not None for name in names)
    ):
        table = Table(options.model_copy(update={"header": False}))
    batches = [columns for columns, _ in table.batches(range(len(table.names)))]
    if not batches:
        raise UserError(f"{options.path} has no rows.")
    joined = (pa.concat_arrays(pieces) for pieces in zip(*batches, strict=True))
    named = zip(table.names, joined, strict=True)
    return [
        (name, values) for name, values in named if (name and table.options.header) or any(distinct_texts(values)[0])
    ], table.numbers


def _texts(column: Any) -> list[str]:
    texts, positions = distinct_texts(column)
    return [texts[position] for position in positions]


def _id_position(columns: Columns, id_column: str | None) -> int | None:
    names = [folded(name) for name, _ in columns]
    if id_column is not None:
        if folded(id_column) in names:
            return names.index(folded(id_column))
        if id_column == NO_IDS:
            return None
        raise unknown("id column", id_column, names[:20])
    for name in ID_NAMES:
        if name in names:
            return names.index(name)
    # A column of text or of whole numbers at either edge, nearly all distinct, is meant as ids.
    for position in (0, len(columns) - 1) if columns else ():
        texts = _texts(columns[position][1])
        values = [number(text, ".") if number(text, ".") is not None else number(text, ",") for text in texts]
        if len(set(texts)) > 0.9 * len(texts) and sum(
            value is None or value.is_integer() for value in values
        ) > 0.9 * len(texts):
            return position
    return None


def _row_order(ids: Sequence[str], city: City, subject: str) -> Array:
    index = RegionIndex(city.region_ids)
    rows = np.array([index.find(name) for name in ids], int)
    counts = np.bincount(rows[rows != index.UNKNOWN], minlength=len(city))
    faults = {
        "unknown": [name for name, row in zip(ids, rows, strict=True) if row == index.UNKNOWN],
        "repeated": [city.region_ids[row] for row in np.flatnonzero(counts > 1).tolist()],
        "missing": [city.region_ids[row] for row in np.flatnonzero(counts == 0).tolist()],
    }
    if any(faults.values()):
        found = "; ".join(f"{len(names)} {fault} ({examples(names)})" for fault, names in faults.items() if names)
        raise UserError(
            f"{subject}: {found}. Give each region one row, or name another column, or 'none', with --id-column."
        )
    return np.argsort(rows)
