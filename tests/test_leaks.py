"""No test label may reach an embedding or its own prediction. Every installed adapter is tried.

Those of the supervised baselines are tried by the conformance suite and in test_baselines.py.
"""

from dataclasses import replace

import numpy as np
import pytest

import urbanbench
from tests.helpers import PLUGINS, RECIPES, small
from urbanbench import Adapter, Context, Fits, Method, Settings, Supervised, Task
from urbanbench.evaluation.protocols import PROTOCOLS
from urbanbench.evaluation.scoring import Evaluation
from urbanbench.plugin.registry import Registry
from urbanbench.plugin.resolve import default_adapter
from urbanbench.training.trained import Trained

ADAPTERS = [entry.name for entry in Registry().entries("adapter") if not isinstance(entry.spec, Supervised)]
TASK = Task("crime")
# Long enough, and fast enough, for the prompt's fits to stop at different steps.
QUICKER = {"prompt_size": 8, "prompt_steps": 25, "patience": 4, "prompt_rate": 0.02}
QUICKER |= {"prefix_steps": 150, "prefix_rate": 0.05, "trees": 30}


def quick_adapter(registry, name):
    slot = default_adapter(registry, name)
    changes = {key: value for key, value in QUICKER.items() if hasattr(slot.settings, key)}
    return replace(slot, settings=slot.settings.model_copy(update=changes))


def cross_validation(data, labels, protocol, adapter):
    data = replace(data, tasks=[TASK], labels={TASK.name: labels})
    return Evaluation(data, TASK, PROTOCOLS[protocol], adapter, Context(0, "cpu"))


def changed_by_own_fold(demo, protocol, adapter):
    """Whether the first fold's labels change that fold's predictions, and whether they change others."""
    embedding, labels = np.sqrt(demo.city.views["poi"]), demo.labels["crime"]
    fold = PROTOCOLS[protocol].held_out(demo, TASK)[0][0]
    before, after = (
        cross_validation(demo, values, protocol, adapter).out_of_fold(embedding).values[0]
        for values in (labels, np.where(fold, 7 * labels + 100, labels))
    )
    return (before != after)[fold].any(), (before != after)[~fold].any()


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", ADAPTERS)
def test_a_test_folds_labels_change_none_of_its_predictions(registry, demo, name, protocol):
    assert changed_by_own_fold(demo, protocol, quick_adapter(registry, name)) == (False, True)


def test_that_check_catches_an_adapter_that_pools_its_batch(registry, demo):
    pooling = Adapter("pooling", lambda fits, _: np.broadcast_to(np.nanmean(fits.labels), fits.labels.shape))
    slot = default_adapter(registry, "ridge")
    assert changed_by_own_fold(demo, "standard", replace(slot, entry=replace(slot.entry, spec=pooling)))[0]


@pytest.mark.parametrize("name", ADAPTERS)
def test_a_fit_ignores_the_others_in_its_batch(registry, demo, name):
    adapter = quick_adapter(registry, name)
    labels = np.where(np.arange(41) % 7 == np.arange(7)[:, None], np.nan, demo.labels["crime"])
    scrambled = np.vstack([labels[:1], np.random.default_rng(0).permuted(labels[1:] * 50, axis=1)])
    together, among_others, alone = (
        adapter.entry.spec.predict(Fits(demo.city, np.sqrt(demo.city.views["poi"]), TASK, batch), adapter.settings)
        for batch in (labels, scrambled, labels[:1])
    )
    together, among_others, alone = (getattr(each, "values", each)[0] for each in (together, among_others, alone))
    np.testing.assert_array_equal(together, among_others)
    np.testing.assert_allclose(together, alone, rtol=1e-4)


@pytest.mark.parametrize("name", ADAPTERS)
def test_shuffled_labels_score_nothing(registry, cache, name):
    data = urbanbench.load_city("demo")
    trained, labels = Trained(np.sqrt(data.city.views["poi"])), data.labels["crime"]
    real, *shuffled = (
        cross_validation(data, values, "standard", quick_adapter(registry, name)).score(trained).metrics["r2"]
        for values in [labels, *(np.random.default_rng(seed).permutation(labels) for seed in range(2))]
    )
    assert real > 0.3
    assert max(shuffled) < 0.05


def test_no_label_changes_any_embedding(tmp_path, registry):
    """The two cities differ in every label, and in nothing else."""
    specs = [entry.spec for entry in registry.entries("method")]
    methods = [f"{spec.name}+ridge" for spec in specs if isinstance(spec, Method) and spec.embed]
    settings = {
        f"{spec.name}.epochs": 2 for spec in specs if "epochs" in getattr(spec, "settings", Settings).model_fields
    }
    settings |= small(*RECIPES)
    found = []
    for plugin in ("town.py", "town_relabelled.py"):
        out = tmp_path / plugin
        options = {"settings": settings, "plugins": PLUGINS / plugin, "protocols": "standard,paper"}
        board = urbanbench.run(methods, "town", tasks="crime", seeds=1, jobs=0, out=out, **options)
        trainings = {path.name: Trained.read(path) for path in (out / "trainings").iterdir()}
        found.append((board.frame()["mae"], trainings))
    (errors, trainings), (other_errors, others) = found
    assert not set(errors) & set(other_errors)
    assert len(trainings) == len(methods)
    for name, trained in trainings.items():
        np.testing.assert_array_equal(trained.embedding, others[name].embedding)
        np.testing.assert_array_equal(trained.snapshots, others[name].snapshots)
