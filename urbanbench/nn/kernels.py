"""The three operations that take nearly all of a step, with their gradients written out.

They work in place and on the fastest engine, which autograd's own rules cannot.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from urbanbench.nn import engines
from urbanbench.nn.dropout import Dropout
from urbanbench.nn.engines import multiply


def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight + bias, for copies × N × in, copies × in × out, and a bias that broadcasts."""
    if x.numel() * weight.shape[-1] < 3 * engines.LARGE or engines.engine_for(x) is engines.by_torch:
        return torch.bmm(x, weight) if bias is None else torch.baddbmm(bias, x, weight)
    return _Affine.apply(x, weight, bias)  # type: ignore[no-untyped-call]


def feed_forward(x: Tensor, expand: Tensor, bias: Tensor, contract: Tensor, drop: Dropout) -> Tensor:
    """drop(ReLU(x @ expand + bias)) @ contract.mT. Both weights are copies × width × inner."""
    return _FeedForward.apply(x, expand, bias, contract, drop)  # type: ignore[no-untyped-call]


def attend(qkv: Tensor, bias: Tensor | None, drop: Dropout, averaged: bool) -> tuple[Tensor, Tensor | None]:
    """Scaled dot-product attention, with dropout on its weights and `bias` on its logits.

    `qkv` is copies × 3 × heads × head width × N. Returns copies × heads × head width × N and, if `averaged`,
    the weights after dropout averaged over the heads.
    """
    return _Attend.apply(qkv, bias, drop, averaged)  # type: ignore[no-untyped-call]


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return multiply(x, weight) if bias is None else multiply(x, weight).add_(bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        of_x, of_weight, of_bias = ctx.needs_input_grad
        # A transposed input gets a transposed gradient, which autograd then need not copy.
        return (
            multiply(gradient, weight.mT, torch.empty_like(x)) if of_x else None,
            multiply(x.mT, gradient, torch.empty_like(weight)) if of_weight else None,
            gradient if of_bias else None,  # Autograd sums it to the bias's shape.
        )


class _FeedForward(torch.autograd.Function):
    """One copy at a time, so that the wide hidden layer is worked on while it is in the cache."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, expand: Tensor, bias: Tensor, contract: Tensor, drop: Dropout) -> Tensor:
        hiddens, output = [], x.new_empty(x.shape)
        for copy in range(len(x)):
            hidden = multiply(x[copy], expand[copy]).add_(bias[copy]).relu_()
            hiddens.append(hidden.mul_(drop.mask(hidden)) if drop.active else hidden)
            multiply(hidden, contract[copy].T, output[copy])
        ctx.save_for_backward(x, expand, contract, *hiddens)
        # Dropout's scale goes on the narrow side.
        ctx.scale = drop.scale
        return output.mul_(ctx.scale)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, expand, contract, *hiddens = ctx.saved_tensors
        gradient = gradient * ctx.scale
        of_x, of_expand, of_contract = map(torch.empty_like, (x, expand, contract))
        of_hidden, of_biases = torch.empty_like(hiddens[0]), []
        for copy, hidden in enumerate(hiddens):
            multiply(gradient[copy].T, hidden, of_contract[copy])
            multiply(gradient[copy], contract[copy], of_hidden)
            # ReLU's gradient. It needs no mask, since a dropped unit is 0 too.
            torch.ops.aten.threshold_backward.grad_input(of_hidden, hidden, 0, grad_input=of_hidden)
            of_biases.append(of_hidden.sum(0, keepdim=True))
            multiply(x[copy].T, of_hidden, of_expand[copy])
            multiply(of_hidden, expand[copy].T, of_x[copy])
        return of_x, of_expand, torch.stack(of_biases), of_contract, None


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, qkv: Tensor, bias: Tensor | None, drop: Dropout, averaged: bool
    ) -> tuple[Tensor, Tensor | None]:
        query, key, value = qkv.unbind(1)
        heads, head_width = query.shape[1:3]
        logits = multiply((query * head_width**-0.5).mT, key)
        weights = (logits if bias is None else logits.add_(bias)).softmax(-1)
        # Without dropout's scale, which goes on the smaller tensors.
        kept = logits.copy_(drop.mask(weights)).mul_(weights) if drop.active else weights
        ctx.save_for_backward(qkv, weights, kept)
        ctx.scale = drop.scale
        average = kept.sum(1).mul_(ctx.scale / heads) if averaged else None
        return multiply(value, kept.mT).mul_(ctx.scale), average

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, of_average: Tensor | None) -> tuple[Tensor | None, ...]:
        qkv, weights, kept = ctx.saved_tensors
        query, key, value = qkv.unbind(1)
        heads, head_width = query.shape[1:3]
        gradient = gradient * ctx.scale
        of_kept = multiply(gradient.mT, value)
        if of_average is not None:
            of_kept.add_(of_average.unsqueeze(1), alpha=ctx.scale / heads)
        # The softmax's gradient, in which the mask appears only as `kept`.
        of_logits = of_kept.mul_(kept)
        of_logits.addcmul_(weights, of_logits.sum(-1, keepdim=True), value=-1)

        of_qkv = torch.empty_like(qkv)
        multiply(key, of_logits.mT, of_qkv[:, 0])
        multiply(query, of_logits, of_qkv[:, 1])
        multiply(gradient, kept, of_qkv[:, 2])
        of_qkv[:, :2].mul_(head_width**-0.5)
        return of_qkv, of_logits if ctx.needs_input_grad[1] else None, None, None
