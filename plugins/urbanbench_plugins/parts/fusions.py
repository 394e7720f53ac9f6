"""Three ways to join the views, each followed by HAFusion's attention over the regions."""

import math

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from urbanbench import City, Fusion, Part, Settings, Shape, Trace, hookimpl
from urbanbench.nn import Linear, affine
from urbanbench_plugins.parts.blocks import MLP, SLOPE, Block

SIZES = {"size": (32, 64, 96, 144, 216, 288)}


class RegionSettings(Settings):
    size: int = Field(144, ge=1, description="The embedding's size.")
    region_blocks: int = Field(3, ge=0, description="Blocks over the joined views.")
    heads: int = Field(4, ge=1, description="Attention heads.")
    inner: int = Field(2048, ge=1, description="The feed-forward width.")
    dropout: float = Field(0.1, ge=0, lt=1, description="The dropout rate.")


class RegionFusion(Fusion):
    """A fusion that takes `join` through attention over the regions to the embedding."""

    def __init__(self, settings: RegionSettings, width: int, join: nn.Module) -> None:
        super().__init__()
        self.size = settings.size
        self.join = join
        blocks = (Block(width, settings.heads, settings.inner, settings.dropout) for _ in range(settings.region_blocks))
        self.regions = nn.Sequential(*blocks, MLP(width, width))
        self.output = MLP(width, settings.size)

    def forward(self, views: Tensor, trace: Trace) -> Tensor:
        return self.output(self.regions(self.join(views, trace).unsqueeze(0))).squeeze(0)


class DAFusionSettings(RegionSettings):
    projection: int = Field(64, ge=1, description="The size to which a feature column is mapped (d').")


class ViewWeights(nn.Module):
    """One weight per view, shared by all regions."""

    def __init__(self, regions: int, projection: int) -> None:
        super().__init__()
        self.project = Linear(regions, projection, bias=False)
        self.sides = Linear(projection, 2)

    def forward(self, views: Tensor, trace: Trace) -> Tensor:
        # Nothing stands between the projection and the two sides, so those are multiplied first.
        sides = affine(self.project.weight, self.sides.weight).expand(len(views), -1, -1)
        left, right = affine(views.mT, sides, self.sides.bias).unbind(-1)
        scores = functional.leaky_relu(left.unsqueeze(1) + right, SLOPE).mean((1, 2))
        weights = trace.extras["view_weights"] = scores.softmax(0)
        return (weights.view(-1, 1, 1) * views).sum(0)


def dafusion(city: City, settings: DAFusionSettings, shape: Shape) -> Fusion:
    return RegionFusion(settings, shape.width, ViewWeights(len(city), settings.projection))


class RouterSettings(RegionSettings):
    top_k: int = Field(2, ge=1, description="Views that a region keeps. With 1, the gate gets no gradient.")
    temperature: float = Field(1.0, gt=0, description="The softmax's temperature (tau).")
    gate_width: int = Field(32, ge=1, description="The gate's hidden width.")
    normalise_views: bool = Field(False, description="Layer-normalise each view before the gate.")
    entropy_weight: float = Field(0.01, ge=0, description="The weight of the routing's mean entropy.")


class Router(nn.Module):
    """Each region keeps the k views that one shared gate scores highest."""

    def __init__(self, settings: RouterSettings, shape: Shape) -> None:
        super().__init__()
        self.settings = settings
        self.top_k = min(settings.top_k, len(shape.views))
        self.gate = nn.Sequential(Linear(shape.width, settings.gate_width), nn.ReLU(), Linear(settings.gate_width, 1))

    def forward(self, views: Tensor, trace: Trace) -> Tensor:
        gated = functional.layer_norm(views, views.shape[-1:]) if self.settings.normalise_views else views
        scores = self.gate(gated).squeeze(-1).T / self.settings.temperature
        dropped = torch.ones_like(scores, dtype=torch.bool).scatter_(1, scores.topk(self.top_k).indices, False)
        log_alpha = scores.masked_fill(dropped, -math.inf).log_softmax(1)
        alpha = trace.extras["routing"] = log_alpha.exp()
        entropy = -(alpha * log_alpha.masked_fill(dropped, 0)).sum(1).mean()
        trace.regularisers["routing_entropy"] = self.settings.entropy_weight * entropy
        return (alpha.T.unsqueeze(-1) * views).sum(0)


def router(city: City, settings: RouterSettings, shape: Shape) -> Fusion:
    return RegionFusion(settings, shape.width, Router(settings, shape))


class Concatenation(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.project = Linear(len(shape.views) * shape.width, shape.width)

    def forward(self, views: Tensor, trace: Trace) -> Tensor:
        return self.project(views.transpose(0, 1).flatten(1))


def concat(city: City, settings: RegionSettings, shape: Shape) -> Fusion:
    return RegionFusion(settings, shape.width, Concatenation(shape))


@hookimpl
def urbanbench_fusion() -> list[Part]:
    return [
        Part("dafusion", dafusion, settings=DAFusionSettings, summary="HAFusion's: one weight per view", sweeps=SIZES),
        Part(
            "router",
            router,
            settings=RouterSettings,
            summary="PRISM's: each region keeps its top views",
            ablations={"without routing": "concat"},
            sweeps={**SIZES, "temperature": (0.1, 0.3, 0.5, 1.0, 2.0, 5.0), "top_k": (1, 2, 3)},
        ),
        Part(
            "concat", concat, settings=RegionSettings, summary="The views side by side, then a linear map", sweeps=SIZES
        ),
    ]
