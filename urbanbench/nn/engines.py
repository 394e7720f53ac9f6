"""Which library multiplies matrices.

Torch's own CPU product is MKL's, which on AMD processors leaves AVX-512 unused and is slow at narrow shapes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

# A NumPy array or a tensor, whichever the engine takes. Only what both kinds can do is done with it.
Matrices = Any
# Writes a @ b into `out`, whose rows are contiguous. All three have the same leading dimensions.
Engine = Callable[[Matrices, Matrices, Matrices], object]

# Below this many multiplications, calling another library costs more than it saves.
LARGE = 4_000_000


def by_torch(a: Tensor, b: Tensor, out: Tensor) -> None:
    if out.is_contiguous():
        torch.matmul(a, b, out=out)
    else:
        out.copy_(a @ b)


by_numpy: Engine = np.matmul


def by_onednn(a: Matrices, b: Matrices, out: Matrices) -> None:
    if a.dtype != np.float32 or a.size * b.shape[-1] < LARGE:
        by_numpy(a, b, out)
        return
    # Torch's one public way to oneDNN's product. It permits rounding to bfloat16: see `default_engine`.
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, products.fp32_precision = products.fp32_precision, "bf16"
    try:
        by_torch(tensor(a), tensor(b), tensor(out))
    finally:
        products.fp32_precision = before


def keeps_float32(engine: Engine) -> bool:
    """Whether a product with the identity gives back a number that needs all of float32's digits."""
    values = np.full((256, 256), 1 + 2**-23, np.float32)
    product = np.empty_like(values)
    engine(values, np.eye(256, dtype=np.float32), product)
    return np.array_equal(product, values)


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


def _cpu_engine() -> Engine:
    return _engine.get(None) or default_engine()


def stays_in_torch(x: Tensor) -> bool:
    # With several threads, NumPy's pool and torch's would fight over the cores.
    return not x.is_cpu or torch.get_num_threads() > 1 or _cpu_engine() is by_torch


def arrays(*tensors: Tensor) -> list[Matrices]:
    """The same memory as the engine takes it, while autograd is off. NumPy slices and transposes at far less cost."""
    return list(tensors) if stays_in_torch(tensors[0]) else [each.numpy() for each in tensors]


def tensor(array: Matrices) -> Tensor:
    """The same memory, for torch's own operations."""
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else array


def empty(like: Matrices, *shape: int) -> Matrices:
    return np.empty(shape, like.dtype) if isinstance(like, np.ndarray) else like.new_empty(shape)


def multiply(a: Matrices, b: Matrices, out: Matrices = None) -> Matrices:
    """a @ b. The rows of `out` are contiguous."""
    if out is None:
        out = empty(a, *a.shape[:-1], b.shape[-1])
    (_cpu_engine() if isinstance(a, np.ndarray) else by_torch)(a, b, out)
    return out


def multiply_into(out: Tensor, a: Matrices, b: Matrices) -> Tensor:
    """a @ b, for a result that leaves a kernel. `out` may be transposed.

    Torch aligns its memory and NumPy does not, and MKL's last digits can depend on the alignment.
    """
    target = out.numpy() if isinstance(a, np.ndarray) else out
    if out.stride(-1) == 1:
        multiply(a, b, target)
    else:
        multiply(b.mT, a.mT, target.mT)
    return out
