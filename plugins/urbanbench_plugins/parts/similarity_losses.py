"""Losses that ask an embedding to reproduce how alike the regions are, with one term per feature view."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from urbanbench import City, Forward, Loss, Part, Settings, Shape, hookimpl
from urbanbench.nn import Linear, cosine_similarities


def similarity_target(city: City, view: str, as_published: bool = True) -> Tensor:
    """The matrix that the papers used, if the city has one, and else the cosines of the view's rows."""
    published = city.extras.get(f"{view}_similarity") if as_published else None
    return cosine_similarities(torch.tensor(city.views[view])) if published is None else torch.tensor(published)


class SimilaritySettings(Settings):
    predicted: Literal["cosine", "dot"] = Field("cosine", description="How two regions' vectors are compared.")
    reduction: Literal["mean", "sum"] = Field("mean", description="Over the pairs of regions.")


class SquaredError(Loss):
    targets: Tensor

    def __init__(self, city: City, settings: SimilaritySettings, shape: Shape) -> None:
        super().__init__()
        self.terms = tuple(city.features)
        self.cosine = settings.predicted == "cosine"
        self.reduce = torch.mean if settings.reduction == "mean" else torch.sum
        if self.terms:
            self.constant("targets", torch.stack([similarity_target(city, view) for view in self.terms]))
            self.heads = Linear(shape.size, shape.size, copies=len(self.terms))

    def forward(self, result: Forward) -> dict[str, Tensor]:
        vectors = self.heads(result.embedding.expand(len(self.terms), -1, -1))
        predicted = cosine_similarities(vectors) if self.cosine else vectors @ vectors.mT
        losses = self.reduce(self.penalty(predicted - self.targets), (1, 2))
        return dict(zip(self.terms, losses, strict=True))

    def penalty(self, error: Tensor) -> Tensor:
        return error * error


class AbsoluteSettings(SimilaritySettings):
    predicted: Literal["cosine", "dot"] = Field("dot", description="How two regions' vectors are compared.")


class AbsoluteError(SquaredError):
    def penalty(self, error: Tensor) -> Tensor:
        return error.abs()


class PIDSettings(SimilaritySettings):
    proportional: float = Field(1.0, ge=0, description="The weight of the present error (a).")
    integral: float = Field(0.01, ge=0, description="The weight of the accumulated error (b).")
    derivative: float = Field(0.1, ge=0, description="The weight of the error's change (g).")
    retention: float = Field(0.9, ge=0, le=1, description="The share of the accumulated error kept (lambda).")


class PIDError(SquaredError):
    """a E_t^2 + b I_t^2 + g D_t^2, with I_t = lambda I_(t-1) + E_t and D_t = E_t - E_(t-1)."""

    accumulated: Tensor
    previous: Tensor
    started: Tensor

    def __init__(self, city: City, settings: PIDSettings, shape: Shape) -> None:
        super().__init__(city, settings, shape)
        self.settings = settings
        if self.terms:
            self.constant("accumulated", torch.zeros_like(self.targets))
            self.constant("previous", torch.zeros_like(self.targets))
            self.constant("started", 0.0)

    def penalty(self, error: Tensor) -> Tensor:
        gains = self.settings
        integral = error.add(self.accumulated, alpha=gains.retention)
        derivative = (error - self.previous) * self.started.clone()
        if self.training:
            self.accumulated.copy_(integral.detach())
            self.previous.copy_(error.detach())
            self.started.fill_(1)
        return gains.proportional * error**2 + gains.integral * integral**2 + gains.derivative * derivative**2


@hookimpl
def urbanbench_loss() -> list[Part]:
    return [
        Part("mse", SquaredError, settings=SimilaritySettings, summary="Squared error of the similarities"),
        Part("mae", AbsoluteError, settings=AbsoluteSettings, summary="Absolute error of the similarities"),
        Part(
            "pid",
            PIDError,
            settings=PIDSettings,
            summary="PRISM's: squared error, its sum and its change",
            ablations={"without PID": "mse"},
        ),
    ]
