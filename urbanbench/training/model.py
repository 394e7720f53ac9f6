"""A recipe's parts, assembled on one city."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import nn

from urbanbench.data.city import City
from urbanbench.errors import UserError
from urbanbench.plugin.resolve import Setup, Slot
from urbanbench.training.parts import Balancer, Encoder, Forward, Fusion, Loss, Objective, Shape, Trace


class Model(nn.Module):
    def __init__(self, setup: Setup, city: City) -> None:
        super().__init__()

        def build(slot: Slot, *shape: Shape) -> Any:
            return slot.entry.spec.build(city, slot.settings, *shape)

        self.encoder: Encoder = build(setup.slots["encoder"])
        shape = Shape(self.encoder.views, self.encoder.width)
        self.fusion: Fusion = build(setup.slots["fusion"], shape)
        shape = replace(shape, size=self.fusion.size)
        losses: dict[str, Loss] = {name: build(slot, shape) for name, slot in setup.losses.items()}
        self.losses = nn.ModuleDict({name: loss for name, loss in losses.items() if loss.terms})
        self._terms = {name: loss.terms for name, loss in losses.items() if loss.terms}
        self.terms = [f"{slot}.{term}" for slot, terms in self._terms.items() for term in terms]
        if not self.terms:
            raise UserError(f"No loss of '{setup.method.name}' has anything to fit in '{city.name}'.")
        balancer = setup.slots["balancer"]
        self.balancer: Balancer = balancer.entry.spec.build(self.terms, balancer.settings)

    # Listed on first use, when the model is on its device.
    @cached_property
    def _shared(self) -> list[nn.Parameter]:
        return [*self.encoder.parameters(), *self.fusion.parameters()]

    @cached_property
    def _heads(self) -> list[nn.Parameter]:
        return list(self.losses.parameters())

    def forward(self, step: int = 0) -> Forward:
        trace = Trace(step)
        views = self.encoder(trace)
        embedding = self.fusion(views, trace)
        return Forward(**vars(trace), embedding=embedding, views=dict(zip(self.encoder.views, views, strict=True)))

    def objective(self, result: Forward) -> Objective:
        found = {slot: loss(result) for slot, loss in self.losses.items()}
        losses = torch.stack([found[slot][term] for slot, terms in self._terms.items() for term in terms])
        return Objective(losses, sum(result.regularisers.values(), losses.new_zeros(())), self._shared, self._heads)

    def parameter_groups(self) -> list[dict[str, object]]:
        groups: list[dict[str, object]] = [{"params": [*self._shared, *self._heads]}]
        if balancing := list(self.balancer.parameters()):
            groups.append({"params": balancing, "weight_decay": 0.0})
        return groups
