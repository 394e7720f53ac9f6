"""The one training loop."""

import math
import random
import time
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from urbanbench.data.city import Array, City
from urbanbench.errors import UserError
from urbanbench.plugin.resolve import METHOD, Setup
from urbanbench.plugin.settings import TrainingSettings
from urbanbench.plugin.specs import Context, Recipe
from urbanbench.training.model import Model
from urbanbench.training.parts import Objective
from urbanbench.training.trained import CHECKPOINT_EVERY, Trained, checked_embedding

Report = Callable[[float], object]


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def train(setup: Setup, city: City, context: Context, report: Report = lambda share: None) -> Trained:
    """Embed a city. `report` hears what share of the work is done."""
    start = time.perf_counter()
    seed_everything(context.seed)
    method = setup.method
    if method.embed is None:
        return Trained(np.empty((len(city), 0)))
    if isinstance(method.embed, Recipe):
        trained = Trainer(setup, city, context.device).fit(report)
    else:
        values = method.embed(city, setup.slots[METHOD].settings, context)
        trained = Trained(_array(values) if isinstance(values, Tensor) else np.asarray(values))
    checked_embedding(trained.embedding, city, f"The embedding of '{method.name}'")
    return replace(trained, seconds=time.perf_counter() - start)


class Trainer:
    """A recipe's model and optimiser."""

    def __init__(self, setup: Setup, city: City, device: str = "cpu") -> None:
        self.settings = cast(TrainingSettings, setup.slots[METHOD].settings)
        # Built on the CPU, so that a seed gives the same start on every device.
        self.model = Model(setup, city).to(device)
        self.recipe = cast(Recipe, setup.method.embed)
        self.optimiser = self.recipe.optimiser(self.model.parameter_groups(), self.settings)
        self.steps = 0

    def gradients(self) -> tuple[Tensor, Tensor]:
        """One pass forward and back. Returns the embedding and the loss terms, without waiting for the device."""
        self.optimiser.zero_grad()
        result = self.model(self.steps)
        objective = self.model.objective(result)
        self.backward(objective)
        return result.embedding.detach(), objective.losses.detach()

    def backward(self, objective: Objective) -> None:
        self.model.balancer.backward(objective)

    def step(self) -> tuple[Tensor, Tensor]:
        outputs = self.gradients()
        if self.recipe.schedule:
            for group in self.optimiser.param_groups:
                group["lr"] = self.recipe.schedule(self.steps, self.settings)
        self.optimiser.step()
        self.steps += 1
        return outputs

    def fit(self, report: Report = lambda share: None) -> Trained:
        """Train, and leave the model in evaluation mode at the checkpoint with the lowest objective."""
        epochs = self.settings.epochs
        history, snapshots = [], []
        lowest = math.inf
        for epoch in range(epochs):
            embedding, losses = self.step()
            history.append(losses)
            if epoch % CHECKPOINT_EVERY == 0:
                snapshots.append(_array(embedding))
            if epoch % CHECKPOINT_EVERY == 0 or epoch == epochs - 1:
                objective, candidate = self._checkpoint(epoch)
                if not (math.isfinite(objective) and torch.stack(history[-CHECKPOINT_EVERY:]).isfinite().all()):
                    raise UserError(f"The loss turned NaN or infinite by epoch {epoch}. Try a lower learning_rate.")
                if objective < lowest:
                    lowest, best = objective, candidate
                    weights = {name: value.clone() for name, value in self.model.state_dict().items()}
            report((epoch + 1) / epochs)

        terms = self.model.terms
        shares = self.model.balancer.weights()
        best = replace(
            best,
            snapshots=np.stack(snapshots),
            history=dict(zip(terms, _array(torch.stack(history)).T, strict=True)),
            loss_weights={} if shares is None else dict(zip(terms, shares.tolist(), strict=True)),
        )
        self.model.load_state_dict(weights)
        self.model.eval()
        return best

    @torch.no_grad()
    def _checkpoint(self, epoch: int) -> tuple[float, Trained]:
        self.model.eval()
        result = self.model(self.steps)
        objective = self.model.objective(result)
        self.model.train()
        extras = {name: _array(values) for name, values in result.extras.items()}
        unweighted = float(objective.losses.double().sum() + objective.regulariser)
        return unweighted, Trained(_array(result.embedding), epoch, extras=extras)


def _array(tensor: Tensor) -> Array:
    # A copy, because an embedding may be a parameter that goes on changing.
    return tensor.detach().cpu().numpy().copy()
