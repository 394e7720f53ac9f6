"""Counting placed rows into a city's flows, views and labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from urbanbench.building.placing import Place, PlacedRows
from urbanbench.building.regions import NOWHERE, RegionSet, checked_shapes, read_regions
from urbanbench.building.spec import CitySpec, Flow, Placed, TaskFile, View
from urbanbench.building.tally import Tally
from urbanbench.data.city import Array, City, LabelledCity, Task
from urbanbench.data.geometry import Geometry
from urbanbench.errors import UserError
from urbanbench.tables.table import Column, FileOptions, Table, distinct_texts
from urbanbench.tables.text import examples

MAX_CATEGORIES = 5000


@dataclass(frozen=True)
class Built:
    """A city, the names of its views' columns, and what became of each file's rows."""

    data: LabelledCity
    columns: dict[str, list[str]]
    tallies: list[Tally]


def build(spec: CitySpec) -> Built:
    regions, tally = read_regions(spec.regions, spec.name)
    tallies, views, columns, labels = [tally], {}, {}, {}
    for name, view in spec.views.items():
        rows = _rows(f"view {name}", view, regions, view.category)
        if view.category is not None:
            by_name = _by_category(rows, view, len(regions.ids))
        else:
            by_name = _as_they_are(rows, view, len(regions.ids), _label_columns(spec, view))
        columns[name] = sorted(by_name, key=str.casefold)
        views[name] = np.column_stack([by_name[column] for column in columns[name]])
        tallies.append(rows.tally)
    for name, task in spec.tasks.items():
        rows = _rows(f"task {name}", task, regions, task.value)
        labels[name] = _labels(rows, task, regions)
        tallies.append(rows.tally)
    # Last, since it is the longest, and a mistake in any other file should not wait for it.
    if spec.flow:
        views["flow"], tally = _flows(spec.flow, regions)
        tallies.insert(1, tally)

    geometry = None if regions.polygons is None else Geometry.from_polygons(regions.polygons)
    tasks = [
        Task(name, task.description, count=task.value is None and not (labels[name] < 0).any())
        for name, task in spec.tasks.items()
    ]
    return Built(LabelledCity(City(spec.name, regions.ids, views, geometry), tasks, labels), columns, tallies)


def _rows(role: str, spec: Placed, regions: RegionSet, wanted: Column | None) -> PlacedRows:
    place = Place("point" if spec.region is None else "region", spec.region, spec.point)
    return PlacedRows(role, spec, regions, [place], [wanted, spec.count])


def _positions(rows: PlacedRows, *columns: Column | None) -> list[int]:
    return [rows.table.position(column) for column in columns if column is not None]


def _weights(rows: PlacedRows, counted: list[int], columns: list[Any]) -> Array | float:
    """What each row counts for: its `count`, which is the last column, or else 1."""
    if not counted:
        return 1.0
    counts = rows.strict_numbers(counted[0], columns[-1])
    rows.tally.drop("no count", np.isnan(counts).sum())
    return np.nan_to_num(counts)


def _flows(spec: Flow, regions: RegionSet) -> tuple[Array, Tally]:
    ends = {"origin": spec.origin, "destination": spec.destination}
    places = [Place(name, point=end) if isinstance(end, tuple) else Place(name, ids=end) for name, end in ends.items()]
    rows = PlacedRows("flow", spec, regions, places, [spec.count])
    size, counted = len(regions.ids), _positions(rows, spec.count)
    flows = np.zeros(size * size)
    for (origins, destinations), columns in rows.batches(counted):
        weights = _weights(rows, counted, columns)
        if np.any(weights < 0):
            raise UserError(f"{rows.tally.file} has a negative count of trips in column '{spec.count}'.")
        np.add.at(flows, origins * size + destinations, weights)
    return flows.reshape(size, size), rows.tally


def _by_category(rows: PlacedRows, spec: View, size: int) -> dict[str, Array]:
    counted, totals = _positions(rows, spec.count), dict[str, Array]()
    for (regions,), columns in rows.batches(_positions(rows, spec.category) + counted):
        names, kinds = distinct_texts(columns[0])
        keys = [name.casefold() or "(blank)" for name in names]
        if len(totals.keys() | keys) > MAX_CATEGORIES:
            raise UserError(
                f"Column '{spec.category}' of {rows.tally.file} has over {MAX_CATEGORIES:,} categories, such as "
                f"{examples(names)}. Name the column that holds the kind, or group the kinds."
            )
        counts = np.zeros((len(keys), size))
        np.add.at(counts, (kinds, regions), _weights(rows, counted, columns))
        for key, column in zip(keys, counts, strict=True):
            totals[key] = totals.get(key, 0) + column
    return totals


def _counts(rows: PlacedRows, spec: Placed, size: int) -> Array:
    counted, totals = _positions(rows, spec.count), np.zeros(size)
    for (regions,), columns in rows.batches(counted):
        np.add.at(totals, regions, _weights(rows, counted, columns))
    return totals


def _label_columns(spec: CitySpec, view: View) -> list[Column | None]:
    """The columns of a view's own file from which tasks take their labels."""
    sharing = [
        task for task in spec.tasks.values() if task.path.resolve() == view.path.resolve() and task.sheet == view.sheet
    ]
    return [column for task in sharing for column in (task.value, task.count)]


def _as_they_are(rows: PlacedRows, spec: View, size: int, label_columns: list[Column | None]) -> dict[str, Array]:
    """A table of regions gives its numeric columns. Points without a category are counted."""
    if spec.region is None or spec.count is not None:
        return {"count": _counts(rows, spec, size)}
    # A label among the features would reach every method's training.
    labels = _positions(rows, *label_columns)
    barred = {*rows.place_positions, *labels}
    positions = [position for position, name in enumerate(rows.table.names) if name and position not in barred]
    totals, rows_of_region = np.zeros((len(positions), size)), np.zeros(size)
    numbers, words = np.zeros(len(positions), int), np.zeros(len(positions), int)
    samples: dict[int, list[str]] = {}
    for (regions,), columns in rows.batches(positions):
        np.add.at(rows_of_region, regions, 1)
        for index, (values, bad) in enumerate(rows.numbers(positions, columns)):
            np.add.at(totals[index], regions, np.nan_to_num(values))
            numbers[index] += np.isfinite(values).sum()
            words[index] += bad.sum()
            samples[index] = samples.get(index) or columns[index].filter(bad)[:5].to_pylist()

    numeric = numbers > words
    for index in np.flatnonzero(numeric & (words > 0)).tolist():
        raise rows.not_a_number(positions[index], samples[index])
    names = np.array([rows.label(position) for position in positions], str)
    if not numeric.any():
        raise UserError(f"{rows.tally.file} has no column of numbers that is not a label. Name a category.")
    notes = {
        f"tasks' labels were left out ({examples(map(rows.label, labels))})": labels,
        f"columns without numbers were left out ({examples(names[~numeric])})": not numeric.all(),
        f"{(rows_of_region > 1).sum()} regions have several rows, which were summed": (rows_of_region > 1).any(),
        f"{(rows_of_region == 0).sum()} regions have no row, and get 0": (rows_of_region == 0).any(),
        f"{(rows.tally.placed - numbers[numeric]).sum()} blank cells count as 0": (
            numbers[numeric] < rows.tally.placed
        ).any(),
    }
    rows.tally.notes += [note for note, applies in notes.items() if applies]
    return dict(zip(names[numeric].tolist(), totals[numeric], strict=True))


def _labels(rows: PlacedRows, spec: TaskFile, regions: RegionSet) -> Array:
    covered = _covered(spec, regions)
    if spec.value is None:
        labels = _counts(rows, spec, len(regions.ids))
    else:
        (position,) = _positions(rows, spec.value)
        lowest, labels = np.full((2, len(regions.ids)), np.nan)
        for (found,), (column,) in rows.batches([position]):
            values = rows.strict_numbers(position, column)
            np.fmin.at(lowest, found, values)
            np.fmax.at(labels, found, values)
        if len(torn := np.flatnonzero(lowest < labels)):
            raise UserError(
                f"{rows.tally.file} has several values of '{spec.value}' for a region "
                f"({examples(regions.ids[row] for row in torn)}). "
                "Keep one row for each, or sum them with count in place of value."
            )
    labels[~covered] = np.nan
    if unlabelled := np.isnan(labels).sum():
        rows.tally.notes.append(f"regions left unlabelled: {unlabelled}")
    return labels


def _covered(spec: TaskFile, regions: RegionSet) -> Array:
    if spec.within is None:
        return np.ones(len(regions.ids), bool)
    if isinstance(spec.within, list):
        rows = [regions.index.find(name) for name in spec.within]
        if strangers := [name for name, row in zip(spec.within, rows, strict=True) if row == NOWHERE]:
            raise UserError(f"'within' names regions that the city lacks: {examples(strangers)}.")
        return np.isin(np.arange(len(regions.ids)), rows)

    options = FileOptions(path=spec.within)
    shapes = Table(options).shapes
    if shapes is None or regions.polygons is None:
        raise UserError(
            f'within = "{spec.within.name}" needs polygons, both there and for the regions. List ids instead.'
        )
    area = checked_shapes(shapes, options).to_crs(regions.polygons.crs).make_valid().union_all()
    polygons = regions.polygons.to_numpy()
    covered = shapely.area(shapely.intersection(polygons, area)) > shapely.area(polygons) / 2
    if not covered.any():
        raise UserError(f"No region lies mostly within {spec.within.name}. Check that file and its CRS.")
    return covered
