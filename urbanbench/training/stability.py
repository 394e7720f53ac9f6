"""How well the losses' gradients agree, watched over a training that it does not disturb."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from urbanbench.data.city import City
from urbanbench.plugin.resolve import Setup
from urbanbench.plugin.specs import Context
from urbanbench.training.loop import Report, Trainer, seed_everything
from urbanbench.training.parts import Objective
from urbanbench.training.trained import CHECKPOINT_EVERY, Trained

EPSILON, CONFLICT_WEIGHT = 1e-8, 1.0
# Among a training's extras: a row for each checkpoint, with the plain gradients' score and the weighted ones'.
STABILITY = "gradient_stability"


def stability_score(gradients: Tensor) -> float:
    """log(longest / shortest) + c * the mean over pairs of max(0, -cos), for one gradient in each row."""
    gram = (gradients @ gradients.T).double().cpu()
    norms = gram.diagonal().sqrt()
    first, second = torch.triu_indices(len(gram), len(gram), 1)
    cosines = (gram[first, second] / (norms[first] * norms[second])).nan_to_num(0)
    imbalance = ((norms.max() + EPSILON) / (norms.min() + EPSILON)).log()
    return float(imbalance + CONFLICT_WEIGHT * (-cosines).clamp(min=0).mean())


class _Watched(Trainer):
    def __init__(self, setup: Setup, city: City, device: str) -> None:
        super().__init__(setup, city, device)
        self.scores: list[tuple[float, float]] = []

    def backward(self, objective: Objective) -> None:
        if self.steps % CHECKPOINT_EVERY:
            return super().backward(objective)
        by_loss = (
            torch.autograd.grad(loss, objective.shared, retain_graph=True, materialize_grads=True)
            for loss in objective.losses
        )
        gradients = torch.stack([torch.cat([part.flatten() for part in parts]) for parts in by_loss]).double()
        super().backward(objective)
        weights = self.model.balancer.weights()
        weighted = gradients if weights is None else weights.detach().to(gradients).unsqueeze(1) * gradients
        self.scores.append((stability_score(gradients), stability_score(weighted)))


def train_watched(setup: Setup, city: City, context: Context, report: Report) -> Trained:
    seed_everything(context.seed)
    trainer = _Watched(setup, city, context.device)
    trained = trainer.fit(report)
    return replace(trained, extras=trained.extras | {STABILITY: np.array(trainer.scores)})
