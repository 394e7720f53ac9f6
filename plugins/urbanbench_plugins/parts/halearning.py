"""HAFusion's encoder: attention within each view, mixed with attention across the views."""

import torch
from pydantic import Field
from torch import Tensor, nn

from urbanbench import City, Encoder, Part, Settings, Trace, UserError, hookimpl
from urbanbench.nn import Dropout, Linear, affine
from urbanbench_plugins.parts.blocks import MLP, Block, encoder_inputs


class HALearningSettings(Settings):
    width: int = Field(144, ge=1, description="The model's width, when mobility is lifted.")
    lift_mobility: bool = Field(True, description="If false, trips enter as they are and the width is N.")
    intra_blocks: int = Field(3, ge=0, description="Blocks within each view.")
    inter_layers: int = Field(3, ge=1, description="Layers across the views.")
    heads: int = Field(4, ge=1, description="Attention heads.")
    inner: int = Field(2048, ge=1, description="The feed-forward width.")
    channels: int = Field(32, ge=1, description="Channels of the attention summary (c).")
    memory: int = Field(72, ge=1, description="Slots of the attention across views (m).")
    dropout: float = Field(0.1, ge=0, lt=1, description="The dropout rate.")
    normalise_mix: bool = Field(True, description="Divide the mix p Z + q U by p + q.")


def model_width(city: City, settings: HALearningSettings) -> int:
    if not settings.lift_mobility and "width" in settings.model_fields_set and settings.width != len(city):
        raise UserError("its width is the number of regions here. To change 'width', set lift_mobility=true.")
    return settings.width if settings.lift_mobility else len(city)


class InterViewAttention(nn.Module):
    def __init__(self, width: int, memory: int, layers: int) -> None:
        super().__init__()
        self.keys = nn.ParameterList(0.001 * torch.randn(1, width, memory) for _ in range(layers))
        self.values = nn.ParameterList(0.001 * torch.randn(1, memory, width) for _ in range(layers))
        self.mlp = MLP(width, width)

    def forward(self, views: Tensor) -> Tensor:
        # A layer's value map feeds a linear map, so the two are multiplied first: the slots are narrow.
        slots, value = views.view(1, -1, views.shape[-1]), None
        for key, next_value in zip(self.keys, self.values, strict=True):
            logits = affine(slots, key if value is None else affine(value, key))
            # The softmax over views, divided by its sum over slots; in logarithms, so that it is never 0 / 0.
            slots, value = logits.view(len(views), -1).log_softmax(0).view_as(logits).softmax(-1), next_value
        return self.mlp(slots, after=value).view_as(views)


class HALearning(Encoder):
    def __init__(self, city: City, settings: HALearningSettings) -> None:
        super().__init__()
        inputs = encoder_inputs(city)
        self.views = tuple(inputs)
        self.width = width = model_width(city, settings)
        self.lifts = nn.ModuleList()
        for index, (name, values) in enumerate(inputs.items()):
            self.constant(f"input{index}", values)
            lifted = settings.lift_mobility or name != "mobility"
            lift = [Linear(values.shape[1], width), nn.ReLU(), Dropout(settings.dropout)] if lifted else []
            self.lifts.append(nn.Sequential(*lift))
        copies = len(inputs)
        blocks = (
            Block(width, settings.heads, settings.inner, settings.dropout, copies, settings.channels)
            for _ in range(settings.intra_blocks)
        )
        self.intra = nn.Sequential(*blocks, MLP(width, width, copies))
        self.inter = InterViewAttention(width, settings.memory, settings.inter_layers)
        self.mix = nn.Parameter(torch.tensor([0.1, 0.9]))
        self.normalise_mix = settings.normalise_mix

    def forward(self, trace: Trace) -> Tensor:
        lifted = [lift(getattr(self, f"input{index}")) for index, lift in enumerate(self.lifts)]
        within = self.intra(torch.stack(lifted))
        p, q = self.mix / self.mix.sum() if self.normalise_mix else self.mix
        return p * within + q * self.inter(within)


@hookimpl
def urbanbench_encoder() -> list[Part]:
    return [
        Part(
            "halearning",
            HALearning,
            settings=HALearningSettings,
            summary="HAFusion's encoder: attention within and across views",
            needs=["views"],
        )
    ]
