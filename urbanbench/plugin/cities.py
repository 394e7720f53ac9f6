"""From a city's name to its data, through the cache."""

import logging
import os
from functools import partial
from pathlib import Path

from urbanbench.data.city import LabelledCity, check_size
from urbanbench.data.folder import read_folder
from urbanbench.data.store import read_city, write_city
from urbanbench.errors import UserError, describe
from urbanbench.files import cache_folder
from urbanbench.plugin.registry import Entry, Registry
from urbanbench.plugin.sources import Sources
from urbanbench.plugin.specs import Dataset

log = logging.getLogger("urbanbench")


class CityChoice:
    """A checked name such as `demo` or `demo:500`, or a city's folder. Nothing is read until `load`.

    Attributes:
        preset: The name under which methods know this city. A folder has none, whatever it calls itself.
    """

    def __init__(self, registry: Registry, given: str | os.PathLike[str]) -> None:
        typed = os.fspath(given).strip()
        name, sized, size = typed.lower().partition(":")
        self._folder = None
        self.preset: str | None = name
        if not (isinstance(given, str) and name in registry.names_in_use("dataset")):
            folder = Path(typed).expanduser()
            if typed and folder.is_dir():
                self._folder, self.preset, self.spec = folder, None, Dataset(folder.name, partial(read_folder, folder))
                return
            if folder.exists() or len(folder.parts) > 1:
                raise UserError(
                    f"{folder} is no city's folder. Make one with 'urbanbench city build CITY.toml -o FOLDER'."
                )
        self.entry: Entry[Dataset] = registry.find(name, "dataset", called="city")
        self.name, self.spec = name, self.entry.spec
        self._arguments: tuple[int, ...] = ()
        if sized:
            if not self.entry.spec.resizable:
                raise UserError(f"City '{name}' has a fixed size. Leave out ':{size}'.")
            if not size.isdecimal():
                raise UserError(f"'{typed}' needs a number of regions after the colon, as in '{name}:500'.")
            self.name = self.preset = f"{name}:{int(size)}"
            self._arguments = (int(size),)
            check_size(self.name, int(size))

    def load(self) -> LabelledCity:
        if self._folder:
            return self.spec.load()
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
