"""Transformer layers, batched over independent copies."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from urbanbench.errors import UserError
from urbanbench.nn.dropout import Dropout
from urbanbench.nn.products import affine


class Linear(nn.Module):
    """`copies` linear maps, started as `torch.nn.Linear` is. One copy takes any leading dimensions."""

    def __init__(self, inputs: int, outputs: int, copies: int = 1, *, bias: bool = True) -> None:
        super().__init__()
        bound = 1 / math.sqrt(inputs)
        self.weight = nn.Parameter(torch.empty(copies, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(copies, 1, outputs).uniform_(-bound, bound)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() == 3 and len(x) == len(self.weight):
            return affine(x, self.weight, self.bias)
        return affine(x.reshape(1, -1, x.shape[-1]), self.weight, self.bias).view(*x.shape[:-1], -1)


class LayerNorm(nn.Module):
    def __init__(self, width: int, copies: int = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(copies, 1, width))
        self.bias = nn.Parameter(torch.zeros(copies, 1, width))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, functional.layer_norm(x, x.shape[-1:]), self.weight)


class FeedForward(nn.Module):
    """contract(drop(ReLU(expand(x))))."""

    def __init__(self, width: int, inner: int, dropout: float, copies: int = 1) -> None:
        super().__init__()
        self.expand = Linear(width, inner, copies)
        self.contract = Linear(inner, width, copies)
        self.drop = Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        # Dropout's scale commutes with ReLU, so it is applied on the narrow side.
        scale = self.drop.scale
        assert self.expand.bias is not None
        hidden = affine(x * scale, self.expand.weight, self.expand.bias * scale)
        if self.drop.active:
            # Autograd need not see the mask: ReLU passes no gradient through a zero.
            hidden.detach().mul_(self.drop.mask(hidden))
        return self.contract(hidden.relu_())


class Attention(nn.Module):
    """Multi-head self-attention over the regions, started as `torch.nn.MultiheadAttention` is."""

    def __init__(self, width: int, heads: int, dropout: float, copies: int = 1) -> None:
        super().__init__()
        if width % heads:
            raise UserError(f"a width of {width} cannot be split among {heads} heads. Change 'heads'.")
        self.heads = heads
        self.qkv = Linear(width, 3 * width, copies)
        self.out = Linear(width, width, copies)
        self.drop = Dropout(dropout)
        xavier = math.sqrt(6 / (4 * width))
        nn.init.uniform_(self.qkv.weight, -xavier, xavier)
        for layer in (self.qkv, self.out):
            assert layer.bias is not None
            nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor, bias: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Returns the output, and the weights after dropout but before its scale (`drop.scale`).

        The weights, and `bias` on the logits, are copies × heads × N × N.
        """
        copies, regions, width = x.shape
        split = self.qkv(x).view(copies, regions, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        query, key, value = split.reshape(3, copies * self.heads, regions, -1)
        query = query * query.shape[-1] ** -0.5
        logits = query @ key.mT if bias is None else torch.baddbmm(bias.flatten(0, 1), query, key.mT)
        weights = logits.softmax(-1)
        if self.drop.active:
            weights = weights * self.drop.mask(weights)
        mixed = (torch.bmm(weights, value) * self.drop.scale).view(copies, self.heads, regions, -1)
        output = self.out(mixed.transpose(1, 2).reshape(copies, regions, width))
        return output, weights.view(copies, self.heads, regions, regions)


def cosine_similarities(rows: Tensor) -> Tensor:
    """The cosines between all rows, as one product. A zero row has similarity 0."""
    unit = functional.normalize(rows, dim=-1, eps=1e-8)
    return unit @ unit.mT
