"""Single parts against hand-worked values."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from torch.testing import assert_close

from urbanbench import City, Settings, Shape, Trace
from urbanbench import adam as optimisers
from urbanbench.nn import Attention, Dropout, FeedForward, affine, engines
from urbanbench_plugins.parts.channel_summary import tilted_means
from urbanbench_plugins.parts.fusions import Router, RouterSettings
from urbanbench_plugins.parts.similarity_losses import PIDError, PIDSettings, similarity_target
from urbanbench_plugins.parts.spatial_transformer import proximity
from urbanbench_plugins.parts.weighting import LearnedWeights, Uncertainty, UncertaintySettings


def test_uncertainty_weighting():
    balancer = Uncertainty(["a", "b"], UncertaintySettings())
    total = balancer.total(torch.tensor([2.0, 8.0]))
    total.backward()
    assert total == 5
    assert balancer.log_variances.grad.tolist() == [-0.5, -3.5]
    assert balancer.total(torch.tensor([-1.0, 8.0])).isnan()


def test_uncertainty_can_start_at_the_first_losses_and_is_clamped():
    balancer = Uncertainty(["a", "b"], UncertaintySettings(start="first-loss"))
    balancer.total(torch.tensor([math.e, 0.0]))
    balancer.total(torch.tensor([5.0, 5.0]))
    assert balancer.log_variances.tolist() == pytest.approx([1, -10])


def test_learned_weights_start_equal_and_favour_the_smaller_loss():
    balancer = LearnedWeights(["a", "b"], Settings())
    total = balancer.total(torch.tensor([2.0, 8.0]))
    total.backward()
    assert total == 5
    assert balancer.logits.grad.tolist() == [-1.5, 1.5]


def test_pid_terms_advance_in_training_only():
    pid = PIDError(City("one", ["a"], {"poi": [[1.0]]}), PIDSettings(), Shape(("poi",), 1, 1))

    def penalty(error):
        return pid.penalty(torch.full((1, 1, 1), error)).item()

    assert penalty(2.0) == pytest.approx(4 + 0.01 * 4)
    second = 1 + 0.01 * 2.8**2 + 0.1 * 1
    pid.eval()
    assert [penalty(1.0), penalty(1.0)] == pytest.approx([second, second])
    pid.train()
    assert penalty(1.0) == pytest.approx(second)
    assert penalty(3.0) == pytest.approx(9 + 0.01 * 5.52**2 + 0.1 * 4)


def test_a_published_similarity_replaces_the_cosine():
    views = {"poi": [[3.0, 4.0], [1.0, 0.0], [0.0, 0.0]]}
    cosines = [[1, 0.6, 0], [0.6, 1, 0], [0, 0, 0]]
    np.testing.assert_allclose(similarity_target(City("c", "abc", views), "poi"), cosines)
    published = City("c", "abc", views, extras={"poi_similarity": np.eye(3)})
    np.testing.assert_array_equal(similarity_target(published, "poi"), np.eye(3))


def test_the_router_keeps_the_top_views():
    router = Router(RouterSettings(temperature=2), Shape(("a", "b", "c"), 1))
    router.gate = torch.nn.Identity()
    trace = Trace(0)
    fused = router(torch.tensor([0, -5, 2 * math.log(3)]).view(3, 1, 1), trace)
    assert_close(trace.extras["routing"], torch.tensor([[0.25, 0, 0.75]]))
    assert fused.item() == pytest.approx(1.5 * math.log(3))
    assert trace.regularisers["routing_entropy"].item() == pytest.approx(0.01 * 0.562335)


def test_proximity():
    # The three distances are 1, 3 and 2, with variance 2/3.
    distances = np.array([[0.0, 1, 3], [1, 0, 2], [3, 2, 0]])
    near = math.exp(-1.5)
    np.testing.assert_allclose(proximity(distances, 1, 0.1), [[0, near, 0], [near, 0, 0], [0, 0, 0]])


@given(reach=st.floats(0, 40), sharpness=st.floats(0, 20), dtype=st.sampled_from([torch.float32, torch.float64]))
def test_the_channel_series_equals_the_softmax_in_and_out_of_its_range(reach, sharpness, dtype):
    torch.manual_seed(0)
    attention = ((sharpness * torch.randn(2, 9, 9, dtype=torch.float64)).softmax(-1) / 0.9).requires_grad_()
    slope = (torch.linspace(-1, 1, 6, dtype=torch.float64).view(2, 1, 3) * reach).requires_grad_()
    upstream = torch.randn(2, 9, 3, dtype=torch.float64)
    exact = torch.einsum("vijc,vij->vic", (attention.unsqueeze(-1) * slope.unsqueeze(1)).softmax(2), attention)
    found = tilted_means(attention.to(dtype), slope.to(dtype)).double()
    tolerance = 200 * torch.finfo(dtype).eps
    assert_close(found, exact, rtol=tolerance, atol=tolerance)
    gradients = [torch.autograd.grad(values, [attention, slope], upstream) for values in (found, exact)]
    assert_close(*gradients, rtol=tolerance, atol=tolerance * max(1, gradients[1][0].abs().max()))


def test_dropout_has_its_rate_and_keeps_the_mean():
    torch.manual_seed(0)
    drop, ones = Dropout(0.1), torch.ones(999, 1001)
    first, second = drop(ones), drop(ones)
    assert (first == 0).float().mean() == pytest.approx(0.1, abs=1e-3)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.01, abs=4e-4)
    assert first.mean() == pytest.approx(1, abs=2e-3)
    assert drop.eval()(ones) is ones


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_each_place_independently(rate):
    torch.manual_seed(0)
    drop, draws = Dropout(rate), 4000
    patterns = [int((drop(torch.ones(3)) == 0).double() @ torch.tensor([1.0, 2, 4]).double()) for _ in range(draws)]
    expected = [draws * rate ** pattern.bit_count() * (1 - rate) ** (3 - pattern.bit_count()) for pattern in range(8)]
    assert chisquare(np.bincount(patterns, minlength=8), expected).pvalue > 0.001


def record_masks(drop):
    masks, thin = [], drop.thin_
    drop.thin_ = lambda x: masks.append(thin(torch.ones_like(x))) or x.mul_(masks[-1])
    return masks


def assert_same_with_gradients(found, expected, inputs):
    assert_close(found, expected)
    upstream = torch.randn_like(found)
    assert_close(*(torch.autograd.grad(values, inputs, upstream) for values in (found, expected)))


def test_the_feed_forward_kernel_is_the_plain_form_with_dropout_on(engine):
    torch.manual_seed(0)
    layer = FeedForward(4, 10, 0.25, copies=2)
    masks = record_masks(layer.drop)
    x = torch.randn(2, 7, 4, requires_grad=True)
    found = layer(x)
    hidden = (x @ layer.expand[:, :-1] + layer.expand[:, -1:]).relu() * masks[0] / 0.75
    assert_same_with_gradients(found, hidden @ layer.contract.mT + layer.contract_bias, [x, *layer.parameters()])


def test_the_attention_kernel_is_the_plain_form_with_dropout_on(engine):
    torch.manual_seed(0)
    layer = Attention(6, 2, 0.25, copies=3)
    masks = record_masks(layer.drop)
    x, bias = torch.randn(3, 7, 6, requires_grad=True), torch.randn(3, 2, 7, 7, requires_grad=True)
    found = layer(x, bias, averaged=True)
    query, key, value = (x @ layer.qkv.mT + layer.qkv_bias.mT).view(3, 7, 3, 2, 3).permute(2, 0, 3, 1, 4)
    weights = (query @ key.mT / math.sqrt(3) + bias).softmax(-1) * masks[0] / 0.75
    expected = (weights @ value).transpose(1, 2).flatten(2) @ layer.out.weight + layer.out.bias, weights.mean(1)
    assert_same_with_gradients(torch.cat(found, -1), torch.cat(expected, -1), [x, bias, *layer.parameters()])


def test_attention_in_groups_is_attention_on_each_group(engine):
    torch.manual_seed(0)
    layer, x = Attention(6, 2, 0, copies=2), torch.randn(2, 12, 6, requires_grad=True)
    apart = torch.cat([layer(group)[0] for group in x.chunk(3, 1)], 1)
    assert_same_with_gradients(layer(x, groups=3)[0], apart, [x, *layer.parameters()])


@pytest.mark.parametrize("direct", [True, False])
def test_adam_takes_torchs_steps(monkeypatch, direct):
    def descend(make):
        torch.manual_seed(0)
        weights = [torch.nn.Parameter(torch.randn(shape)) for shape in [(5, 19), (3,), ()]]
        optimiser = make([{"params": weights[:2]}, {"params": weights[2:], "weight_decay": 0.0}], 0.1, weight_decay=0.2)
        for step in range(9):
            optimiser.zero_grad()
            # Some steps leave a weight, or a whole group, without a gradient.
            sum(weight.sin().sum() for weight in weights[: 1 + step % 3]).backward()
            optimiser.param_groups[0]["lr"] *= 0.9
            optimiser.step()
        return weights

    expected = descend(torch.optim.Adam)
    monkeypatch.setattr(optimisers, "HAS_KERNEL", direct)
    assert_close(descend(optimisers.adam), expected)


@pytest.mark.parametrize("sizes", [(3, 50, 40, 300), (1, 50, 300, 40), (2, 1, 7, 5)])
@pytest.mark.parametrize("biased", [True, False])
def test_every_product_engine_agrees_with_torch(engine, sizes, biased):
    copies, rows, inputs, outputs = sizes
    torch.manual_seed(0)
    shapes = [(copies, rows, inputs), (copies, inputs, outputs), (copies, 1, outputs)][: 2 + biased]
    x, weight, *bias = tensors = [(torch.randn(shape) / 8).requires_grad_() for shape in shapes]
    assert_same_with_gradients(affine(*tensors), x @ weight + sum(bias), tensors)


@pytest.mark.parametrize("sizes", [(180, 180, 2048), (180, 2048, 180), (180, 45, 180), (77, 2048, 77)])
def test_no_engine_rounds_or_leaves_rounding_switched_on(engine, sizes):
    rows, inner, columns = sizes
    torch.manual_seed(0)
    a, b = torch.randn(3, rows, inner), torch.randn(3, inner, columns)
    before = torch.backends.mkldnn.matmul.fp32_precision
    # Inputs in bfloat16 would be 100 times further off.
    assert_close(
        engines.tensor(engines.multiply(*engines.arrays(a, b))).double(),
        a.double() @ b.double(),
        rtol=0,
        atol=1e-5 * inner**0.5,
    )
    assert torch.backends.mkldnn.matmul.fp32_precision == before


def test_an_engine_that_rounds_is_found_out():
    assert engines.keeps_float32(engines.by_numpy)
    assert not engines.keeps_float32(lambda a, b, out: np.matmul(a.astype(np.float16), b, out))
