"""The Gaussian process against scikit-learn, and the method on cities with little in them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

import urbanbench
from tests.helpers import setup_of
from urbanbench import Context, Fits, Task
from urbanbench.evaluation.protocols import PROTOCOLS
from urbanbench.evaluation.scoring import Evaluation, metrics
from urbanbench.training.trained import Trained
from urbanbench_plugins.adapters.gaussian_process import JITTER, ProcessSettings, learn_weights, posterior, predict
from urbanbench_plugins.methods import multikernel
from urbanbench_plugins.parts.region_kernels import Aspect, city_kernels, kernels

CPU = Context(0, "cpu")


def test_kernels_of_three_points():
    # Centred they are -1, -1 and 2, with mean square 2. The only distance that is not 0 is its own median.
    linear, exponential, sized = kernels(Aspect(np.array([[0.0], [0], [3]]), intensive=True), np.array([1.0, 1, 2]))
    np.testing.assert_allclose(linear[0], [0.5, 0.5, -1])
    np.testing.assert_allclose([exponential[0], sized[2]], [[1, 1, 1 / np.e], [2 / np.e, 2 / np.e, 4]], rtol=1e-6)
    assert not list(kernels(Aspect(np.full((3, 2), 0.1)), np.ones(3)))


def test_the_posterior_equals_scikit_learns():
    generator = np.random.default_rng(0)
    x, y, known = generator.normal(size=(30, 2)), generator.normal(size=30), np.arange(30) % 4 > 0
    kernel = Matern(nu=0.5) + WhiteKernel(0.1)
    expected = (
        GaussianProcessRegressor(kernel, optimizer=None).fit(x[known], y[known]).predict(x[~known], return_std=True)
    )
    np.testing.assert_allclose(posterior(kernel(x), known, y[known]), expected, rtol=1e-6)


@pytest.mark.parametrize("concentration", [0, 0.5])
def test_the_weights_maximise_the_posterior_and_find_the_true_kernel(concentration):
    generator = np.random.default_rng(0)
    components = np.array([*(Matern(nu=0.5)(generator.normal(size=(150, 1))) for _ in range(2)), np.eye(150)])
    targets = generator.multivariate_normal(np.zeros(150), components[0] + 0.1 * components[2])
    weights = learn_weights(components, targets, concentration)

    def log_posterior(weights):
        covariance = np.tensordot(weights, components, 1) + 1 + JITTER * np.eye(150)
        return (
            multivariate_normal.logpdf(targets, cov=covariance) + concentration * np.log(weights / weights.sum()).sum()
        )

    assert weights[0] > 5 * weights[1]
    assert all(
        log_posterior(weights * np.exp(step)) < log_posterior(weights) + 0.01
        for step in 0.2 * np.r_[np.eye(3), -np.eye(3)]
    )


def test_the_embeddings_dot_products_are_the_mean_kernel(demo):
    embedding = multikernel.embed(demo.city, multikernel.MultikernelSettings(), CPU)
    np.testing.assert_allclose(embedding @ embedding.T, 4 * np.mean(list(city_kernels(demo.city)), axis=0), atol=1e-4)


@pytest.mark.parametrize("views", [["poi"], ["flow"], ["poi", "landuse", "flow"]])
@pytest.mark.parametrize("shift", [0, -3000], ids=["counts", "signed"])
def test_any_views_give_predictions_and_honest_intervals_without_polygons(registry, cache, views, shift):
    data = urbanbench.load_city("demo")
    city = replace(data.city, views={view: data.city.views[view] for view in views}, geometry=None)
    task = Task("t", count=not shift)
    data = replace(data, city=city, tasks=[task], labels={"t": data.labels["population"] + shift})
    adapter = setup_of(registry, "multikernel", {"multikernel.weight_sample": 60}).slots["adapter"]
    scores = Evaluation(data, task, PROTOCOLS["paper"], adapter, CPU).score(Trained(np.ones((100, 1)))).metrics
    assert scores["r2"] > 0.4
    assert 0.8 <= scores["coverage"] <= 0.98


def test_constant_labels_are_predicted_as_they_are(demo):
    labels = np.where(np.arange(41) < 30, 9.0, np.nan)[None]
    np.testing.assert_allclose(predict(Fits(demo.city, np.eye(41), Task("t"), labels), ProcessSettings()).values, 9)


def test_on_another_embedding_the_adapter_sees_nothing_of_the_city(tmp_path):
    assert (
        urbanbench.run("random+gp", "demo", tasks="population", seeds=1, jobs=0, out=tmp_path).frame()["r2"].max() < 0.1
    )


def test_no_repeat_collapses_on_chicagos_crime(registry, real_cities):
    data = real_cities["chi"]
    evaluation = Evaluation(
        data, data.tasks[1], PROTOCOLS["standard"], setup_of(registry, "multikernel").slots["adapter"], CPU
    )
    repeats = evaluation.out_of_fold(np.ones((77, 1))).values
    assert min(metrics(data.labels["crime"], urbanbench.Prediction(repeat[None]))["r2"] for repeat in repeats) > 0.65
