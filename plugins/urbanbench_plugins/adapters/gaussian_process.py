"""A Gaussian process on the square root of the label, over a sum of kernels weighted by marginal likelihood."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from urbanbench import Adapter, Array, Fits, Prediction, Settings, hookimpl
from urbanbench.evaluation.ridge import standardise
from urbanbench_plugins.parts.region_kernels import Aspect, city_kernels, kernels, root_sizes

NINETY_PERCENT = 1.6448536269514722
# Covers the kernels' rounding to float32.
JITTER = 1e-4
LOG_WEIGHT_BOUNDS = (-12, 4)
# Rows summed at a time, so that the running sum stays in the cache.
STRIPE = 16


class ProcessSettings(Settings):
    kernels: Literal["embedding", "city"] = Field("embedding", description="What the kernels are computed from.")
    concentration: float = Field(0.5, ge=0, description="The Dirichlet prior on the weights' shares; 0 for none.")
    weight_sample: int = Field(400, ge=8, description="The most training regions that the weights are learned on.")


def learn_weights(components: Array, targets: Array, concentration: float) -> Array:
    """The weights of M × n × n kernels with the highest marginal likelihood, under a prior on their shares.

    Without the prior a few kernels take all the weight, and one extreme region can be wildly mispredicted.
    """
    from scipy.linalg import lapack
    from scipy.optimize import minimize

    count, rows, _ = components.shape
    flat = components.reshape(count, -1)
    # The 1 is the prior on the mean.
    fixed = 1 + JITTER * np.eye(rows)

    def cost(logs: Array) -> tuple[float, Array]:
        weights = np.exp(logs)
        factor, _ = lapack.dpotrf((weights @ flat).reshape(rows, rows) + fixed, lower=True)
        inverse, _ = lapack.dpotri(factor, lower=True)
        inverse = inverse + np.tril(inverse, -1).T
        solved = inverse @ targets
        shares = weights / weights.sum()
        value = targets @ solved / 2 + np.log(factor.diagonal()).sum() - concentration * np.log(shares).sum()
        slopes = weights * (flat @ (inverse - np.outer(solved, solved)).ravel()) / 2
        return value, slopes + concentration * (count * shares - 1)

    start, bounds = np.full(count, -np.log(count)), [LOG_WEIGHT_BOUNDS] * count
    return np.exp(minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-5}).x)


def posterior(covariance: Array, known: Array, targets: Array) -> tuple[Array, Array]:
    """The mean and deviation of the regions that are not known. `covariance` includes the noise."""
    from scipy.linalg import cholesky, solve_triangular

    rows = covariance[known]
    # Transposed, it is the same matrix in the order that LAPACK can overwrite.
    factor = cholesky(rows.compress(known, 1).astype(np.float64).T, lower=True, overwrite_a=True, check_finite=False)
    solved = solve_triangular(
        factor, np.column_stack([targets, rows.compress(~known, 1)]), lower=True, check_finite=False
    )
    variances = covariance.diagonal()[~known] - (solved[:, 1:] ** 2).sum(axis=0)
    return solved[:, 0] @ solved[:, 1:], np.sqrt(variances.clip(min=0))


def weighted_sum(signals: Sequence[Array], noises: Array, weights: Array) -> Array:
    total = np.ones((noises.shape[1],) * 2, np.float32)
    stripe = max(STRIPE, 2**16 // len(total))
    for start in range(0, len(total), stripe):
        for signal, weight in zip(signals, weights.tolist(), strict=False):
            total[start : start + stripe] += weight * signal[start : start + stripe]
    total[np.diag_indices_from(total)] += weights[len(signals) :] @ noises + JITTER
    return total


def fit_one(signals: Sequence[Array], noises: Array, labels: Array, order: Array, settings: ProcessSettings) -> Array:
    """3 × N: the predictions and their intervals' ends. A known region keeps its label."""
    from scipy.special import ndtr

    known = ~np.isnan(labels)
    # The root evens out a count's variance. It would only distort a quantity that changes sign.
    rooted = labels[known].min() >= 0
    values = np.sqrt(labels) if rooted else labels
    centre, scale = values[known].mean(), values[known].std()
    targets = (values - centre) / (scale or 1)

    sample = np.sort(order[known[order]][: settings.weight_sample])
    components = [signal[sample][:, sample] for signal in signals] + [np.diag(noise[sample]) for noise in noises]
    weights = learn_weights(np.array(components), targets[sample], settings.concentration)
    mean, deviation = posterior(weighted_sum(signals, noises, weights), known, targets[known])
    mean, deviation = centre + scale * mean, np.maximum(scale * deviation, 1e-12)

    lower, upper = mean - NINETY_PERCENT * deviation, mean + NINETY_PERCENT * deviation
    if rooted:
        lower, upper = lower.clip(min=0) ** 2, upper.clip(min=0) ** 2
        # The mean of max(0, z)^2, since the mean has the lowest squared error.
        ratio = mean / deviation
        mean = (mean**2 + deviation**2) * ndtr(ratio) + mean * deviation * np.exp(-(ratio**2) / 2) / np.sqrt(2 * np.pi)
    found = np.tile(labels, (3, 1))
    found[:, ~known] = mean.clip(lower, upper), lower, upper
    return found


def predict(fits: Fits, settings: ProcessSettings) -> Prediction:
    ones = np.ones(fits.labels.shape[1])
    if settings.kernels == "city":
        signals, noises = list(city_kernels(fits.city)), np.array([ones, root_sizes(fits.city) ** 2])
    else:
        # Nothing of the city, or any embedding at all would score as well as its views do.
        forms = (fits.embedding, standardise(fits.embedding)[0])
        signals, noises = [kernel for form in forms for kernel in kernels(Aspect(form), ones)], ones[None]
    order = np.random.default_rng(fits.seed).permutation(len(ones))
    return Prediction(*np.stack([fit_one(signals, noises, labels, order, settings) for labels in fits.labels], axis=1))


@hookimpl
def urbanbench_adapter() -> list[Adapter]:
    return [Adapter("gp", predict, settings=ProcessSettings, summary="A Gaussian process, with 90% intervals")]
