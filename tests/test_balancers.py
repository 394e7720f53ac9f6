"""The gradient balancers against hand-worked values and torchjd."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torchjd import aggregation

from tests.helpers import setup_of, small
from urbanbench import Objective, Settings
from urbanbench.training.loop import Trainer
from urbanbench_plugins.parts.gradient_balancers import MGDA, GradNorm, GradNormSettings, MGDASettings, PCGrad


def gradients(balancer, jacobian, regulariser=0.0):
    """The shared and the heads' gradients, for linear losses with these gradients."""
    jacobian = torch.as_tensor(jacobian, dtype=torch.float64)
    first, rest = (torch.zeros(size, dtype=torch.float64, requires_grad=True) for size in (1, jacobian.shape[1] - 1))
    heads = torch.zeros(len(jacobian), dtype=torch.float64, requires_grad=True)
    losses = jacobian @ torch.cat([first, rest]) + 7 * heads + 1
    balancer.backward(Objective(losses, regulariser * first.sum(), [first, rest], [heads]))
    return torch.cat([first.grad, rest.grad]), heads.grad


def mgda(count, normalisation):
    return MGDA(range(count), MGDASettings(normalisation=normalisation))


@pytest.mark.parametrize(
    ("balancer", "expected"), [(PCGrad("ab", Settings()), [0.5, 1.5]), (mgda(2, "none"), [0.2, 0.4])]
)
def test_hand_worked_combinations(balancer, expected):
    shared, heads = gradients(balancer, [[1, 0], [-1, 1]])
    assert shared.tolist() == pytest.approx(expected)
    assert heads.tolist() == [7, 7]
    assert gradients(balancer, [[1, 0], [-1, 1]], regulariser=3)[0].tolist() == pytest.approx(
        [expected[0] + 3, expected[1]]
    )


def test_mgda_normalises_and_passes_over_a_zero_gradient():
    assert gradients(mgda(3, "l2"), [[1000, 0], [0, 0], [0, 0.001]])[0].tolist() == pytest.approx([0.5, 0.5])
    assert gradients(mgda(2, "l2"), [[0, 0], [0, 0]])[0].tolist() == [0, 0]


@given(count=st.integers(2, 5), seed=st.integers(0, 999))
def test_pcgrad_and_mgda_equal_torchjd(count, seed):
    jacobian = torch.tensor(np.random.default_rng(seed).normal(size=(count, 6)))
    assert_close(gradients(mgda(count, "none"), jacobian)[0], aggregation.MGDA()(jacobian), rtol=1e-6, atol=1e-6)
    torch.manual_seed(seed)
    found = gradients(PCGrad(range(count), Settings()), jacobian)[0]
    torch.manual_seed(seed)
    assert_close(found, aggregation.PCGrad()(jacobian), rtol=1e-5, atol=1e-5)


def test_gradnorm_takes_the_hand_worked_step_and_leaks_no_gradient():
    balancer = GradNorm("ab", GradNormSettings())
    balancer.optimiser = torch.optim.SGD([balancer.shares], 0.025)
    early, last = torch.zeros(2, 2, requires_grad=True), torch.zeros(2, 2, requires_grad=True)
    losses = torch.stack([4 * last[0, 0] + 100 * early[0, 0] + 3, last[1, 1] + 50])
    balancer.backward(Objective(losses, torch.zeros(()), [early, last], []))
    assert last.grad.tolist() == [[4, 0], [0, 1]]
    assert balancer.shares.grad.tolist() == [4, -1]
    assert balancer.weights().tolist() == pytest.approx([0.9351, 1.0649], abs=1e-4)


def test_gradnorm_favours_the_loss_that_falls_more_slowly():
    balancer = GradNorm("ab", GradNormSettings())
    for losses in ([8.0, 8.0], [2.0, 7.0]):
        balancer.rebalance(torch.ones(2), torch.tensor(losses))
    assert balancer.shares[1] > 1 > balancer.shares[0]


@pytest.mark.parametrize("balancer", ["uncertainty", "gradnorm", "pcgrad", "mgda"])
@pytest.mark.parametrize(
    "method", ["hafusion", "prism", "resat", "mvure-landuse", "mgfn-single", "hrep", "recp", "line", "gae"]
)
def test_shared_weights_move_under_every_balancer(registry, demo, method, balancer):
    sizes = small(method) if method in ("hafusion", "prism", "resat") else {}
    torch.manual_seed(0)
    trainer = Trainer(setup_of(registry, f"{method}+{balancer}", sizes | {f"{method}.weight_decay": 0}), demo.city)
    before = [weight.clone() for weight in trainer.model.encoder.parameters()]
    for _ in range(2):
        _, losses = trainer.step()
    moved = [not torch.equal(old, new) for old, new in zip(before, trainer.model.encoder.parameters(), strict=True)]
    assert losses.isfinite().all()
    assert np.mean(moved) > 0.9
