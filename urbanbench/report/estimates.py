"""Mean R² with its uncertainty, from a bootstrap over seeds and groups of regions.

A city's groups are drawn once for all its tasks and all methods, and a seed's weight once for everything that its
training serves. Differences between estimates are therefore paired.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import NormalDist, fmean

import numpy as np
from numpy.typing import NDArray

from urbanbench.files import digest
from urbanbench.records import Record

DRAWS = 2000
LEVEL, POWER = 0.95, 0.8
TAIL = (1 - LEVEL) / 2
# A city has about 30 groups.
GROUP_FREEDOM = 29

Draws = NDArray[np.float64]
Trainings = frozenset[tuple[str, str, int]]


@dataclass(frozen=True, eq=False)
class Estimate:
    """A value, and how it varies in the bootstrap. Records without error sums give no draws.

    Attributes:
        draws: The value in each resampling of both seeds and groups.
        seed_noise: By set of trainings, what the seeds alone add in each.
        ceiling: The most that it can be.
    """

    value: float
    draws: Draws | None
    seed_noise: Mapping[Trainings, Draws]
    ceiling: float = math.inf

    def __sub__(self, other: "Estimate") -> "Estimate":
        return _weighted([self, other], [1, -1])

    @property
    def sees_seed_noise(self) -> bool:
        return all(len(trainings) > 1 for trainings in self.seed_noise)

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """The percentile interval, widened as Student's is, because a few seeds say little about their spread."""
        if self.draws is None:
            return None
        from scipy.special import stdtrit

        widening = float(stdtrit(self._freedom(float(self.draws.var())), TAIL)) / NormalDist().inv_cdf(TAIL)
        low, high = self.value + widening * (np.quantile(self.draws, [TAIL, 1 - TAIL]) - self.value)
        return min(float(low), self.value), max(min(float(high), self.ceiling), self.value)

    def _freedom(self, total: float) -> float:
        """Satterthwaite's degrees of freedom."""
        parts = [(float(noise.var()), len(seeds) - 1) for seeds, noise in self.seed_noise.items() if len(seeds) > 1]
        parts.append((max(total - sum(variance for variance, _ in parts), 0), GROUP_FREEDOM))
        spread = sum(variance**2 / freedom for variance, freedom in parts)
        return sum(variance for variance, _ in parts) ** 2 / spread if spread else math.inf

    @property
    def sign(self) -> int:
        """1 or -1 if the whole interval is on that side of 0, and else 0."""
        low, high = self.interval or (0, 0)
        # Error sums are stored to seven digits.
        return (low > 1e-6) - (high < -1e-6)

    @property
    def detectable(self) -> float | None:
        """The smallest true value that would be told from 0 four times in five."""
        if self.interval is None:
            return None
        normal, (low, high) = NormalDist(), self.interval
        return (high - low) / 2 * (1 + normal.inv_cdf(POWER) / normal.inv_cdf(1 - TAIL))


def mean(estimates: Sequence[Estimate]) -> Estimate:
    return _weighted(estimates, [1 / len(estimates)] * len(estimates))


def _weighted(estimates: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    terms = list(zip(estimates, weights, strict=True))
    draws = [weight * each.draws for each, weight in terms if each.draws is not None]
    noise: dict[Trainings, Draws] = {}
    for each, weight in terms:
        for trainings, values in each.seed_noise.items():
            noise[trainings] = noise.get(trainings, 0) + weight * values
    value = math.fsum(weight * each.value for each, weight in terms)
    ceiling = math.fsum(weight * each.ceiling if weight > 0 else math.inf for each, weight in terms)
    return Estimate(value, np.sum(draws, axis=0) if len(draws) == len(terms) else None, noise, ceiling)


def r2(seeds: Sequence[Record], *, label_free: bool = False) -> Estimate:
    """The mean over the seeds of one cell. `label_free` takes the checkpoint that no test label chose."""
    scores = np.array([((label_free and each.label_free_metrics) or each.metrics or {})["r2"] for each in seeds])
    sums = [found for each in seeds if (found := (label_free and each.label_free_groups) or each.groups)]
    if len(sums) < len(seeds):
        return Estimate(fmean(scores), None, {})
    counts = _group_counts(seeds[0].city, len(sums[0].regions))
    deviations = counts @ sums[0].squared_deviation
    errors = counts @ np.array([each.squared_error for each in sums]).T
    # Where few regions have labels, a draw may miss them all.
    by_seed = np.where(deviations[:, None] > 0, 1 - errors / np.where(deviations > 0, deviations, 1)[:, None], scores)

    # Random weights on the seeds' deviations: drawing three seeds again would understate their variance by a third.
    trainings = [(each.city, each.training_key, each.seed) for each in seeds]
    weights = np.stack([_seed_weights(each) for each in trainings], 1) / math.sqrt(len(seeds) * (len(seeds) - 1) or 1)
    centre = by_seed.mean(axis=1)
    draws = centre + (weights * (by_seed - centre[:, None])).sum(axis=1)
    return Estimate(fmean(scores), draws, {frozenset(trainings): weights @ (scores - scores.mean())}, ceiling=1)


def _generator(*names: object) -> np.random.RandomState:
    # RandomState, because its stream is frozen across NumPy releases.
    return np.random.RandomState(int(digest(names)[:8], 16))


@lru_cache(64)
def _group_counts(city: str, groups: int) -> Draws:
    return _generator(city).multinomial(groups, [1 / groups] * groups, DRAWS).astype(float)


@lru_cache(1024)
def _seed_weights(training: tuple[str, str, int]) -> Draws:
    return _generator(*training).standard_normal(DRAWS)
