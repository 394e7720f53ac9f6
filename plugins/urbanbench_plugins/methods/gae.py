"""The graph autoencoder, on the graph of each region's strongest partners in trips."""

import numpy as np
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from urbanbench import (
    Array,
    City,
    Encoder,
    Forward,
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
from urbanbench.nn import glorot
from urbanbench_plugins.parts.graphs import between_regions, propagation, strongest


class PartnerSettings(Settings):
    partners: int = Field(10, ge=1, description="The strongest partners that each region is linked with.")


class ConvolutionSettings(PartnerSettings):
    hidden: int = Field(192, ge=1, description="The first layer's width.")
    width: int = Field(96, ge=1, description="The embedding's size.")


def partner_links(city: City, partners: int) -> Array:
    trips = between_regions(city.required_trips())
    return strongest(trips + trips.T, partners) & (trips + trips.T > 0)


class Convolutions(Encoder):
    """Z = A ReLU(A X W0) W1, with X = I."""

    graph: Tensor

    def __init__(self, city: City, settings: ConvolutionSettings) -> None:
        super().__init__()
        self.views, self.width = ("graph",), settings.width
        self.constant("graph", propagation(partner_links(city, settings.partners)))
        self.first = glorot(len(city) + settings.hidden, len(city), settings.hidden)
        self.second = glorot(settings.hidden + settings.width, settings.hidden, settings.width)

    def forward(self, trace: Trace) -> Tensor:
        return (self.graph @ ((self.graph @ self.first).relu() @ self.second)).unsqueeze(0)


class LinkReconstruction(Loss):
    terms = ("links",)
    links: Tensor
    link_weight: Tensor

    def __init__(self, city: City, settings: PartnerSettings, shape: Shape) -> None:
        super().__init__()
        links = partner_links(city, settings.partners) | np.eye(len(city), dtype=bool)
        self.constant("links", links)
        self.constant("link_weight", max(1, (~links).sum()) / links.sum())

    def forward(self, result: Forward) -> dict[str, Tensor]:
        logits = result.embedding @ result.embedding.T
        return {"links": functional.binary_cross_entropy_with_logits(logits, self.links, pos_weight=self.link_weight)}


@hookimpl
def urbanbench_encoder() -> list[Part]:
    summary = "GAE's encoder: two graph convolutions"
    return [Part("gcn", Convolutions, settings=ConvolutionSettings, needs=["flow"], summary=summary)]


@hookimpl
def urbanbench_loss() -> list[Part]:
    summary = "GAE's: predict the links between strong partners"
    return [Part("links", LinkReconstruction, settings=PartnerSettings, needs=["flow"], summary=summary)]


@hookimpl
def urbanbench_method() -> list[Method]:
    return [
        Method(
            "gae",
            Recipe("gcn", "side-by-side", {"flow": "links"}),
            defaults={"epochs": 200, "learning_rate": 0.01, "weight_decay": 0.0},
            search_space={"partners": Range(3, 30), "width": Range(16, 192), "epochs": (100, 200, 400)},
            summary="A graph autoencoder on each region's strongest partners in trips",
            citation="Kipf and Welling. Variational Graph Auto-Encoders. 2016.",
        )
    ]
