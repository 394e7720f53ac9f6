"""Controls: what a method must beat before its score means anything."""

import numpy as np
from pydantic import Field

from urbanbench import Array, City, Context, Method, Settings, hookimpl


class RandomSettings(Settings):
    size: int = Field(144, ge=1, description="The embedding's size.")


def random(city: City, settings: RandomSettings, context: Context) -> Array:
    return np.random.default_rng(context.seed).standard_normal((len(city), settings.size))


class CoordinateSettings(Settings):
    frequencies: int = Field(128, ge=1, description="Random plane waves, each as a sine and a cosine.")
    length_scale: float = Field(1.0, gt=0, description="Their typical reach, in radii of the city.")


def coordinates(city: City, settings: CoordinateSettings, context: Context) -> Array:
    """Random Fourier features of an exponential kernel, so that ridge on them is kriging."""
    assert city.geometry is not None
    centred = city.geometry.centroids - city.geometry.centroids.mean(axis=0)
    position = centred / np.sqrt((centred**2).sum(axis=1).mean())
    generator = np.random.default_rng(context.seed)
    # The exponential kernel's spectrum is a bivariate Cauchy distribution.
    waves = generator.standard_normal((2, settings.frequencies)) / generator.standard_normal(settings.frequencies)
    phases = position @ waves / settings.length_scale
    return np.hstack([np.cos(phases), np.sin(phases)])


def counts_and_totals(city: City) -> Array:
    """Every feature view's columns, then the trips that leave and that arrive."""
    columns = list(city.features.values())
    if (trips := city.trips()) is not None:
        columns += [trips.sum(axis=1), trips.sum(axis=0)]
    return np.column_stack(columns)


def raw(city: City, settings: Settings, context: Context) -> Array:
    values = counts_and_totals(city)
    return np.sign(values) * np.sqrt(np.abs(values))


@hookimpl
def urbanbench_method() -> list[Method]:
    return [
        Method("random", random, settings=RandomSettings, summary="Control: Gaussian noise"),
        Method(
            "coordinates",
            coordinates,
            settings=CoordinateSettings,
            needs=["polygons"],
            summary="Control: smooth functions of position alone",
        ),
        Method("raw", raw, needs=["views"], summary="Control: square roots of the counts and flow totals"),
    ]
