"""What runs inside a worker, wherever that worker is."""

import ctypes
import os
import platform
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Any

import cloudpickle

from urbanbench.errors import UserError, describe

Report = Callable[[float], object]

MEMORY_ADVICE = "Lower --jobs, use a smaller model or city, or move to a machine with more memory."
OUT_OF_MEMORY = ("can't allocate memory", "out of memory", "not enough memory", "bad_alloc")

# Seeds and thread counts belong to the process, so a worker with several threads runs one job at a time.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Failure:
    message: str


WORKER_DIED = Failure(f"The worker died: a plugin crashed it, or it was killed for lack of memory. {MEMORY_ADVICE}")


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's activations back to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_threshold, 2**25)


def pack(work: Callable[[Report], object], threads: int) -> bytes:
    """Each job travels as a copy, so a plugin that changes its inputs harms no other job."""
    return cloudpickle.dumps((work, threads))


def attempt(job: bytes, report: Report = lambda share: None) -> Any:
    """The job's result, or a `Failure`. A plugin's printing is kept out of the results."""
    try:
        with _ONE_AT_A_TIME, redirect_stdout(sys.stderr):
            work, threads = cloudpickle.loads(job)
            with repeatable_arithmetic(threads):
                return work(report)
    except UserError as error:
        return Failure(describe(error))
    except (Exception, SystemExit) as error:
        if isinstance(error, MemoryError) or any(words in str(error) for words in OUT_OF_MEMORY):
            return Failure(f"Out of memory. {MEMORY_ADVICE}")
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return Failure(f"{describe(error)} (in {frame.name}, line {frame.lineno})")


@contextmanager
def repeatable_arithmetic(threads: int) -> Iterator[None]:
    """Fix what decides the last digits, and put it back afterwards."""
    import torch
    from threadpoolctl import threadpool_limits

    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    # Weight decay and saturated attention breed denormals, which are many times slower.
    torch.set_flush_denormal(True)
    try:
        with threadpool_limits(threads):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)
