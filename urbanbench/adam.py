"""Adam by torch's fused kernel, called directly: `torch.optim` imports the compiler, and slows every step."""

from typing import Any

import torch
from torch import Tensor

# The kernel is private, so a later torch may lack it.
HAS_KERNEL = hasattr(torch, "_fused_adam_")
AS_IN_TORCH: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


def adam(groups: list[dict[str, Any]], lr: float, weight_decay: float) -> "DirectAdam | torch.optim.Adam":
    if HAS_KERNEL:
        return DirectAdam([{"lr": lr, "weight_decay": weight_decay, **group} for group in groups])
    return torch.optim.Adam(groups, lr, weight_decay=weight_decay, fused=True)


class DirectAdam:
    def __init__(self, groups: list[dict[str, Any]]) -> None:
        self.param_groups = groups
        self._moments = [_Moments(group["params"]) for group in groups]

    def zero_grad(self) -> None:
        for moments in self._moments:
            for weight in moments.weights:
                weight.grad = None

    @torch.no_grad()
    def step(self) -> None:
        for group, moments in zip(self.param_groups, self._moments, strict=True):
            moments.step(group["lr"], group["weight_decay"])


class _Moments:
    def __init__(self, weights: list[Tensor]) -> None:
        self.weights = weights
        self.steps = weights[0].new_zeros(len(weights), dtype=torch.float32)
        self.states = [
            (weight, torch.zeros_like(weight), torch.zeros_like(weight), step)
            for weight, step in zip(weights, self.steps, strict=True)
        ]

    def step(self, lr: float, weight_decay: float) -> None:
        moving = [(gradient, *state) for state in self.states if (gradient := state[0].grad) is not None]
        if not moving:
            return
        gradients, weights, means, squares, steps = zip(*moving, strict=True)
        # A weight without a gradient sits the step out. When none does, one addition counts for all.
        for count in steps if len(moving) < len(self.weights) else [self.steps]:
            count.add_(1)
        torch._fused_adam_(
            weights, gradients, means, squares, [], steps, lr=lr, weight_decay=weight_decay, **AS_IN_TORCH
        )
