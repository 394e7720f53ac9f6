"""Standard regressors. The linear ones standardise, and pick their strength on the training regions alone."""

import warnings

import numpy as np
from pydantic import Field

from urbanbench import Adapter, Array, Fits, Settings, hookimpl
from urbanbench.evaluation.ridge import predict_each, standardise, tuned_ridge

LASSO_FOLDS = 5


def ridge(fits: Fits, settings: Settings) -> Array:
    return predict_each(tuned_ridge, fits.embedding, fits.labels)


def ridge_sqrt(fits: Fits, settings: Settings) -> Array:
    roots = predict_each(tuned_ridge, fits.embedding, np.sign(fits.labels) * np.sqrt(np.abs(fits.labels)))
    return np.sign(roots) * roots**2


def tuned_lasso(features: Array, labels: Array) -> tuple[Array, float]:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import KFold

    known = ~np.isnan(labels)
    z, mean, scale = standardise(features, known)
    model = LassoCV(alphas=16, eps=1e-2, tol=1e-3, cv=KFold(LASSO_FOLDS, shuffle=True, random_state=0))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(z, labels[known])
    coefficients = model.coef_ / scale
    return coefficients, model.intercept_ - mean @ coefficients


def lasso(fits: Fits, settings: Settings) -> Array:
    return predict_each(tuned_lasso, fits.embedding, fits.labels)


class TreeSettings(Settings):
    trees: int = Field(200, ge=1, description="Boosting rounds.")
    depth: int = Field(3, ge=1, description="Each tree's depth.")
    shrinkage: float = Field(0.05, gt=0, description="Each tree's weight.")


def trees(fits: Fits, settings: TreeSettings) -> Array:
    from sklearn.ensemble import GradientBoostingRegressor

    model = GradientBoostingRegressor(
        n_estimators=settings.trees,
        max_depth=settings.depth,
        learning_rate=settings.shrinkage,
        min_samples_leaf=2,
        max_features=1 / 3,
        random_state=fits.seed,
    )
    known = ~np.isnan(fits.labels)
    pairs = zip(known, fits.labels, strict=True)
    return np.stack(
        [model.fit(fits.embedding[marks], values[marks]).predict(fits.embedding) for marks, values in pairs]
    )


@hookimpl
def urbanbench_adapter() -> list[Adapter]:
    return [
        Adapter("ridge", ridge, summary="The common probe: ridge, its strength by leave-one-out"),
        Adapter("ridge-sqrt", ridge_sqrt, summary="The same on the square root of the label"),
        Adapter("lasso", lasso, summary="Lasso, its strength by inner cross-validation"),
        Adapter("trees", trees, settings=TreeSettings, summary="Gradient-boosted trees"),
    ]
