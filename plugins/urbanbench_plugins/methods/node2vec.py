"""node2vec: skip-gram on weighted random walks along the trips."""

import numpy as np
from pydantic import Field

from urbanbench import Array, City, Context, Method, Range, Settings, hookimpl
from urbanbench_plugins.parts.graphs import between_regions

# word2vec never lets its rate fall below this share of the first.
LAST_RATE_SHARE = 1e-4


class WalkSettings(Settings):
    size: int = Field(96, ge=1, description="The embedding's size.")
    walks: int = Field(10, ge=1, description="Walks from each region.")
    length: int = Field(80, ge=2, description="Regions in a walk.")
    p: float = Field(1.0, gt=0, description="Divides the weight of going straight back.")
    q: float = Field(1.0, gt=0, description="Divides the weight of leaving the last region's neighbours.")
    window: int = Field(10, ge=1, description="How far along a walk a context reaches.")
    negatives: float = Field(5.0, gt=0, description="Negative samples for each pair.")
    epochs: int = Field(5, ge=1, description="Passes over the walks.")
    learning_rate: float = Field(0.025, gt=0, description="The first rate, which falls linearly.")


def random_walks(weights: Array, settings: WalkSettings, generator: np.random.Generator) -> Array:
    regions = np.arange(len(weights))
    # A region without trips has nowhere to go, and stays.
    weights = weights + np.diag(~weights.any(axis=1))
    walks = np.empty((settings.walks, len(weights), settings.length), int)
    walks[..., 0] = regions
    for paths in walks:
        for step in range(1, settings.length):
            odds = weights[paths[:, step - 1]]
            if step > 1:
                before = paths[:, step - 2]
                bias = np.where(weights[before] > 0, 1, 1 / settings.q)
                bias[regions, before] = 1 / settings.p
                odds *= bias
            totals = odds.cumsum(axis=1)
            paths[:, step] = (totals <= generator.random((len(paths), 1)) * totals[:, -1:]).sum(axis=1)
    return walks.reshape(-1, settings.length)


def skip_gram(
    walks: Array, regions: int, settings: WalkSettings, generator: np.random.Generator
) -> tuple[Array, Array]:
    """The input and context tables after SGD, one walk at a time.

    word2vec's random window and negatives are replaced by their expectations, which makes a walk one product.
    """
    from scipy.special import expit

    vectors = ((generator.random((regions, settings.size)) - 0.5) / settings.size).astype(np.float32)
    contexts = np.zeros_like(vectors)
    frequencies = np.bincount(walks.ravel(), minlength=regions) ** 0.75
    noise = (settings.negatives * frequencies / frequencies.sum()).astype(np.float32)
    gaps = np.abs(np.subtract.outer(*2 * [np.arange(settings.length)]))
    nearness = ((gaps > 0) * np.maximum(0, 1 - (gaps - 1) / settings.window)).astype(np.float32)

    order = np.concatenate([generator.permutation(len(walks)) for _ in range(settings.epochs)])
    rates = np.linspace(1, LAST_RATE_SHARE, len(order)) * settings.learning_rate
    for walk, rate in zip(walks[order], rates.tolist(), strict=True):
        visited = np.unique(walk)
        places = (visited[:, None] == walk).astype(np.float32)
        pairs = places @ nearness @ places.T
        own = vectors[visited]
        scores = expit(own @ contexts.T)
        pull = -pairs.sum(axis=1, keepdims=True) * noise * scores
        pull[:, visited] += pairs * (1 - scores[:, visited])
        # A region's many pairs move it at once, so its step is capped at what one after another could do.
        load = pairs.sum(axis=1, keepdims=True) * (1 + settings.negatives)
        pull *= rate / np.maximum(1, rate * load / 4)
        vectors[visited] += pull @ contexts
        contexts += pull.T @ own
    return vectors, contexts


def node2vec(city: City, settings: WalkSettings, context: Context) -> Array:
    generator = np.random.default_rng(context.seed)
    trips = between_regions(city.required_trips())
    return skip_gram(random_walks(trips + trips.T, settings, generator), len(city), settings, generator)[0]


@hookimpl
def urbanbench_method() -> list[Method]:
    return [
        Method(
            "node2vec",
            node2vec,
            settings=WalkSettings,
            needs=["flow"],
            search_space={"p": Range(0.25, 4.0, log=True), "q": Range(0.25, 4.0, log=True), "window": Range(2, 15)},
            summary="Skip-gram on random walks along the trips",
            citation="Grover and Leskovec. node2vec: Scalable Feature Learning for Networks. KDD 2016.",
        )
    ]
