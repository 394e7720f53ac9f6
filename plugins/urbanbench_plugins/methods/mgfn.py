"""MGFN, as its code has it: attention across mobility patterns, then across regions."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from urbanbench import Array, City, Encoder, Fusion, Method, Part, Range, Recipe, Settings, Shape, Trace, hookimpl
from urbanbench_plugins.parts.blocks import MLP, Block
from urbanbench_plugins.quoted import quotes

CITATION = (
    "Wu, Yan, Fan, Pan, Zhu, Zheng, Cheng and Wang. Multi-Graph Fusion Networks for Urban Region Embedding. IJCAI 2022."
)


class PatternSettings(Settings):
    pattern_blocks: int = Field(3, ge=1, description="Blocks that attend across a region's patterns.")
    heads: int = Field(4, ge=1, description="Attention heads. Tokens are padded with zeros to a multiple.")
    inner: int = Field(2048, ge=1, description="The feed-forward width.")
    dropout: float = Field(0.1, ge=0, lt=1, description="The dropout rate.")


class PatternAttention(Encoder):
    """Token (k, i) is row i of pattern k, so the width is the number of regions."""

    tokens: Tensor

    def __init__(self, patterns: Array, settings: PatternSettings) -> None:
        super().__init__()
        padded = np.pad(patterns, [(0, 0), (0, 0), (0, -patterns.shape[-1] % settings.heads)])
        self.constant("tokens", padded.transpose(1, 0, 2))
        self.views = tuple(f"pattern{index}" for index in range(len(patterns)))
        self.width = padded.shape[-1]
        sizes = (self.width, settings.heads, settings.inner, settings.dropout)
        self.across_patterns = nn.ModuleList(Block(*sizes) for _ in range(settings.pattern_blocks))
        self.across_regions = Block(*sizes)
        self.mix = nn.Parameter(torch.tensor([0.7, 0.3]))

    def forward(self, trace: Trace) -> Tensor:
        regions, patterns, width = self.tokens.shape
        x = self.tokens.view(1, -1, width)
        for block in self.across_patterns:
            x = block(x, groups=regions)
        x = x.view(regions, patterns, width).transpose(0, 1).reshape(1, -1, width)
        return (self.mix[0] * x + self.mix[1] * self.across_regions(x, groups=patterns)).view(patterns, regions, width)


def of_patterns(city: City, settings: PatternSettings) -> Encoder:
    return PatternAttention(city.extras["patterns"], settings)


def of_flows(city: City, settings: PatternSettings) -> Encoder:
    return PatternAttention(city.required_trips()[None], settings)


class ReshapeSettings(Settings):
    size: int = Field(96, ge=1, description="The embedding's size.")
    aligned: bool = Field(False, description="Give each row its own region's tokens, which the code does not.")


class Reshape(Fusion):
    def __init__(self, city: City, settings: ReshapeSettings, shape: Shape) -> None:
        super().__init__()
        self.size, self.aligned = settings.size, settings.aligned
        self.output = MLP(len(shape.views) * shape.width, settings.size)

    def forward(self, views: Tensor, trace: Trace) -> Tensor:
        # Unaligned, a row mostly holds other regions' tokens, and only the loss ties it to its own.
        return self.output((views.transpose(0, 1) if self.aligned else views).reshape(1, views.shape[1], -1)).squeeze(0)


@hookimpl
def urbanbench_encoder() -> list[Part]:
    return [
        Part("pattern-attention", of_patterns, settings=PatternSettings, needs=["patterns"], summary="MGFN's encoder"),
        Part("flow-attention", of_flows, settings=PatternSettings, needs=["flow"], summary="MGFN's, on one pattern"),
    ]


@hookimpl
def urbanbench_fusion() -> list[Part]:
    return [Part("reshape", Reshape, settings=ReshapeSettings, summary="MGFN's: all tokens in N rows, then an MLP")]


@hookimpl
def urbanbench_method() -> list[Method]:
    variants = {
        "mgfn": ("pattern-attention", "Attention across a city's mobility patterns and its regions"),
        "mgfn-single": ("flow-attention", "MGFN, adapted: all trips as one pattern, so its main idea is absent"),
    }
    return [
        Method(
            name,
            Recipe(encoder, "reshape", {"flow": "flow-likelihood"}),
            defaults={"flow_scale": "raw"},
            needs=["flow"],
            search_space={
                "learning_rate": Range(1e-4, 2e-3, log=True),
                "size": Range(32, 288),
                "pattern_blocks": Range(1, 4),
                "aligned": (False, True),
            },
            summary=summary,
            citation=CITATION,
            published=quotes("mgfn"),
        )
        for name, (encoder, summary) in variants.items()
    ]
