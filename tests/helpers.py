import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

import torch

from urbanbench import Record
from urbanbench.plugin.resolve import choose_methods

ROOT = Path(__file__).parents[1]
PLUGINS = ROOT / "tests" / "plugins"
COMMAND = [sys.executable, "-m", "urbanbench"]
RECIPES = ["hafusion", "prism", "resat"]
ALL_RECIPES = [
    *RECIPES,
    "hafusion+gradnorm",
    "mvure-landuse",
    "mgfn-single",
    "hrep",
    "recp",
    "zemob-static",
    "line",
    "gae",
]

SMALL = {"width": 16, "inner": 24, "size": 12, "region_blocks": 1, "epochs": 35}
SERIAL = count()


def record(method="a", r2=0.5, **fields):
    serial = next(SERIAL)
    outcome = {"error": "it broke"} if r2 is None else {"metrics": {"mae": 1, "rmse": 2, "r2": r2}}
    usual = {
        **dict.fromkeys(["quick", "imported", "synthetic", "developed_here"], False),
        **dict.fromkeys(["variant", "settings", "libraries"], {}),  # noqa: RUF024
        **dict.fromkeys(["training_key", "data_hash", "device", "machine"], "x"),
        **dict.fromkeys(["adapter", "own_adapter"], "ridge"),
        **{"city": "chi", "task": "crime", "core": True, "protocol": "standard", "seed": 0, "threads": 1},
        **{"key": str(serial), "method": method, "method_version": 1},
        "timings": {"finished": datetime(2027, 1, 1, tzinfo=UTC) + timedelta(seconds=serial)},
    }
    return Record(**usual | outcome | fields)


def small(*methods, **changes):
    """Settings under which these methods train in a moment."""
    return {f"{method}.{key}": value for method in methods for key, value in (SMALL | changes).items()}


def as_options(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def setup_of(registry, name, settings=None, city=None):
    (choice,) = choose_methods(registry, [name], settings or {})
    return choice.setup(city)


def command(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def stable(records):
    """Records by key, without their timings."""
    return {record.key: record.model_dump(exclude={"timings"}) for record in records}


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("[!.]*.*")}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


@contextmanager
def precision(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)
