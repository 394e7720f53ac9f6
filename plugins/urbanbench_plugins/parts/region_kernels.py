"""The ways in which two regions can be alike, each as a kernel. No label is involved."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from urbanbench import Array, City
from urbanbench.evaluation.ridge import standardise

MEDIAN_SAMPLE = 500


@dataclass(frozen=True, eq=False)
class Aspect:
    """Some numbers for each region. An `intensive` aspect says what a region is like, whatever its size."""

    values: Array
    intensive: bool = False


def log_totals(city: City) -> Array:
    """N × k: each non-negative view's total, and the trips that leave, arrive and stay."""
    totals = [values.sum(axis=1) for values in city.features.values() if values.min() >= 0]
    if (trips := city.trips()) is not None:
        totals += [trips.sum(axis=1), trips.sum(axis=0), trips.diagonal()]
    return np.log1p(totals or [np.zeros(len(city))]).T


def root_sizes(city: City) -> Array:
    """The square root of the geometric mean of a region's totals, scaled to a mean square of 1."""
    roots = np.exp(log_totals(city).mean(axis=1) / 2)
    return roots / np.sqrt((roots**2).mean())


def aspects(city: City) -> Iterator[Aspect]:
    yield Aspect(standardise(log_totals(city))[0])
    for values in city.features.values():
        roots = np.sign(values) * np.sqrt(np.abs(values))
        # Standardised, a rare kind counts as much as a common one, and columns may have any units.
        yield Aspect(standardise(roots)[0])
        if values.min() >= 0:
            totals = values.sum(axis=1, keepdims=True)
            yield Aspect(roots)
            yield Aspect(values / np.where(totals > 0, totals, 1), intensive=True)
    if (trips := city.trips()) is not None:
        yield Aspect(np.sqrt(np.hstack([trips, trips.T])))
        affinity = np.log1p(trips + trips.T)
        yield Aspect(affinity - affinity.mean(axis=1, keepdims=True), intensive=True)
    if city.geometry is not None:
        yield Aspect(city.geometry.centroids, intensive=True)
        yield Aspect(np.log(city.geometry.areas)[:, None])


def kernels(aspect: Aspect, sizes: Array) -> Iterator[Array]:
    """A linear and an exponential kernel, each with a mean diagonal of 1. A constant aspect has none.

    A count is a rate times a size, so an intensive aspect's exponential kernel also comes scaled by the sizes.
    """
    centred = aspect.values - aspect.values.mean(axis=0)
    spread = (centred**2).sum(axis=1).mean()
    if spread <= 1e-20 * (aspect.values**2).sum(axis=1).mean():
        return
    gram = centred @ centred.T
    gram /= spread
    yield gram.astype(np.float32)

    lengths = gram.diagonal().copy()
    gram *= -2
    gram += lengths
    gram += lengths[:, None]
    distances = np.sqrt(gram.clip(min=0, out=gram).astype(np.float32))
    sample = distances[:: -(-len(distances) // MEDIAN_SAMPLE)]
    exponential = np.exp(distances / -np.median(sample[sample > 1e-6]))
    yield exponential
    if aspect.intensive:
        yield exponential * np.outer(*2 * [sizes.astype(np.float32)])


def city_kernels(city: City) -> Iterator[Array]:
    sizes = root_sizes(city)
    return (kernel for aspect in aspects(city) for kernel in kernels(aspect, sizes))
