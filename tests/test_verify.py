"""A record holds only if running it again bears it out."""

import json
import shutil

import pytest
from click.testing import CliRunner

import urbanbench
from tests.helpers import PLUGINS, small
from urbanbench import UserError
from urbanbench.cli import commands
from urbanbench.execution.site import Site
from urbanbench.execution.workers import ThisProcess

PLUGIN = PLUGINS / "tunable.py"
HERE = {"tasks": "checkin", "seeds": 1, "jobs": 0, "plugins": PLUGIN, "progress": False}


@pytest.fixture(autouse=True)
def no_workers(monkeypatch):
    monkeypatch.setattr(Site, "_workers", lambda site, regions: ThisProcess())


@pytest.fixture
def honest(tmp_path):
    urbanbench.run("blurred", "demo:41", settings={"blurred.blur": 0.3}, out=tmp_path, **HERE)
    (path,) = (tmp_path / "records").iterdir()
    return path


def edited(path, errors=1.0, **fields):
    """Its errors are scaled, and its R² made to agree."""
    record = json.loads(path.read_text())
    if errors != 1:
        record["groups"]["squared_error"] = [errors * each for each in record["groups"]["squared_error"]]
        record["metrics"]["r2"] = 1 - errors * (1 - record["metrics"]["r2"])
    path.write_text(json.dumps(record | fields))
    return path


def verify(path):
    return urbanbench.verify(path, plugins=PLUGIN, progress=False)


def test_swaps_changes_quick_runs_and_studies_are_rebuilt_exactly(tmp_path):
    settings = small("prism", similarity="mae", predicted="cosine")
    urbanbench.run(
        "prism+concat+ridge-sqrt", "demo:30", protocols="paper", quick=True, settings=settings, out=tmp_path, **HERE
    )
    urbanbench.study("robustness", "demo:30", methods="blurred", values="0.5", out=tmp_path, **HERE)
    urbanbench.study("transfer", "demo:41,demo:30", methods="theirs", out=tmp_path, **HERE)
    reasons = [verify(path).reason for path in (tmp_path / "records").iterdir()]
    assert len(reasons) == 9
    assert all("exactly the same" in reason for reason in reasons)


def test_on_its_own_platform_the_slightest_edit_fails(honest):
    result = CliRunner().invoke(commands, ["verify", str(edited(honest, 0.9999)), "--plugin", str(PLUGIN)])
    assert result.exit_code == 1
    assert "does not hold. This is the platform" in result.stdout


def test_several_records_each_get_a_verdict_and_one_failure_sets_the_status(honest):
    forged = edited(shutil.copy(honest, honest.with_name("forged.json")), 0.9999)
    result = CliRunner().invoke(commands, ["verify", str(forged), str(honest), "--plugin", str(PLUGIN)])
    first, second = result.stdout.splitlines()
    assert first.startswith(f"{forged}: The record does not hold.")
    assert second.startswith(f"{honest}: The record holds.")
    assert result.exit_code == 1


@pytest.mark.parametrize(("errors", "holds"), [(0.98, True), (0.02, False)])
def test_from_elsewhere_it_must_lie_within_the_spread_of_seeds(honest, errors, holds):
    verdict = verify(edited(honest, errors, machine="another"))
    assert (verdict.holds, "another platform" in verdict.reason) == (holds, True)


def test_a_score_must_agree_with_its_own_error_sums(honest):
    assert "error sums" in verify(edited(honest, machine="another", metrics={"mae": 1, "rmse": 1, "r2": 0.99})).reason


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"data_hash": "other"}, "other data"), ({"method_version": 7}, "version 7"), ({"imported": True}, "imported")],
)
def test_what_cannot_be_run_again_is_refused(honest, fields, message):
    with pytest.raises(UserError, match=message):
        verify(edited(honest, **fields))
