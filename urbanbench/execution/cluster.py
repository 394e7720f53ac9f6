"""The same jobs on a dask.distributed cluster. Inputs and results travel with them, so no disk is shared."""

from collections.abc import Iterable
from concurrent.futures import CancelledError, Future
from functools import cache
from typing import Any

from urbanbench.errors import UserError, describe
from urbanbench.execution.hardware import Hardware, find_hardware
from urbanbench.execution.jobs import WORKER_DIED, attempt, keep_freed_memory
from urbanbench.execution.workers import Workers
from urbanbench.plugin.sources import Sources

try:
    import distributed
except ImportError as error:
    raise UserError("--scheduler needs dask.distributed. Install urbanbench with its extra: '.[cluster]'.") from error

CONNECT_SECONDS = 10
# More jobs than workers are handed over, which is how an adaptive cluster learns to grow.
JOBS_PER_WORKER = 2


class Cluster(Workers):
    def __init__(self, address: str) -> None:
        self._address = address
        try:
            self._client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UserError(
                f"Cannot reach a dask scheduler at {address} ({describe(error)}). "
                "Check the address, or leave out --scheduler to run here."
            ) from error
        self._executor = self._client.get_executor(pure=False)
        self._modules: tuple[str, ...] = ()

    def hardware(self, device: str, threads: int) -> Hardware:
        """What a worker has. This waits until the cluster has one."""
        return self.outcome(self._executor.submit(find_hardware, device, threads))

    def require(self, modules: Iterable[str]) -> None:
        """Results are stored under a hash of this machine's code, so each worker must have the same."""
        self._modules = tuple(sorted(modules))

    @property
    def capacity(self) -> int:
        return JOBS_PER_WORKER * max(1, self._client.scheduler_info().get("n_workers", 1))

    def submit(self, job: bytes) -> Future[Any]:
        return self._executor.submit(_work, job, self._modules, _installed(self._modules))

    def outcome(self, future: Future[Any]) -> Any:
        try:
            return future.result()
        except distributed.KilledWorker:
            return WORKER_DIED
        except (CancelledError, OSError) as error:
            raise UserError(
                f"The scheduler at {self._address} was lost. Finished work is saved, and the same command resumes."
            ) from error
        except ImportError as error:
            raise UserError(f"A worker lacks a package ({describe(error)}). Install it there too.") from error

    def close(self) -> None:
        self._client.close()


@cache
def _installed(modules: tuple[str, ...]) -> dict[str, str]:
    code = Sources().code(modules)
    # A CPU build of torch here may drive a CUDA build there.
    releases = {library: version.partition("+")[0] for library, version in code.libraries.items()}
    return {"the source of urbanbench and its plugins": code.source, **releases}


def _work(job: bytes, modules: tuple[str, ...], expected: dict[str, str]) -> Any:
    found = _installed(modules)
    for name, version in expected.items():
        if found.get(name) != version:
            raise UserError(
                f"A worker differs in {name}: it has {found.get(name)}, and this machine has {version}. "
                "Install the same on both, and restart the workers."
            )
    keep_freed_memory()
    return attempt(job)
