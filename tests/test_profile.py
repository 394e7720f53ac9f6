import json

import torch
from torch.nn import functional

import urbanbench
from tests.helpers import PLUGINS, setup_of, small
from urbanbench.execution.measure import step_flops
from urbanbench.training.loop import Trainer

SIZES = {"width": 48, "inner": 100, "size": 12, "intra_blocks": 2, "inter_layers": 1, "region_blocks": 1}
SIZES |= {"channels": 2, "memory": 5, "projection": 6}


def test_flops_equal_a_hand_count(registry, demo, engine):
    n, w, inner, d, c, m, projection = 41, 48, 100, 12, 2, 5, 6
    block = n * (4 * w * w + (2 * w + 1) * inner) + 2 * n * n * w

    def mlp(outputs):
        return n * (2 * w * w + 4 * w * w + 2 * w * outputs)

    # The first two maps of this MLP, and the value map before it, are multiplied together first.
    inter = 3 * n * w * m + m * w * 2 * w + (m + 1) * 4 * w * w + 3 * n * (m * 2 * w + 2 * w * w)
    encoder = 3 * (2 * (block + n * c * w) + mlp(w)) + inter
    fusion = 2 * n * (projection + 3 * w) + block + mlp(w) + mlp(d)
    losses = 4 * n * d * d + 3 * n * n * d
    lifts = n * (20 + 8 + n) * w
    # Each product has two more behind it for its gradients; a lift has one, since data needs none.
    expected = 2 * (3 * (encoder + fusion + losses) + 2 * lifts)

    setup = setup_of(registry, "hafusion", {f"hafusion.{key}": value for key, value in SIZES.items()})
    # What is left is the channel series: two products with 2 to 25 terms, in each of 2 blocks and 3 views.
    series = (step_flops(Trainer(setup, demo.city)) - expected) / (2 * 3 * 2 * 3 * n * c)
    assert series == int(series)
    assert 2 * 2 <= series <= 2 * 25


def test_a_backward_pass_for_each_loss_is_counted(registry, demo):
    plain, projected = (
        step_flops(Trainer(setup_of(registry, name, small(name)), demo.city))
        for name in ("hafusion", "hafusion+pcgrad")
    )
    assert 2 < projected / plain < 7 / 3 + 0.1


def test_a_plugins_fused_attention_is_counted():
    class Attending:
        def gradients(self):
            x = torch.ones(1, 2, 10, 8, requires_grad=True)
            functional.scaled_dot_product_attention(x, x, x).sum().backward()

    assert step_flops(Attending()) == 2 * 3 * 2 * (2 * 10 * 10 * 8)


def test_profile_records_recipes_functions_and_failures(tmp_path, registry, demo):
    options = {"steps": 2, "settings": small("prism"), "plugins": PLUGINS / "unruly.py", "out": tmp_path}
    profiles = urbanbench.profile("prism,raw+ridge-sqrt,greedy", "demo:41", **options)
    prism, raw, greedy = profiles.records
    model = Trainer(setup_of(registry, "prism", small("prism")), demo.city).model
    assert prism.parameters == sum(weight.numel() for weight in model.parameters())
    assert prism.training_seconds == 35 * prism.step_seconds
    assert min(prism.step_flops, prism.adapter_seconds, prism.peak_bytes, raw.adapter_seconds) > 0
    assert (raw.adapter, raw.step_flops) == ("ridge-sqrt", None)
    assert profiles.failures == [greedy]
    assert f"{prism.parameters:,}" in profiles.markdown()
    assert "Out of memory" in profiles.markdown()
    assert len(profiles.csv().splitlines()) == 4
    assert {json.loads(path.read_text())["method"] for path in tmp_path.glob("profiles/*")} == {
        "prism",
        "raw",
        "greedy",
    }
