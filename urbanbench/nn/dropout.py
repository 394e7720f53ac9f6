"""Dropout from bulk random bits: torch's own draws one number at a time on the CPU."""

import numpy as np
import torch
from torch import Tensor, nn

LEVELS = 2**16


class Dropout(nn.Module):
    """Dropout whose rate is rounded to a multiple of 1 / 65,536. Torch's seed decides its masks."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self._threshold = min(round(rate * LEVELS), LEVELS - 1)
        self._bits = np.random.SFC64(int(torch.randint(2**62, ())))

    @property
    def active(self) -> bool:
        return self.training and self._threshold > 0

    @property
    def scale(self) -> float:
        """What the kept values are multiplied by."""
        return LEVELS / (LEVELS - self._threshold) if self.active else 1.0

    def mask(self, like: Tensor) -> Tensor:
        """1 for each value that is kept, else 0. A caller can fold `scale` into something smaller."""
        if not like.is_cpu:
            return torch.empty_like(like, dtype=torch.uint8).bernoulli_(1 / self.scale)
        count = like.numel()
        draws = self._bits.random_raw(-(-count // 4)).view(np.uint16)[:count]
        # As bytes, which torch converts four times faster than booleans.
        return torch.from_numpy((draws >= self._threshold).view(np.uint8).reshape(like.shape))

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """drop(x), or residual + drop(x) in one pass."""
        if not self.active:
            return x if residual is None else residual + x
        factors = self.mask(x).to(x.dtype).mul_(self.scale)
        return x * factors if residual is None else torch.addcmul(residual, x, factors)
