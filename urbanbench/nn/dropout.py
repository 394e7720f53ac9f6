"""Dropout that draws only the places it drops: torch's own draws a number for every value, one at a time."""

import math

import numpy as np
import torch
from torch import Tensor, nn


class Dropout(nn.Module):
    """Torch's seed decides what it drops."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self._random = np.random.Generator(np.random.SFC64(int(torch.randint(2**62, ()))))

    @property
    def active(self) -> bool:
        return self.training and self.rate > 0

    @property
    def scale(self) -> float:
        """What the kept values are multiplied by."""
        return 1 / (1 - self.rate) if self.active else 1.0

    def thin_(self, x: Tensor) -> Tensor:
        """Zero the dropped values of a contiguous tensor, outside autograd. The caller applies `scale`."""
        if not self.active:
            return x
        if not x.is_cpu:
            return x.mul_(torch.empty_like(x).bernoulli_(1 - self.rate))
        values = x.numpy().reshape(-1, copy=False)
        # A Poisson number of uniform throws misses each place independently, with probability 1 - rate.
        throws = self._random.poisson(-values.size * math.log1p(-self.rate))
        values[self._random.uniform(0, values.size, throws).astype(np.intp)] = 0
        return x

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """drop(x), or residual + drop(x) in one pass."""
        if not self.active:
            return x if residual is None else residual + x
        factors = self.thin_(x.new_full(x.shape, self.scale))
        return x * factors if residual is None else torch.addcmul(residual, x, factors)
