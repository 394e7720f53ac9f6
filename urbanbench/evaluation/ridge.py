"""Ridge regression in closed form: the common probe."""

from collections.abc import Callable

import numpy as np

from urbanbench.data.city import Array

STRENGTHS = np.logspace(-2, 6, 33)

# A column is stretched at most this many times more than its deviation over the whole city asks for.
MOST_STRETCH = 3

# Takes every region's features, and labels that are NaN where unknown. Returns the coefficients and the intercept.
LinearFit = Callable[[Array, Array], tuple[Array, float]]


def standardise(features: Array, rows: Array | slice = slice(None)) -> tuple[Array, Array, Array]:
    """These rows' standardised columns, their means and their scales."""
    chosen = features[rows]
    mean, scale = chosen.mean(axis=0), chosen.std(axis=0)
    # A constant column's deviation is rounding noise, which must not be blown up.
    scale[scale <= 1e-12 * np.abs(mean)] = np.inf
    # Nor must a ReLU unit that is nearly dead in these rows: another row would lie hundreds of deviations out.
    scale = np.maximum(scale, features.std(axis=0) / MOST_STRETCH)
    return (chosen - mean) / scale, mean, scale


def tuned_ridge(features: Array, labels: Array) -> tuple[Array, float]:
    """Ridge on standardised features, at the strength with the lowest leave-one-out error."""
    known = ~np.isnan(labels)
    z, mean, scale = standardise(features, known)
    labels = labels[known]
    rows, columns = z.shape
    values, vectors = np.linalg.eigh(z @ z.T if rows <= columns else z.T @ z)
    real = values > 1e-12 * values[-1]
    values, vectors = values[real], vectors[:, real]
    basis = vectors if rows <= columns else z @ vectors / np.sqrt(values)

    centred = labels - labels.mean()
    projected = basis.T @ centred
    kept = values[:, None] / (values[:, None] + STRENGTHS)
    residuals = centred[:, None] - basis @ (kept * projected[:, None])
    leverages = 1 / rows + basis**2 @ kept
    strength = STRENGTHS[((residuals / (1 - leverages)) ** 2).sum(axis=0).argmin()]

    coefficients = z.T @ (basis @ (projected / (values + strength))) / scale
    return coefficients, labels.mean() - mean @ coefficients


def unit_ridge(features: Array, labels: Array) -> tuple[Array, float]:
    """The papers' probe: strength 1, on the features as they are."""
    known = ~np.isnan(labels)
    features, labels = features[known], labels[known]
    mean = features.mean(axis=0)
    x, y = features - mean, labels - labels.mean()
    rows, columns = x.shape
    if rows <= columns:
        coefficients = x.T @ np.linalg.solve(x @ x.T + np.eye(rows), y)
    else:
        coefficients = np.linalg.solve(x.T @ x + np.eye(columns), x.T @ y)
    return coefficients, labels.mean() - mean @ coefficients


def predict_each(fit: LinearFit, embedding: Array, labels: Array) -> Array:
    """Fit each row of `labels` on its known regions, and predict every region."""
    predictions = np.empty(labels.shape)
    for row, values in zip(predictions, labels, strict=True):
        coefficients, intercept = fit(embedding, values)
        row[:] = embedding @ coefficients + intercept
    return predictions
