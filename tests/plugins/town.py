"""The demo city under other names: whole, and without its polygons."""

from dataclasses import replace

from urbanbench import Dataset, hookimpl
from urbanbench_plugins.cities.demo import load


def shapeless():
    data = load(30)
    return replace(data, city=replace(data.city, geometry=None))


@hookimpl
def urbanbench_dataset():
    return [Dataset("town", lambda: load(30)), Dataset("shapeless", shapeless)]
