"""The shipped modules against numbers from HAFusion's own code."""

import re

import numpy as np
import pytest
import torch

from tests.helpers import ROOT, precision, setup_of
from urbanbench import City
from urbanbench.training.model import Model

ORACLE = dict(np.load(ROOT / "tests/data/hafusion_tiny.npz"))
SIZES = {"heads": 3, "intra_blocks": 2, "inter_layers": 2, "region_blocks": 2, "inner": 20, "channels": 3}
SIZES |= {"projection": 6, "memory": 7, "size": 8, "lift_mobility": False}

RENAMES = [
    (r"encoder\.lifts\.0\.0", "lift.poi"),
    (r"encoder\.lifts\.1\.0", "lift.landuse"),
    (r"encoder\.intra", "intra.{view}"),
    (r"encoder\.inter\.(key|value)s\.(\d)", r"inter.\2.\1.w"),
    (r"encoder\.(inter\.mlp|mix)", r"\1"),
    (r"fusion\.join\.sides", "view.{side}"),
    (r"fusion\.join", "view"),
    (r"fusion\.regions", "region"),
    (r"fusion\.output", "output.mlp"),
    (r"losses\.flow", "head"),
    (r"losses\.similarity\.heads", "head.{view}"),
    (r"\.2\.(first|second|third)", r".mlp.\1"),
    *[(name, str(index)) for index, name in enumerate(["first", "second", "third"])],
    (r"(qkv|expand|contract)$", r"\1.w"),
    (r"_bias$", ".b"),
    (r"attention\.", ""),
    (r"feed_forward\.expand", "ff0"),
    (r"feed_forward\.contract", "ff1"),
    ("attention_norm", "ln0"),
    ("output_norm", "ln1"),
    (r"summary\.slope", "channel.w"),
    (r"summary\.offset", "channel.b"),
    (r"summary\.output", "summary"),
    (r"\.(w)eight$|\.(b)ias$", r".\1\2"),
]


def oracle_weight(name, like, unused):
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)

    def take(**fields):
        key = "weight." + name.format(**fields)
        unused.remove(key)
        if key.endswith("ff0.w"):
            unused.remove(bias := key[:-1] + "b")
            return np.vstack([ORACLE[key].T, ORACLE[bias]])
        return np.atleast_2d(ORACLE[key] if key.endswith(("qkv.w", "ff1.w")) else ORACLE[key].T)

    if "{side}" in name:
        values = np.hstack([take(side="left"), take(side="right")])
    elif "{view}" in name:
        values = np.stack([take(view=view) for view in ["poi", "landuse", "mobility"][: len(like)]])
    else:
        values = take()
    return torch.tensor(values).reshape(like.shape)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-8), (torch.float32, 2e-5)])
def test_values_losses_and_gradient(registry, dtype, tolerance, engine):
    views = {name: ORACLE[f"input.{name}"] for name in ("poi", "landuse", "mobility", "flow")}
    setup = setup_of(registry, "hafusion", {f"hafusion.{key}": value for key, value in SIZES.items()})
    with precision(dtype):
        model = Model(setup, City("tiny", range(12), views)).eval()
    unused = {key for key in ORACLE if key.startswith("weight.")}
    model.load_state_dict({name: oracle_weight(name, like, unused) for name, like in model.state_dict().items()})
    assert not unused

    within = []
    model.encoder.intra.register_forward_hook(lambda module, inputs, output: within.extend(output))
    mobility = model.encoder.input2.requires_grad_()
    result = model()
    losses = model.objective(result).losses
    losses.sum().backward()

    found = {
        **{f"intra.{name}": values for name, values in zip(model.encoder.views, within, strict=True)},
        "mixed": torch.stack(list(result.views.values())),
        "view_weights": result.extras["view_weights"],
        "embedding": result.embedding,
        "losses": losses,
        "grad.input.mobility": mobility.grad,
    }
    assert {f"expected.{name}" for name in found} == {key for key in ORACLE if key.startswith("expected.")}
    for name, values in found.items():
        expected = ORACLE[f"expected.{name}"]
        size = np.abs(expected) if name == "losses" else np.abs(expected).max()
        # In float64 the bound is absolute too.
        bound = tolerance * (np.minimum(size, 1) if dtype == torch.float64 else size)
        assert values.dtype == dtype
        assert (np.abs(values.detach().numpy() - expected) <= bound).all(), name


@pytest.mark.parametrize(("city", "expected"), [("nyc", 12_228_168), ("chi", 2_456_416), ("sf", 11_786_173)])
def test_parameter_counts(registry, real_cities, city, expected):
    model = Model(setup_of(registry, "hafusion", city=city), real_cities[city].city)
    assert sum(weight.numel() for weight in model.parameters()) == expected
