"""The device, and how many workers this machine can bear."""

import platform
import re
from dataclasses import dataclass
from pathlib import Path

import psutil
from loky import cpu_count

from urbanbench.errors import UserError

RUNS_PER_GPU = 4
# The peak of a built-in recipe is about this much, plus this much for each pair of regions.
BYTES_PER_WORKER = 2**30
BYTES_PER_PAIR = 800


@dataclass(frozen=True)
class Hardware:
    """Where jobs run. `machine` is for the record only."""

    device: str
    threads: int
    machine: str


def find_hardware(device: str, threads: int) -> Hardware:
    import torch

    device = device.lower()
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise UserError(f"Unknown device '{device}'. Choose auto, cpu, cuda, or a card such as cuda:1.")
    system = f"{platform.system()} {platform.machine()}"
    if device == "cpu":
        return Hardware(device, threads, f"{system} {_processor()} {torch.backends.cpu.get_cpu_capability()}")
    if (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise UserError(
            f"There is no device '{device}': torch sees {torch.cuda.device_count()} GPUs. Use --device cpu."
        )
    return Hardware(device, threads, f"{system} {torch.cuda.get_device_name(device)}")


def _processor() -> str:
    """Libraries choose their kernels by processor, and that changes the last digits."""
    listing = Path("/proc/cpuinfo")
    model = listing.exists() and re.search(r"model name\s*: (.*)", listing.read_text())
    return model[1] if model else platform.processor()


def default_jobs(hardware: Hardware, regions: int) -> int:
    """One single-threaded run on each core is faster than one run on all of them."""
    by_memory = psutil.virtual_memory().available // (BYTES_PER_WORKER + BYTES_PER_PAIR * regions**2)
    jobs = min(cpu_count(only_physical_cores=True) // hardware.threads, by_memory)
    return max(1, jobs if hardware.device == "cpu" else min(jobs, RUNS_PER_GPU))
