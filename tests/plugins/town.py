"""The demo city under other names: with mobility patterns, and without its polygons."""

from dataclasses import replace

from urbanbench import Dataset, hookimpl
from urbanbench_plugins.cities.demo import load


def town():
    data = load(30)
    return replace(data, city=replace(data.city, extras={"patterns": [data.city.trips(), data.city.trips().T]}))


def shapeless():
    data = load(30)
    return replace(data, city=replace(data.city, geometry=None))


@hookimpl
def urbanbench_dataset():
    return [Dataset("town", town), Dataset("shapeless", shapeless)]
