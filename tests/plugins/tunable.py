"""Methods from a third party, for searches and studies."""

import os

import numpy as np
import torch

from urbanbench import Encoder, Method, Part, Range, Recipe, Settings, TrainingSettings, hookimpl
from urbanbench.nn import Linear


class BlurSettings(Settings):
    blur: float = 3.0
    size: int = 6
    idle: float = 0.5
    fragile: bool = False
    epochs: int = 100


def blurred(city, settings, context):
    """The less `blur`, the better. `idle` does nothing."""
    if settings.fragile:
        raise RuntimeError("it broke")
    if os.environ.get("STOP_AT") == str(settings.blur):
        raise KeyboardInterrupt
    signal = np.sqrt(np.hstack(list(city.features.values())))[:, : settings.size]
    return signal + settings.blur * signal.std(axis=0) * np.random.standard_normal(signal.shape)


class ThinSettings(Settings):
    squash: bool = True
    width: int = 8


class Thin(Encoder):
    def __init__(self, city, settings):
        super().__init__()
        self.views, self.width, self.squash = tuple(city.features), settings.width, settings.squash
        self.lifts = torch.nn.ModuleList(Linear(values.shape[1], self.width) for values in city.features.values())
        for name, values in city.features.items():
            self.constant(name, np.sqrt(values))

    def forward(self, trace):
        lifted = torch.stack([lift(getattr(self, name)) for name, lift in zip(self.views, self.lifts, strict=True)])
        return lifted.tanh() if self.squash else lifted


@hookimpl
def urbanbench_encoder():
    return [
        Part("thin", Thin, settings=ThinSettings, ablations={"linear": {"squash": False}}, sweeps={"width": (4, 8)})
    ]


@hookimpl
def urbanbench_method():
    space = {"blur": Range(0.01, 3, log=True), "size": Range(2, 12), "idle": Range(0, 1), "fragile": (False, True)}
    return [
        Method("blurred", blurred, settings=BlurSettings, search_space=space, ablations={"sharp": {"blur": 0}}),
        Method(
            "theirs",
            Recipe("thin", "router", {"flow": "flow-likelihood", "similarity": "pid"}, "uncertainty"),
            settings=TrainingSettings,
            defaults={"epochs": 4, "region_blocks": 0, "size": 6},
        ),
    ]
