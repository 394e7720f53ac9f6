"""HREP's second stage: a learned prefix for each region, and a linear head on it and the embedding.

A held-out region's prefix gets no gradient from the data, and decays to nothing. The training regions'
prefixes act as slack, so this is a linear probe with an unusual regulariser.
"""

import numpy as np
import torch
from pydantic import Field

from urbanbench import Adapter, Array, Fits, Settings, hookimpl
from urbanbench.adam import adam
from urbanbench.evaluation.ridge import unit_ridge
from urbanbench.nn.engines import arrays, multiply_into

# Numbers in one batch's prefixes. Adam is twice as fast while they stay in the cache.
BATCH_VALUES = 700_000


class PrefixSettings(Settings):
    prefix_steps: int = Field(6000, ge=0, description="Full-batch steps.")
    prefix_rate: float = Field(1e-3, gt=0, description="Adam's rate.")
    prefix_decay: float = Field(0.05, gt=0, description="Coupled weight decay, the same for every task.")


def fit_batch(fits: Fits, labels: Array, settings: PrefixSettings) -> Array:
    def tensor(values: Array) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.get_default_dtype(), device=fits.device)

    known = ~np.isnan(labels)
    starts = [unit_ridge(fits.embedding[marks], values[marks]) for marks, values in zip(known, labels, strict=True)]
    heads = tensor(np.array([[*weights, *weights, intercept] for weights, intercept in starts])[:, None])
    size = fits.embedding.shape[1]
    prefix_head, embedding_head = heads[..., :size], heads[..., size:]
    features = tensor(np.column_stack([fits.embedding, np.ones(len(fits.embedding))]))
    prefixes = tensor(np.random.default_rng(fits.seed).standard_normal(fits.embedding.shape)).repeat(len(labels), 1, 1)
    targets, shares = tensor(np.nan_to_num(labels)[:, None]), tensor(2 * (known / known.sum(1, keepdims=True))[:, None])

    def product(rows: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
        return multiply_into(rows.new_empty(len(rows), 1, matrices.shape[-1]), *arrays(rows, matrices))

    def predictions() -> torch.Tensor:
        return embedding_head @ features.T + product(prefix_head, prefixes.mT)

    # The gradients are written out, since autograd would cost more than the 6,000 steps themselves.
    optimiser = adam([{"params": [prefixes, heads]}], settings.prefix_rate, settings.prefix_decay)
    prefixes.grad = torch.empty_like(prefixes)
    for _ in range(settings.prefix_steps):
        slopes = shares * (predictions() - targets)
        torch.mul(slopes.mT, prefix_head, out=prefixes.grad)
        heads.grad = torch.cat([product(slopes, prefixes), slopes @ features], -1)
        optimiser.step()
    return predictions()[:, 0].cpu().numpy()


def predict(fits: Fits, settings: PrefixSettings) -> Array:
    batches = min(len(fits.labels), -(-len(fits.labels) * fits.embedding.size // BATCH_VALUES))
    return np.concatenate([fit_batch(fits, labels, settings) for labels in np.array_split(fits.labels, batches)])


@hookimpl
def urbanbench_adapter() -> list[Adapter]:
    return [Adapter("prefix-prompt", predict, settings=PrefixSettings, summary="HREP's: a learned prefix per region")]
