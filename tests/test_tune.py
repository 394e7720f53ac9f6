"""Searches: resuming, failing, pruning, and not being fooled by a lucky seed."""

import numpy as np
import pytest
from click.testing import CliRunner

import urbanbench
from tests.helpers import PLUGINS
from urbanbench import UserError
from urbanbench.cli import commands
from urbanbench.records import read_records
from urbanbench.report.search import SearchReport, seed_noise

PLUGIN = PLUGINS / "tunable.py"


def tune(out, **options):
    usual = {"tasks": "checkin", "hold": "fragile", "finalists": 2, "jobs": 0, "progress": False}
    return urbanbench.tune("blurred", "demo:41", plugins=PLUGIN, out=out, **usual | options)


@pytest.fixture(scope="module")
def ten(tmp_path_factory):
    return tune(tmp_path_factory.mktemp("ten"), trials=10, seeds=6)


@pytest.fixture
def no_files(monkeypatch):
    monkeypatch.setattr(SearchReport, "write", lambda report: None)


def test_a_real_gain_is_found_and_confirmed_on_fresh_seeds(ten):
    assert ten.trials[0].changes == {}
    assert ten.recommended
    assert ten.settings["blurred.blur"] < 1
    assert max(ten.importances, key=ten.importances.get) == "blur"
    assert {"history.png", "importance.png", "journal.log", "trials.csv"} <= {
        path.name for path in ten.folder.iterdir()
    }
    records = read_records(ten.folder.parents[1])
    assert {record.seed for record in records} == {1000, *range(2000, 2006)}
    assert not urbanbench.Leaderboard(records).records


def test_weak_trials_are_pruned_before_their_full_run(ten):
    pruned = [trial for trial in ten.trials if trial.score is None]
    assert 0 < len(pruned) < 7
    full = [each.variant for each in read_records(ten.folder.parents[1]) if each.settings["epochs"] == 100]
    assert all((trial.changes in full) == (trial not in pruned) for trial in ten.trials)


def test_five_and_five_trials_equal_ten_even_with_an_interruption(ten, tmp_path, monkeypatch, no_files):
    assert tune(tmp_path, trials=5).trials == ten.trials[:5]
    monkeypatch.setenv("STOP_AT", str(ten.trials[7].changes["blur"]))
    with pytest.raises(KeyboardInterrupt):
        tune(tmp_path, trials=10)
    monkeypatch.delenv("STOP_AT")
    assert tune(tmp_path, trials=10).trials == ten.trials


def test_failed_trials_do_not_end_a_parallel_search(tmp_path, no_files):
    report = tune(tmp_path, trials=8, hold="idle", jobs=2)
    assert [trial.number for trial in report.trials] == list(range(8))
    failed = [trial for trial in report.trials if trial.changes.get("fragile")]
    assert failed == [trial for trial in report.trials if "it broke" in (trial.error or "")] != []


def test_a_setting_that_does_nothing_is_not_recommended(tmp_path, no_files):
    report = tune(tmp_path, trials=3, hold="blur,size,fragile")
    assert (report.gain, report.recommended) == (0, False)
    assert report.verdict.startswith("Keep the defaults")


def test_a_time_budget_starts_no_late_trial(tmp_path, no_files):
    tune(tmp_path, trials=3)
    assert len(tune(tmp_path, minutes=1e-9).trials) == 3


def test_a_corrupt_journal_is_named(tmp_path, no_files):
    journal = tune(tmp_path, trials=2).folder / "journal.log"
    journal.write_text("{\n" + journal.read_text())
    with pytest.raises(UserError, match=r"journal\.log is corrupt"):
        tune(tmp_path, trials=2)


def test_luck_is_seldom_recommended_and_a_large_gain_is():
    draws = np.random.default_rng(0).normal(0, 0.035, (2000, 4, 3))

    def recommended(gain):
        best = (max(seeds[1:], key=np.mean) + gain for seeds in draws)
        return np.mean([b.mean() - d.mean() > seed_noise(d, b, 3) for b, d in zip(best, draws[:, 0], strict=True)])

    assert recommended(0) <= 0.05
    assert recommended(0.15) > 0.9


def test_tuned_settings_are_marked_and_ranked_only_elsewhere(ten, tmp_path):
    options = {"cities": "demo:41,demo:30", "tasks": "checkin", "seeds": 1, "jobs": 0, "out": tmp_path}
    urbanbench.run(config=ten.config, **options)
    urbanbench.run("blurred", plugins=PLUGIN, **options)

    def line(**filters):
        lines = urbanbench.leaderboard(tmp_path, **filters).markdown().splitlines()
        return [
            cell.strip() for cell in next(line for line in lines if "tuned on demo:41, 10 trials" in line).split("|")
        ]

    assert line()[1] == line(cities="demo:41")[1] == "-"
    assert [cell.endswith("‡") for cell in line()[-3:-1]] == [False, True]
    assert line(cities="demo:30")[1] == "1"
    with pytest.raises(UserError, match="share no cell"):
        urbanbench.compare("blurred", "blurred (tuned on demo:41, 10 trials)", tmp_path, cities="demo:41")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--method raw", "nothing to search"),
        ("--method prism --hold siz", "Did you mean 'size'"),
        ("--method prism --trials 0", "at least 2"),
        ("--method prism --seeds 1", "at least 2"),
        ("--method prism --minutes nan", "above 0"),
    ],
)
def test_mistakes_are_named(tmp_path, arguments, message):
    result = CliRunner().invoke(commands, ["tune", "--city", "demo:30", "--out", str(tmp_path), *arguments.split()])
    assert result.exit_code == 2
    assert message in result.stderr
