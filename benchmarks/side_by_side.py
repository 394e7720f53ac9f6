"""Time HAFusion's own code and urbanbench in turn, on an idle machine.

python benchmarks/side_by_side.py AUTHORS_FOLDER
"""

import subprocess
import sys
import time
from functools import partial
from io import StringIO
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import pandas as pd

ROUNDS, STEPS, SEEDS = 3, 20, 2
# Our names, and the authors'.
CITIES = {"nyc": "NY", "sf": "SF", "chi": "Chi"}
TASKS = {"checkin": "checkIn", "crime": "crime", "service": "serviceCall"}

AUTHORS_FOLDER = Path(sys.argv[1])
TIME_STEPS = Path(__file__).resolve().with_name("time_steps.py")


def python(folder, *arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


def ours(command):
    with TemporaryDirectory() as empty:
        return python(empty, "-m", "urbanbench", *command.split(), "--device", "cpu", "--format", "csv")


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def step_milliseconds(city):
    theirs = python(AUTHORS_FOLDER, TIME_STEPS, STEPS, "HAFusion_train.py", "--city", CITIES[city])
    profiles = pd.read_csv(StringIO(ours(f"profile --methods hafusion,prism --cities {city} --steps {STEPS}")))
    return {"city": city, "authors": float(theirs.split()[-1]), **1000 * profiles.set_index("method")["step_seconds"]}


steps = pd.DataFrame(step_milliseconds(city) for _ in range(ROUNDS) for city in CITIES).groupby("city").median()
print(steps.assign(speed_up=steps["authors"] / steps["hafusion"]).round(2).to_markdown(), flush=True)

table = partial(ours, f"run --methods hafusion --cities chi --tasks {','.join(TASKS)} --seeds {SEEDS} --protocol paper")
our_times, their_time = [seconds(table)], 0.0
for _ in range(SEEDS):
    for task in TASKS.values():
        their_time += seconds(partial(python, AUTHORS_FOLDER, "HAFusion_train.py", "--city", "Chi", "--task", task))
    our_times.append(seconds(table))
print(f"\nThe authors took {their_time:.0f} s. Before, between and after, urbanbench took")
print(f"{', '.join(f'{each:.1f}' for each in our_times)} s: {their_time / median(our_times):.1f} times faster.")
