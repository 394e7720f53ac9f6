"""The base classes of a recipe's parts, and what passes between them.

A part keeps what it takes from the city in buffers that are not persistent. Its `state_dict` then holds
weights alone, and loads into the same recipe built on another city.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from urbanbench.errors import UserError


@dataclass(frozen=True)
class Shape:
    """What comes before a part: the encoder's view names and width, and the embedding's size."""

    views: tuple[str, ...]
    width: int
    size: int = 0

    def require(self, views: Sequence[str], *, same_size: bool = False) -> None:
        """For a loss that reads one encoder's views, and perhaps mixes them with the embedding."""
        if not set(views) <= set(self.views):
            raise UserError(
                f"its loss needs an encoder with the views {', '.join(views)}, not {', '.join(self.views)}."
            )
        if same_size and self.size != self.width:
            raise UserError(f"its loss needs an embedding as wide as the views. Set size={self.width}.")


@dataclass
class Trace:
    """What parts tell each other during one pass.

    Attributes:
        step: The number of training steps taken so far.
        extras: Named by-products, such as a router's weights.
        regularisers: Scalars added to the objective outside the balancer.
    """

    step: int
    extras: dict[str, Tensor] = field(default_factory=dict)
    regularisers: dict[str, Tensor] = field(default_factory=dict)


@dataclass(kw_only=True)
class Forward(Trace):
    """The result of one pass: the N × size embedding, and each view's N × width representation."""

    embedding: Tensor
    views: Mapping[str, Tensor]


@dataclass(frozen=True)
class Objective:
    """What a balancer turns into gradients.

    Attributes:
        losses: One entry per loss term.
        regulariser: The sum of the regularisers.
        shared: The encoder's and the fusion's parameters, in the order in which they were made.
        heads: The losses' own parameters.
    """

    losses: Tensor
    regulariser: Tensor
    shared: Sequence[nn.Parameter]
    heads: Sequence[nn.Parameter]


class Component(nn.Module):
    def constant(self, name: str, values: ArrayLike | Tensor) -> None:
        """Keep city data as `self.<name>`: it moves with the part, and is no weight."""
        tensor = torch.tensor(np.asarray(values, order="C"), dtype=torch.get_default_dtype())
        self.register_buffer(name, tensor, persistent=False)


class Encoder(Component):
    """Built as `(city, settings)`. `forward(trace)` returns views × N × width."""

    views: tuple[str, ...]
    width: int


class Fusion(Component):
    """Built as `(city, settings, shape)`. `forward(views, trace)` returns N × size."""

    size: int


class Loss(Component):
    """Built as `(city, settings, shape)`. `forward(result)` returns one scalar for each of `terms`.

    State may advance only while `self.training`. A loss with nothing to fit in a city has no terms.
    """

    terms: tuple[str, ...]


class Balancer(Component):
    """Built as `(terms, settings)`. Override `total` to weigh losses, or `backward` to work on gradients."""

    def __init__(self, terms: Sequence[str], settings: object) -> None:
        super().__init__()

    def total(self, losses: Tensor) -> Tensor:
        return losses.sum()

    def backward(self, objective: Objective) -> None:
        """Fill the parameters' `grad`."""
        (self.total(objective.losses) + objective.regulariser).backward()

    def weights(self) -> Tensor | None:
        """Each term's present weight, for the record."""
        return None
