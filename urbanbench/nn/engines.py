"""Which library multiplies matrices.

Torch's own CPU product is MKL's, which on AMD processors leaves AVX-512 unused and is slow at narrow shapes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import numpy as np
import torch
from torch import Tensor

# Writes a @ b into `out`, whose rows are contiguous. All three have the same leading dimensions.
Engine = Callable[[Tensor, Tensor, Tensor], object]

# Below this many multiplications, calling another library costs more than it saves.
LARGE = 4_000_000


def by_torch(a: Tensor, b: Tensor, out: Tensor) -> None:
    if out.is_contiguous():
        torch.matmul(a, b, out=out)
    else:
        out.copy_(a @ b)


def by_numpy(a: Tensor, b: Tensor, out: Tensor) -> None:
    with np.errstate(all="ignore"):
        np.matmul(a.numpy(), b.numpy(), out=out.numpy())


def by_onednn(a: Tensor, b: Tensor, out: Tensor) -> None:
    if a.dtype != torch.float32 or a.numel() * b.shape[-1] < LARGE:
        by_numpy(a, b, out)
        return
    # Torch's one public way to oneDNN's product. It permits rounding to bfloat16: see `default_engine`.
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, products.fp32_precision = products.fp32_precision, "bf16"
    try:
        by_torch(a, b, out)
    finally:
        products.fp32_precision = before


def keeps_float32(engine: Engine) -> bool:
    """Whether a product with the identity gives back a number that needs all of float32's digits."""
    values = torch.full((256, 256), 1 + 2**-23, dtype=torch.float32, device="cpu")
    product = torch.empty_like(values)
    engine(values, torch.ones_like(values[0]).diag(), product)
    return torch.equal(product, values)


@cache
def default_engine() -> Engine:
    """Chosen by the processor and never by timing, which would let a seed's digits vary from run to run.

    Torch takes oneDNN only where the processor has bfloat16, and oneDNN rounds to it on some of those (with AMX).
    """
    features: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return by_onednn if features.get("avx512_bf16") and keeps_float32(by_onednn) else by_numpy


_engine: ContextVar[Engine] = ContextVar("engine")


@contextmanager
def using(engine: Engine) -> Iterator[None]:
    token = _engine.set(engine)
    try:
        yield
    finally:
        _engine.reset(token)


def engine_for(tensor: Tensor) -> Engine:
    # With several threads, NumPy's pool and torch's would fight over the cores.
    if not tensor.is_cpu or torch.get_num_threads() > 1:
        return by_torch
    return _engine.get(None) or default_engine()


def multiply(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """a @ b, while autograd is off. `out` may be a transposed tensor."""
    if out is None:
        out = a.new_empty(*a.shape[:-1], b.shape[-1])
    if out.stride(-1) == 1:
        engine_for(a)(a, b, out)
    else:
        engine_for(a)(b.mT, a.mT, out.mT)
    return out
