"""The simplest encoder and fusion: free vectors, and views set side by side."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from urbanbench import City, Encoder, Fusion, Part, Settings, Shape, Trace, hookimpl


def free_table(*shape: int) -> nn.Parameter:
    """Started as word2vec's is."""
    return nn.Parameter(torch.empty(shape).uniform_(-0.5, 0.5) / shape[-1])


class TableSettings(Settings):
    width: int = Field(128, ge=1, description="The size of each table's vectors.")
    tables: int = Field(1, ge=1, description="How many tables, each a view of its own.")


class FreeTables(Encoder):
    def __init__(self, city: City, settings: TableSettings) -> None:
        super().__init__()
        self.views = tuple(f"table{index}" for index in range(settings.tables))
        self.width = settings.width
        self.vectors = free_table(settings.tables, len(city), settings.width)

    def forward(self, trace: Trace) -> Tensor:
        return self.vectors


class JoinSettings(Settings):
    unit_length: bool = Field(False, description="Scale each view's vectors to length 1 first.")


class SideBySide(Fusion):
    def __init__(self, city: City, settings: JoinSettings, shape: Shape) -> None:
        super().__init__()
        self.size = len(shape.views) * shape.width
        self.unit_length = settings.unit_length

    def forward(self, views: Tensor, trace: Trace) -> Tensor:
        return (functional.normalize(views, dim=-1) if self.unit_length else views).transpose(0, 1).flatten(1).clone()


@hookimpl
def urbanbench_encoder() -> list[Part]:
    return [Part("free-tables", FreeTables, settings=TableSettings, summary="A learned vector for each region")]


@hookimpl
def urbanbench_fusion() -> list[Part]:
    return [Part("side-by-side", SideBySide, settings=JoinSettings, summary="The views joined as they are")]
