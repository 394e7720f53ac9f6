"""HREP's embedding stage: graph convolutions that share their weights over four relations."""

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
from urbanbench.nn import Attention, Dropout, Linear, affine, cosine_similarities, glorot
from urbanbench_plugins.parts.flow_losses import per_mean, trip_likelihood
from urbanbench_plugins.parts.graphs import propagation, strongest
from urbanbench_plugins.parts.similarity_losses import similarity_target
from urbanbench_plugins.quoted import quotes

RELATIONS = ("geo", "poi", "source", "destination")
NEEDS = ("polygons", "poi", "flow")


class SimilaritySource(Settings):
    published_similarity: bool = Field(True, description="Use the city's published similarity, where it has one.")


class RelationSettings(SimilaritySource):
    width: int = Field(144, ge=1, description="The embedding's size.")
    layers: int = Field(3, ge=1, description="Graph convolutions.")
    neighbours: int = Field(10, ge=1, description="The most similar regions that each is linked with.")
    dropout: float = Field(0.1, ge=0, lt=1, description="The dropout rate.")


def contiguity(city: City) -> Array:
    """Regions that touch. An island is linked with the nearest centroid."""
    assert city.geometry is not None
    links = np.zeros((len(city), len(city)), bool)
    links[tuple(city.geometry.neighbours.T)] = True
    for island in np.flatnonzero(~links.any(axis=1)):
        distances = np.linalg.norm(city.geometry.centroids - city.geometry.centroids[island], axis=1)
        distances[island] = np.inf
        links[island, distances.argmin()] = True
    return links | links.T


class RelationConvolutions(Encoder):
    graphs: Tensor
    noise: Tensor
    relations: Tensor

    def __init__(self, city: City, settings: RelationSettings) -> None:
        super().__init__()
        self.views = RELATIONS
        self.width = width = settings.width
        trips = torch.tensor(city.required_trips())
        similar = [
            similarity_target(city, "poi", settings.published_similarity),
            *map(cosine_similarities, (trips, trips.T)),
        ]
        links = [contiguity(city), *(strongest(each.numpy(), settings.neighbours) for each in similar)]
        self.constant("graphs", np.stack([propagation(each) for each in links]))
        # Drawn once and never trained, but part of the model.
        self.register_buffer("noise", torch.randn(len(city), width))
        self.register_buffer("relations", torch.randn(len(RELATIONS), 1, width))
        self.convolutions = nn.ModuleList(Linear(width, width) for _ in range(settings.layers))
        for layer in self.convolutions:
            layer.weight, layer.bias = glorot(2 * width, 1, width, width), nn.Parameter(torch.zeros(1, 1, width))
        self.relation_maps = nn.ModuleList(Linear(width, width) for _ in range(settings.layers))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(settings.layers - 1))
        self.drop = Dropout(settings.dropout)

    def forward(self, trace: Trace) -> Tensor:
        x, relations = self.noise, self.relations
        for convolve, update, norm in zip(self.convolutions, self.relation_maps, [*self.norms, None], strict=True):
            convolved = convolve(affine(self.graphs, x * relations))
            # Each relation is normalised by its own statistics in training, and by their blend in evaluation.
            x = (
                self.drop(x + functional.leaky_relu(torch.stack([norm(each) for each in convolved])))
                if norm
                else convolved
            )
            relations = update(relations)
        trace.extras["relations"] = relations
        return x


class RelationFusionSettings(Settings):
    heads: int = Field(4, ge=1, description="Attention heads.")


class RelationAttention(Fusion):
    """Attention across each region's views, then one weight per view."""

    def __init__(self, city: City, settings: RelationFusionSettings, shape: Shape) -> None:
        super().__init__()
        self.size = size = shape.width
        self.attention = Attention(size, settings.heads, dropout=0)
        self.attended_share = nn.Parameter(torch.full((len(shape.views), 1, 1), 0.95))
        self.query = nn.Parameter(torch.randn(size))
        self.key = Linear(size, size)

    def forward(self, views: Tensor, trace: Trace) -> Tensor:
        by_region = views.transpose(0, 1)
        attended, _ = self.attention(by_region.reshape(1, -1, self.size), groups=len(by_region))
        blended = torch.lerp(views, attended.view(by_region.shape).transpose(0, 1), self.attended_share)
        weights = (functional.leaky_relu(self.key(blended)).mean(1) @ self.query).softmax(0)
        trace.extras["view_weights"] = weights
        return torch.tensordot(weights, blended, dims=1)


class RelationLosses(Loss):
    terms = ("geo", "flow", "poi")
    candidates: Tensor
    fixed_draws: Tensor
    flows: Tensor
    poi_target: Tensor

    def __init__(self, city: City, settings: SimilaritySource, shape: Shape) -> None:
        super().__init__()
        shape.require(RELATIONS, same_size=True)
        near = contiguity(city)
        self.constant("candidates", np.stack([near, ~near & ~np.eye(len(city), dtype=bool)]).cumsum(-1))
        # Checkpoints are compared on the same triplets.
        self.constant("fixed_draws", torch.rand(2, len(city), 1))
        self.constant("flows", per_mean(city.required_trips()))
        self.constant("poi_target", similarity_target(city, "poi", settings.published_similarity))

    def forward(self, result: Forward) -> dict[str, Tensor]:
        # The authors' code pairs each loss with the relation before its own, and so do we.
        poi, source, destination, geo = result.embedding * result.extras["relations"]
        counts = self.candidates[..., -1:]
        draws = torch.rand_like(self.fixed_draws) if self.training else self.fixed_draws
        chosen = torch.searchsorted(self.candidates, (draws * counts).floor() + 1).clamp(max=len(geo) - 1)
        near, far = functional.embedding(chosen.squeeze(-1), geo)
        triplets = functional.triplet_margin_loss(geo, near, far, reduction="none")
        return {
            "geo": (triplets * (counts[1, :, 0] > 0)).mean(),
            "flow": trip_likelihood(source @ destination.T, self.flows, self.flows.T),
            "poi": ((poi @ poi.T - self.poi_target) ** 2).mean(),
        }


@hookimpl
def urbanbench_encoder() -> list[Part]:
    summary = "HREP's encoder: graph convolutions over four relations"
    return [Part("relation-gcn", RelationConvolutions, settings=RelationSettings, needs=NEEDS, summary=summary)]


@hookimpl
def urbanbench_fusion() -> list[Part]:
    summary = "HREP's: attention across a region's views, then one weight per view"
    return [Part("relation-attention", RelationAttention, settings=RelationFusionSettings, summary=summary)]


@hookimpl
def urbanbench_loss() -> list[Part]:
    summary = "HREP's: neighbour triplets, flows and POI similarity"
    return [Part("hrep-losses", RelationLosses, settings=SimilaritySource, needs=NEEDS, summary=summary)]


@hookimpl
def urbanbench_method() -> list[Method]:
    return [
        Method(
            "hrep",
            Recipe("relation-gcn", "relation-attention", {"relations": "hrep-losses"}),
            adapter="prefix-prompt",
            defaults={"learning_rate": 1e-3, "weight_decay": 5e-3},
            search_space={
                "learning_rate": Range(2e-4, 5e-3, log=True),
                "weight_decay": Range(1e-4, 2e-2, log=True),
                "neighbours": Range(3, 30),
                "layers": Range(2, 4),
                "prefix_decay": (3e-4, 0.05),
            },
            summary="Graph convolutions over four relations, with a learned prefix per region",
            citation="Zhou, He, Chen, Shang and Han. Heterogeneous Region Embedding with Prompt Learning. AAAI 2023.",
            published=quotes("hrep"),
        )
    ]
