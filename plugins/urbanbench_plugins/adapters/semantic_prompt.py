"""RE-SAT's second stage: a prompt made from the task's description and the frozen embedding."""

import math
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from urbanbench import Adapter, Array, Fits, Settings, Task, hookimpl
from urbanbench.evaluation.ridge import predict_each, standardise, tuned_ridge
from urbanbench_plugins.adapters.stopping import Patience, batches, validation_regions
from urbanbench_plugins.adapters.text import text_vector

BERT_WIDTH = 768


class PromptSettings(Settings):
    text: Literal["bert", "random"] = Field("bert", description="`random` is the control: noise for a text.")
    text_model: str = Field("google-bert/bert-base-uncased", description="A model's name, or its folder.")
    prompt_size: int = Field(144, ge=1, description="The size of E', T' and the prompt.")
    prompt_rate: float = Field(1e-3, gt=0, description="Adam's rate.")
    prompt_steps: int = Field(300, ge=0, description="The most steps that a fit may take.")
    patience: int = Field(30, ge=1, description="Steps without a better validation error before a fit stops.")
    validation_share: float = Field(0.2, ge=0, le=0.5, description="With 0, every fit takes all the steps.")


def describe_task(task: Task, settings: PromptSettings) -> Array | None:
    return text_vector(task.description or task.name, settings.text_model) if settings.text == "bert" else None


class Prompts(nn.Module):
    """One model for each fit, all from the same start. The head starts at 0, and corrects a ridge fit."""

    def __init__(self, fits: int, features: int, text: Tensor, size: int, seed: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)

        def drawn(inputs: int, *shape: int) -> Tensor:
            return torch.empty(shape).uniform_(-1, 1, generator=generator) / math.sqrt(inputs)

        def copies(start: Tensor) -> nn.Parameter:
            return nn.Parameter(start.repeat(fits, 1, 1))

        self.embedding_map = copies(drawn(features, features, size))
        # T is constant, so Adam moves every row of W_T alike, up to T's sign: one row stands for them all.
        self.text_reach = float(text.abs().sum())
        self.text_map = copies(text @ drawn(len(text), len(text), size) / self.text_reach)
        self.scorer = copies(drawn(size, size, 1))
        self.norm_gain, self.norm_bias = copies(torch.ones(size, 1)), copies(torch.zeros(size, 1))
        self.prompt_map, self.prompt_bias = copies(drawn(size, size, size)), copies(drawn(size, 1, size))
        self.prompt_head = copies(torch.zeros(size, 1))
        self.embedding_head = copies(torch.zeros(features, 1))
        self.head_bias = copies(torch.zeros(1, 1))

    def forward(self, embedding: Tensor) -> Tensor:
        embedding = embedding.expand(len(self.scorer), -1, -1)
        regions = embedding @ self.embedding_map
        text = self.text_reach * self.text_map
        alpha = ((regions + text).tanh_() @ self.scorer).softmax(1)
        normed = functional.layer_norm(torch.baddbmm(regions, alpha, text), regions.shape[-1:])
        # The head reads S = Linear(LN(.)) along one direction, so S itself is never formed.
        direction = self.prompt_map @ self.prompt_head
        constant = self.norm_bias.mT @ direction + self.prompt_bias @ self.prompt_head + self.head_bias
        return (normed @ (self.norm_gain * direction) + embedding @ self.embedding_head + constant).squeeze(-1)


class Descent:
    """Adam on a batch of fits, on labels standardised over each fit's training regions."""

    def __init__(self, fits: Fits, labels: Array, text: Array, settings: PromptSettings) -> None:
        self.device = fits.device
        self.ridge = predict_each(tuned_ridge, fits.embedding, labels)
        deviation = np.nanstd(labels, axis=1, keepdims=True)
        self.scale = np.where(deviation > 0, deviation, 1)
        self.embedding = self.tensor(standardise(fits.embedding)[0])
        self.targets, self.shares = self.goal(labels)
        features = self.embedding.shape[1]
        self.model = Prompts(len(labels), features, self.tensor(text).cpu(), settings.prompt_size, fits.seed)
        self.optimiser = torch.optim.Adam(self.model.to(self.device).parameters(), settings.prompt_rate, fused=True)
        self.corrections = self.model(self.embedding)

    def tensor(self, values: Array) -> Tensor:
        return torch.tensor(values, dtype=torch.get_default_dtype(), device=self.device)

    def goal(self, labels: Array) -> tuple[Tensor, Tensor]:
        """What ridge leaves to explain, and each region's share of the mean error."""
        known = ~np.isnan(labels)
        residuals = np.nan_to_num((labels - self.ridge) / self.scale)
        return self.tensor(residuals), self.tensor(known / known.sum(axis=1, keepdims=True))

    def errors(self, targets: Tensor, shares: Tensor) -> Tensor:
        return (shares * (self.corrections - targets) ** 2).sum(1)

    def step(self) -> None:
        self.optimiser.zero_grad()
        self.errors(self.targets, self.shares).sum().backward()
        self.optimiser.step()
        self.corrections = self.model(self.embedding)

    def predictions(self) -> Array:
        return self.ridge + self.scale * self.corrections.detach().cpu().numpy()


def best_steps(fits: Fits, labels: Array, text: Array, settings: PromptSettings) -> Array:
    """For each fit, the step with the lowest error on a share of its own training regions."""
    if not settings.validation_share:
        return np.full(len(labels), settings.prompt_steps)
    validating = validation_regions(~np.isnan(labels), settings.validation_share, fits.seed)
    descent = Descent(fits, np.where(validating, np.nan, labels), text, settings)
    goal = descent.goal(np.where(validating, labels, np.nan))
    patience = Patience(len(labels), settings.patience)
    for step in range(settings.prompt_steps + 1):
        patience.improved(step, descent.errors(*goal).detach().cpu().numpy())
        if not patience.going(step + 1).any():
            break
        descent.step()
    return patience.best


def predict(fits: Fits, settings: PromptSettings) -> Array:
    text = fits.resource
    if text is None:
        text = np.random.default_rng(fits.seed).standard_normal(BERT_WIDTH) / 2  # About as long as BERT's.
    found = []
    for labels in batches(fits.labels):
        steps = best_steps(fits, labels, text, settings)
        # Trained again on all the training regions: the probe that it is compared with has them all too.
        descent = Descent(fits, labels, text, settings)
        predictions = descent.predictions()
        for step in range(1, steps.max() + 1):
            descent.step()
            predictions[steps == step] = descent.predictions()[steps == step]
        found.append(predictions)
    return np.concatenate(found)


@hookimpl
def urbanbench_adapter() -> list[Adapter]:
    return [
        Adapter(
            "semantic-prompt",
            predict,
            settings=PromptSettings,
            prepare=describe_task,
            summary="RE-SAT's: a prompt from BERT's reading of the task",
            ablations={"with random prompts": "prefix-prompt", "with random text": {"text": "random"}},
        )
    ]
