"""Giving each row of a file to one region, or saying why not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from urbanbench.building.regions import LONGITUDE_LATITUDE, NOWHERE, RegionSet, checked_shapes, crs_of, parse_shapes
from urbanbench.building.spec import Pair, Rows
from urbanbench.building.tally import Tally
from urbanbench.data.city import Array
from urbanbench.errors import UserError
from urbanbench.tables.table import Column, Table, distinct_texts
from urbanbench.tables.text import examples

SAMPLE = 1000


@dataclass(frozen=True)
class Place:
    """Where a row says that it is: a column of ids, coordinates, a geometry column, or else the file's own shape."""

    name: str
    ids: Column | None = None
    point: Column | Pair | None = None

    @property
    def columns(self) -> list[Column]:
        given = self.point if self.ids is None else self.ids
        return [] if given is None else list(given) if isinstance(given, tuple) else [given]


class PlacedRows:
    """The rows of a file that have a region at every one of `places`."""

    def __init__(
        self, role: str, spec: Rows, regions: RegionSet, places: Sequence[Place], wanted: Sequence[Column | None]
    ) -> None:
        self._spec, self._regions, self._places = spec, regions, places
        columns = [column for place in places for column in place.columns]
        self.table = Table(spec, [*columns, *(column for column in wanted if column is not None)])
        self.place_positions = [self.table.position(column) for column in columns]
        self.tally = Tally(role, spec.path.name)
        self._unknown_ids: dict[str, None] = {}
        self._strays: tuple[Array, Array] | None = None
        if any(place.ids is None for place in places):
            if not columns and self.table.shapes is None:
                raise UserError(
                    f"Say how the rows of {spec.path.name} are placed: region = COLUMN, or point = [LON, LAT]."
                )
            if regions.polygons is None:
                raise UserError(
                    f"{spec.path.name} is placed by points, but the regions have no polygons. Use region ids."
                )
            self._crs = crs_of(spec) if columns else checked_shapes(self.table.shapes, spec).crs

    def batches(self, positions: Sequence[int]) -> Iterator[tuple[list[Array], list[Any]]]:
        """Each place's regions, and these columns. At the end it refuses a file that mostly landed nowhere."""
        for columns, shapes in self.table.batches([*self.place_positions, *positions]):
            remaining = iter(columns)
            rows = len(columns[0] if columns else shapes)
            kept, found = np.ones(rows, bool), []
            for place in self._places:
                own = [next(remaining) for _ in place.columns]
                regions, blank = self._by_id(own[0]) if place.ids is not None else self._by_point(place, own, shapes)
                self.tally.drop(f"no {place.name}", (kept & blank).sum())
                nowhere = f"an unknown {place.name}" if place.ids is not None else f"the {place.name} in no region"
                self.tally.drop(nowhere, (kept & ~blank & (regions == NOWHERE)).sum())
                kept &= regions != NOWHERE
                found.append(regions)
            self.tally.read += rows
            yield [regions[kept] for regions in found], [column.filter(kept) for column in remaining]
        self._conclude()

    def numbers(self, positions: Sequence[int], columns: Sequence[Any]) -> list[tuple[Array, Array]]:
        named = {self.label(position): column for position, column in zip(positions, columns, strict=True)}
        read = self.table.numbers.read(named)
        return [read[self.label(position)] for position in positions]

    def strict_numbers(self, position: int, column: Any) -> Array:
        ((values, bad),) = self.numbers([position], [column])
        if bad.any():
            raise self.not_a_number(position, column.filter(bad).to_pylist())
        return values

    def not_a_number(self, position: int, texts: Sequence[object]) -> UserError:
        return UserError(
            f"{self.tally.file} has {examples(texts)} in column '{self.label(position)}', where numbers belong. "
            "Correct or clear those cells."
        )

    def label(self, position: int) -> str:
        name = self.table.names[position]
        return name if name and self.table.names.count(name) == 1 else f"{name} (number {position})"

    def _by_id(self, column: Any) -> tuple[Array, Array]:
        names, positions = distinct_texts(column)
        rows = np.array([self._regions.index.find(name) for name in names], int)
        if len(self._unknown_ids) < SAMPLE:
            self._unknown_ids |= dict.fromkeys(
                name for name, row in zip(names, rows, strict=True) if name and row == NOWHERE
            )
        return rows[positions], np.array([not name for name in names], bool)[positions]

    def _by_point(self, place: Place, columns: list[Any], shapes: Any) -> tuple[Array, Array]:
        if len(columns) == 2:
            (x, _), (y, _) = self.numbers([self.table.position(column) for column in place.columns], columns)
        else:
            # A line or a polygon counts at one point on it.
            x, y, _, _ = shapely.bounds(shapely.point_on_surface(parse_shapes(columns[0]) if columns else shapes)).T
        regions, blank = self._regions.locate(x, y, self._crs), np.isnan(x + y)
        if self._strays is None and len(strays := np.flatnonzero((regions == NOWHERE) & ~blank)[:SAMPLE]):
            self._strays = x[strays], y[strays]
        return regions, blank

    def _conclude(self) -> None:
        tally = self.tally
        if not tally.read:
            raise UserError(f"{tally.file} has no rows below its header.")
        if self._unknown_ids:
            tally.notes.append(f"unknown ids: {examples(self._unknown_ids)}")
        if not tally.placed or (tally.placed < tally.read / 2 and not self._spec.partial):
            escape = " If the file really covers more than this city, add partial = true." if tally.placed else ""
            raise UserError(
                f"Only {tally.placed:,} of the {tally.read:,} rows of {tally.file} land in a region ({tally.reasons}). "
                f"{self._likely_cause()}{escape}"
            )

    def _likely_cause(self) -> str:
        if self._unknown_ids:
            return f"Its ids may be of another kind: the regions' are {examples(self._regions.ids)}. Check the column."
        if self._strays is None:
            return "Check that the columns named are the ones that hold the places."
        x, y = self._strays
        polygons = self._regions.polygons
        guesses = [
            (y, x, self._crs, "The axes are swapped: put longitude (x) first."),
            (x, y, polygons.crs, f'The points are in the regions\' CRS: add crs = "{polygons.crs.to_string()[:60]}".'),
            (
                x,
                y,
                LONGITUDE_LATITUDE,
                f'The CRS is wrong: the points are longitude and latitude, crs = "{LONGITUDE_LATITUDE}".',
            ),
        ]
        for first, second, crs, cause in guesses:
            if (self._regions.locate(first, second, crs) != NOWHERE).mean() > 0.3:
                return cause
        left, bottom, right, top = polygons.to_crs(self._crs).total_bounds
        return (
            f"A typical point is ({np.median(x):.6g}, {np.median(y):.6g}), but in the CRS {self._crs.name} the regions "
            f"span ({left:.6g}, {bottom:.6g}) to ({right:.6g}, {top:.6g}). A crs may be wrong or missing."
        )
