"""BiST without time: a forward branch, and a second one that corrects it from what regions share."""

import math

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from urbanbench import Array, City, JointFits, Method, Range, Supervised, hookimpl
from urbanbench.nn import Dropout, Linear, glorot
from urbanbench_plugins.adapters.supervised import Regressor, SupervisedSettings, fit_in_folds, signed_log, standardised
from urbanbench_plugins.methods.controls import counts_and_totals
from urbanbench_plugins.quoted import quotes

WIDTH, GRAPH_WIDTH, BLOCKS = 64, 10, 3
HALVINGS, WEIGHT_DECAY, LONGEST_GRADIENT = (30, 60, 80, 100), 1e-5, 5.0


class BiSTSettings(SupervisedSettings):
    rate: float = Field(2e-3, gt=0, description="Adam's first rate, halved at steps 30, 60, 80 and 100.")
    cores: int = Field(8, ge=1, description="Virtual cores through which regions share (c).")


def mlp(inputs: int, inner: int, outputs: int, dropout: float, fits: int) -> nn.Module:
    return nn.Sequential(Linear(inputs, inner, fits), nn.GELU(), Dropout(dropout), Linear(inner, outputs, fits))


class Residuals(nn.Module):
    def __init__(self, fits: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(mlp(WIDTH, 4 * WIDTH, WIDTH, 0.15, fits) for _ in range(BLOCKS))

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = x + block(x)
        return x


class BiST(Regressor):
    features: Tensor

    def __init__(self, city: City, tasks: int, training: Array, settings: BiSTSettings) -> None:
        super().__init__()
        fits, regions = training.shape
        features = standardised(signed_log(counts_and_totals(city)), training)
        self.register_buffer("features", torch.tensor(features, dtype=torch.get_default_dtype()))
        self.lift = Linear(features.shape[-1], WIDTH // 2, fits)
        self.nodes = glorot(regions + WIDTH // 2, fits, regions, WIDTH // 2)
        self.encode = Residuals(fits)
        self.base = Linear(WIDTH, tasks, fits)

        self.cores = nn.Parameter(torch.randn(fits, settings.cores, WIDTH))
        self.memberships = nn.Parameter(torch.randn(fits, WIDTH, regions))
        self.value = Linear(WIDTH, WIDTH, fits)
        self.separate = mlp(2 * WIDTH, 8 * WIDTH, WIDTH, 0.3, fits)
        self.norm_gain, self.norm_bias = (
            nn.Parameter(torch.ones(fits, 1, WIDTH)),
            nn.Parameter(torch.zeros(fits, 1, WIDTH)),
        )
        # The same start, but dropout masks of its own.
        self.encode_residual = Residuals(fits)
        self.encode_residual.load_state_dict(self.encode.state_dict())
        self.graph = nn.Parameter(torch.randn(fits, regions, GRAPH_WIDTH))
        self.spread, self.keep = nn.Parameter(torch.rand(fits, regions, 1)), nn.Parameter(torch.rand(fits, regions, 1))
        self.correct = mlp(WIDTH, 4 * WIDTH, tasks, 0.0, fits)
        self.rate = settings.rate
        self.optimiser = lambda: torch.optim.Adam(self.parameters(), self.rate, weight_decay=WEIGHT_DECAY, fused=True)

    def forward(self) -> Tensor:
        start = torch.cat([self.lift(self.features), self.nodes], -1)
        encoded = self.encode(start)

        affinity = self.cores @ self.memberships / math.sqrt(WIDTH)
        shared = affinity.softmax(1).mT @ (affinity.softmax(2) @ self.value(encoded))
        separated = encoded + self.separate(torch.cat([encoded - shared, shared], -1))
        # Batch normalisation, within each fit: every pass holds all the regions.
        normed = functional.layer_norm(separated.mT, separated.shape[1:2]).mT * self.norm_gain + self.norm_bias
        residual = self.encode_residual(start - normed)

        links = self.graph @ self.graph.mT
        links = (links - links.diagonal(dim1=1, dim2=2).diag_embed()).relu().softmax(-1)
        for _ in range(2):
            residual = self.keep.sigmoid() * residual
            residual = residual + links @ (self.spread.tanh() * residual)
        return (self.base(encoded) + self.correct(residual)).mT

    def penalty(self, errors: Tensor) -> Tensor:
        return errors.abs()

    def adjust(self, optimiser: torch.optim.Optimizer, step: int) -> None:
        optimiser.param_groups[0]["lr"] = self.rate / 2 ** sum(step >= halving for halving in HALVINGS)
        # Clipped fit by fit: one norm over the batch would tie the fits together.
        gradients = [weight.grad for weight in self.parameters() if weight.grad is not None]
        norms = torch.stack([gradient.norm(dim=(1, 2), keepdim=True) for gradient in gradients]).norm(dim=0)
        factors = LONGEST_GRADIENT / norms.clamp(min=LONGEST_GRADIENT)
        for gradient in gradients:
            gradient.mul_(factors)


def predict(fits: JointFits, settings: BiSTSettings) -> Array:
    return fit_in_folds(fits, settings, lambda training: BiST(fits.city, len(fits.tasks), training, settings))


@hookimpl
def urbanbench_adapter() -> list[Supervised]:
    summary = "BiST's network, trained on all tasks inside each fold"
    return [Supervised("two-branches", predict, settings=BiSTSettings, needs=["views"], summary=summary)]


@hookimpl
def urbanbench_method() -> list[Method]:
    return [
        Method(
            "bist-static",
            None,
            adapter="two-branches",
            search_space={"rate": Range(2e-4, 1e-2, log=True), "cores": Range(2, 32)},
            summary="Supervised. BiST, adapted: counts and flow totals replace its time series",
            citation="Ma, Wang, Wang, Zhou, Wang and Wang. BiST: A Lightweight and Efficient Bi-directional Model "
            "for Spatiotemporal Prediction. PVLDB 18, 2025.",
            published=quotes("bist"),
        )
    ]
