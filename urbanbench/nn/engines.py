"""Which library multiplies matrices. Training calls nothing private to torch outside this module.

Torch's own CPU product is MKL's, which on AMD processors leaves AVX-512 unused and is slow at narrow shapes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

# Writes a @ b into `out`, whose rows are contiguous. All three have the same leading dimensions.
Engine = Callable[[Tensor, Tensor, Tensor], object]

# Below this many multiplications, calling another library costs more than it saves.
LARGE = 4_000_000


def by_torch(a: Tensor, b: Tensor, out: Tensor) -> None:
    if out.dim() == 2:
        torch.mm(a, b, out=out)
    else:
        out.copy_(a @ b)


def by_numpy(a: Tensor, b: Tensor, out: Tensor) -> None:
    with np.errstate(all="ignore"):
        np.matmul(a.numpy(), b.numpy(), out=out.numpy())


def by_onednn(a: Tensor, b: Tensor, out: Tensor) -> None:
    if a.dtype != torch.float32 or a.shape[-2] * a.shape[-1] * b.shape[-1] < LARGE:
        by_numpy(a, b, out)
    elif a.dim() > 2:
        for matrices in zip(a, b, out, strict=True):
            by_onednn(*matrices)
    else:
        # Any other layout of the weight would fall to oneDNN's reference loop.
        weight = b.T if b.T.is_contiguous() else b.contiguous().T
        out.copy_(torch.ops.mkldnn._linear_pointwise(a, weight, None, "none", [], ""))


def onednn_available() -> bool:
    return torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


# By the processor and never by timing, which would let a seed's digits vary from run to run.
_WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() == "AVX512"
_engine: ContextVar[Engine] = ContextVar(
    "engine", default=by_onednn if _WIDE_VECTORS and onednn_available() else by_numpy
)


@contextmanager
def using(engine: Engine) -> Iterator[None]:
    token = _engine.set(engine)
    try:
        yield
    finally:
        _engine.reset(token)


def engine_for(tensor: Tensor) -> Engine:
    # With several threads, NumPy's pool and torch's would fight over the cores.
    return _engine.get() if tensor.is_cpu and torch.get_num_threads() == 1 else by_torch


def multiply(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """a @ b, while autograd is off. `out` may be a transposed tensor."""
    if out is None:
        out = a.new_empty(*a.shape[:-1], b.shape[-1])
    if out.stride(-1) == 1:
        engine_for(a)(a, b, out)
    else:
        engine_for(a)(b.mT, a.mT, out.mT)
    return out
