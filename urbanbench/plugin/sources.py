"""A hash of the code that a result depends on, so that an edit is never served a stale result."""

import ast
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from urbanbench.files import digest

LIBRARY_FOLDERS = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
DISTRIBUTIONS = {"sklearn": "scikit-learn"}
# These carry settings and data about, and compute nothing.
PLUMBING = {"pydantic", "pluggy", "pooch", "requests", "cloudpickle", "psutil", "urbanbench"}


@dataclass(frozen=True)
class Code:
    """The hash of some modules' source, and the versions of the libraries that they import."""

    source: str
    libraries: dict[str, str]


class Sources:
    """Follows imports within a plugin's package, into urbanbench's packages and into uninstalled files."""

    def __init__(self) -> None:
        self._modules: dict[str, tuple[str, list[str]]] = {}
        self._answers: dict[frozenset[str], Code] = {}

    def code(self, modules: Iterable[str]) -> Code:
        roots = frozenset(modules)
        if roots not in self._answers:
            self._answers[roots] = self._follow(roots)
        return self._answers[roots]

    def _follow(self, roots: frozenset[str]) -> Code:
        own = {module.partition(".")[0] for module in roots} | {"urbanbench", "urbanbench_plugins"}
        texts: dict[str, str] = {}
        libraries: set[str] = set()
        waiting = list(roots)
        while waiting:
            module = waiting.pop()
            package = module.partition(".")[0]
            # The top-level package only re-exports, and would bring in every report and command.
            if module in texts or module == "urbanbench" or package in sys.stdlib_module_names:
                continue
            if package in own or _is_loose(package):
                texts[module], imports = self._read(module)
                waiting += imports
            else:
                libraries.add(DISTRIBUTIONS.get(package, package))
        # Names are left out: a plugin file's is made from its path, and moving it changes nothing.
        return Code(digest(sorted(filter(None, texts.values()))), versions(libraries - PLUMBING))

    def _read(self, module: str) -> tuple[str, list[str]]:
        if module not in self._modules:
            path = _path(module)
            if path is None or path.suffix != ".py":
                self._modules[module] = ("", [])
            else:
                text = importlib.util.decode_source(path.read_bytes())
                package = module if path.stem == "__init__" else module.rpartition(".")[0]
                self._modules[module] = (digest(text), list(_imports(ast.parse(text), package)))
        return self._modules[module]


def versions(distributions: Iterable[str]) -> dict[str, str]:
    found = {}
    for name in sorted(distributions):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield module
            # Any of the imported names may be a submodule.
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _path(module: str) -> Path | None:
    if module in sys.modules:
        origin = getattr(sys.modules[module], "__file__", None)
    else:
        try:
            spec = importlib.util.find_spec(module)
        except ImportError:
            return None
        origin = spec.origin if spec else None
    return Path(origin) if origin else None


def _is_loose(package: str) -> bool:
    path = _path(package)
    if path is None or any(path.resolve().is_relative_to(folder) for folder in LIBRARY_FOLDERS):
        return False
    return not {"site-packages", "dist-packages"} & set(path.parts)
