"""`urbanbench plugin new`."""

import re
from importlib.resources import files
from pathlib import Path
from string import Template

from urbanbench.commands.options import AnyPath
from urbanbench.errors import UserError
from urbanbench.files import atomic_write
from urbanbench.plugin.hooks import KINDS
from urbanbench.plugin.registry import Registry


def new_plugin(name: str, *, folder: AnyPath | None = None) -> Path:
    """Write an installable package with a working method called `name`, its entry point and a test.

    It goes into `folder`, by default a new one called `name`, which is returned.
    """
    method = name.lower()
    if not re.fullmatch(r"[a-z]([a-z0-9_-]*[a-z0-9])?", method):
        raise UserError(f"'{name}' cannot name a package. Use letters, digits, '-' and '_', and start with a letter.")
    if method in {"plugins", *Registry().names_in_use(*KINDS)}:
        raise UserError(f"The name '{method}' is taken. Choose another.")
    target = Path(folder or name).expanduser()
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise UserError(f"{target} already exists, and nothing in it is overwritten. Choose another name or folder.")
    module = f"urbanbench_{method.replace('-', '_')}"
    templates = {
        "pyproject.toml": "pyproject",
        "README.md": "readme",
        f"{module}.py": "method",
        f"test_{module}.py": "test",
    }
    for file_name, template in templates.items():
        text = (files("urbanbench") / "templates" / f"{template}.txt").read_text("utf-8")
        with atomic_write(target / file_name) as file:
            file.write(Template(text).substitute(name=method, module=module).encode())
    return target
