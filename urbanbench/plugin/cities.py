"""From a city's name to its data, through the cache."""

import logging

from urbanbench.data.city import LabelledCity, check_size
from urbanbench.data.store import read_city, write_city
from urbanbench.errors import UserError, describe
from urbanbench.files import cache_folder
from urbanbench.plugin.registry import Entry, Registry
from urbanbench.plugin.sources import Sources
from urbanbench.plugin.specs import Dataset

log = logging.getLogger("urbanbench")


class CityChoice:
    """A checked name such as `demo` or `demo:500`. Nothing is downloaded until `load`."""

    def __init__(self, registry: Registry, typed: str) -> None:
        name, sized, size = typed.strip().lower().partition(":")
        self.entry: Entry[Dataset] = registry.find(name, "dataset", called="city")
        self.name = name
        self._arguments: tuple[int, ...] = ()
        if sized:
            if not self.entry.spec.resizable:
                raise UserError(f"City '{name}' has a fixed size. Leave out ':{size}'.")
            if not size.isdecimal():
                raise UserError(f"'{typed}' needs a number of regions after the colon, as in '{name}:500'.")
            self.name = f"{name}:{int(size)}"
            self._arguments = (int(size),)
            check_size(self.name, int(size))

    def load(self) -> LabelledCity:
        # Library versions stay out of the name, so that a copied cache serves a machine without geopandas.
        source = Sources().code([self.entry.module, write_city.__module__]).source
        path = cache_folder() / "cities" / f"{self.name.replace(':', '.')}.{source}.npz"
        if not path.exists():
            try:
                data = self.entry.spec.load(*self._arguments).renamed(self.name)
            except UserError:
                raise
            except Exception as error:
                raise UserError(
                    f"City '{self.name}' of plugin '{self.entry.plugin}' failed to load: {describe(error)}"
                ) from error
            write_city(path, data)
            log.info("Prepared %s in %s", self.name, path.parent)
        return read_city(path)
