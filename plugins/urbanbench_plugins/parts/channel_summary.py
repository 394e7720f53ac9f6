"""HAFusion's summary of an attention matrix: r_ic = sum_j softmax_j(e_cij) e_cij, e_cij = u_c A_ij + b_c."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from urbanbench.nn import Linear

# Past this |u A| the alternating series would lose more than two digits to cancellation.
SERIES_RANGE = 4.0


class ChannelSummary(nn.Module):
    def __init__(self, channels: int, width: int, copies: int) -> None:
        super().__init__()
        self.slope = nn.Parameter(torch.empty(copies, 1, channels).uniform_(-1, 1))
        self.offset = nn.Parameter(torch.empty(copies, 1, channels).uniform_(-1, 1))
        self.output = Linear(channels, width, copies)

    def forward(self, attention: Tensor) -> Tensor:
        # The offset drops out of the softmax, whose weights sum to 1.
        return self.output(torch.addcmul(self.offset, self.slope, tilted_means(attention, self.slope)))


def tilted_means(attention: Tensor, slope: Tensor) -> Tensor:
    """sum_j softmax_j(u_c A_ij) A_ij, as copies × N × channels.

    With P_k = sum_j A_ij^k, it is (sum_k u^k / k! P_(k+1)) / (sum_k u^k / k! P_k): a dozen passes over A
    in place of an exponential for every channel.
    """
    # Reading the range would make a GPU wait, and there the exponentials are cheap.
    reach = float(slope.detach().abs().max() * attention.detach().max()) if attention.is_cpu else math.inf
    if not reach <= SERIES_RANGE:
        rows = attention.unsqueeze(2)
        return ((slope.unsqueeze(-1) * rows).softmax(-1) * rows).sum(-1)

    terms = 2
    # One term more than the value needs, since the gradient's series is one shorter.
    while reach ** (terms - 1) / math.factorial(terms - 1) > torch.finfo(attention.dtype).eps:
        terms += 1
    orders = torch.arange(terms, dtype=attention.dtype).unsqueeze(1)
    coefficients = slope**orders / orders.clamp(min=1).cumprod(0)
    sums = _PowerSums.apply(attention, terms)  # type: ignore[no-untyped-call]
    return torch.bmm(sums[..., 1:], coefficients) / torch.bmm(sums[..., :-1], coefficients)


class _PowerSums(torch.autograd.Function):
    """P_0 to P_highest of each row. Autograd would keep every power of A; Horner's rule needs none."""

    @staticmethod
    def forward(ctx: Any, attention: Tensor, highest: int) -> Tensor:
        ctx.save_for_backward(attention)
        power = attention.clone()
        sums = [torch.full_like(attention[..., 0], attention.shape[-1]), power.sum(-1)]
        sums += [power.mul_(attention).sum(-1) for _ in range(highest - 1)]
        return torch.stack(sums, -1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (attention,) = ctx.saved_tensors
        _, *coefficients, highest = (gradient * torch.arange(gradient.shape[-1])).split(1, -1)
        total = highest.expand_as(attention).clone()
        for coefficient in reversed(coefficients):
            torch.addcmul(coefficient, total, attention, out=total)
        return total, None
