"""The three recipes against their plain forms, and the training loop's rules."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.helpers import ALL_RECIPES, RECIPES, precision, setup_of, small
from tests.plain import Plain
from urbanbench import City, Context, UserError
from urbanbench.training.loop import Trainer, train
from urbanbench.training.model import Model

CPU = Context(0, "cpu")


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("width", [16, 48], ids=["narrow", "wide"])
def test_steps_equal_the_plain_form(registry, demo, name, width, engine):
    torch.manual_seed(0)
    with precision(torch.float64):
        trainer = Trainer(setup_of(registry, name, small(name, dropout=0, width=width)), demo.city)
        plain = Plain(name, trainer.model, demo.city)
    optimiser = plain.optimiser()
    for _ in range(4):
        assert_close(trainer.step(), plain.step(optimiser), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", [*RECIPES, "hafusion+router+uncertainty", "prism+concat+sum", "resat+halearning"])
def test_a_seed_decides_the_result_and_the_loss_falls(registry, demo, name):
    setup = setup_of(registry, name, small(name))
    first, again, other = (train(setup, demo.city, Context(seed, "cpu")) for seed in (0, 0, 1))
    assert first.embedding.shape == (41, 12)
    assert first.snapshots.shape == (2, 41, 12)
    np.testing.assert_array_equal(first.embedding, again.embedding)
    assert not np.allclose(first.embedding, other.embedding)
    assert first.history["flow.flow"][-1] < first.history["flow.flow"][0]


def without_region(city):
    views = {name: values.copy() for name, values in city.views.items()}
    for values in views.values():
        values[3] = 0
    views["flow"][:, 3] = 0
    return views


AWKWARD = {
    "empty region": without_region,
    "trips alone": lambda city: {"flow": city.views["flow"]},
    "one view": lambda city: {"poi": city.views["poi"]},
    "no trip at all": lambda city: city.views | {"flow": 0 * city.views["flow"]},
    "five views": lambda city: city.views | {"a.b": city.views["poi"][:, :1], "forward": -city.views["landuse"]},
}


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("views", AWKWARD)
def test_recipes_take_whatever_views_a_city_has(registry, demo, name, views):
    city = replace(demo.city, views=AWKWARD[views](demo.city))
    trained = train(setup_of(registry, name, small(name, epochs=3)), city, CPU)
    assert trained.embedding.shape == (41, 12)
    assert trained.embedding.std(axis=0).min() > 0


def test_the_checkpoint_has_the_lowest_objective_even_after_a_late_spike(registry, demo):
    trainer = Trainer(setup_of(registry, "hafusion", small("hafusion", epochs=70)), demo.city)

    def spoil_after_epoch_45(share):
        if round(share * 70) >= 45:
            trainer.model.fusion.output.third.weight.data.normal_(0, 30)

    trained = trainer.fit(spoil_after_epoch_45)
    assert trained.epoch == 30
    np.testing.assert_array_equal(trained.embedding, trainer.model().embedding.detach())


def test_snapshots_are_the_training_passes_of_every_thirtieth_epoch(registry, demo):
    setup = setup_of(registry, "prism", small("prism", epochs=62))
    trained = train(setup, demo.city, CPU)
    torch.manual_seed(0)
    trainer = Trainer(setup, demo.city)
    # No checkpoint is taken here, so equality also shows that taking one disturbs no state.
    passes = [trainer.step()[0] for _ in range(62)]
    np.testing.assert_array_equal(trained.snapshots, torch.stack(passes[::30]))


def test_a_diverging_loss_is_an_error(registry, demo):
    with pytest.raises(UserError, match="NaN"):
        train(setup_of(registry, "hafusion", small("hafusion", learning_rate=1e12)), demo.city, CPU)


@pytest.mark.parametrize("name", RECIPES)
def test_trained_weights_embed_another_city(registry, demo, name):
    setup = setup_of(registry, name, small(name, epochs=2))
    trainer = Trainer(setup, demo.city)
    trained = trainer.fit()

    def embed(city):
        model = Model(setup, city).eval()
        model.load_state_dict(trainer.model.state_dict())
        return model().embedding.detach().numpy()

    views = {view: values[::-1] for view, values in demo.city.views.items()}
    np.testing.assert_array_equal(embed(demo.city), trained.embedding)
    assert not np.allclose(embed(City("other", demo.city.region_ids, views, demo.city.geometry)), trained.embedding)


@pytest.mark.parametrize("name", ALL_RECIPES)
def test_a_step_reads_nothing_back_from_its_device(registry, demo, name):
    """Meta tensors have no values: reading one, or mixing in a CPU tensor, raises."""
    trainer = Trainer(setup_of(registry, name, {}), demo.city, "meta")
    embedding, _ = trainer.gradients()
    assert embedding.is_meta
    assert all(weight.grad.is_meta for weight in trainer.model.parameters())
