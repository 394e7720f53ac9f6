"""Balancers that look at each loss's own gradient."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from urbanbench import Array, Balancer, Objective, Part, Settings, hookimpl

SMALLEST_WEIGHT = 1e-4
FRANK_WOLFE_ROUNDS, FRANK_WOLFE_TOLERANCE = 100, 1e-3


class GradNormSettings(Settings):
    alpha: float = Field(1.5, ge=0, description="How strongly a slowly falling loss is favoured.")
    # At GradNorm's usual 0.025, one step multiplies a weight near the floor many times over, and training stalls.
    weight_rate: float = Field(5e-4, gt=0, description="The rate of the weights' own Adam.")


class GradNorm(Balancer):
    """Chen, Badrinarayanan, Lee and Rabinovich (ICML 2018): weights that even out the gradients' norms."""

    shares: Tensor
    first_losses: Tensor

    def __init__(self, terms: Sequence[str], settings: GradNormSettings) -> None:
        super().__init__(terms, settings)
        self.settings = settings
        # No parameter, so that neither the task losses nor the model's optimiser can reach it.
        self.constant("shares", np.ones(len(terms)))
        self.constant("first_losses", np.zeros(len(terms)))

    @cached_property
    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.Adam([self.shares], self.settings.weight_rate)

    def total(self, losses: Tensor) -> Tensor:
        return self.shares @ losses

    def backward(self, objective: Objective) -> None:
        last_layer = next(weight for weight in reversed(objective.shared) if weight.squeeze().dim() > 1)
        gradients = (torch.autograd.grad(loss, last_layer, retain_graph=True)[0] for loss in objective.losses)
        norms = torch.stack([gradient.norm() for gradient in gradients])
        super().backward(objective)
        self.rebalance(norms, objective.losses.detach())

    def rebalance(self, norms: Tensor, losses: Tensor) -> None:
        # A loss that starts at 0 is measured against its first positive value.
        self.first_losses = torch.where(self.first_losses > 0, self.first_losses, losses)
        remaining = torch.where(self.first_losses > 0, losses / self.first_losses, 1.0)
        weighted = self.shares * norms
        targets = weighted.mean() * (remaining / remaining.mean()).nan_to_num(1.0) ** self.settings.alpha
        self.shares.grad = torch.sign(weighted - targets) * norms
        self.optimiser.step()
        self.shares.clamp_(min=SMALLEST_WEIGHT).mul_(len(losses) / self.shares.sum())

    def weights(self) -> Tensor:
        return self.shares


class Combiner(Balancer):
    """The shared gradient is a combination of the losses' gradients, chosen from their inner products.

    The losses' own parameters and the regularisers keep their ordinary gradients.
    """

    def __init__(self, terms: Sequence[str], settings: Settings) -> None:
        super().__init__(terms, settings)
        self.last = np.ones(len(terms))

    def combination(self, gram: Array, losses: Array) -> Array:
        return np.ones(len(gram))

    def backward(self, objective: Objective) -> None:
        parameters = [*objective.shared, *objective.heads]
        by_loss = [
            torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
            for loss in objective.losses
        ]
        by_parameter = list(zip(*by_loss, strict=True))
        shared = len(objective.shared)
        gram = _inner_products(by_parameter[:shared]).cpu().numpy()
        self.last = self.combination(gram, objective.losses.detach().double().cpu().numpy())
        for index, (parameter, gradients) in enumerate(zip(parameters, by_parameter, strict=True)):
            factors = self.last if index < shared else np.ones(len(gradients))
            # A new tensor, laid out as the parameter is: autograd may hand one gradient to several.
            parameter.grad = torch.mul(gradients[0], float(factors[0]), out=torch.empty_like(parameter))
            for gradient, factor in zip(gradients[1:], factors[1:], strict=True):
                parameter.grad.add_(gradient, alpha=float(factor))
        if objective.regulariser.requires_grad:
            objective.regulariser.backward()

    def weights(self) -> Tensor:
        return torch.tensor(self.last)


def _inner_products(by_parameter: Sequence[Sequence[Tensor]]) -> Tensor:
    """Summed parameter by parameter, since joining the gradients first would copy them all."""
    count = len(by_parameter[0])
    rows, columns = np.triu_indices(count)
    products = [
        gradients[row].flatten().dot(gradients[column].flatten())
        for gradients in by_parameter
        for row, column in zip(rows.tolist(), columns.tolist(), strict=True)
    ]
    upper = torch.stack(products).view(-1, len(rows)).double().sum(0)
    gram = upper.new_empty(count, count)
    gram[rows, columns] = gram[columns, rows] = upper
    return gram


class PCGrad(Combiner):
    """Yu et al. (NeurIPS 2020): each gradient loses whatever opposes another."""

    def combination(self, gram: Array, losses: Array) -> Array:
        # Row i holds the running v_i as a combination of the original gradients.
        projected = np.eye(len(gram))
        for own, vector in enumerate(projected):
            for other in torch.randperm(len(gram)).tolist():
                if other != own and (overlap := gram[other] @ vector) < 0:
                    vector[other] -= overlap / gram[other, other]
        return projected.sum(axis=0)


class MGDASettings(Settings):
    normalisation: Literal["l2", "loss", "loss+", "none"] = Field(
        "l2", description="Divide each gradient by its norm, its loss, both or neither."
    )


class MGDA(Combiner):
    """Sener and Koltun (NeurIPS 2018): the shortest vector in the convex hull of the gradients."""

    def __init__(self, terms: Sequence[str], settings: MGDASettings) -> None:
        super().__init__(terms, settings)
        self.normalisation = settings.normalisation

    def combination(self, gram: Array, losses: Array) -> Array:
        norms = np.sqrt(np.diag(gram))
        scales = {"l2": norms, "loss": losses, "loss+": losses * norms, "none": np.ones(len(gram))}[self.normalisation]
        # One zero gradient would be the shortest vector, and halt training.
        alive = (norms > 0) & (scales > 0)
        factors = np.zeros(len(gram))
        if alive.any():
            scales = scales[alive]
            factors[alive] = shortest_in_hull(gram[np.ix_(alive, alive)] / np.outer(scales, scales)) / scales
        return factors


def shortest_in_hull(gram: Array) -> Array:
    """Frank-Wolfe, whose first step is exact for two gradients."""
    shares = np.full(len(gram), 1 / len(gram))
    for _ in range(FRANK_WOLFE_ROUNDS):
        overlaps = gram @ shares
        corner = overlaps.argmin()
        toward, length, corner_length = overlaps[corner], shares @ overlaps, gram[corner, corner]
        if length <= toward:
            break
        step = 1.0 if corner_length <= toward else (length - toward) / (length + corner_length - 2 * toward)
        shares *= 1 - step
        shares[corner] += step
        if step < FRANK_WOLFE_TOLERANCE:
            break
    return shares


@hookimpl
def urbanbench_balancer() -> list[Part]:
    return [
        Part(
            "gradnorm",
            GradNorm,
            settings=GradNormSettings,
            summary="Weights that even out the gradients' norms",
            developed_on=["chi", "nyc"],
        ),
        Part("pcgrad", PCGrad, summary="Conflicting gradients are projected apart"),
        Part("mgda", MGDA, settings=MGDASettings, summary="The shortest combination of the gradients"),
    ]
