"""Methods that misbehave, each in one way."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import torch

from urbanbench import Adapter, Method, Settings, hookimpl


class Gate(Settings):
    folder: str = ""


def gated(city, settings, context):
    """Seed 0 ends at once. Later seeds say that they have started, and wait for a file."""
    folder = Path(settings.folder)
    if context.seed:
        (folder / f"started.{os.getpid()}").touch()
        deadline = time.monotonic() + 120
        while not (folder / "open").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
    return city.views["poi"] + context.seed * np.arange(len(city))[:, None]


def vandal(city, settings, context):
    print("chatter from a plugin")
    city.views["poi"][:] = 0
    return city.views["landuse"]


@hookimpl
def urbanbench_method():
    return [
        Method("gated", gated, settings=Gate),
        Method("vandal", vandal),
        Method("raises", lambda *_: 1 / 0),
        Method("dies", lambda *_: os.kill(os.getpid(), signal.SIGKILL)),
        Method("greedy", lambda *_: torch.empty(2**58)),
        Method("short", lambda *_: np.ones((3, 2))),
        Method("holes", lambda city, *_: np.full((len(city), 2), np.nan)),
    ]


@hookimpl
def urbanbench_adapter():
    return [Adapter("blank", lambda fits, _: fits.labels)]
