"""One task under the standard protocol with each adapter, and the paper protocol's search of 67 snapshots."""

import numpy as np
import pytest

from urbanbench import Context
from urbanbench.evaluation.protocols import PROTOCOLS
from urbanbench.evaluation.scoring import Evaluation
from urbanbench.plugin.registry import Registry
from urbanbench.plugin.resolve import Slot
from urbanbench.training.trained import Trained

# Under the paper protocol, the slowest adapters have a fifth as many fits.
SLOW = ("experts", "two-branches", "prefix-prompt")
CASES = [(entry.name, "paper" if entry.name in SLOW else "standard") for entry in Registry().entries("adapter")]
CASES += [("ridge", "paper")]


@pytest.mark.parametrize(("adapter", "protocol"), CASES)
def test_scoring(benchmark, registry, data, adapter, protocol):
    benchmark.group = f"scoring: {data.city.name}"
    counts = np.sqrt(np.hstack(list(data.city.features.values())))
    embedding = np.tanh(counts @ np.random.default_rng(0).normal(0, 0.05, (counts.shape[1], 144)))
    trained = Trained(embedding, snapshots=np.stack([embedding] * 67))
    entry = registry.find(adapter, "adapter")
    slot = Slot(entry, entry.spec.settings())
    evaluation = Evaluation(data, data.tasks[0], PROTOCOLS[protocol], slot, Context(0, "cpu"))
    assert benchmark.pedantic(evaluation.score, [trained], rounds=1).metrics["r2"] > 0
