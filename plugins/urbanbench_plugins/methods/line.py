"""LINE on the graph of trips: first-order and second-order proximity, each in a table of its own."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from urbanbench import Array, City, Forward, Loss, Method, Part, Range, Recipe, Settings, Shape, hookimpl
from urbanbench_plugins.parts.graphs import between_regions

ORDERS = ("table0", "table1")


class ProximitySettings(Settings):
    negatives: float = Field(5.0, gt=0, description="Negative samples for each edge.")


def expected_samples(weights: Array, negatives: float) -> Array:
    """How often each pair would be drawn as an edge, and as a negative."""
    edges = weights / (weights.sum() or 1)
    degrees = edges.sum(axis=1)
    return np.stack([edges, negatives * np.outer(degrees, degrees**0.75) / ((degrees**0.75).sum() or 1)])


class Proximities(Loss):
    """The expectation of the sampled objective, computed exactly."""

    terms = ("first", "second")
    samples: Tensor

    def __init__(self, city: City, settings: ProximitySettings, shape: Shape) -> None:
        super().__init__()
        shape.require(ORDERS)
        trips = between_regions(city.required_trips())
        self.constant("samples", [expected_samples(each, settings.negatives) for each in (trips + trips.T, trips)])
        self.contexts = nn.Parameter(torch.zeros(len(city), shape.width))

    def forward(self, result: Forward) -> dict[str, Tensor]:
        first, second = (result.views[order] for order in ORDERS)
        logits = torch.stack([first @ first.T, second @ self.contexts.T])
        edges, negatives = self.samples.unbind(1)
        # log sigmoid(-x) = log sigmoid(x) - x
        losses = (negatives * logits - (edges + negatives) * functional.logsigmoid(logits)).sum((1, 2))
        return dict(zip(self.terms, losses, strict=True))


@hookimpl
def urbanbench_loss() -> list[Part]:
    summary = "LINE's: first-order and second-order proximity"
    return [Part("proximities", Proximities, settings=ProximitySettings, needs=["flow"], summary=summary)]


@hookimpl
def urbanbench_method() -> list[Method]:
    training = {"epochs": 1000, "learning_rate": 0.01, "weight_decay": 0.0}
    return [
        Method(
            "line",
            Recipe("free-tables", "side-by-side", {"flow": "proximities"}),
            defaults={**training, "tables": 2, "width": 48, "unit_length": True},
            search_space={"width": Range(8, 128), "negatives": Range(1.0, 20.0, log=True)},
            summary="First-order and second-order proximity in the graph of trips",
            citation="Tang et al. LINE: Large-scale Information Network Embedding. WWW 2015.",
        )
    ]
