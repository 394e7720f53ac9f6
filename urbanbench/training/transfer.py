"""Weights trained on one city, frozen, and applied to another."""

import time

import numpy as np
import torch

from urbanbench.data.city import City
from urbanbench.errors import UserError
from urbanbench.plugin.resolve import Setup
from urbanbench.plugin.specs import Context
from urbanbench.training.loop import Report, Trainer, seed_everything
from urbanbench.training.model import Model
from urbanbench.training.trained import Trained, checked_embedding


def check_fit(setup: Setup, source: City, target: City) -> None:
    with torch.random.fork_rng(devices=[]):
        trained, frozen = (Model(setup, city).encoder for city in (source, target))
    if trained.views != frozen.views:
        raise UserError(
            f"Weights cannot move from the views of '{source.name}' ({', '.join(trained.views)}) "
            f"to those of '{target.name}' ({', '.join(frozen.views)}). Choose cities with the same views."
        )
    if trained.width != frozen.width:
        raise UserError(f"The width of '{setup.method.name}' depends on the city, so its weights cannot move.")


def transfer(setup: Setup, city: City, context: Context, report: Report, source: City) -> Trained:
    start = time.perf_counter()
    seed_everything(context.seed)
    trainer = Trainer(setup, source, context.device)
    at_home = trainer.fit(report)
    embedding = embed_frozen(trainer.model, Model(setup, city).to(context.device)).cpu().numpy()
    rows = min(len(city), len(source))
    if city.fingerprint != source.fingerprint and np.array_equal(embedding[:rows], at_home.embedding[:rows]):
        raise UserError(f"'{setup.method.name}' learns a vector for each region, and reads nothing of another city.")
    checked_embedding(embedding, city, f"The embedding of '{setup.method.name}'")
    return Trained(embedding, at_home.epoch, loss_weights=at_home.loss_weights, seconds=time.perf_counter() - start)


@torch.no_grad()
def embed_frozen(trained: Model, fresh: Model) -> torch.Tensor:
    """`fresh`'s embedding of its city, with `trained`'s weights.

    Cutting a weight down to a smaller city equals padding that city with zeros and masking the padded regions.
    A column that training never saw gets a weight of 0, which is where decay leaves a padded column's.
    """
    weights = trained.state_dict()
    for name, weight in fresh.state_dict().items():
        if name.startswith(("encoder.", "fusion.")):
            shared = tuple(slice(min(sizes)) for sizes in zip(weight.shape, weights[name].shape, strict=True))
            weight.zero_()[shared] = weights[name][shared]
    return fresh.eval()().embedding
