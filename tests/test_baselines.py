"""The baselines' own mathematics, against hand-worked values and plain restatements."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from torch.nn import functional as F
from torch.testing import assert_close

import urbanbench
from tests.helpers import precision, setup_of
from urbanbench import Context, Fits, Task, Trace, UserError
from urbanbench.evaluation.protocols import PROTOCOLS
from urbanbench.evaluation.scoring import Evaluation, score_together
from urbanbench.training.loop import Trainer
from urbanbench.training.model import Model
from urbanbench.training.trained import Trained
from urbanbench_plugins.adapters import prefix_prompt
from urbanbench_plugins.methods import hrep, line, mgfn, mvure, node2vec, recp, urbanmoe, zemob


def test_pruning_works_in_order():
    # Column 0 keeps the 7, and row 0 the 3. Column 1 then keeps the 8, which row 2 gives up for its 9.
    assert mvure.prune(np.arange(1.0, 10).reshape(3, 3), 1).tolist() == [[0, 0, 0], [0, 0, 0], [0, 0, 9]]
    assert mvure.prune(np.array([[1.0, 5], [4, 2]]), 1).tolist() == [[0, 5], [4, 0]]


def test_pruning_manhattan_leaves_the_known_number_of_links(real_cities):
    links = (mvure.prune(real_cities["nyc"].city.trips(), 20) > 0) & ~np.eye(180, dtype=bool)
    assert links.sum(axis=1).mean() == pytest.approx(12.2, abs=0.1)


def test_sparse_graph_attention_equals_the_dense_form(demo):
    torch.manual_seed(0)
    encoder = mvure.GraphAttention(demo.city, mvure.GraphSettings(heads=2, head_width=3, flow_neighbours=5)).eval()
    allowed = torch.tensor(mvure.prune(demo.city.trips(), 5) > 0) | torch.eye(41, dtype=torch.bool)
    heads = []
    for head, u in enumerate((encoder.noise @ encoder.project[1]).chunk(2, 1)):
        p, q = encoder.scorers[:, 1, 0, head]
        heads.append(F.leaky_relu((u @ p)[:, None] + u @ q, 0.2).masked_fill(~allowed, -math.inf).softmax(1) @ u)
    e = torch.cat(heads, 1).relu()
    projections = encoder.query_key(e).chunk(8, 1)
    mixed = [(q @ k.T / math.sqrt(48)).softmax(1) @ e for q, k in zip(projections[:4], projections[4:], strict=True)]
    assert_close(encoder(Trace(0))[1], 0.8 * torch.stack(mixed).mean(0) + 0.2 * e)


@pytest.mark.parametrize(("aligned", "expected"), [(False, [[0, 1], [2, 3], [4, 5]]), (True, [[0, 3], [1, 4], [2, 5]])])
def test_mgfn_joins_tokens_as_its_code_does(demo, aligned, expected):
    fusion = mgfn.Reshape(demo.city, mgfn.ReshapeSettings(aligned=aligned), urbanbench.Shape(("a", "b"), 1))
    fusion.output = torch.nn.Identity()
    assert fusion(torch.arange(6).view(2, 3, 1), Trace(0)).tolist() == expected


def test_mgfn_has_about_13_million_parameters_on_manhattan(registry, real_cities):
    model = Model(setup_of(registry, "mgfn"), real_cities["nyc"].city)
    assert sum(weight.numel() for weight in model.parameters()) == pytest.approx(13.3e6, rel=0.02)


def test_hreps_triplets_pair_a_neighbour_with_a_stranger(registry, demo, monkeypatch):
    drawn = []
    monkeypatch.setattr(F, "embedding", lambda rows, table: drawn.append(rows) or table[rows])
    trainer = Trainer(setup_of(registry, "hrep", {"hrep.width": 8}), demo.city)
    for _ in range(100):
        trainer.step()
    near, far = np.zeros((2, 41, 41), bool)
    for marks, rows in zip((near, far), torch.stack(drawn).numpy().transpose(1, 0, 2), strict=True):
        marks[np.arange(41), rows] = True
    assert (near == hrep.contiguity(demo.city)).all()
    assert not (far & (near | np.eye(41, dtype=bool))).any()


def test_the_prefix_prompts_written_gradients_equal_autograd(demo):
    x = np.sqrt(demo.city.views["landuse"])
    labels = np.where(np.arange(41) < 30, demo.labels["crime"], np.nan)
    with precision(torch.float64):
        found = prefix_prompt.predict(
            Fits(demo.city, x, Task("t"), labels[None]), prefix_prompt.PrefixSettings(prefix_steps=50)
        )
    ridge = Ridge().fit(x[:30], labels[:30])
    starts = [np.random.default_rng(0).standard_normal(x.shape), ridge.coef_, ridge.coef_, ridge.intercept_]
    p, u, v, c = weights = [torch.tensor(start, requires_grad=True) for start in starts]
    optimiser = torch.optim.Adam(weights, 1e-3, weight_decay=0.05)
    for _ in range(50):
        optimiser.zero_grad()
        F.mse_loss((p @ u + torch.tensor(x) @ v + c)[:30], torch.tensor(labels[:30])).backward()
        optimiser.step()
    np.testing.assert_allclose(found[0], (p @ u + torch.tensor(x) @ v + c).detach(), rtol=1e-6)


def test_recps_losses():
    codes, copies = torch.tensor([[1.0, 0], [1, 1]]), torch.tensor([[[2.0, 0], [0, 0]]])
    # Region 0 scores its copy 2 and the other region 1; region 1 scores them 0 and 1.
    assert recp.contrast(codes, copies, 1) == pytest.approx((math.log(1 + math.exp(-1)) + math.log(1 + math.e)) / 2)
    agreeing, uniform = 50 * torch.eye(4, dtype=torch.float64), torch.zeros(4, 4)
    assert recp.information_gap(agreeing, agreeing, 9) == pytest.approx(0, abs=1e-9)
    assert recp.information_gap(uniform, uniform, 9) == pytest.approx(math.log(4), abs=1e-4)


def test_recps_augmentations_and_rate(registry, demo):
    counts = np.array([[10_000, 0], [1, 0], [0, 0]])
    inserted, deleted, replaced = recp.augmented_counts(counts, 0.1, np.random.default_rng(0))
    np.testing.assert_allclose([inserted[0], deleted[0], replaced[0]], [[11_000, 0], [9000, 0], [9500, 500]], atol=100)
    assert recp.augmented_counts(counts, 1, np.random.default_rng(0))[1].sum(axis=1).tolist() == [1, 1, 0]
    trainer = Trainer(setup_of(registry, "recp", {"recp.decay_every": 2, "recp.predict_from": 4}), demo.city)
    assert [bool(trainer.step()[1][-1]) for _ in range(5)] == [False] * 4 + [True]
    assert trainer.optimiser.param_groups[0]["lr"] == pytest.approx(0.01 * 0.3**2)


def test_zemobs_affinity_and_gravity(registry, demo):
    affinity = zemob.positive_information(np.array([[3.0, 1], [0, 4], [0, 0]]))
    np.testing.assert_allclose(affinity, [[1, 0], [0, math.log2(1.6)], [0, 0]])
    # On a ring every region is alike, so the trips below follow the model exactly.
    gaps = np.abs(np.subtract.outer(np.arange(8), np.arange(8)))
    km = np.minimum(gaps, 8 - gaps)
    trips = 100 * np.exp(-0.7 * km)
    np.testing.assert_allclose(zemob.gravity(trips, km), trips / trips.sum(axis=1, keepdims=True), atol=1e-4)
    losses = Trainer(setup_of(registry, "zemob-static", {"zemob-static.epochs": 200}), demo.city).fit().history
    assert losses["flow.events"][-1] < 0.01 * losses["flow.events"][0]


def test_lines_expected_samples():
    edges, negatives = line.expected_samples(np.array([[0.0, 16], [1, 0]]), 5)
    np.testing.assert_allclose(edges, np.array([[0, 16], [1, 0]]) / 17)
    np.testing.assert_allclose(negatives, 5 * np.outer([16 / 17, 1 / 17], [8 / 9, 1 / 9]))


def test_walks_follow_the_weights_and_the_biases():
    # From 1, having come from 0: back has 1 / p, 2 touches 0 and has 2, and 3 does not and has 3 / q.
    weights = np.array([[0.0, 1, 1, 0], [1, 0, 2, 3], [1, 2, 0, 0], [0, 3, 0, 0]])
    walks = node2vec.random_walks(weights, node2vec.WalkSettings(p=0.25, q=3, walks=200), np.random.default_rng(0))
    following = walks[:, 2:][(walks[:, :-2] == 0) & (walks[:, 1:-1] == 1)]
    np.testing.assert_allclose(np.bincount(following) / len(following), np.array([4, 0, 2, 1]) / 7, atol=0.02)


def test_skip_gram_lowers_its_loss_and_finds_two_communities():
    together = np.equal.outer(np.arange(30) < 15, np.arange(30) < 15)
    settings, generator = node2vec.WalkSettings(size=8), np.random.default_rng(0)
    walks = node2vec.random_walks(np.where(together, 1, 0.005), settings, generator)
    vectors, contexts = node2vec.skip_gram(walks, 30, settings, generator)
    logits = vectors @ contexts.T
    loss = np.logaddexp(0, -logits[walks[:, :-1], walks[:, 1:]]).mean() + 5 * np.logaddexp(0, logits).mean()
    assert loss < 0.65 * 6 * math.log(2)
    assert logits[together].min() > logits[~together].max()


def test_urbanmoe_has_34_experts_for_three_tasks_and_each_task_16():
    assert urbanmoe.experts_of_tasks(3).shape == (3, 34)
    assert urbanmoe.experts_of_tasks(3).sum(axis=1).tolist() == [16] * 3


@pytest.mark.parametrize("name", ["urbanmoe-tabular", "bist-static"])
def test_supervised_baselines_learn_real_labels_and_not_shuffled_ones(registry, cache, name):
    data = urbanbench.load_city("demo")
    shuffled = np.random.default_rng(0).permutation(data.labels["crime"])
    tasks = [Task("real"), Task("shuffled")]
    data = replace(data, tasks=tasks, labels={"real": data.labels["population"], "shuffled": shuffled})
    adapter, calls = setup_of(registry, name, {f"{name}.steps": 25}).slots["adapter"], []
    spec = adapter.entry.spec
    counted = replace(spec, predict=lambda *given: calls.append(1) or spec.predict(*given))
    adapter = replace(adapter, entry=replace(adapter.entry, spec=counted))
    evaluations = [Evaluation(data, task, PROTOCOLS["paper"], adapter, Context(0, "cpu")) for task in tasks]
    real, noise = (scores.metrics["r2"] for scores in score_together(evaluations, Trained(np.empty((100, 0)))))
    assert real > 0.4
    assert noise < 0.05
    assert len(calls) == 1


def test_a_supervised_score_is_the_same_whichever_tasks_are_asked_for(tmp_path):
    options = {"seeds": 1, "jobs": 0, "protocols": "paper", "settings": {"bist-static.steps": 2}}
    alone = urbanbench.run("bist-static", "demo:20", tasks="crime", out=tmp_path / "one", **options)
    every = urbanbench.run("bist-static", "demo:20", out=tmp_path / "all", **options)
    assert [record.metrics for record in every.records if record.task == "crime"] == [alone.records[0].metrics]
    assert "Systems" in every.markdown()
    assert "Embeddings" not in every.markdown()


def test_districts_are_scored_by_k_means(real_cities, tmp_path):
    data = real_cities["nyc"]
    labels, positions = data.labels["districts"], data.city.geometry.centroids
    board = urbanbench.evaluate(
        positions, "nyc", tasks="districts,crime", protocols="paper", adapter="ridge-sqrt", out=tmp_path
    )
    (record,) = (record for record in board.records if record.task == "districts")
    clusters = KMeans(12, n_init=10, random_state=0).fit_predict(positions)
    expected = {"nmi": normalized_mutual_info_score(labels, clusters), "ari": adjusted_rand_score(labels, clusters)}
    assert len(set(labels)) == 13
    assert record.metrics == pytest.approx(expected)
    assert f"{expected['nmi']:.3f}" in urbanbench.leaderboard(tmp_path).markdown()


def test_a_quoted_method_is_shown_and_scored_but_never_run(tmp_path):
    shown = urbanbench.show("flexireg")
    assert all(text in shown for text in ("street-view images", "Quoted", "0.891"))
    with pytest.raises(UserError, match="satellite images"):
        urbanbench.run("urbanclip", "demo:20", out=tmp_path)
    board = urbanbench.evaluate(np.eye(20), "demo:20", name="urbanclip", tasks="crime", out=tmp_path)
    assert "urbanclip (imported)" in board.markdown()
