"""What one method costs on one city, measured inside a worker of its own."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psutil
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from urbanbench.evaluation.scoring import Evaluation, score_together
from urbanbench.execution.jobs import Report
from urbanbench.execution.plan import Training
from urbanbench.nn import engines
from urbanbench.plugin.specs import Recipe
from urbanbench.training.loop import Trainer, seed_everything, train
from urbanbench.training.trained import Trained

WARM_UP_STEPS = 3
SAMPLE_SECONDS = 0.02


class _FlopCounter(TorchDispatchMode):
    """Torch's own counter also follows modules, which fails on balancers that take gradients loss by loss."""

    total = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if count := flop_registry.get(func.overloadpacket):
            self.total += count(*args, out_val=result, **(kwargs or {}))
        return result


def step_flops(trainer: Trainer) -> int:
    """Two for every multiplication in a matrix product, forward and backward."""
    # Only torch's own products can be seen, and its fused attention has no count on a CPU.
    counter = _FlopCounter()  # type: ignore[no-untyped-call]
    with engines.using(engines.by_torch), sdpa_kernel(SDPBackend.MATH), counter:
        trainer.gradients()
    return counter.total


def measure(training: Training, evaluations: Sequence[Evaluation], steps: int, report: Report) -> dict[str, Any]:
    setup, city, context = training.workload.setup, training.workload.city, training.context
    on_gpu = context.device != "cpu"

    def seconds(work: Callable[[], object]) -> float:
        start = time.perf_counter()
        work()
        if on_gpu:
            torch.cuda.synchronize(context.device)
        return time.perf_counter() - start

    found: dict[str, Any] = {}
    with _resident_bytes() as samples:
        if isinstance(setup.method.embed, Recipe):
            seed_everything(context.seed)
            trainer = Trainer(setup, city, context.device)
            found["step_seconds"] = statistics.median(
                [seconds(trainer.step) for _ in range(WARM_UP_STEPS + steps)][WARM_UP_STEPS:]
            )
            found["training_seconds"] = found["step_seconds"] * trainer.settings.epochs
            found["parameters"] = sum(weight.numel() for weight in trainer.model.parameters())
            trained = Trained(trainer.step()[0].cpu().numpy())
        else:
            trainer, trained = None, train(setup, city, context)
            found["training_seconds"] = trained.seconds
        found["adapter_seconds"] = sum(scores.seconds for scores in score_together(evaluations, trained))
    found["peak_bytes"] = max(samples)
    found["peak_gpu_bytes"] = torch.cuda.max_memory_allocated(context.device) if on_gpu else None
    # Last, because counting takes memory of its own.
    found["step_flops"] = step_flops(trainer) if trainer else None
    return found


@contextmanager
def _resident_bytes() -> Iterator[list[int]]:
    """Sampled, because the system's own high-water mark is inherited from the parent process."""
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(SAMPLE_SECONDS):
            samples.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()
