"""The published tables are what the published records give."""

from itertools import product

import pytest

import urbanbench
from leaderboards import publish
from tests.helpers import record
from urbanbench.records import read_records


@pytest.fixture(scope="module")
def published():
    return read_records(publish.FOLDER)


def test_every_table_is_what_the_records_give():
    stale = [path.name for path, text in publish.pages().items() if path.read_text("utf-8") != text]
    assert not stale, "run: python -m leaderboards.publish"


def test_every_planned_row_has_its_seeds_in_every_core_cell():
    plan = publish.EXPERIMENT
    sections = urbanbench.leaderboard(publish.FOLDER).sections
    seeds = {
        (row.name, cell.city, cell.task, section.protocol): pool.seeds
        for section in sections
        for row in section.rows
        for cell, pool in row.pools.items()
    }
    # Only Manhattan has the mobility patterns that MGFN needs.
    for method, city in [*product(plan["methods"], plan["cities"]), ("mgfn", "nyc")]:
        wanted = 5 if method in ("hafusion", "prism", "resat") else plan["seeds"]
        for task, protocol in product(("checkin", "crime", "service"), plan["protocols"]):
            assert seeds.get((method, city, task, protocol), 0) >= wanted, (method, city, task, protocol)


def test_records_are_full_length_runs_that_agree_with_their_error_sums(published):
    for each in published:
        assert not any([each.quick, each.synthetic, each.imported, each.error]), each.key
        if each.adapter != "kmeans":
            assert each.groups.r2 == pytest.approx(each.metrics["r2"], abs=1e-5), each.key
            assert 1 not in each.groups.regions, "a sum over one region gives its label away"
    assert sum(path.stat().st_size for path in (publish.FOLDER / "records").iterdir()) < 15e6


def test_records_are_of_the_data_that_users_get(published, real_cities):
    hashes = {(name, task.name, data.fingerprint(task)) for name, data in real_cities.items() for task in data.tasks}
    assert {(each.city, each.task, each.data_hash) for each in published if not each.condition} <= hashes


def test_a_newcomer_is_ranked_among_the_baselines_on_its_own_cells(published, tmp_path):
    for each in published:
        if (each.method, each.adapter, each.city, each.protocol) == ("raw", "ridge", "chi", "standard"):
            each.model_copy(update={"method": "mine"}).write(tmp_path)
    (section,) = urbanbench.leaderboard(tmp_path, with_published=True).sections
    assert {"mine", "hafusion", "raw"} <= {row.name for row in section.rows if row.is_ranked(section.ranked_cells)}
    assert "cannot be told apart" in str(urbanbench.compare("mine", "raw", tmp_path, with_published=True))


def test_with_nothing_in_common_the_whole_board_is_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole = urbanbench.leaderboard(with_published=True).records
    record(city="elsewhere", synthetic=True).write(tmp_path / "results")
    assert len(urbanbench.leaderboard(with_published=True).records) == len(whole) + 1 > 1
