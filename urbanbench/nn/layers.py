"""Transformer layers, batched over independent copies."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from urbanbench.errors import UserError
from urbanbench.nn.dropout import Dropout
from urbanbench.nn.kernels import AttentionKernel, FeedForwardKernel, affine


def uniform(fan_in: int, *shape: int) -> nn.Parameter:
    """How `torch.nn.Linear` starts its weight and its bias."""
    return nn.Parameter(torch.empty(shape).uniform_(-1, 1) / math.sqrt(fan_in))


def glorot(fans: int, *shape: int) -> nn.Parameter:
    """Glorot's uniform start, for a map whose inputs and outputs number `fans` together."""
    return nn.Parameter(torch.empty(shape).uniform_(-1, 1) * math.sqrt(6 / fans))


class Linear(nn.Module):
    """`copies` linear maps. One copy takes any leading dimensions."""

    def __init__(self, inputs: int, outputs: int, copies: int = 1, *, bias: bool = True) -> None:
        super().__init__()
        self.weight = uniform(inputs, copies, inputs, outputs)
        self.bias = uniform(inputs, copies, 1, outputs) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() == 3 and len(x) == len(self.weight):
            return affine(x, self.weight, self.bias)
        return affine(x.reshape(1, -1, x.shape[-1]), self.weight, self.bias).view(*x.shape[:-1], -1)


class LayerNorm(nn.Module):
    def __init__(self, width: int, copies: int = 1) -> None:
        super().__init__()
        shape = (width,) if copies == 1 else (copies, 1, width)
        self.weight, self.bias = nn.Parameter(torch.ones(shape)), nn.Parameter(torch.zeros(shape))

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.dim() == 1:
            return functional.layer_norm(x, x.shape[-1:], self.weight, self.bias)
        return torch.addcmul(self.bias, functional.layer_norm(x, x.shape[-1:]), self.weight)


class FeedForward(nn.Module):
    """contract(drop(ReLU(expand(x))))."""

    def __init__(self, width: int, inner: int, dropout: float, copies: int = 1) -> None:
        super().__init__()
        # The last row is the bias: inside the product, it costs no pass over the wide layer.
        self.expand = uniform(width, copies, width + 1, inner)
        # Transposed, since its gradient is computed fastest with the long side last.
        self.contract, self.contract_bias = uniform(inner, copies, width, inner), uniform(inner, copies, 1, width)
        self.drop = Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        return FeedForwardKernel.apply(x, self.expand, self.contract, self.contract_bias, self.drop)  # type: ignore[no-untyped-call]


class Attention(nn.Module):
    """Multi-head self-attention over the regions, started as `torch.nn.MultiheadAttention` is."""

    def __init__(self, width: int, heads: int, dropout: float, copies: int = 1) -> None:
        super().__init__()
        if width % heads:
            raise UserError(f"a width of {width} cannot be split among {heads} heads. Change 'heads'.")
        self.heads = heads
        self.qkv = glorot(4 * width, copies, 3 * width, width)
        self.qkv_bias = nn.Parameter(torch.zeros(copies, 3 * width, 1))
        self.out = Linear(width, width, copies)
        self.drop = Dropout(dropout)
        self.out.bias = nn.Parameter(torch.zeros(copies, 1, width))

    def forward(
        self, x: Tensor, bias: Tensor | None = None, *, averaged: bool = False, groups: int = 1
    ) -> tuple[Tensor, Tensor | None]:
        """The output and, if `averaged`, the weights after dropout averaged over the heads.

        `bias` is added to the logits, which are copies × heads × N × N. With `groups`, the rows are that
        many equal runs, and attention stays within each.
        """
        weights = self.qkv, self.qkv_bias, self.out.weight, self.out.bias
        return AttentionKernel.apply(x, *weights, bias, self.drop, self.heads, groups, averaged)  # type: ignore[no-untyped-call]


def cosine_similarities(rows: Tensor) -> Tensor:
    """The cosines between all rows, as one product. A zero row has similarity 0."""
    unit = functional.normalize(rows, dim=-1, eps=1e-8)
    return unit @ unit.mT
