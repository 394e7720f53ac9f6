"""A city with views left out or damaged.

Its extras go too: they are made from the views, and would bring the intact data back in.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from urbanbench.data.city import TRIP_VIEWS, Array, City

TRIPS = "mobility"
# In mixed noise, this share of the entries is disturbed this many times as widely.
OUTLIER_SHARE, OUTLIER_WIDTH = 0.2, 3.0

Random = np.random.RandomState


def view_names(city: City) -> list[str]:
    """The features, and the trips as one view however many matrices hold them."""
    return [*city.features, *[TRIPS] * city.has("flow")]


def _view_of(matrix: str) -> str:
    return TRIPS if matrix in TRIP_VIEWS else matrix


def with_views(city: City, kept: Sequence[str]) -> City:
    return replace(city, views={k: values for k, values in city.views.items() if _view_of(k) in kept}, extras={})


def damaged(city: City, view: str, damage: str, ratio: float, seed: int) -> City:
    """A seed hits the same regions in every matrix of trips, and at a higher ratio those and more."""
    views = {
        name: DAMAGES[damage](values.copy(), ratio, Random(seed)) if _view_of(name) == view else values
        for name, values in city.views.items()
    }
    return replace(city, views=views, extras={})


def _hit(count: int, ratio: float, random: Random) -> Array:
    # At least one, or a small ratio of a few columns would do nothing.
    return random.permutation(count)[: max(round(ratio * count), ratio > 0)]


def missing(values: Array, ratio: float, random: Random) -> Array:
    values[_hit(len(values), ratio, random)] = 0
    return values


def noise(values: Array, ratio: float, random: Random, outliers: float = 0.0) -> Array:
    rows, floor = _hit(len(values), ratio, random), 0 if values.min() >= 0 else -np.inf
    widths = np.where(random.random_sample(values.shape) < outliers, OUTLIER_WIDTH, 1) * values.std(axis=0)
    values[rows] = np.maximum(values + widths * random.standard_normal(values.shape), floor)[rows]
    return values


def mixed_noise(values: Array, ratio: float, random: Random) -> Array:
    return noise(values, ratio, random, OUTLIER_SHARE)


def shuffled_columns(values: Array, ratio: float, random: Random) -> Array:
    for column in _hit(values.shape[1], ratio, random):
        values[:, column] = random.permutation(values[:, column])
    return values


DAMAGES: dict[str, Callable[[Array, float, Random], Array]] = {
    "missing": missing,
    "Gaussian noise": noise,
    "mixed noise": mixed_noise,
    "shuffled columns": shuffled_columns,
}
