"""Time the optimiser steps of any PyTorch script, unchanged, on one thread.

python benchmarks/time_steps.py STEPS SCRIPT [ARGUMENTS...]
"""

import runpy
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

WARM_UP_STEPS = 3

steps, sys.argv = int(sys.argv[1]), sys.argv[2:]
ends = []


def after_step(*_):
    ends.append(time.perf_counter())
    if len(ends) == WARM_UP_STEPS + steps:
        print(f"median ms/step: {1000 * np.median(np.diff(ends[WARM_UP_STEPS - 1 :])):.1f}")
        sys.exit()


torch.set_num_threads(1)
register_optimizer_step_post_hook(after_step)
sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
runpy.run_path(sys.argv[0], run_name="__main__")
