"""A training step of each recipe. The baseline is the same model in plain PyTorch, from tests/plain.py."""

from functools import partial

import pytest
import torch

from tests.helpers import ALL_RECIPES, RECIPES, setup_of
from tests.plain import Plain
from urbanbench.training.loop import Trainer

GPU = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")]
FORMS = [("plain", "cpu"), ("shipped", "cpu"), pytest.param("shipped", "cuda", marks=GPU)]


@pytest.mark.parametrize(("form", "device"), FORMS)
@pytest.mark.parametrize("name", RECIPES)
def test_step(benchmark, registry, data, name, form, device):
    benchmark.group = f"step: {name} on {data.city.name}"
    torch.manual_seed(0)
    trainer = Trainer(setup_of(registry, name), data.city, device)
    step = trainer.step
    if form == "plain":
        plain = Plain(name, trainer.model, data.city, dropout=0.1)
        step = partial(plain.step, plain.optimiser())
    # Reading the losses makes a GPU finish.
    losses = benchmark.pedantic(lambda: step()[1].cpu(), rounds=5, warmup_rounds=2)
    assert losses.isfinite().all()


@pytest.mark.parametrize("name", [*ALL_RECIPES[len(RECIPES) :], "prism+gradnorm", "prism+pcgrad", "prism+mgda"])
def test_step_without_a_plain_form(benchmark, registry, data, name):
    benchmark.group = f"step: others on {data.city.name}"
    torch.manual_seed(0)
    trainer = Trainer(setup_of(registry, name), data.city)
    assert benchmark.pedantic(trainer.step, rounds=5, warmup_rounds=2)[1].isfinite().all()
