"""Worker processes on this machine. They die with the command, and one's death harms no other."""

import gc
import os
import signal
import threading
import time
from abc import ABC, abstractmethod
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from loky import ProcessPoolExecutor

from urbanbench.execution.jobs import WORKER_DIED, attempt, keep_freed_memory

REPORT_EVERY_SECONDS = 0.25


class Workers(ABC):
    """Somewhere to run jobs."""

    @property
    @abstractmethod
    def capacity(self) -> int:
        """How many jobs may be under way at once."""

    @abstractmethod
    def submit(self, job: bytes) -> Future[Any]: ...

    def outcome(self, future: Future[Any]) -> Any:
        """A finished job's result, or a `Failure`."""
        return future.result()

    def share_done(self, future: Future[Any]) -> float:
        return 0.0

    def close(self) -> None:  # noqa: B027
        """Stop at once, whatever is under way."""


class ThisProcess(Workers):
    """No workers at all, so that a debugger can reach a plugin."""

    capacity = 1

    def submit(self, job: bytes) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(attempt(job))
        return future


class LocalWorkers(Workers):
    def __init__(self, count: int, threads: int) -> None:
        self._count, self._threads = count, threads
        self._older_threads = set(threading.enumerate())
        self._idle: list[_Worker] = []
        self._busy: dict[Future[Any], _Worker] = {}

    @property
    def capacity(self) -> int:
        return self._count

    def submit(self, job: bytes) -> Future[Any]:
        worker = self._idle.pop() if self._idle else _Worker(self._threads)
        try:
            future = worker.submit(job)
        except BrokenExecutor:
            worker.close()  # It died while idle, which is no fault of this job.
            return self.submit(job)
        self._busy[future] = worker
        return future

    def outcome(self, future: Future[Any]) -> Any:
        died = isinstance(future.exception(), BrokenExecutor)
        worker = self._busy.pop(future)
        if died:
            worker.close()
            return WORKER_DIED
        self._idle.append(worker)
        return future.result()

    def share_done(self, future: Future[Any]) -> float:
        return self._busy[future].share_done()

    def close(self) -> None:
        for worker in [*self._busy.values(), *self._idle]:
            worker.close()
        # A pool's feeder frees its semaphores as it ends. Cut short by our exit, it would report a leak.
        for thread in set(threading.enumerate()) - self._older_threads:
            if thread.name == "QueueFeederThread":
                thread.join(1)


class _Worker:
    """A pool of one, because a crash breaks a whole pool."""

    def __init__(self, threads: int) -> None:
        self._line, self._far_end = Pipe()
        self._share = 0.0
        self._pool = ProcessPoolExecutor(1, initializer=_start, initargs=(self._far_end,), env=_environment(threads))

    def submit(self, job: bytes) -> Future[Any]:
        self.share_done()
        self._share = 0.0
        return self._pool.submit(_work, job)

    def share_done(self) -> float:
        while self._line.poll():
            self._share = self._line.recv()
        return self._share

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)
        self._line.close()
        self._far_end.close()


def _environment(threads: int) -> dict[str, str]:
    return {
        **{f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")},
        # Huge pages, where the system grants them on request.
        "GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"),
        # The memory that a worker keeps is no leak.
        "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
    }


_line: Connection


def _start(line: Connection) -> None:
    global _line
    _line = line
    keep_freed_memory()
    # The command answers Ctrl-C, and ends its workers itself.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # Every job needs torch, whose objects are never garbage: the collector is spared searching them.
    gc.disable()
    import_module("torch")
    gc.freeze()
    gc.enable()


def _exit_with_parent() -> None:
    # Nothing is ever sent: the line closes when the command ends, even by kill -9.
    with suppress(EOFError, OSError):
        _line.recv()
    os._exit(1)


def _work(job: bytes) -> Any:
    last = time.monotonic()

    def report(share: float) -> None:
        nonlocal last
        if time.monotonic() - last > REPORT_EVERY_SECONDS:
            _line.send(share)
            last = time.monotonic()

    return attempt(job, report)
