"""RE-SAT's second stage, and its text vectors."""

import os
import shutil
import socket

import numpy as np
import torch
from torch.nn import functional as F

from tests.conftest import lacking
from tests.helpers import command, precision
from urbanbench import Fits, Task
from urbanbench.evaluation.ridge import predict_each, tuned_ridge
from urbanbench_plugins.adapters import text
from urbanbench_plugins.adapters.semantic_prompt import Prompts, PromptSettings, best_steps, describe_task, predict
from urbanbench_plugins.cities.tasks import CRIME, POPULATION


def test_prompts_train_as_the_papers_equations_do():
    """The plain form holds the whole of W_T and forms S. Adam's epsilon alone can tell the two apart."""
    with precision(torch.float64):
        torch.manual_seed(0)
        e, t, y = torch.randn(15, 6), torch.randn(20), torch.randn(15)
        model = Prompts(1, 6, t, 8, seed=0)
        w = {name: value[0].detach().clone() for name, value in model.named_parameters()}
        w["text_map"] = t.sign()[:, None] * w["text_map"]
        w = {name: value.requires_grad_() for name, value in w.items()}

    def plain():
        e1, t1 = e @ w["embedding_map"], t @ w["text_map"]
        alpha = ((e1 + t1).tanh() @ w["scorer"]).softmax(0)
        s = F.layer_norm(e1 + alpha * t1, [8], w["norm_gain"][:, 0], w["norm_bias"][:, 0])
        s = s @ w["prompt_map"] + w["prompt_bias"]
        return (torch.cat([s, e], 1) @ torch.cat([w["prompt_head"], w["embedding_head"]]) + w["head_bias"])[:, 0]

    for forward, weights in [(lambda: model(e)[0], model.parameters()), (plain, w.values())]:
        optimiser = torch.optim.Adam(weights, 0.01, eps=1e-30)
        for _ in range(20):
            optimiser.zero_grad()
            F.mse_loss(forward(), y).backward()
            optimiser.step()
    assert plain().std() > 0.3
    torch.testing.assert_close(model(e)[0], plain())


def test_the_prompt_starts_at_ridge_and_learns_what_ridge_cannot(demo):
    x = np.random.default_rng(0).normal(size=(200, 2))
    truth = x[:, 0] + 3 * np.tanh(3 * x[:, 1])
    fits = Fits(demo.city, x, CRIME, np.where(np.arange(200) < 160, truth, np.nan)[None])
    ridge = predict_each(tuned_ridge, x, fits.labels)
    np.testing.assert_array_equal(predict(fits, PromptSettings(prompt_steps=0)), ridge)
    prompted = predict(fits, PromptSettings(prompt_size=16, prompt_rate=0.01))
    assert np.abs(prompted - truth)[0, 160:].mean() < 0.9 * np.abs(ridge - truth)[0, 160:].mean()


def test_the_prompt_stops_early_on_noise(demo):
    generator = np.random.default_rng(0)
    fits = Fits(demo.city, generator.normal(size=(41, 30)), CRIME, generator.normal(size=(5, 41)))
    assert np.median(best_steps(fits, fits.labels, np.ones(4), PromptSettings())) < 30


def test_a_text_vector_is_the_cls_state_and_is_cached(tiny_bert, tmp_path):
    import transformers

    folder = shutil.copytree(tiny_bert, tmp_path / "bert")
    settings = PromptSettings(text_model=str(folder))
    vector = describe_task(Task("crime"), settings)
    states = transformers.BertModel.from_pretrained(folder).eval()(torch.tensor([[2, 5, 3]])).last_hidden_state
    np.testing.assert_allclose(vector, states[0, 0].detach(), atol=1e-6)
    shutil.rmtree(folder)
    text._load.cache_clear()
    np.testing.assert_array_equal(describe_task(Task("crime"), settings), vector)


def test_the_mirror_can_hold_the_text_model(tiny_bert, tmp_path, monkeypatch):
    shutil.copytree(tiny_bert, tmp_path / "some" / "model")
    monkeypatch.setenv("URBANBENCH_MIRROR", str(tmp_path))
    assert text.text_vector("land", "some/model").shape == (16,)


def test_without_a_network_bert_gives_one_message_before_any_training(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        offline = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HOME": str(tmp_path / "hub")}
        environment = os.environ | offline | {"URBANBENCH_CACHE": str(tmp_path / "cache")}
        done = command("run", "--methods=raw,resat", "--cities=demo:20", cwd=tmp_path, env=environment)
    assert done.returncode == 2
    *notices, message = done.stderr.splitlines()
    assert all(line.startswith(("Prepared", "Loading")) for line in notices)
    assert "URBANBENCH_MIRROR" in message
    assert "demo" in message
    assert not (tmp_path / "results").exists()


def test_real_bert_reads_the_descriptions():
    if not os.environ.get("URBANBENCH_TEST_ALL"):
        lacking("set URBANBENCH_TEST_ALL=1 to download BERT (440 MB)")
    reworded = Task("offences", "Thefts and assaults are common near busy bars, shops and bus stops.")
    crime, population, offences = (describe_task(task, PromptSettings()) for task in (CRIME, POPULATION, reworded))
    assert crime.shape == (768,)
    assert np.linalg.norm(crime - offences) < np.linalg.norm(population - offences)
