"""MVURE, with land use in place of its check-in view, which here would be the label."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from urbanbench import (
    Array,
    City,
    Encoder,
    Forward,
    Fusion,
    Loss,
    Method,
    Part,
    Range,
    Recipe,
    Settings,
    Shape,
    Trace,
    hookimpl,
)
from urbanbench.nn import Dropout, Linear, affine, glorot
from urbanbench_plugins.parts.flow_losses import per_mean, trip_likelihood
from urbanbench_plugins.parts.similarity_losses import similarity_target
from urbanbench_plugins.quoted import quotes

FEATURES = ("poi", "landuse")
VIEWS = ("source", "target", *FEATURES)
NEEDS = ("flow", *FEATURES)
SELF_ATTENTION_HEADS, SELF_ATTENTION_WIDTH, SELF_ATTENTION_SHARE = 4, 48, 0.8


class SimilaritySource(Settings):
    published_similarity: bool = Field(False, description="Use the city's published similarity, where it has one.")


class GraphSettings(SimilaritySource):
    noise_width: int = Field(250, ge=2, description="The size of the fixed random inputs.")
    heads: int = Field(12, ge=1, description="Graph attention heads.")
    head_width: int = Field(12, ge=1, description="Their width; the embedding's size is the product.")
    flow_neighbours: int = Field(20, ge=1, description="Links kept in each row and column of the flows.")
    similar_neighbours: int = Field(15, ge=1, description="The same for the similarities.")
    dropout: float = Field(0.2, ge=0, lt=1, description="Dropout on the graph attention.")


def prune(weights: Array, keep: int) -> Array:
    """Keep the largest entries of each column, then row, in turn. Later steps see the earlier zeros."""
    pruned = weights.copy()
    for index in range(len(pruned)):
        for line in (pruned[:, index], pruned[index]):
            line[np.argsort(line, kind="stable")[:-keep]] = 0
    return pruned


class GraphAttention(Encoder):
    """One graph attention layer per view, then attention over the regions with shared weights."""

    noise: Tensor
    barred: Tensor
    neighbours: Tensor

    def __init__(self, city: City, settings: GraphSettings) -> None:
        super().__init__()
        self.views, self.heads = VIEWS, settings.heads
        self.width = width = settings.heads * settings.head_width
        flows = prune(city.required_trips(), settings.flow_neighbours)
        similar = (similarity_target(city, view, settings.published_similarity).numpy() for view in FEATURES)
        graphs = np.stack([flows, flows, *(prune(each, settings.similar_neighbours) for each in similar)])
        # The graphs are sparse, so each region gets a short list of neighbours, padded with barred ones.
        allowed = (graphs > 0) | np.eye(len(city), dtype=bool)
        lists = np.argsort(~allowed, axis=-1, kind="stable")[..., : allowed.sum(-1).max()]
        self.constant("barred", np.where(np.take_along_axis(allowed, lists, -1), 0, -np.inf)[..., None])
        rows = lists + len(city) * np.arange(len(VIEWS))[:, None, None]
        self.register_buffer("neighbours", torch.tensor(rows), persistent=False)

        noise = torch.rand(len(city), settings.noise_width)
        self.constant("noise", (noise - noise.mean(1, keepdim=True)) / noise.std(1, correction=0, keepdim=True))
        self.project = glorot(settings.noise_width + settings.head_width, len(VIEWS), settings.noise_width, width)
        self.scorers = glorot(settings.head_width + 1, 2, len(VIEWS), 1, settings.heads, settings.head_width)
        self.bias = nn.Parameter(torch.zeros(len(VIEWS), 1, width))
        self.drop = Dropout(settings.dropout)
        self.query_key = Linear(width, 2 * SELF_ATTENTION_HEADS * SELF_ATTENTION_WIDTH)

    def forward(self, trace: Trace) -> Tensor:
        projected = affine(self.noise.expand(len(VIEWS), -1, -1), self.project).unflatten(-1, (self.heads, -1))
        own, others = (projected * self.scorers).sum(-1)
        logits = functional.leaky_relu(own.unsqueeze(2) + self._of_neighbours(others), 0.2) + self.barred
        weights = self.drop(logits.softmax(2)).unsqueeze(-1)
        encoded = ((weights * self._of_neighbours(projected)).sum(2).flatten(2) + self.bias).relu()

        query, key = self.query_key(encoded).unflatten(-1, (2, SELF_ATTENTION_HEADS, -1)).permute(2, 0, 3, 1, 4)
        attention = (query * SELF_ATTENTION_WIDTH**-0.5 @ key.mT).softmax(-1).mean(1)
        return torch.lerp(encoded, affine(attention, encoded), SELF_ATTENTION_SHARE)

    def _of_neighbours(self, values: Tensor) -> Tensor:
        return functional.embedding(self.neighbours, values.flatten(0, 1).flatten(1)).unflatten(-1, values.shape[2:])


class GatedSum(Fusion):
    def __init__(self, city: City, settings: Settings, shape: Shape) -> None:
        super().__init__()
        self.size = size = shape.width
        self.gate = Linear(size, size)
        self.gate.weight = glorot(2 * size, 1, size, size)
        self.gate.bias = nn.Parameter(torch.empty(1, 1, size).uniform_(-0.05, 0.05))

    def forward(self, views: Tensor, trace: Trace) -> Tensor:
        return (self.gate(views).sigmoid() * views).sum(0)


class ViewLosses(Loss):
    """Each view, blended with the embedding, must reproduce its own unpruned matrix."""

    terms = ("flow", *FEATURES)
    flows: Tensor
    targets: Tensor

    def __init__(self, city: City, settings: SimilaritySource, shape: Shape) -> None:
        super().__init__()
        shape.require(VIEWS, same_size=True)
        self.constant("flows", per_mean(city.required_trips()))
        targets = [similarity_target(city, view, settings.published_similarity) for view in FEATURES]
        self.constant("targets", torch.stack(targets))

    def forward(self, result: Forward) -> dict[str, Tensor]:
        source, target, *features = ((result.views[view] + result.embedding) / 2 for view in VIEWS)
        errors = [((rows @ rows.T - goal) ** 2).mean() for rows, goal in zip(features, self.targets, strict=True)]
        return dict(zip(self.terms, [trip_likelihood(target @ source.T, self.flows, self.flows), *errors], strict=True))


@hookimpl
def urbanbench_encoder() -> list[Part]:
    summary = "MVURE's encoder: attention over four pruned graphs"
    return [Part("graph-attention", GraphAttention, settings=GraphSettings, needs=NEEDS, summary=summary)]


@hookimpl
def urbanbench_fusion() -> list[Part]:
    return [Part("gated-sum", GatedSum, summary="MVURE's: a sum of the views, gated feature by feature")]


@hookimpl
def urbanbench_loss() -> list[Part]:
    return [Part("mvure-losses", ViewLosses, settings=SimilaritySource, needs=NEEDS, summary="MVURE's, on its views")]


@hookimpl
def urbanbench_method() -> list[Method]:
    return [
        Method(
            "mvure-landuse",
            Recipe("graph-attention", "gated-sum", {"views": "mvure-losses"}),
            defaults={"learning_rate": 0.005, "weight_decay": 0.0},
            search_space={
                "learning_rate": Range(5e-4, 2e-2, log=True),
                "flow_neighbours": Range(5, 40),
                "similar_neighbours": Range(5, 40),
                "dropout": Range(0.0, 0.5),
            },
            summary="MVURE, adapted: land use replaces its check-in view",
            citation="Zhang, Li, Li and Hui. Multi-View Joint Graph Representation Learning for Urban Region "
            "Embedding. IJCAI 2020.",
            published=quotes("mvure"),
        )
    ]
