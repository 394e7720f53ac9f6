"""Losses that ask an embedding to predict where trips go and where they come from."""

from typing import Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from urbanbench import Array, City, Forward, Loss, Part, Settings, Shape, hookimpl
from urbanbench.nn import Linear


def trip_likelihood(logits: Tensor, leaving: Tensor, arriving: Tensor, floor: float = 0.0) -> Tensor:
    """-sum_ij [ leaving_ij log softmax_j(z_ij) + arriving_ij log softmax_i(z_ij) ]."""
    rows, columns = ((logits.softmax(dim) + floor).log() if floor else logits.log_softmax(dim) for dim in (1, 0))
    return -(leaving * rows + arriving * columns).sum()


def per_mean(trips: Array) -> Array:
    return trips / (trips.mean() or 1)


class FlowLoss(Loss):
    """The likelihood of the trips, from a source head and a target head on the embedding."""

    leaving: Tensor
    arriving: Tensor

    def __init__(self, shape: Shape, weights: tuple[Array, Array] | None, floor: float = 0.0) -> None:
        super().__init__()
        self.terms = () if weights is None else ("flow",)
        self.floor = floor
        if weights is not None:
            self.constant("leaving", weights[0])
            self.constant("arriving", weights[1])
            self.source = Linear(shape.size, shape.size)
            self.target = Linear(shape.size, shape.size)

    def forward(self, result: Forward) -> dict[str, Tensor]:
        logits = self.source(result.embedding) @ self.target(result.embedding).T
        return {"flow": trip_likelihood(logits, self.leaving, self.arriving, self.floor)}


class LikelihoodSettings(Settings):
    flow_scale: Literal["mean", "raw"] = Field("mean", description="Divide trips by their mean entry, or not.")
    floor: float = Field(1e-4, ge=0, description="Added to each probability before its logarithm.")


def likelihood(city: City, settings: LikelihoodSettings, shape: Shape) -> Loss:
    trips = city.trips()
    if trips is None or not trips.any():
        return FlowLoss(shape, None)
    weights = per_mean(trips) if settings.flow_scale == "mean" else trips
    return FlowLoss(shape, (weights, weights), settings.floor)


def shares(trips: Array, axis: int) -> Array:
    """Trips scaled to sum to 1 along an axis. A region without any stays at 0."""
    totals = trips.sum(axis, keepdims=True)
    return trips / np.where(totals > 0, totals, 1)


def cross_entropy(city: City, settings: Settings, shape: Shape) -> Loss:
    trips = city.trips()
    return FlowLoss(shape, None if trips is None or not trips.any() else (shares(trips, 1), shares(trips, 0)))


@hookimpl
def urbanbench_loss() -> list[Part]:
    return [
        Part(
            "flow-likelihood",
            likelihood,
            settings=LikelihoodSettings,
            summary="HAFusion's: the likelihood of every trip, in both directions",
        ),
        Part(
            "flow-cross-entropy",
            cross_entropy,
            summary="RE-SAT's: the trips' likelihood, with every region weighing alike",
        ),
    ]
