"""Folds, probes and metrics against scikit-learn."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import urbanbench
from urbanbench import Adapter, Context, Fits, PaperFolds, Prediction, Settings, Task, UserError
from urbanbench.evaluation import folds, ridge
from urbanbench.evaluation.protocols import PROTOCOLS
from urbanbench.evaluation.scoring import Evaluation
from urbanbench.plugin.registry import Entry
from urbanbench.plugin.resolve import Slot, default_adapter
from urbanbench.training.trained import Trained
from urbanbench_plugins.adapters import probes

CRIME = Task("crime")
CPU = Context(0, "cpu")


def probe():
    return make_pipeline(StandardScaler(), RidgeCV(ridge.STRENGTHS))


def with_labels(data, labels, task=CRIME):
    return replace(data, tasks=[task], labels={task.name: labels})


def evaluation(data, protocol, adapter):
    return Evaluation(data, data.tasks[0], PROTOCOLS[protocol], adapter, CPU)


@given(rows=st.integers(10, 40), columns=st.integers(2, 60), seed=st.integers(0, 99))
def test_both_ridges_equal_scikit_learn(rows, columns, seed):
    generator = np.random.default_rng(seed)
    x = generator.normal(3, 1, (rows + 5, columns)) * generator.uniform(0.1, 50, columns)
    x[:, 0] = 0.1
    y = x[:rows, 1] + generator.normal(0, x[:, 1].std(), rows)
    for fit, reference in [(ridge.tuned_ridge, probe()), (ridge.unit_ridge, Ridge(alpha=1))]:
        coefficients, intercept = fit(x[:rows], y)
        np.testing.assert_allclose(x @ coefficients + intercept, reference.fit(x[:rows], y).predict(x), rtol=1e-6)


@pytest.mark.parametrize("fit", [ridge.tuned_ridge, probes.tuned_lasso])
def test_a_unit_that_is_nearly_dead_in_training_does_not_blow_up_a_prediction(fit):
    generator = np.random.default_rng(0)
    x = np.column_stack([generator.normal(size=(60, 5)), np.zeros(60)])
    y = x[:, 0] + generator.normal(0, 0.1, 60)
    # It barely fires for one training region with a large label, and fully for the held-out one.
    x[1, -1], y[1], x[0, -1] = 1e-4, 10, 1
    assert probe().fit(x[1:], y[1:]).predict(x[:1])[0] > 1000
    (predictions,) = ridge.predict_each(fit, x, np.r_[np.nan, y[1:]][None])
    assert predictions[0] == pytest.approx(y[0], abs=1)


def test_a_constant_embedding_predicts_the_mean():
    coefficients, intercept = ridge.tuned_ridge(np.ones((4, 2)), np.array([1.0, 2, 3, 6]))
    assert (coefficients.tolist(), intercept) == ([0, 0], 3)


def test_ridge_sqrt_recovers_a_signed_square_and_lasso_a_sparse_line(demo):
    x = np.random.default_rng(0).normal(size=(41, 8))
    line = 3 * x[:, 2] + 1
    for adapter, truth in [(probes.ridge_sqrt, np.sign(line) * line**2), (probes.lasso, line)]:
        labels = np.where(np.arange(41) < 35, truth, np.nan)[None]
        np.testing.assert_allclose(adapter(Fits(demo.city, x, CRIME, labels), Settings())[0], truth, atol=0.2)
    assert np.flatnonzero(probes.tuned_lasso(x, line)[0]).tolist() == [2]


@pytest.mark.parametrize("count", [True, False])
def test_standard_scores_equal_scikit_learn(registry, demo, count):
    x, y = np.sqrt(demo.city.views["poi"]), demo.labels["checkin"]
    data = with_labels(demo, y, Task("checkin", count=count))
    scores = evaluation(data, "standard", default_adapter(registry, "ridge")).score(Trained(x))
    repeats = [cross_val_predict(probe(), x, y, cv=KFold(10, shuffle=True, random_state=seed)) for seed in range(5)]
    assert np.min(repeats) < 0
    repeats = np.maximum(repeats, 0) if count else repeats
    measures = {"mae": mean_absolute_error, "rmse": root_mean_squared_error, "r2": r2_score}
    expected = {name: np.mean([measure(y, each) for each in repeats]) for name, measure in measures.items()}
    assert scores.metrics == pytest.approx(expected)
    sums = {name: sum(values) for name, values in scores.groups.items()}
    assert 1 - sums["squared_error"] / sums["squared_deviation"] == pytest.approx(expected["r2"], rel=1e-5)
    assert sums["absolute_error"] / sums["regions"] == pytest.approx(expected["mae"], rel=1e-5)


@pytest.mark.parametrize("rule", [PaperFolds(10, shuffle=False), PaperFolds(25)])
def test_paper_keeps_the_best_snapshot_and_also_scores_the_label_free_one(registry, demo, rule):
    labels = np.where(np.arange(41) % 9 == 0, np.nan, demo.labels["crime"])
    known = ~np.isnan(labels)
    good, noise = np.sqrt(demo.city.views["poi"][:, :5]), np.random.default_rng(0).normal(size=(41, 5))
    data = replace(with_labels(demo, labels), paper_folds=rule)
    trained = Trained(noise, epoch=59, snapshots=np.stack([2 * noise, good, 3 * noise]))
    scores = evaluation(data, "paper", default_adapter(registry, "ridge")).score(trained)

    def expected(x):
        splits = KFold(rule.count, shuffle=rule.shuffle, random_state=2024 if rule.shuffle else None)
        return r2_score(labels[known], cross_val_predict(Ridge(), x[known], labels[known], cv=splits).clip(0))

    assert scores.epoch == 30
    assert (scores.metrics["r2"], scores.label_free_metrics["r2"]) == pytest.approx((expected(good), expected(noise)))
    honest = evaluation(data, "standard", default_adapter(registry, "ridge"))
    assert honest.score(trained).metrics == honest.score(Trained(noise)).metrics


@pytest.mark.parametrize("city", ["nyc", "chi", "sf"])
def test_paper_reproduces_the_authors_scoring(real_cities, oracles, tmp_path, city):
    expected = pd.read_csv(oracles / "hafusion_scores.csv").query("city == @city").set_index("task")
    board = urbanbench.evaluate(oracles / f"hafusion_{city}.npy", city, protocols="paper", out=tmp_path)
    found = board.frame().set_index("task").loc[expected.index]
    np.testing.assert_allclose(found[["mae", "rmse"]], expected[["mae", "rmse"]], rtol=1e-4)
    np.testing.assert_allclose(found["r2"], expected["r2"], atol=5e-5)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_labelled_region_is_held_out_once_in_each_repeat(demo, protocol):
    labels = np.where(np.arange(41) < 6, np.nan, demo.labels["crime"])
    held_out, repeats = PROTOCOLS[protocol].held_out(with_labels(demo, labels), CRIME)
    assert len(set(repeats)) == (1 if protocol == "paper" else 5)
    for repeat in set(repeats):
        assert held_out[repeats == repeat].sum(axis=0)[6:].tolist() == [1] * 35


def test_spatial_blocks_are_compact_balanced_and_different(cache):
    data = urbanbench.load_city("demo")
    distances = data.city.geometry.distances()
    blockings = folds.spatial_folds(data, CRIME)
    together = blockings[:, :, None] == blockings[:, None, :]
    assert len({pairs.tobytes() for pairs in together}) == 5
    for blocks, pairs in zip(blockings, together, strict=True):
        assert np.bincount(blocks).tolist() == [10] * 10
        assert distances[pairs].mean() < 0.4 * distances.mean()


@given(labelled=st.lists(st.booleans(), min_size=41, max_size=41).filter(lambda marks: sum(marks) > 1))
def test_no_error_group_holds_a_single_label(demo, labelled):
    groups, count = folds.error_groups(demo.city, np.array(labelled))
    assert count == 20
    assert 1 not in np.bincount(groups[labelled])


def adapter_of(predict):
    return Slot(Entry("adapter", Adapter("mine", predict), "test", __name__), Settings())


def test_intervals_are_scored_by_their_coverage(demo):
    data = with_labels(demo, np.arange(41.0))
    fixed = adapter_of(lambda fits, _: Prediction(*(np.full(fits.labels.shape, value) for value in (15, 10, 19))))
    assert evaluation(data, "standard", fixed).score(Trained(np.ones((41, 1)))).metrics["coverage"] == 10 / 41


@pytest.mark.parametrize(
    ("predict", "message"), [(lambda fits, _: fits.labels, "NaN"), (lambda fits, _: np.ones(41), "shape")]
)
def test_a_bad_prediction_is_never_scored(demo, predict, message):
    with pytest.raises(UserError, match=message):
        evaluation(demo, "standard", adapter_of(predict)).score(Trained(np.ones((41, 1))))


@pytest.mark.parametrize(
    ("labels", "message"),
    [(np.ones(41), "same label"), (np.where(np.arange(41) < 8, np.arange(41), np.nan), "8 labelled regions")],
)
def test_a_task_that_cannot_be_scored_is_refused(demo, labels, message):
    with pytest.raises(UserError, match=message):
        PROTOCOLS["standard"].check(with_labels(demo, labels), CRIME)
