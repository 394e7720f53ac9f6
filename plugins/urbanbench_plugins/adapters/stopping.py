"""Early stopping for a batch of fits, on a share of each fit's own training regions."""

import math

import numpy as np

from urbanbench import Array

# A batch runs until its slowest fit stops, so small batches waste fewer steps.
FITS_PER_BATCH = 5


def batches(labels: Array) -> list[Array]:
    return [labels[start : start + FITS_PER_BATCH] for start in range(0, len(labels), FITS_PER_BATCH)]


def validation_regions(known: Array, share: float, seed: int) -> Array:
    """fits × N marks on `share` of each fit's known regions."""
    order = np.random.default_rng(seed).permutation(known.shape[1])
    validating = np.zeros_like(known)
    for marks, candidates in zip(validating, known, strict=True):
        marks[order[candidates[order]][: math.ceil(share * candidates.sum())]] = True
    return validating


class Patience:
    """Each fit's best step so far. A fit that has stopped stays stopped, however long the others go on."""

    def __init__(self, fits: int, patience: int) -> None:
        self._patience, self._lowest = patience, np.full(fits, np.inf)
        self.best = np.zeros(fits, int)

    def going(self, step: int) -> Array:
        return step - self.best <= self._patience

    def improved(self, step: int, errors: Array) -> Array:
        better = self.going(step) & (errors < self._lowest)
        self._lowest[better], self.best[better] = errors[better], step
        return better
