"""A city as training sees it, and the labels that are kept apart from it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from urbanbench.data.geometry import Geometry
from urbanbench.errors import UserError
from urbanbench.files import digest

Array = NDArray[Any]

MAX_REGIONS = 10_000
TRIP_VIEWS = ("flow", "mobility")


def check_size(name: str, regions: int) -> None:
    if regions > MAX_REGIONS:
        raise UserError(
            f"City '{name}' has {regions:,} regions, and the limit is {MAX_REGIONS:,}: trips and attention "
            "take memory for every pair of regions. Merge regions, or split the city."
        )


def array_digest(values: ArrayLike) -> str:
    array = np.ascontiguousarray(values, dtype="<f8")
    return digest(array.shape, hashlib.sha256(array.data).hexdigest())


@dataclass(frozen=True, eq=False)
class City:
    """Everything that a method may see. There are no labels in it.

    Attributes:
        region_ids: One text id per region, in the row order of every array.
        views: Named matrices with one row per region. `flow` and `mobility` are origin-by-destination
            trips; any other view holds features, such as POI counts.
        geometry: Centroids, areas, neighbours and polygons, if the city has them.
        extras: Further arrays of any shape, for the methods that know them.
    """

    name: str
    region_ids: Sequence[str]
    views: Mapping[str, Array]
    geometry: Geometry | None = None
    extras: Mapping[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_size(self.name, len(self))
        object.__setattr__(self, "region_ids", tuple(map(str, self.region_ids)))
        for group in ("views", "extras"):
            arrays = {name: np.asarray(values, np.float64, order="C") for name, values in getattr(self, group).items()}
            object.__setattr__(self, group, arrays)
        if len(set(self.region_ids)) != len(self):
            raise UserError(f"City '{self.name}' repeats a region id. Give each region its own.")
        if self.geometry is not None and len(self.geometry.centroids) != len(self):
            raise UserError(f"City '{self.name}' needs one polygon for each of its {len(self)} regions.")
        for name, values in self.views.items():
            subject = f"View '{name}' of city '{self.name}'"
            if values.ndim != 2 or len(values) != len(self) or not values.size:
                raise UserError(f"{subject} has shape {values.shape}; it needs {len(self)} rows of numbers.")
            if not np.isfinite(values).all():
                raise UserError(f"{subject} holds NaN or infinite values. Fill them in.")
            if name in TRIP_VIEWS and (values.shape[1] != len(self) or values.min() < 0):
                raise UserError(f"{subject} must be a square matrix of trip counts, none of them negative.")

    def __len__(self) -> int:
        return len(self.region_ids)

    @property
    def features(self) -> dict[str, Array]:
        """The views that are not trips."""
        return {name: values for name, values in self.views.items() if name not in TRIP_VIEWS}

    def trips(self, prefer: str = "flow") -> Array | None:
        """The trip matrix of this name, or else the other one, or None in a city without trips."""
        return next((self.views[name] for name in (prefer, *TRIP_VIEWS) if name in self.views), None)

    def required_trips(self) -> Array:
        """`trips`, for a method that declares that it needs `flow`."""
        if (trips := self.trips()) is None:
            raise UserError(f"City '{self.name}' has no trips.")
        return trips

    def has(self, need: str) -> bool:
        """Whether the city has a view or an extra of this name, or `polygons`, `flow` or any `views`."""
        general = {"polygons": self.geometry, "flow": self.trips(), "views": self.views or None}
        return need in self.views or need in self.extras or general.get(need) is not None

    @cached_property
    def fingerprint(self) -> str:
        shapes = self.geometry.arrays if self.geometry else {}
        groups = [self.views, self.extras, shapes]
        return digest(self.region_ids, [[(k, array_digest(v)) for k, v in group.items()] for group in groups])


@dataclass(frozen=True)
class Task:
    """A quantity to predict.

    Attributes:
        description: What drives the quantity, in words, for adapters that read text.
        count: The quantity cannot be negative, so negative predictions become 0.
        core: The task counts towards the overall rank.
        clusters: If set, the labels name groups, and k-means with this many clusters is scored against them.
    """

    name: str
    description: str = ""
    count: bool = True
    core: bool = True
    clusters: int = 0


@dataclass(frozen=True)
class PaperFolds:
    """The folds that the papers use on a city."""

    count: int = 10
    shuffle: bool = True


@dataclass(frozen=True, eq=False)
class LabelledCity:
    """A city with its tasks. `labels` has one vector per task name, NaN where a region is unlabelled."""

    city: City
    tasks: Sequence[Task]
    labels: Mapping[str, Array]
    paper_folds: PaperFolds = PaperFolds()

    def __post_init__(self) -> None:
        labels = {}
        for task in self.tasks:
            values = np.asarray(self.labels.get(task.name, ()), np.float64)
            subject = f"Task '{task.name}' of city '{self.city.name}'"
            if values.shape != (len(self.city),) or np.isinf(values).any():
                raise UserError(f"{subject} needs one finite label or NaN for each of {len(self.city)} regions.")
            if task.count and (values < 0).any():
                raise UserError(f"{subject} is a count but has negative labels. Declare it with count=False.")
            labels[task.name] = values
        object.__setattr__(self, "labels", labels)

    @property
    def regressions(self) -> list[Task]:
        return [task for task in self.tasks if not task.clusters]

    def renamed(self, name: str) -> "LabelledCity":
        return replace(self, city=replace(self.city, name=name))

    def fingerprint(self, task: Task) -> str:
        labels = self.labels[task.name]
        # NaN has many bit patterns, so it is hashed as a mask.
        known = array_digest([np.isnan(labels), np.nan_to_num(labels)])
        return digest(
            self.city.fingerprint, known, task.clusters or task.count, self.paper_folds.count, self.paper_folds.shuffle
        )
