"""The loop that trains a supervised baseline inside each fold, with one copy of its weights for each fit."""

from collections.abc import Callable

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from urbanbench import Array, JointFits, Settings
from urbanbench_plugins.adapters.stopping import Patience, batches, validation_regions


class SupervisedSettings(Settings):
    steps: int = Field(300, ge=1, description="The most full-batch steps that a fit may take.")
    patience: int = Field(20, ge=1, description="Steps without a better validation error before a fit stops.")
    validation_share: float = Field(0.2, gt=0, le=0.5, description="Training regions set aside for stopping.")


class Regressor(nn.Module):
    """`forward()` gives fits × tasks × N standardised predictions."""

    optimiser: Callable[[], torch.optim.Optimizer]

    def penalty(self, errors: Tensor) -> Tensor:
        return errors**2

    def without_dropout(self) -> Tensor:
        """The predictions of the weights that `forward` has just used."""
        return self.eval()()

    def adjust(self, optimiser: torch.optim.Optimizer, step: int) -> None:
        """Called between the backward pass and the optimiser's step."""


def standardised(features: Array, training: Array) -> Array:
    """fits × N × columns, each fit's by the means and deviations of its training regions."""
    mean = np.stack([features[marks].mean(axis=0) for marks in training])[:, None]
    deviation = np.stack([features[marks].std(axis=0) for marks in training])[:, None]
    return (features - mean) / np.where(deviation > 1e-9, deviation, np.inf)


def signed_log(values: Array) -> Array:
    return np.sign(values) * np.log1p(np.abs(values))


def fit_in_folds(fits: JointFits, settings: SupervisedSettings, build: Callable[[Array], Regressor]) -> Array:
    """`build` takes fits × N marks of the training regions."""
    return np.concatenate([_fit_batch(fits, labels, settings, build) for labels in batches(fits.labels)])


def _fit_batch(
    fits: JointFits, labels: Array, settings: SupervisedSettings, build: Callable[[Array], Regressor]
) -> Array:
    known = ~np.isnan(labels)
    validating = known & validation_regions(known.max(axis=1), settings.validation_share, fits.seed)[:, None]
    training = known & ~validating
    seen = np.ma.masked_array(labels, ~training)
    mean, deviation = seen.mean(-1, keepdims=True).filled(0), seen.std(-1, keepdims=True).filled(1)
    scale = np.where(deviation > 0, deviation, 1)
    # Seeded afresh, or the time that earlier batches took to stop would reach this one.
    torch.manual_seed(fits.seed)
    model = build(training.max(axis=1)).to(fits.device)
    optimiser = model.optimiser()

    def tensor(values: Array) -> Tensor:
        return torch.tensor(values, dtype=torch.get_default_dtype(), device=fits.device)

    targets = tensor(np.nan_to_num((labels - mean) / scale))
    to_train, to_validate = (
        tensor(each / np.maximum(1, each.sum(-1, keepdims=True))) for each in (training, validating)
    )
    patience, kept = Patience(len(labels), settings.patience), np.full(labels.shape, np.nan)
    for step in range(settings.steps + 1):
        loss = (to_train * model.penalty(model.train()() - targets)).sum()
        with torch.no_grad():
            predictions = model.without_dropout()
        better = patience.improved(step, (to_validate * model.penalty(predictions - targets)).sum((1, 2)).cpu().numpy())
        kept[better] = predictions.cpu().numpy()[better]
        if not patience.going(step + 1).any():
            break
        optimiser.zero_grad()
        loss.backward()
        model.adjust(optimiser, step)
        optimiser.step()
    return mean + scale * kept
