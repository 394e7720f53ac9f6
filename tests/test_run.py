"""`run` and `evaluate` from Python: what is cached, what is done again, and what a failure costs."""

from functools import partial

import numpy as np
import pytest

import urbanbench
from tests.helpers import PLUGINS, RECIPES, small, stable, stamps
from urbanbench import UserError
from urbanbench.records import read_records


@pytest.fixture
def run(tmp_path):
    return partial(urbanbench.run, cities="demo:20", tasks="crime", seeds=1, jobs=0, out=tmp_path / "out")


def test_records_are_the_same_whatever_the_workers_and_the_order(run, tmp_path, tiny_bert):
    settings = small(*RECIPES, epochs=12) | {"resat.text_model": str(tiny_bert), "resat.prompt_steps": 3}
    methods = [*RECIPES, "random", "coordinates", "raw+ridge-sqrt"]
    boards = [
        run(order, seeds=2, settings=settings, protocols="standard,paper", jobs=jobs, out=tmp_path / str(jobs))
        for jobs, order in [(1, methods), (2, methods[::-1]), (0, methods)]
    ]
    assert len(boards[0].records) == 8 * 2 * 2
    assert not boards[0].failures
    assert stable(boards[0].records) == stable(boards[1].records) == stable(boards[2].records)
    assert stable(read_records(tmp_path / "2")) == stable(boards[0].records)


def test_a_new_probe_task_or_protocol_retrains_nothing(run, tmp_path):
    first = run("prism", settings=small("prism"))
    before = stamps(tmp_path)
    assert stable(run("PRISM", settings=small("prism")).records) == stable(first.records)
    assert stamps(tmp_path) == before
    wider = run("prism+ridge-sqrt", settings=small("prism"), tasks="crime,service", protocols="standard,spatial,paper")
    assert len(wider.records) == 12
    assert len(list(tmp_path.rglob("*.npz"))) == 1
    assert before.items() <= stamps(tmp_path).items()


def test_changed_settings_are_rows_of_their_own(run, tmp_path):
    run("random")
    run("random", settings={"random": {"size": 3}})
    frame = urbanbench.leaderboard(tmp_path / "out").frame()
    assert sorted(frame["variant"]) == ["", "size=3"]
    assert frame["r2"].nunique() == 2


def test_an_adapters_setting_leaves_the_probes_row_alone(run):
    settings = small("resat", epochs=2) | {"resat.text": "random", "resat.prompt_steps": 1}
    variants = run("resat", settings=settings).frame().set_index("adapter")["variant"]
    assert "adapter.text=random" in variants["semantic-prompt"]
    assert "adapter" not in variants["ridge"]


def test_editing_a_plugin_or_its_helper_is_noticed_and_undoing_it_is_too(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = """
from urbanbench import Method, hookimpl

def embed(city, settings, context):
    import my_helper
    return city.views[{view!r}]

@hookimpl
def urbanbench_method():
    return [Method("mine", embed)]
"""

    def score(view, helper):
        (tmp_path / "mine.py").write_text(source.format(view=view))
        (tmp_path / "my_helper.py").write_text(helper)
        (record,) = run("mine", plugins=tmp_path / "mine.py").records
        assert stable(urbanbench.leaderboard(tmp_path / "out").records) == stable([record])
        return record

    first, edited, helper_edited = score("poi", "A = 1"), score("landuse", "A = 1"), score("landuse", "A = 2")
    assert first.metrics != edited.metrics
    assert len({first.training_key, edited.training_key, helper_edited.training_key}) == 3
    assert score("poi", "A = 1").key == first.key


def test_each_failure_is_recorded_and_costs_no_other_method(run, tmp_path):
    causes = {
        "raises": "ZeroDivisionError: division by zero (in <lambda>, line",
        "dies": "The worker died",
        "greedy": "Out of memory. Lower --jobs",
        "short": "has shape (3, 2)",
        "holes": "NaN",
        "hafusion": "The loss turned NaN",
        "raw": "Adapter 'blank' predicted NaN",
    }
    methods = "raises,dies,greedy,short,holes,hafusion,vandal,raw+blank"
    settings = small("hafusion", learning_rate=1e12)
    board = run(methods, settings=settings, plugins=PLUGINS / "unruly.py", jobs=2)
    assert len(board.failures) == len(causes)
    for record in board.failures:
        assert causes[record.method] in record.error
        assert record.metrics is None
    scores = {record.method: record.metrics for record in board.records if record.metrics}
    assert set(scores) == {"raw", "vandal"}
    assert scores["raw"] == run("raw", out=tmp_path / "alone").records[0].metrics
    assert len(urbanbench.leaderboard(tmp_path / "out").failures) == len(causes)


def test_a_failure_is_tried_again_and_then_forgotten(run, tmp_path):
    gate = tmp_path / "gate"
    options = {"settings": {"gated.folder": str(gate)}, "plugins": PLUGINS / "unruly.py", "seeds": 2}
    assert len(run("gated", **options).failures) == 1
    gate.mkdir()
    (gate / "open").touch()
    assert not run("gated", **options).failures
    assert not list(tmp_path.rglob("*.failed.json"))


@pytest.mark.parametrize("pattern", ["*.json", "*.npz"])
def test_a_corrupt_file_is_named_before_any_training(run, tmp_path, pattern):
    run("raw")
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(path.read_bytes()[:200])
    before = stamps(tmp_path)
    with pytest.raises(UserError, match=f"{path.name} is corrupt"):
        run("random,raw", tasks="crime,service")
    assert stamps(tmp_path) == before
    path.unlink()
    assert len(run("random,raw", tasks="crime,service").records) == 4


def test_a_config_file_lies_between_the_presets_and_the_arguments(tmp_path):
    config = tmp_path / "experiment.toml"
    config.write_text(
        '\ufeffMethods = "random, coordinates"\ncities = ["demo:20"]\ntasks = "Crime"\nseeds = 4\njobs = 0\n'
        'protocol = "paper"\nout = "here"\n[set]\nrandom.size = 3\ncoordinates.frequencies = 2\n',
        "utf-8",
    )
    frame = urbanbench.run(config=config, seeds=2, settings={"random.size": 5}).frame()
    assert sorted(frame["variant"]) == ["frequencies=2", "size=5"]
    assert (set(frame["seeds"]), set(frame["protocol"])) == ({2}, {"paper"})
    assert len(read_records(tmp_path / "here")) == 4


def test_evaluate_scores_as_run_does_and_counts_files_as_seeds(run, tmp_path):
    expected = run("raw").records[0].metrics
    embedding = np.load(next(tmp_path.rglob("*.npz")))["embedding"]
    np.save(tmp_path / "raw.npy", np.asfortranarray(embedding))
    board = urbanbench.evaluate(
        [tmp_path / "raw.npy", embedding[:, :3]], "demo:20", tasks="crime", out=tmp_path / "out"
    )
    assert [record.metrics == expected for record in board.records] == [True, False]
    frame = urbanbench.leaderboard(tmp_path / "out").frame()
    assert sorted(zip(frame["method"], frame["imported"], frame["seeds"], strict=True)) == [
        ("raw", False, 1),
        ("raw", True, 2),
    ]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ones((19, 3)), "each of its 20 regions"),
        (np.where(np.eye(20)[:, 4:6], np.inf, 1), "region '0004'"),
        (np.full((20, 2), "a"), "real numbers"),
        (np.full((20, 2), None), "Cannot read"),
    ],
)
def test_a_bad_embedding_is_refused(tmp_path, values, message):
    np.save(tmp_path / "bad.npy", values)
    with pytest.raises(UserError, match=message):
        urbanbench.evaluate(tmp_path / "bad.npy", "demo:20", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
