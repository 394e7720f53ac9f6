"""ZE-Mob without time: regions factorise their affinity with leaving and arriving events, weighted by gravity."""

import numpy as np
from torch import Tensor

from urbanbench import Array, City, Forward, Loss, Method, Part, Range, Recipe, Settings, Shape, hookimpl
from urbanbench_plugins.parts.tables import free_table

DECAY_PER_KM = (0, 10)


def positive_information(counts: Array) -> Array:
    """max(0, log2(observed / expected)), and 0 where nothing was observed."""
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / (counts.sum() or 1)
    return np.log2(np.maximum(1, counts / np.where(expected > 0, expected, 1)))


def gravity(trips: Array, km: Array) -> Array:
    """Each origin's shares under the gravity model whose decay fits the trips best."""
    from scipy.optimize import minimize_scalar
    from scipy.special import softmax

    pull = np.log(np.maximum(trips.sum(axis=0), np.finfo(float).tiny))

    def error(decay: float) -> float:
        return ((trips - trips.sum(axis=1, keepdims=True) * softmax(pull - decay * km, axis=1)) ** 2).sum()

    return softmax(pull - minimize_scalar(error, bounds=DECAY_PER_KM).x * km, axis=1)


class Factorisation(Loss):
    terms = ("events",)
    affinities: Tensor
    weights: Tensor

    def __init__(self, city: City, settings: Settings, shape: Shape) -> None:
        super().__init__()
        assert city.geometry is not None
        trips = city.required_trips()
        shares = gravity(trips, city.geometry.distances() / 1000)
        self.constant("affinities", positive_information(np.hstack([trips, trips.T])))
        self.constant("weights", np.hstack([shares, shares.T]))
        self.events = free_table(2 * len(city), shape.size)

    def forward(self, result: Forward) -> dict[str, Tensor]:
        return {"events": (self.weights * (self.affinities - result.embedding @ self.events.T) ** 2).sum() / 2}


@hookimpl
def urbanbench_loss() -> list[Part]:
    summary = "ZE-Mob's: factorise the affinity of regions and events"
    return [Part("gravity-factorisation", Factorisation, needs=["flow", "polygons"], summary=summary)]


@hookimpl
def urbanbench_method() -> list[Method]:
    return [
        Method(
            "zemob-static",
            Recipe("free-tables", "side-by-side", {"flow": "gravity-factorisation"}),
            defaults={"epochs": 1000, "learning_rate": 0.01, "weight_decay": 0.0},
            search_space={"learning_rate": Range(1e-3, 1e-1, log=True), "width": Range(16, 256)},
            summary="ZE-Mob, adapted: trips without their times",
            citation="Yao, Fu, Liu, Hu and Xiong. Representing Urban Functions through Zone Embedding with Human "
            "Mobility Patterns. IJCAI 2018.",
        )
    ]
