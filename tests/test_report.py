"""Pooling, ranking and rendering, from records alone."""

import csv
import json

import pytest

import urbanbench
from tests.helpers import ROOT, record
from urbanbench import Leaderboard, UserError
from urbanbench.records import read_record, read_records
from urbanbench.training.trained import Trained

STORED = ROOT / "tests" / "data" / "format1"


def tables(records, **options):
    """The body of each Markdown table, as rows of cells."""
    blocks = [block for block in Leaderboard(records, **options).markdown().split("\n\n") if block.startswith("|")]
    return [[[cell.strip() for cell in line.split(" | ")] for line in block.splitlines()[2:]] for block in blocks]


def ranking(records, table=0, **options):
    """Without the interval, the test, the seeds and the cost."""
    start = 3 + table
    return [" / ".join(row[:start] + row[start + 4 :]).strip("| ") for row in tables(records, **options)[table]]


def test_rows_rank_by_their_mean_over_core_cells():
    records = [
        record("a", 0.5),
        record("a", 0.7, seed=1),
        record("a", 0.9, task="population", core=False),
        record("b", 0.65, developed_here=True),
        record("b", 0.05, task="population", core=False),
    ]
    assert ranking(records) == ["1 / b / 0.650 / 0.650† / 0.050", "2 / a / 0.600 / 0.600 ±0.141 / 0.900"]
    assert ranking(records, rank_all=True)[0].startswith("1 / a / 0.750")


def test_cost_counts_a_training_once_and_ignores_one_seed_on_a_busy_machine():
    records = [
        record(seed=seed, city=city, task=task, timings={"finished": "2027-01-01T00:00Z"} | seconds)
        for city, trainings in {"chi": (10, 12, 500), "nyc": (40, 40, 40)}.items()
        for seed, training in enumerate(trainings)
        for seconds in [{"training_seconds": training, "evaluation_seconds": 1}]
        for task in ("crime", "service")
    ]
    (row,) = tables(records)[0]
    assert float(row[6]) == ((12 + 2) + (40 + 2)) / 2


def test_cost_from_another_machine_is_marked():
    usual = [record("a", 0.9), record("a", 0.9, city="nyc"), record("b")]
    assert "§" not in Leaderboard([*usual, record("b", city="nyc")]).markdown()
    mixed = [*usual, record("b", city="nyc", machine="faster")]
    overall, chi, nyc = tables(mixed)
    assert [row[6] for row in overall] == ["0", "0§"]
    assert [row[-1].strip("| ") for row in chi + nyc] == ["0", "0", "0", "0§"]
    assert "than the usual one (x)" in Leaderboard(mixed).markdown()
    assert list(Leaderboard(mixed).frame().machines) == ["x", "x", "x", "faster"]


def test_a_row_with_a_missing_cell_or_a_failed_seed_is_not_ranked():
    records = [record("whole", 0.1), record("whole", 0.1, city="nyc"), record("part", 0.9)]
    records += [record("shaky", 0.9), record("shaky", 0.9, city="nyc"), record("shaky", None, city="nyc", seed=1)]
    assert ranking(records) == [
        "1 / whole / 0.100 / 0.100 / 0.100",
        "- / part / 1 of 2 cells / 0.900 / -",
        "- / shaky / 1 of 2 cells / 0.900 / 1 of 2 failed",
    ]
    assert "seed 1: it broke" in Leaderboard(records).markdown()


def test_embeddings_and_systems_are_kept_apart():
    own = {"own_adapter": "prompt"}
    records = [record("a", 0.5, **own), record("a", 0.8, adapter="prompt", **own), record("b", 0.6)]
    assert ranking(records) == ["1 / b / 0.600 / 0.600", "2 / a / 0.500 / 0.500"]
    assert ranking(records, 1) == ["1 / a / prompt / 0.800 / 0.800", "2 / b / ridge / 0.600 / 0.600"]


@pytest.mark.parametrize(
    ("change", "mark"),
    [
        ({"protocol": "paper"}, "## Protocol: paper (optimistic)"),
        ({"quick": True}, "## Protocol: standard (quick)"),
        ({"synthetic": True, "city": "demo"}, "## Protocol: standard (synthetic)"),
        ({"method_version": 2}, "a (version 2)"),
        ({"settings": {"epochs": 3}}, "a (settings "),
        ({"data_hash": "other"}, "chi crime (data other)"),
        ({"imported": True}, "a (imported)"),
    ],
)
def test_unlike_records_never_pool(change, mark):
    board = Leaderboard([record(r2=0.2), record(r2=0.8, seed=1, **change)])
    assert sorted(board.frame()["r2"]) == [0.2, 0.8]
    assert mark in board.markdown()


def test_a_seed_counts_once_and_a_failure_never_hides_its_own_score():
    old, new = record(r2=0.1), record(r2=0.3)
    assert Leaderboard([new, old, new, record(r2=None, key=new.key)]).records == [new]


def test_names_stay_text():
    board = Leaderboard([record("=SUM(A1)|<script>_x_\n", r2=-0.5)])
    assert r"=SUM(A1)\|&lt;script&gt;\_x\_ " in board.markdown()
    (row,) = csv.DictReader(board.csv().splitlines(keepends=True))
    assert (row["method"], row["r2"]) == ("'=SUM(A1)|<script>_x_\n", "-0.5")
    assert list(row)[:11] == "method,variant,quick,adapter,city,task,protocol,seeds,mae,rmse,r2".split(",")  # noqa: SIM905


def test_folders_merge_and_filters_narrow(tmp_path):
    record("a").write(tmp_path / "mine")
    record("../b", city="nyc").write(tmp_path / "theirs")
    folders = [tmp_path / "mine", tmp_path / "theirs"]
    assert len(urbanbench.leaderboard(folders).records) == 2
    assert [each.method for each in urbanbench.leaderboard(folders, cities="NYC").records] == ["../b"]
    with pytest.raises(UserError, match="Unknown protocol in these records"):
        urbanbench.leaderboard(folders, protocols="paper")


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 3}, "Upgrade urbanbench"), ({"metrics": None}, "corrupt"), ({"metrics": {"r2": "NaN"}}, "corrupt")],
)
def test_an_unreadable_record_is_named(tmp_path, change, message):
    (tmp_path / "r.json").write_text(json.dumps(record().model_dump(mode="json") | change))
    with pytest.raises(UserError, match=rf"r\.json.*{message}"):
        read_record(tmp_path / "r.json")


def test_records_of_format_2_open_whole():
    """These files must never be regenerated either."""
    folder = STORED.with_name("format2")
    stored = [json.loads(path.read_text()) for path in sorted((folder / "records").iterdir())]
    opened = read_records(folder)
    assert all(
        each.items() <= record.model_dump(mode="json").items() for each, record in zip(stored, opened, strict=True)
    )
    assert {(bool(each.tuned), bool(each.condition), bool(each.label_free_groups)) for each in opened} == {
        (True, False, True),
        (False, True, False),
    }


def test_files_of_format_1_open_whole():
    """These files were written by the first release. They must never be regenerated."""
    paths = sorted((STORED / "records").iterdir())
    assert len(paths) == 2
    for path, opened in zip(paths, read_records(STORED), strict=True):
        assert json.loads(path.read_text()).items() <= opened.model_dump(mode="json").items()
    (training,) = (STORED / "trainings").iterdir()
    trained = Trained.read(training)
    assert (trained.embedding.shape, trained.snapshots.shape, trained.epoch) == ((12, 4), (1, 12, 4), 0)
    assert set(trained.history) == set(trained.loss_weights) == {"flow.flow", "similarity.poi", "similarity.landuse"}
