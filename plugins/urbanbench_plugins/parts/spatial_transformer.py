"""RE-SAT's encoder: one Transformer per view, told how near the regions are to each other."""

from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from urbanbench import Array, City, Encoder, Part, Settings, Trace, UserError, hookimpl
from urbanbench.nn import Attention, Dropout, FeedForward, LayerNorm, Linear
from urbanbench_plugins.parts.blocks import MLP, encoder_inputs


class SpatialSettings(Settings):
    width: int = Field(144, ge=1, description="The model's width.")
    layers: int = Field(3, ge=1, description="Transformer layers for each view.")
    heads: int = Field(4, ge=1, description="Attention heads.")
    inner: int = Field(576, ge=1, description="The feed-forward width.")
    dropout: float = Field(0.1, ge=0, lt=1, description="The dropout rate.")
    spatial: bool = Field(True, description="If false, there is no degree term and no attention bias.")
    beta: float = Field(0.4, ge=0, description="The strength of the attention bias.")
    bandwidth: float = Field(1.0, gt=0, description="The kernel's sigma, in deviations of all distances.")
    cutoff: float = Field(0.1, ge=0, lt=1, description="Proximities below this become 0.")
    bias: Literal["per-head", "shared"] = Field("per-head", description="One slope for each head, or for all.")
    output: Literal["mlp", "linear"] = Field("mlp", description="The map after the final layer norm.")


def proximity(distances: Array, bandwidth: float, cutoff: float) -> Array:
    """A Gaussian kernel of the distances, without self-loops or far pairs."""
    sigma = bandwidth * distances[np.triu_indices(len(distances), 1)].std()
    kernel = np.exp(-((distances / (sigma or 1.0)) ** 2))
    np.fill_diagonal(kernel, 0)
    return np.where(kernel < cutoff, 0, kernel)


class SpatialLayer(nn.Module):
    """A pre-norm Transformer layer whose attention logits gain beta * Linear(A)."""

    def __init__(self, settings: SpatialSettings, copies: int) -> None:
        super().__init__()
        self.beta = settings.beta
        self.attention_norm = LayerNorm(settings.width, copies)
        self.attention = Attention(settings.width, settings.heads, settings.dropout, copies)
        self.feed_forward_norm = LayerNorm(settings.width, copies)
        self.feed_forward = FeedForward(settings.width, settings.inner, settings.dropout, copies)
        self.drop = Dropout(settings.dropout)
        if settings.spatial:
            # Linear(A) needs no intercept: the softmax would cancel it.
            slopes = settings.heads if settings.bias == "per-head" else 1
            self.slopes = nn.Parameter(torch.empty(copies, slopes).uniform_(-1, 1))

    def forward(self, x: Tensor, nearness: Tensor | None) -> Tensor:
        bias = None
        if nearness is not None:
            slopes = (self.beta * self.slopes).expand(-1, self.attention.heads)
            bias = (slopes.reshape(-1, 1) @ nearness.view(1, -1)).view(*slopes.shape, *nearness.shape)
        x = self.drop(self.attention(self.attention_norm(x), bias)[0], residual=x)
        return self.drop(self.feed_forward(self.feed_forward_norm(x)), residual=x)


class SpatialTransformer(Encoder):
    nearness: Tensor | None
    degrees: Tensor

    def __init__(self, city: City, settings: SpatialSettings) -> None:
        super().__init__()
        inputs = encoder_inputs(city)
        self.views = tuple(inputs)
        self.width = width = settings.width
        copies = len(inputs)
        for index, values in enumerate(inputs.values()):
            self.constant(f"input{index}", values)
        self.lifts = nn.ModuleList(Linear(values.shape[1], width) for values in inputs.values())
        if settings.spatial:
            if city.geometry is None:
                raise UserError("its spatial terms need polygons. Add some to the city, or set spatial=false.")
            nearness = proximity(city.geometry.distances(order=1), settings.bandwidth, settings.cutoff)
            sums = nearness.sum(axis=1, keepdims=True)
            self.constant("nearness", nearness)
            self.constant("degrees", np.tile(sums / (sums.max() + 1e-8), (copies, 1, 1)))
            self.lift_degrees = Linear(1, width, copies)
        else:
            self.nearness = None
        self.layers = nn.ModuleList(SpatialLayer(settings, copies) for _ in range(settings.layers))
        final = MLP if settings.output == "mlp" else Linear
        self.output = nn.Sequential(LayerNorm(width, copies), final(width, width, copies))

    def forward(self, trace: Trace) -> Tensor:
        x = torch.stack([lift(getattr(self, f"input{index}")) for index, lift in enumerate(self.lifts)])
        if self.nearness is not None:
            x = x + self.lift_degrees(self.degrees)
        for layer in self.layers:
            x = layer(x, self.nearness)
        return self.output(x)


@hookimpl
def urbanbench_encoder() -> list[Part]:
    return [
        Part(
            "spatial-transformer",
            SpatialTransformer,
            settings=SpatialSettings,
            summary="RE-SAT's encoder: attention biased towards nearby regions",
            needs=["views"],
            ablations={"without spatial terms": {"spatial": False}},
            sweeps={"beta": (0.2, 0.3, 0.4, 0.5, 0.6), "layers": (2, 3, 4)},
        )
    ]
