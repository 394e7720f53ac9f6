"""Methods that each fail one conformance check."""

import numpy as np
import torch

from urbanbench import Adapter, Method, Recipe, hookimpl


def divides(city, settings, context):
    with np.errstate(invalid="ignore"):
        return city.views["poi"] / city.views["poi"].sum(axis=1, keepdims=True)


def ascent(groups, settings):
    return torch.optim.Adam(groups, 0.01, maximize=True)


@hookimpl
def urbanbench_method():
    return [
        Method("unseeded", lambda city, *_: np.random.default_rng().random((len(city), 2))),
        Method("divides", divides, needs=["poi"]),
        Method("undeclared", lambda city, *_: city.views["poi"]),
        Method("pairs", lambda city, *_: np.arange(len(city)).reshape(2, -1).reshape(-1, 1)),
        Method("climbs", Recipe("gcn", "side-by-side", {"flow": "links"}, optimiser=ascent)),
    ]


@hookimpl
def urbanbench_adapter():
    return [Adapter("pooling", lambda fits, _: np.full(fits.labels.shape, np.nanmean(fits.labels)))]
