"""These need an NVIDIA GPU, and skip without one."""

import pytest
import torch
from torch.testing import assert_close

import urbanbench
from tests.helpers import RECIPES, precision, setup_of, small, stable
from urbanbench.training.loop import Trainer

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")]


@pytest.mark.parametrize("name", RECIPES)
def test_steps_agree_with_the_cpu(registry, demo, name):
    steps = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        with precision(torch.float64):
            trainer = Trainer(setup_of(registry, name, small(name, dropout=0)), demo.city, device)
        steps.append([trainer.step() for _ in range(3)])
    assert_close(*steps, rtol=1e-6, atol=1e-7, check_device=False)


@pytest.mark.parametrize("name", RECIPES)
def test_a_step_never_waits_for_the_gpu(registry, demo, name):
    trainer = Trainer(setup_of(registry, name, small(name)), demo.city, "cuda")
    trainer.step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        _, losses = trainer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses.isfinite().all()


def test_a_seed_gives_the_same_records_when_runs_share_the_card(tmp_path):
    options = {"tasks": "crime", "seeds": 2, "settings": small(*RECIPES) | {"resat.text": "random"}}
    alone, sharing = (
        urbanbench.run(RECIPES, "demo:41", jobs=jobs, out=tmp_path / str(jobs), **options) for jobs in (1, 3)
    )
    assert {(record.device, record.error) for record in alone.records} == {("cuda", None)}
    assert stable(alone.records) == stable(sharing.records)
