"""UrbanMoE on tables: flows stand in for its satellite images, and land use for its texts."""

import math
from itertools import combinations

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from urbanbench import Array, City, JointFits, Method, Range, Supervised, hookimpl
from urbanbench.nn import Dropout, LayerNorm, Linear, affine, uniform
from urbanbench_plugins.adapters.supervised import Regressor, SupervisedSettings, fit_in_folds, signed_log, standardised
from urbanbench_plugins.quoted import quotes

POI_WIDTH, REGION_WIDTH, HIDDEN, WIDTH, HEAD_WIDTH = 32, 6, 64, 32, 16
SHARED_EXPERTS, PAIR_EXPERTS, OWN_EXPERTS = 4, 2, 8


class MoESettings(SupervisedSettings):
    rate: float = Field(1e-3, gt=0, description="AdamW's rate.")
    decay: float = Field(0.01, ge=0, description="AdamW's weight decay.")


def experts_of_tasks(tasks: int) -> Array:
    """tasks × experts marks of who may use whom."""
    users = [tuple(range(tasks))] * SHARED_EXPERTS + [*combinations(range(tasks), 2)] * PAIR_EXPERTS
    users += [(task,) for task in range(tasks)] * OWN_EXPERTS
    return np.array([[task in group for group in users] for task in range(tasks)])


class Branch(nn.Module):
    """Experts on [x, p, r], and one gate per task on [x, p]."""

    features: Tensor
    barred: Tensor

    def __init__(self, features: Array, tasks: int) -> None:
        super().__init__()
        fits, _, columns = features.shape
        usable = experts_of_tasks(tasks)
        experts, fan_in = usable.shape[1], columns + POI_WIDTH + REGION_WIDTH
        self.register_buffer("features", torch.tensor(features, dtype=torch.get_default_dtype()))
        self.register_buffer("barred", torch.tensor(~usable))
        # Every expert's first layer and skip, as one map. x needs no gradient, so its share is kept apart.
        outputs = experts * (HIDDEN + WIDTH)
        self.of_features = uniform(fan_in, fits, columns, outputs)
        self.of_learned = uniform(fan_in, fits, POI_WIDTH + REGION_WIDTH, outputs)
        self.bias = uniform(fan_in, fits, 1, outputs)
        self.second = Linear(HIDDEN, WIDTH, fits * experts)
        self.norm = LayerNorm(WIDTH, fits * experts)
        xavier = math.sqrt(2 / (columns + POI_WIDTH + usable[0].sum()))
        self.gate = nn.Parameter(xavier * torch.randn(fits, columns + POI_WIDTH, usable.size))
        self.gate_bias = nn.Parameter(torch.empty(fits, 1, usable.size).uniform_(-0.1, 0.1))

    def forward(self, poi: Tensor, regions: Tensor) -> Tensor:
        """fits × N × tasks × width."""
        first = affine(
            self.features, self.of_features, affine(torch.cat([poi, regions], -1), self.of_learned, self.bias)
        )
        hidden, skip = first.unflatten(-1, (-1, HIDDEN + WIDTH)).transpose(1, 2).split([HIDDEN, WIDTH], -1)
        experts = self.norm(self.second(functional.gelu(hidden.flatten(0, 1)))).view(skip.shape) + skip
        logits = affine(torch.cat([self.features, poi], -1), self.gate, self.gate_bias).unflatten(-1, self.barred.shape)
        return logits.masked_fill(self.barred, -math.inf).softmax(-1) @ experts.transpose(1, 2)


class UrbanMoE(Regressor):
    poi_shares: Tensor
    training_marks: Tensor

    def __init__(self, city: City, tasks: int, training: Array, settings: MoESettings) -> None:
        super().__init__()
        fits, trips, poi = len(training), city.required_trips(), city.views["poi"]
        shares = np.tile(poi / (np.abs(poi).sum(axis=1, keepdims=True) + 1e-6), (fits, 1, 1))
        self.register_buffer("poi_shares", torch.tensor(shares, dtype=torch.get_default_dtype()))
        self.register_buffer("training_marks", torch.tensor(training[..., None]))
        self.poi = Linear(poi.shape[1], POI_WIDTH, fits)
        self.regions = nn.Parameter(
            math.sqrt(2 / (len(city) + REGION_WIDTH)) * torch.randn(fits, len(city), REGION_WIDTH)
        )
        tables = (np.hstack([trips, trips.T]), city.views["landuse"])
        self.branches = nn.ModuleList(Branch(standardised(signed_log(table), training), tasks) for table in tables)
        copies = fits * tasks
        self.heads = nn.Sequential(
            Linear(2 * WIDTH, HEAD_WIDTH, copies), nn.ReLU(), Dropout(0.01), Linear(HEAD_WIDTH, 1, copies)
        )
        self.optimiser = lambda: torch.optim.AdamW(
            self.parameters(), settings.rate, weight_decay=settings.decay, fused=True
        )

    def forward(self) -> Tensor:
        # A region that training has not seen has no vector of its own.
        poi, regions = self.poi(self.poi_shares), self.regions * self.training_marks
        self.mixed = torch.cat([branch(poi, regions) for branch in self.branches], -1).transpose(1, 2)
        return self._read_out()

    def without_dropout(self) -> Tensor:
        # Only the heads have dropout, so the experts need not run again.
        return self.eval()._read_out()

    def _read_out(self) -> Tensor:
        return self.heads(self.mixed.flatten(0, 1)).view(self.mixed.shape[:3])


def predict(fits: JointFits, settings: MoESettings) -> Array:
    return fit_in_folds(fits, settings, lambda training: UrbanMoE(fits.city, len(fits.tasks), training, settings))


@hookimpl
def urbanbench_adapter() -> list[Supervised]:
    summary = "UrbanMoE's network, trained on all tasks inside each fold"
    return [Supervised("experts", predict, settings=MoESettings, needs=["poi", "landuse", "flow"], summary=summary)]


@hookimpl
def urbanbench_method() -> list[Method]:
    return [
        Method(
            "urbanmoe-tabular",
            None,
            adapter="experts",
            search_space={"rate": Range(1e-4, 1e-2, log=True), "decay": Range(1e-3, 1.0, log=True)},
            developed_on=["chi"],
            summary="Supervised. UrbanMoE, adapted: flows and land use replace its images and texts",
            citation="Liu, Liu, Zhang, Miao, Jiang, Li, Zhou and King. UrbanMoE: A Sparse Multi-Modal "
            "Mixture-of-Experts Framework for Multi-Task Urban Region Profiling. WWW 2026.",
            published=quotes("urbanmoe"),
        )
    ]
