"""The three operations that take nearly all of a step, with their gradients written out.

They work in place and on the fastest engine, which autograd's own rules cannot. A bias may be given
the output's gradient, since autograd sums that to its shape.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from urbanbench.nn import engines
from urbanbench.nn.dropout import Dropout
from urbanbench.nn.engines import Matrices, arrays, empty, multiply, multiply_into, tensor

# An overflow reaches the loss, and the training loop reports it.
_quietly = np.errstate(all="ignore")


def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight + bias, for copies × N × in, copies × in × out, and a bias that broadcasts."""
    if x.numel() * weight.shape[-1] < 3 * engines.LARGE or engines.stays_in_torch(x):
        return torch.bmm(x, weight) if bias is None else torch.baddbmm(bias, x, weight)
    return _Affine.apply(x, weight, bias)  # type: ignore[no-untyped-call]


class _Affine(torch.autograd.Function):
    @staticmethod
    @_quietly
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        output = multiply_into(x.new_empty(*x.shape[:-1], weight.shape[-1]), *arrays(x, weight))
        return output if bias is None else output.add_(bias)

    @staticmethod
    @once_differentiable
    @_quietly
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        of_output, x, weight = arrays(gradient, *saved)
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        # A transposed input gets a transposed gradient, which autograd then need not copy.
        return (
            multiply_into(torch.empty_like(saved[0]), of_output, weight.mT) if needs_x else None,
            multiply_into(torch.empty_like(saved[1]), x.mT, of_output) if needs_weight else None,
            gradient if needs_bias else None,
        )


class FeedForwardKernel(torch.autograd.Function):
    """drop(ReLU([x 1] @ expand)) @ contract.mT + bias. Both weights have the inner width last."""

    @staticmethod
    @_quietly
    def forward(ctx: Any, x: Tensor, expand: Tensor, contract: Tensor, bias: Tensor, drop: Dropout) -> Tensor:
        rows, expanding, contracting = arrays(x, expand, contract)
        padded = empty(rows, *x.shape[:-1], x.shape[-1] + 1)
        padded[..., :-1], padded[..., -1] = rows, 1
        hidden = multiply(padded, expanding)
        ctx.save_for_backward(expand, contract, drop.thin_(tensor(hidden).relu_()))
        # Dropout's scale goes on the narrow side.
        ctx.padded, ctx.scale = padded, drop.scale
        return bias.add(tensor(multiply(hidden, contracting.mT)), alpha=ctx.scale)

    @staticmethod
    @once_differentiable
    @_quietly
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        of_output, expand, contract, hidden = arrays(gradient, *ctx.saved_tensors)
        of_padded, of_expand, of_contract = (gradient.new_empty(each.shape) for each in (ctx.padded, expand, contract))
        of_output = of_output * ctx.scale
        multiply_into(of_contract, of_output.mT, hidden)
        of_hidden = multiply(of_output, contract)
        # ReLU's gradient. It needs no mask, since a dropped unit is 0 too.
        gated = tensor(of_hidden)
        torch.ops.aten.threshold_backward.grad_input(gated, tensor(hidden), 0, grad_input=gated)
        multiply_into(of_expand, ctx.padded.mT, of_hidden)
        multiply_into(of_padded, of_hidden, expand.mT)
        return of_padded[..., :-1], of_expand, of_contract, gradient, None


class AttentionKernel(torch.autograd.Function):
    """`Attention.forward`. Rows lie along the last axis in here, so that a head or a group is a mere slice."""

    @staticmethod
    @_quietly
    def forward(
        ctx: Any,
        x: Tensor,
        project: Tensor,
        project_bias: Tensor,
        out: Tensor,
        out_bias: Tensor,
        logit_bias: Tensor | None,
        drop: Dropout,
        heads: int,
        groups: int,
        averaged: bool,
    ) -> tuple[Tensor, Tensor | None]:
        rows, projecting, offsets, joining = arrays(x, project, project_bias, out)
        qkv = multiply(projecting, rows.mT)
        qkv += offsets
        query, key, value = _by_head(qkv, 3, heads, groups)
        query *= query.shape[-2] ** -0.5
        scores = multiply(query.mT, key)
        logits = tensor(scores.reshape(-1, *scores.shape[2:]))
        weights = (logits if logit_bias is None else logits.add_(logit_bias)).softmax(-1)
        # This overwrites `scores`. Dropout's scale goes on the smaller arrays.
        kept = drop.thin_(logits.copy_(weights))
        mixed = empty(rows, *rows.mT.shape)
        multiply(value, scores.mT, *_by_head(mixed, 1, heads, groups))
        mixed *= drop.scale

        ctx.save_for_backward(x, project, out, weights, kept)
        ctx.qkv, ctx.mixed, ctx.scale = (query, key, value), mixed, drop.scale
        average = kept.sum(1).mul_(ctx.scale / heads) if averaged else None
        return tensor(multiply(mixed.mT, joining)) + out_bias, average

    @staticmethod
    @once_differentiable
    @_quietly
    def backward(ctx: Any, gradient: Tensor, of_average: Tensor | None) -> tuple[Tensor | None, ...]:
        *inputs, weights, kept = ctx.saved_tensors
        of_x, of_project, of_out, of_logits = (each.new_empty(each.shape) for each in (*inputs, kept))
        of_output, x, project, out, *squares = arrays(gradient, *inputs, kept, of_logits)
        query, key, value = ctx.qkv
        copies, groups, heads, head_width, length = query.shape
        scores, of_scores = (each.reshape(copies, groups, heads, length, length) for each in squares)

        multiply_into(of_out, ctx.mixed, of_output)
        (of_mixed,) = _by_head(multiply(out, of_output.mT), 1, heads, groups)
        of_mixed *= ctx.scale
        multiply(of_mixed.mT, value, of_scores)
        if of_average is not None:
            of_logits.add_(of_average.unsqueeze(1), alpha=ctx.scale / heads)
        # The softmax's gradient, in which the mask appears only as `kept`. This overwrites `of_scores`.
        of_logits.mul_(kept).addcmul_(weights, of_logits.sum(-1, keepdim=True), value=-1)

        of_qkv = empty(x, copies, project.shape[1], x.shape[1])
        of_query, of_key, of_value = _by_head(of_qkv, 3, heads, groups)
        multiply(key, of_scores.mT, of_query)
        multiply(query, of_scores, of_key)
        multiply(of_mixed, scores, of_value)
        of_query *= head_width**-0.5
        multiply_into(of_x, of_qkv.mT, project)
        multiply_into(of_project, of_qkv, x)
        of_project_bias = tensor(of_qkv).sum(-1, keepdim=True)
        of_logit_bias = of_logits if ctx.needs_input_grad[5] else None
        return of_x, of_project, of_project_bias, of_out, gradient, of_logit_bias, None, None, None, None


def _by_head(columns: Matrices, parts: int, heads: int, groups: int) -> list[Matrices]:
    """copies × (parts × width) × rows, as `parts` views of copies × groups × heads × head width × rows in a group."""
    split = columns.reshape(len(columns), parts, heads, -1, groups, columns.shape[-1] // groups)
    return [split[:, part].swapaxes(2, 3).swapaxes(1, 2) for part in range(parts)]
