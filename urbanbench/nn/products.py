"""The matrix product behind every linear layer."""

import torch
from torch import Tensor


def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight + bias, for copies × N × in, copies × in × out and copies × 1 × out."""
    return torch.bmm(x, weight) if bias is None else torch.baddbmm(bias, x, weight)
