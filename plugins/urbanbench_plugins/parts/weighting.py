"""Balancers that weigh the losses."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from urbanbench import Balancer, Part, Settings, hookimpl

# The optimum is s = log L, which a loss that reaches 0 would send to minus infinity.
LOG_VARIANCE_RANGE = (-10.0, 20.0)


class UncertaintySettings(Settings):
    start: Literal["zero", "first-loss"] = Field("zero", description="Start s at 0, or at the first log losses.")


class Uncertainty(Balancer):
    """Kendall, Gal and Cipolla (CVPR 2018): sum_i (exp(-s_i) L_i + s_i) / 2, with s learned."""

    def __init__(self, terms: Sequence[str], settings: UncertaintySettings) -> None:
        super().__init__(terms, settings)
        self.log_variances = nn.Parameter(torch.zeros(len(terms)))
        self.awaits_first_loss = settings.start == "first-loss"

    def total(self, losses: Tensor) -> Tensor:
        with torch.no_grad():
            if self.awaits_first_loss:
                self.log_variances.copy_(losses.log())
                self.awaits_first_loss = False
            self.log_variances.clamp_(*LOG_VARIANCE_RANGE)
        # A negative loss has no optimum. NaN fails the run without making a GPU wait at every step.
        refusal = torch.where(losses < 0, math.nan, 1.0)
        return (refusal * self.weights() * losses + self.log_variances / 2).sum()

    def weights(self) -> Tensor:
        return (-self.log_variances).exp() / 2


class LearnedWeights(Balancer):
    """RE-SAT's: a softmax of free logits. It drifts towards the smallest loss."""

    def __init__(self, terms: Sequence[str], settings: Settings) -> None:
        super().__init__(terms, settings)
        self.logits = nn.Parameter(torch.zeros(len(terms)))

    def total(self, losses: Tensor) -> Tensor:
        return self.weights() @ losses

    def weights(self) -> Tensor:
        return self.logits.softmax(0)


@hookimpl
def urbanbench_balancer() -> list[Part]:
    return [
        Part("sum", Balancer, summary="The plain sum"),
        Part(
            "uncertainty",
            Uncertainty,
            settings=UncertaintySettings,
            summary="Learned log variances",
            ablations={"without uncertainty weighting": "sum"},
        ),
        Part("learned", LearnedWeights, summary="RE-SAT's: learned weights that sum to 1"),
    ]
