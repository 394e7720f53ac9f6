"""One way to read CSV, Excel, Parquet and geospatial files: in batches, so that memory stays flat."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv
from pyarrow import parquet
from pydantic import BaseModel, ConfigDict

from urbanbench.errors import UserError, describe, unknown
from urbanbench.tables.numbers import NumberReader
from urbanbench.tables.text import column_key, encoding_of, folded, tidy

GEOSPATIAL = {".shp", ".geojson", ".json", ".gpkg", ".fgb", ".zip"}
EXCEL = {".xlsx", ".xlsm"}
# In order of preference, since commas and spaces also stand inside values.
SEPARATORS = "\t;|, "
HEAD_ROWS = 200
BATCH_ROWS = 500_000
TOTAL = re.compile(r"(grand )?(totals?|sum):?")

Column = str | int


class FileOptions(BaseModel):
    """How to read a file. `sheet` also names a GeoPackage's layer."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    path: Path
    crs: str | int | None = None
    sheet: str | int | None = None
    header: bool = True
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None


class Table:
    """A file's columns.

    Args:
        wanted: Columns that the header must have, which is how it is told from a title above it.

    Attributes:
        names: The header's names, or numbers from 0 where there is none.
        shapes: The file's own `GeoSeries`, if it is a geospatial one.
    """

    def __init__(self, options: FileOptions, wanted: Sequence[Column] = ()) -> None:
        self.options, self.path = options, options.path
        self.shapes: Any = None
        self._whole: Any = None
        self._separator = ","
        self._wanted = {column_key(name) for name in wanted if isinstance(name, str)} if options.header else set()
        self._suffix = self.path.suffix.lower()
        if not self.path.is_file():
            raise UserError(f"There is no file {self.path}. Paths in a TOML file are relative to that file.")
        with self._reading():
            self.names = self._open()
        self.numbers = NumberReader(
            self.path.name, options.decimal, points_usual=self._separator in ", " and self._suffix not in EXCEL
        )

    def position(self, column: Column) -> int:
        if isinstance(column, int) or not self.options.header:
            if not (str(column).isdecimal() and int(column) < len(self.names)):
                raise UserError(
                    f"{self.path.name} has no column {column!r}: its columns are 0 to {len(self.names) - 1}."
                )
            return int(column)
        exact = [index for index, name in enumerate(self.names) if name == column]
        matches = exact or [index for index, name in enumerate(self.names) if column_key(name) == column_key(column)]
        if not matches:
            note = "If the file has no header, say header = false and use column numbers."
            raise unknown(f"column of {self.path.name}:", column, filter(None, self.names[:60]), note)
        if len(matches) > 1:
            raise UserError(f"{self.path.name} has several columns named '{column}'. Rename one, or use its number.")
        return matches[0]

    def batches(self, positions: Sequence[int]) -> Iterator[tuple[list[Any], Any]]:
        """Arrow arrays of these columns, and the rows' shapes or None. Empty rows and a last 'Total' are left out."""
        # The first column is where a totals row says so.
        chosen = sorted({0, *positions}) if self.names else []
        with self._reading():
            if self.shapes is not None:
                yield [_plain(self._whole.column(position)) for position in positions], self.shapes.to_numpy()
                return
            pieces = _regrouped(self._pieces(chosen))
            for piece, following in itertools.pairwise(itertools.chain[Any](pieces, [None])):
                columns = [_plain(column) for column in piece.columns]
                if following is None and len(columns[0]) and TOTAL.fullmatch(folded(columns[0][-1].as_py())):
                    columns = [column[:-1] for column in columns]
                yield [columns[chosen.index(position)] for position in positions], None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            hint = ' Save it as UTF-8, or give its encoding, such as encoding = "cp1251".' * bool(
                isinstance(error, UnicodeError) or "UTF8" in str(error)
            )
            raise UserError(f"Cannot read {self.path}: {describe(error)[:300]}.{hint}") from error

    def _open(self) -> list[str]:
        if self._suffix == ".xls":
            raise UserError(f"{self.path.name} is in Excel's old format. Save it as .xlsx or .csv.")
        if self._suffix in GEOSPATIAL or (
            self._suffix == ".parquet" and b"geo" in (parquet.read_schema(self.path).metadata or {})
        ):
            return self._open_geospatial()
        if self._suffix == ".parquet":
            return parquet.read_schema(self.path).names
        if self._suffix in EXCEL:
            return self._open_workbook()
        return self._open_text()

    def _open_workbook(self) -> list[str]:
        import pandas as pd

        with pd.ExcelFile(self.path, engine="openpyxl") as book:
            read: Any = partial(pd.read_excel, book, header=None, dtype=object, na_filter=False)
            fitting = (
                name
                for name in book.sheet_names
                if any(map(self._names_wanted, read(name, nrows=HEAD_ROWS).to_numpy()))
            )
            sheet = read(next(fitting, 0) if self.options.sheet is None else self.options.sheet).map(_cell_text)
        names = self._find_header(sheet[:HEAD_ROWS].to_numpy().tolist())
        self._whole = pa.Table.from_pandas(sheet[self._first_row :], preserve_index=False)
        return names

    def _open_geospatial(self) -> list[str]:
        import geopandas

        if self._suffix == ".parquet":
            frame = geopandas.read_parquet(self.path).reset_index()
        else:
            layers = geopandas.list_layers(self.path)["name"]
            if len(layers) > 1 and self.options.sheet is None:
                raise UserError(f"{self.path.name} has the layers {', '.join(layers)}. Choose one with sheet = NAME.")
            frame = geopandas.read_file(self.path, layer=self.options.sheet, encoding=self.options.encoding)
        self.shapes = (
            frame.geometry.set_crs(self.options.crs, allow_override=True) if self.options.crs else frame.geometry
        )
        attributes = frame.drop(columns=frame.geometry.name)
        self._whole = pa.Table.from_pandas(attributes, preserve_index=False)
        return [str(name) for name in attributes.columns]

    def _open_text(self) -> list[str]:
        self._encoding = self.options.encoding or encoding_of(self.path)
        csv.field_size_limit(2**31 - 1)  # A polygon in WKT is one long field.
        with self.path.open(encoding=self._encoding) as file:
            lines = list(itertools.islice(file, HEAD_ROWS))

        def split(separator: str) -> list[tuple[list[str], int]]:
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            return [(row, reader.line_num) for row in reader]

        def merit(separator: str) -> tuple[int, bool]:
            """How it splits the header, if that is known by its names, and else whether it splits the rows evenly."""
            rows = [row for row, _ in split(separator) if any(map(tidy, row))]
            if header := next((row for row in rows if self._wanted and self._names_wanted(row)), None):
                return min(len(header), 2), False
            width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
            return 0, width > 1 and count > len(rows) / 2

        self._separator = max(SEPARATORS, key=merit)
        rows = split(self._separator)
        names = self._find_header([row for row, _ in rows])
        self._has_rows = any(any(map(tidy, row)) for row, _ in rows[self._first_row :])
        self._skipped_lines = rows[self._first_row - 1][1] if self._first_row else 0
        return names

    def _names_wanted(self, row: Iterable[object]) -> bool:
        return self._wanted <= set(map(column_key, row))

    def _find_header(self, rows: list[list[str]]) -> list[str]:
        """The first row with the wanted names, or else the first that is about as full as the usual one."""
        fullness = [sum(bool(tidy(cell)) for cell in row) for row in rows]
        if not any(fullness):
            raise UserError(f"{self.path.name} is empty.")
        usual = sorted(filter(None, fullness))[sum(map(bool, fullness)) // 2]
        named = (index for index, row in enumerate(rows) if self._wanted and self._names_wanted(row))
        if self.options.header:
            # A header may leave its corner blank, as pandas does.
            full = (i for i, count in enumerate(fullness) if count and count + (not tidy(rows[i][0])) > 0.7 * usual)
        else:
            # Only a lone title is passed over: any other row may be data with gaps in it.
            full = (i for i, count in enumerate(fullness) if count >= min(2, usual))
        start = next(itertools.chain(named, full))
        self._first_row = start + self.options.header
        width = max(len(rows[start]), Counter(len(row) for row in rows[start:] if row).most_common(1)[0][0])
        names = [tidy(name) for name in rows[start]] if self.options.header else [str(index) for index in range(width)]
        return names + [""] * (width - len(names))

    def _pieces(self, chosen: list[int]) -> Iterator[Any]:
        if self._whole is not None:
            yield from (_without_empty_rows(piece, chosen) for piece in self._whole.to_batches())
        elif self._suffix == ".parquet":
            names = [self.names[position] for position in chosen]
            yield from parquet.ParquetFile(self.path, pre_buffer=False).iter_batches(columns=names)
        else:
            yield from (_without_empty_rows(piece, chosen) for piece in self._text_pieces())

    def _text_pieces(self) -> Iterator[Any]:
        odd_lines: list[str] = []

        def set_aside(row: Any) -> str:
            odd_lines.append(row.text)
            return "skip"

        names = [str(position) for position in range(len(self.names))]
        options = (
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=2**22,
                skip_rows=self._skipped_lines,
                column_names=names,
                encoding=self._encoding,
            ),
            arrow_csv.ParseOptions(delimiter=self._separator, newlines_in_values=True, invalid_row_handler=set_aside),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
        for piece in itertools.chain(arrow_csv.open_csv(self.path, *options) if self._has_rows else [], [None]):
            if piece is not None:
                yield piece
            # Rows with another number of fields: short ones, or ones with a space before a quote.
            rows = [self._mended(line) for line in odd_lines if not line.startswith("```")]
            odd_lines.clear()
            yield pa.record_batch([pa.array([row[int(name)] for row in rows], pa.string()) for name in names], names)

    def _mended(self, line: str) -> list[str]:
        if line.count('"') % 2 or len(line.strip().splitlines()) > 1:
            raise UserError(f"{self.path.name} has a quote that is never closed, in the row {line[:60]!r}. Close it.")
        (row,) = csv.reader([line], delimiter=self._separator, skipinitialspace=True)
        if any(map(tidy, row[len(self.names) :])):
            raise UserError(
                f"{self.path.name} has {len(self.names)} columns, but the row '{line[:80]}' has {len(row)}. "
                f"Put quotes around a value that holds '{self._separator}'."
            )
        return row + [""] * len(self.names)


def _cell_text(value: object) -> str:
    # A true number must not look like 1.234 typed as text, which may mean a thousand and more.
    return re.sub(r"\.\d{3}$", r"\g<0>0", str(value)) if isinstance(value, float) else str(value)


def _regrouped(pieces: Iterator[Any]) -> Iterator[Any]:
    waiting: list[Any] = []
    rows = 0
    for piece in pieces:
        if len(piece) and rows >= BATCH_ROWS:
            yield pa.Table.from_batches(waiting)
            waiting, rows = [], 0
        waiting.append(piece)
        rows += len(piece)
    if rows:
        yield pa.Table.from_batches(waiting)


def _plain(column: Any) -> Any:
    """One array of numbers, bytes or text."""
    column = column.combine_chunks()
    kept = (pa.types.is_integer, pa.types.is_floating, pa.types.is_binary, pa.types.is_large_binary)
    return column if any(test(column.type) for test in kept) else column.cast(pa.string())


def _without_empty_rows(piece: Any, chosen: list[int]) -> Any:
    """The chosen columns of a batch of text."""
    filled = pa.repeat(False, len(piece))
    for column in piece.columns:
        filled = pc.or_(filled, pc.fill_null(pc.not_equal(pc.ascii_trim_whitespace(column), ""), False))
        if pc.all(filled).as_py():
            return piece.select(chosen)
    return piece.select(chosen).filter(filled)


def distinct_texts(column: Any) -> tuple[list[str], Any]:
    """A column as its distinct values in text, and each row's position among them. A blank is ''."""
    encoded = column.dictionary_encode(null_encoding="encode")
    texts = [
        ""
        if value is None or value != value
        else tidy(int(value) if isinstance(value, float) and value.is_integer() else value)
        for value in encoded.dictionary.to_pylist()
    ]
    return texts, encoded.indices.to_numpy()
