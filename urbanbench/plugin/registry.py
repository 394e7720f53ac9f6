"""Finding plugins, and looking up what they supply by name."""

import importlib.util
import logging
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Generic, TypeVar

import cloudpickle
import pluggy

from urbanbench.errors import UserError, describe, unknown
from urbanbench.files import digest
from urbanbench.plugin import hooks
from urbanbench.plugin.specs import Cited, Spec

log = logging.getLogger("urbanbench")
SpecT = TypeVar("SpecT", bound=Spec, covariant=True)

# '+', '.', ':' and ',' mean something on the command line.
VALID_NAME = re.compile(r"\w[\w-]*")
FILE_MODULE = "urbanbench_file_"


@dataclass(frozen=True)
class Entry(Generic[SpecT]):
    """One thing that a plugin supplies."""

    kind: str
    spec: SpecT
    plugin: str
    module: str

    @property
    def name(self) -> str:
        return self.spec.name.lower()


class Registry:
    """The installed plugins and the given plugin files.

    A broken installed plugin is reported and passed over. A broken file is an error: it was asked for.
    """

    def __init__(self, files: Iterable[str | Path] = (), *, files_win: bool = False) -> None:
        """With `files_win`, a file takes the place of an installed copy of itself."""
        self._manager = pluggy.PluginManager(hooks.PROJECT)
        self._manager.add_hookspecs(hooks)
        self._claims: dict[str, list[Entry[Spec]]] = {}
        self.broken: dict[str, str] = {}
        for point in entry_points(group=hooks.PROJECT):
            plugin = f"{point.dist.name}:{point.name}" if point.dist else point.name
            try:
                self._add(plugin, point.load)
            except (Exception, SystemExit) as error:
                self.broken[plugin] = describe(error)
                log.warning("Plugin '%s' failed to load and is passed over: %s", plugin, describe(error))
        for path in dict.fromkeys(Path(file).resolve() for file in files):
            try:
                self._add(str(path), partial(_import_file, path))
            except (Exception, SystemExit) as error:
                raise UserError(f"Plugin file {path} failed to load: {describe(error)}") from error
        for claims in self._claims.values():
            claims[:] = [entry for entry in claims if not isinstance(entry.spec, Cited)] or claims[:1]
            if files_win:
                claims[:] = [entry for entry in claims if entry.module.startswith(FILE_MODULE)] or claims
            if len(claims) > 1:
                log.warning("%s", _conflict(claims))

    def _add(self, plugin: str, load: Callable[[], ModuleType]) -> None:
        module = load()
        self._manager.register(module, plugin)
        try:
            self._manager.check_pending()
            entries = [entry for kind in hooks.KINDS for entry in self._supplied(plugin, kind)]
        finally:
            # Plugins are called one at a time, so that a failure has one author.
            self._manager.unregister(name=plugin)
        if not entries:
            raise UserError("it supplies nothing. Mark a hook such as urbanbench_method with @hookimpl.")
        for entry in entries:
            self._claims.setdefault(entry.name, []).append(entry)

    def _supplied(self, plugin: str, kind: str) -> Iterable[Entry[Spec]]:
        hook = getattr(self._manager.hook, f"urbanbench_{kind}")
        expected = hooks.KINDS[kind]
        allowed = (expected, Cited) if kind == "method" else expected
        for specs in hook():
            if not isinstance(specs, list | tuple) or not all(isinstance(spec, allowed) for spec in specs):
                raise UserError(f"{hook.name} must return a list of urbanbench.{expected.__name__}.")
            for spec in specs:
                if not VALID_NAME.fullmatch(spec.name):
                    raise UserError(f"the name '{spec.name}' may hold only letters, digits, '-' and '_'.")
                yield Entry(kind, spec, plugin, hook.get_hookimpls()[0].function.__module__)

    def entries(self, *kinds: str) -> list[Entry[Spec]]:
        found = (entry for claims in self._claims.values() for entry in claims if entry.kind in kinds)
        return sorted(found, key=lambda entry: (kinds.index(entry.kind), entry.name))

    def names_in_use(self, *kinds: str) -> set[str]:
        return {entry.name for entry in self.entries(*kinds) if not isinstance(entry.spec, Cited)}

    def find(self, name: str, *kinds: str, called: str | None = None) -> Entry:  # type: ignore[type-arg]
        """The entry of this name among these kinds. `called` is what an error calls it."""
        claims = self._claims.get(name.strip().lower(), [])
        if len(claims) > 1:
            raise UserError(_conflict(claims))
        if not claims or claims[0].kind not in kinds:
            note = f"It may belong to a plugin that failed to load: {', '.join(self.broken)}."
            known = [entry.name for entry in self.entries(*kinds)]
            raise unknown(called or kinds[0], name.strip().lower(), known, note if self.broken else "")
        return claims[0]


def _conflict(claims: list[Entry[Spec]]) -> str:
    plugins = " and ".join(f"'{entry.plugin}'" for entry in claims)
    return f"Plugins {plugins} both claim the name '{claims[0].name}'. Rename or remove one to use it."


def _import_file(path: Path) -> ModuleType:
    name = FILE_MODULE + digest(str(path))
    module = ModuleType(name)
    module.__file__ = str(path)
    sys.modules[name] = module
    # Compiled afresh: cached bytecode would miss an edit made within the same second.
    exec(compile(importlib.util.decode_source(path.read_bytes()), path, "exec"), vars(module))
    # Workers cannot import the file by name, and may not even share its disk.
    cloudpickle.register_pickle_by_value(module)
    return module
