"""Every study end to end, and the parts that are particular to one."""

import math
import shlex
from dataclasses import replace

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import urbanbench
from tests.helpers import PLUGINS, RECIPES, setup_of, small, stamps
from urbanbench import City, Context, UserError
from urbanbench.cli import commands
from urbanbench.data.damage import DAMAGES, damaged, with_views
from urbanbench.execution.plan import Subject
from urbanbench.plugin.cities import CityChoice
from urbanbench.plugin.resolve import MethodChoice
from urbanbench.records import read_records
from urbanbench.studies.arms import Options, ablation
from urbanbench.training.loop import Trainer, train
from urbanbench.training.model import Model
from urbanbench.training.stability import STABILITY, stability_score, train_watched
from urbanbench.training.transfer import embed_frozen, transfer

PLUGIN = PLUGINS / "tunable.py"
CPU = Context(0, "cpu")
VIEWS = ["poi", "landuse", "mobility"]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


def study(name, out, **options):
    usual = {"cities": "demo:30", "methods": "theirs", "tasks": "crime", "seeds": 2, "jobs": 0, "progress": False}
    return urbanbench.study(name, plugins=PLUGIN, out=out, **usual | options)


@pytest.mark.parametrize(
    ("name", "options", "column", "expected"),
    [
        (
            "ablation",
            {},
            "variation",
            ["whole", "linear", "without routing", "without PID", "without uncertainty weighting"],
        ),
        ("balancers", {}, "variation", ["uncertainty", "gradnorm", "learned", "mgda", "pcgrad", "sum"]),
        ("sweep", {"setting": "width"}, "variation", ["defaults", "width=4", "width=8"]),
        ("views", {}, "variation", ["all views", *(f"{v} alone" for v in VIEWS), *(f"without {v}" for v in VIEWS)]),
        (
            "robustness",
            {"values": "1", "view": "Flow"},
            "variation",
            ["intact", *(f"mobility: {d} 1" for d in DAMAGES)],
        ),
        ("transfer", {"source": "demo:41"}, "variation", ["trained on demo:30", "trained on demo:41, frozen"]),
        ("routing", {}, "view", ["poi", "landuse"]),
        ("stability", {}, "gradients", ["plain", "weighted"]),
        ("efficiency", {}, "front", ["time, memory"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_study_runs_on_a_third_partys_method(out, name, options, column, expected):
    if name == "views":  # Its encoder reads no trips, and has nothing without features.
        options = {"methods": "theirs+halearning", "settings": small("theirs", epochs=2, intra_blocks=0), "seeds": 1}
    report = study(name, out, **options)
    assert not report.failures
    assert list(report.frame()[column].unique()) == expected
    assert report.path("png").read_bytes().startswith(b"\x89PNG")
    assert report.path("pdf").read_bytes().startswith(b"%PDF")
    if column == "variation":
        assert report.frame()["r2"].nunique() > 1


def test_a_study_is_ordinary_runs_and_its_command_remakes_it(tmp_path):
    report = study("robustness", tmp_path, methods="blurred", values=[0.5])
    table, before = report.path("md").read_text(), stamps(tmp_path / "records") | stamps(tmp_path / "trainings")
    board = urbanbench.run("blurred", "demo:30", tasks="crime", seeds=2, plugins=PLUGIN, out=tmp_path)
    assert board.frame()["r2"][0] == report.frame()["r2"][0]
    # The damaged cities stay off the leaderboard.
    assert (len(read_records(tmp_path)), len(urbanbench.leaderboard(tmp_path).records)) == (10, 2)
    report.path("md").unlink()
    assert CliRunner().invoke(commands, shlex.split(report.command)[1:]).exit_code == 0
    assert report.path("md").read_text() == table
    assert stamps(tmp_path / "records") | stamps(tmp_path / "trainings") == before


def test_a_failed_arm_is_shown_and_the_others_go_on(tmp_path):
    report = study("sweep", tmp_path, methods="blurred", setting="fragile", values="false,true")
    assert len(report.failures) == 2
    assert report.frame().dropna(subset="r2")["variation"].unique().tolist() == ["defaults", "fragile=False"]


def test_the_papers_ablations_change_what_they_name(registry, demo):
    def changes(method):
        subject = Subject(demo, CityChoice(registry, "demo:41"), [], [])
        whole, *others = ablation(MethodChoice(registry, method, {}), subject, Options(registry))
        before = whole.choice.setup().values()
        return [{k: v for k, v in arm.choice.setup().values().items() if before.get(k, v) != v} for arm in others]

    assert changes("prism") == [{"fusion": "concat"}, {"similarity": "mse"}, {"balancer": "sum"}]
    spatial, prompts, text = changes("resat")
    assert (spatial, prompts["adapter"], text) == (
        {"encoder.spatial": False},
        "prefix-prompt",
        {"adapter.text": "random"},
    )


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ablations", {}, "Did you mean 'ablation'"),
        ("ablation", {"methods": "raw"}, "nothing to ablate"),
        ("ablation", {"view": "poi"}, "takes no --view"),
        ("balancers", {"methods": "raw"}, "no recipe"),
        ("balancers", {"values": "lasso"}, "Unknown balancer"),
        ("sweep", {"setting": "widht", "values": "1"}, "Did you mean 'width'"),
        ("sweep", {"setting": "epochs"}, "no preset"),
        ("sweep", {"setting": "epochs", "values": "many"}, "Bad setting"),
        ("robustness", {"values": "2"}, "from 0 to 1"),
        ("robustness", {"view": "roads"}, "Unknown view"),
        ("routing", {"methods": "theirs+concat"}, "no router"),
        ("transfer", {}, "--source"),
        ("transfer", {"methods": "mgfn-single", "source": "demo:41"}, "depends on the city"),
    ],
)
def test_mistakes_are_named_before_any_training(tmp_path, name, options, message):
    with pytest.raises(UserError, match=message):
        study(name, tmp_path, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("gradients", "score"),
    [
        ([[3, 4], [3, 4]], 0),
        ([[1, 0], [-1, 1]], math.log(2) / 2 + math.sqrt(0.5)),
        # Lengths 5, 1 and 2; cosines -0.6, 0.8 and 0.
        ([[3, 4], [-1, 0], [0, 2]], math.log(5) + 0.6 / 3),
        ([[1, 0], [0, 0]], math.log(1e8)),
    ],
)
def test_the_stability_score_by_hand(gradients, score):
    assert stability_score(torch.tensor(gradients, dtype=torch.float64)) == pytest.approx(score, abs=1e-7)


def test_watching_gradients_changes_no_training_and_sees_the_losses_own(registry, demo):
    setup = setup_of(registry, "prism", small("prism"))
    watched = train_watched(setup, demo.city, CPU, lambda share: None)
    np.testing.assert_array_equal(watched.embedding, train(setup, demo.city, CPU).embedding)

    def first_gradient(term):
        torch.manual_seed(0)
        model = Model(setup, demo.city)
        model.objective(model()).losses[term].backward()
        shared = [*model.encoder.parameters(), *model.fusion.parameters()]
        return torch.cat([weight.grad.flatten() for weight in shared])

    assert watched.extras[STABILITY].shape == (2, 2)
    expected = stability_score(torch.stack([first_gradient(term) for term in range(3)]).double())
    assert watched.extras[STABILITY][0, 0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("view", VIEWS)
def test_a_missing_view_cannot_leak_back_in(registry, demo, view):
    """The city has both matrices of trips and a published loss target, as Manhattan does."""

    def city(seed):
        random = np.random.default_rng(seed)
        views = demo.city.views | {"mobility": demo.city.views["flow"]}
        hit = ["flow", "mobility"] if view == "mobility" else [view]
        views |= {name: random.poisson(5, views[name].shape) for name in hit}
        return replace(demo.city, views=views, extras={f"{view}_similarity": random.random((41, 41))})

    setup = setup_of(registry, "prism", small("prism", epochs=3, top_k=3))

    def embeddings(change):
        return [train(setup, change(city(seed)), CPU).embedding for seed in (0, 1)]

    np.testing.assert_array_equal(*embeddings(lambda each: damaged(each, view, "missing", 1, 0)))
    np.testing.assert_array_equal(*embeddings(lambda each: with_views(each, set(VIEWS) - {view})))
    assert not np.allclose(*embeddings(lambda each: damaged(each, view, "missing", 0.9, 0)))


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_hits_its_share_of_one_view(damage):
    values = 1 + np.random.default_rng(0).random((200, 200)) * np.geomspace(1, 1000, 200)
    city = City("town", range(200), {"poi": values, "flow": values, "mobility": values})
    hurt = damaged(city, "mobility", damage, 0.3, 0)
    changed = hurt.views["flow"] != values
    assert changed.any(axis=int(damage != "shuffled columns")).sum() == 60
    np.testing.assert_array_equal(hurt.views["mobility"], hurt.views["flow"])
    np.testing.assert_array_equal(hurt.views["poi"], city.views["flow"])
    if damage == "shuffled columns":
        np.testing.assert_array_equal(np.sort(hurt.views["flow"], axis=0), np.sort(values, axis=0))
    elif damage != "missing":
        rises = ((hurt.views["flow"] - values) / values.std(axis=0))[hurt.views["flow"] > values]
        assert np.mean(rises**2) == pytest.approx(1 if damage == "Gaussian noise" else 0.8 + 0.2 * 9, rel=0.1)


@pytest.mark.parametrize("name", RECIPES)
def test_frozen_weights_treat_absent_columns_as_zeros(registry, demo, name):
    setup, city = setup_of(registry, name, small(name, epochs=2)), demo.city
    trainer = Trainer(setup, city)
    at_home = trainer.fit().embedding

    def embedded(landuse):
        return embed_frozen(trainer.model, Model(setup, replace(city, views=city.views | {"landuse": landuse})))

    landuse = city.views["landuse"]
    np.testing.assert_array_equal(embedded(landuse), at_home)
    np.testing.assert_allclose(embedded(np.hstack([landuse, landuse[:, :1]])), at_home, atol=1e-5)
    np.testing.assert_allclose(
        embedded(landuse[:, :-1]), embedded(np.pad(landuse[:, :-1], [(0, 0), (0, 1)])), atol=1e-5
    )
    assert not np.allclose(embedded(landuse[:, :-1]), at_home, atol=1e-5)


def test_a_table_of_vectors_cannot_be_transferred(registry, demo):
    setup = setup_of(registry, "line", {"line.epochs": 2})
    with pytest.raises(UserError, match="reads nothing of another city"):
        transfer(setup, urbanbench.load_city("demo:30").city, CPU, lambda share: None, demo.city)
