"""ReCP: autoencoders of POIs and of flows, trained by contrast within each view and prediction across them."""

import math
from itertools import pairwise

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from urbanbench import (
    Array,
    City,
    Encoder,
    Forward,
    Loss,
    Method,
    Part,
    Range,
    Recipe,
    Settings,
    Shape,
    Trace,
    TrainingSettings,
    UserError,
    hookimpl,
)
from urbanbench.nn import Linear
from urbanbench_plugins.parts.flow_losses import shares
from urbanbench_plugins.quoted import quotes

VIEWS = ("poi", "trips")
NEEDS = ("poi", "flow")
HIDDEN = 128
FLOW_COPIES, FLOW_NOISE = 4, 1e-4
SMALLEST_PROBABILITY = 2.2e-16


def network(*widths: int) -> nn.Sequential:
    """Every layer, the last included, is Linear, BatchNorm, ReLU."""
    return nn.Sequential(*(step for i, o in pairwise(widths) for step in (Linear(i, o), nn.BatchNorm1d(o), nn.ReLU())))


def inputs(city: City) -> dict[str, Array]:
    trips = city.required_trips()
    return {"poi": city.views["poi"], "outflow": shares(trips, 1), "inflow": shares(trips.T, 1)}


def augmented_counts(counts: Array, rate: float, generator: np.random.Generator) -> Array:
    """Three copies, in which each POI is doubled, deleted or given a random kind with probability `rate`."""
    inserted, deleted, replaced = generator.binomial(counts, rate, (3, *counts.shape))
    emptied = np.flatnonzero((deleted == counts).all(axis=1) & counts.any(axis=1))
    deleted[emptied, counts[emptied].argmax(axis=1)] -= 1
    kinds = generator.multinomial(replaced.sum(axis=1), np.full(counts.shape[1], 1 / counts.shape[1]))
    return np.stack([counts + inserted, counts - deleted, counts - replaced + kinds])


class AutoencoderSettings(Settings):
    width: int = Field(48, ge=1, description="Each view's size; the embedding has twice as many.")
    augmentation: float = Field(0.1, ge=0, le=1, description="The share of POIs that each augmented copy changes.")


class Autoencoders(Encoder):
    poi: Tensor
    outflow: Tensor
    inflow: Tensor

    def __init__(self, city: City, settings: AutoencoderSettings) -> None:
        super().__init__()
        if city.views["poi"].min() < 0:
            raise UserError("it needs POI counts, and the view 'poi' has negative values.")
        self.views, self.width, self.rate = VIEWS, settings.width, settings.augmentation
        self.encoders = nn.ModuleDict()
        for name, values in inputs(city).items():
            self.constant(name, values)
            self.encoders[name] = network(values.shape[1], HIDDEN, HIDDEN, settings.width)
        self.counts = city.views["poi"].round().astype(np.int64)
        self.generator = np.random.default_rng(int(torch.randint(2**62, ())))

    def forward(self, trace: Trace) -> Tensor:
        codes = {name: encode(getattr(self, name)) for name, encode in self.encoders.items()}
        views = torch.stack([codes["poi"], (codes["outflow"] + codes["inflow"]) / 2])
        trace.extras |= {f"code.{name}": code for name, code in codes.items()}
        if self.training:
            copies = torch.tensor(augmented_counts(self.counts, self.rate, self.generator)).to(self.poi)
            trace.extras["copies.poi"] = torch.stack([self.encoders["poi"](copy) for copy in copies])
            noisy = [(self._noisy("outflow") + self._noisy("inflow")) / 2 for _ in range(FLOW_COPIES)]
            trace.extras["copies.trips"] = torch.stack(noisy)
        return views

    def _noisy(self, name: str) -> Tensor:
        clean = getattr(self, name)
        noisy = clean.add(torch.randn_like(clean), alpha=FLOW_NOISE)
        return self.encoders[name](torch.where(noisy < 0, clean, noisy))


def contrast(codes: Tensor, copies: Tensor, temperature: float) -> Tensor:
    """A region's augmented copies should score above every other region, by plain dot products."""
    positives = (copies * codes).sum(-1).T / temperature
    negatives = (codes @ codes.T / temperature).fill_diagonal_(-math.inf)
    return -torch.cat([positives, negatives], 1).log_softmax(1)[:, : len(copies)].mean()


def information_gap(first: Tensor, second: Tensor, alpha: float) -> Tensor:
    """Minus the mutual information and alpha times both entropies, plus the most that those can reach.

    That constant changes no gradient, and keeps the loss positive for the balancers that need it to be.
    """
    joint = first.softmax(1).T @ second.softmax(1)
    joint = (joint + joint.T) / (2 * joint.sum())
    log_marginal = joint.sum(1).clamp(min=SMALLEST_PROBABILITY).log()
    joint = joint.clamp(min=SMALLEST_PROBABILITY)
    information = (joint * (joint.log() - (alpha + 1) * (log_marginal[:, None] + log_marginal))).sum()
    return (2 * alpha + 1) * math.log(len(joint)) - information


class ContrastSettings(Settings):
    poi_weight: float = Field(1e-4, ge=0, description="Scales down every term of the POI side (mu).")
    temperature: float = Field(0.08, gt=0, description="The contrast's temperature (tau).")
    entropy_weight: float = Field(9.0, ge=0, description="The weight of the two views' entropies (alpha).")
    predict_from: int = Field(50, ge=0, description="The epoch from which each view predicts the other.")


class ContrastivePrediction(Loss):
    terms = ("information", "reconstruction", "contrast", "prediction")

    def __init__(self, city: City, settings: ContrastSettings, shape: Shape) -> None:
        super().__init__()
        shape.require(VIEWS)
        self.settings, width = settings, shape.width
        self.decoders = nn.ModuleDict()
        for name, values in inputs(city).items():
            self.constant(name, values)
            self.decoders[name] = network(width, HIDDEN, HIDDEN, values.shape[1])
        widths = (width, width, 2 * width, width, 2 * width, width, width)
        self.predictors = nn.ModuleDict({view: network(*widths) for view in VIEWS})

    def forward(self, result: Forward) -> dict[str, Tensor]:
        settings, views = self.settings, result.views

        def weighted(losses: dict[str, Tensor]) -> Tensor:
            return torch.stack(
                [loss * (settings.poi_weight if name == "poi" else 1) for name, loss in losses.items()]
            ).sum()

        rebuilt = {name: decode(result.extras[f"code.{name}"]) for name, decode in self.decoders.items()}
        # Nothing is augmented in evaluation, where a region is its own copy.
        copies = {view: result.extras.get(f"copies.{view}", views[view][None]) for view in VIEWS}
        predicted = {
            view: functional.mse_loss(self.predictors[view](views[view]), views[other])
            for view, other in (VIEWS, VIEWS[::-1])
        }
        return {
            "information": information_gap(views["poi"], views["trips"], settings.entropy_weight),
            "reconstruction": weighted(
                {name: functional.mse_loss(rebuilt[name], getattr(self, name)) for name in rebuilt}
            ),
            "contrast": weighted({view: contrast(views[view], copies[view], settings.temperature) for view in VIEWS}),
            # Every checkpoint is judged on the whole objective, or an early one would always win.
            "prediction": weighted(predicted) * (result.step >= settings.predict_from or not self.training),
        }


class ReCPSettings(TrainingSettings):
    rate_decay: float = Field(0.3, gt=0, le=1, description="What the learning rate is multiplied by.")
    decay_every: int = Field(100, ge=1, description="The epochs between those multiplications.")


def stepped_rate(epoch: int, settings: ReCPSettings) -> float:
    return settings.learning_rate * settings.rate_decay ** (epoch // settings.decay_every)


@hookimpl
def urbanbench_encoder() -> list[Part]:
    summary = "ReCP's encoder: networks for POIs, out-flow and in-flow, with augmented copies"
    return [Part("autoencoders", Autoencoders, settings=AutoencoderSettings, needs=NEEDS, summary=summary)]


@hookimpl
def urbanbench_loss() -> list[Part]:
    summary = "ReCP's: reconstruction, contrast, and prediction across views"
    return [Part("recp-losses", ContrastivePrediction, settings=ContrastSettings, needs=NEEDS, summary=summary)]


@hookimpl
def urbanbench_method() -> list[Method]:
    return [
        Method(
            "recp",
            Recipe("autoencoders", "side-by-side", {"views": "recp-losses"}, schedule=stepped_rate),
            settings=ReCPSettings,
            defaults={"epochs": 1000, "learning_rate": 0.01, "weight_decay": 1e-6},
            search_space={
                "learning_rate": Range(1e-3, 3e-2, log=True),
                "poi_weight": Range(1e-5, 1e-1, log=True),
                "temperature": Range(0.02, 1.0, log=True),
                "entropy_weight": Range(1.0, 20.0),
            },
            summary="Contrast within POIs and within flows, and prediction between them",
            citation="Urban Region Embedding via Multi-View Contrastive Prediction. AAAI 2024.",
            published=quotes("recp"),
        )
    ]
