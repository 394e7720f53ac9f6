"""What the command line prints, and its exit status."""

import csv
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tests.helpers import PLUGINS, command
from urbanbench.cli import commands

RUN = "run --methods prism --cities demo:20"
TOWN = f"--plugin {PLUGINS / 'town.py'}"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run", "Name the methods and cities"),
        ("run --methods prsm --cities demo", "Unknown method 'prsm'. Did you mean 'prism'?"),
        ("run --methods prism --cities nyx", "Unknown city 'nyx'. Did you mean 'nyc'?"),
        ("run --methods prism+ruoter --cities demo", "Did you mean 'router'?"),
        ("run --methods prism+router+concat --cities demo", "two parts for the fusion"),
        ("run --methods raw+router --cities demo", "no fusion to swap"),
        ("run --methods bist-static+lasso --cities demo", "no embedding"),
        ("run --methods raw+experts --cities demo", "no embedding"),
        ("run --methods mgfn --cities demo:20", "which has no patterns"),
        ("run --methods hrep+halearning --cities demo:20", "needs an encoder with the views"),
        ("run --methods raw --cities demo:10001", "limit is 10,000"),
        ("run --methods raw --cities demo:many", "number of regions"),
        ("run --methods raw --cities nyc:50", "fixed size"),
        (f"{RUN} --set prism.epoch=3", "Did you mean 'epochs'?"),
        (f"{RUN} --set prism.epochs=many", "Bad setting 'epochs' = 'many'"),
        (f"{RUN} --set prism.learning_rate=nan", "finite"),
        (f"{RUN} --set prism.similarity=msse", "Unknown loss 'msse'"),
        (f"{RUN} --set prism.fusion.heads=5", "cannot be split among 5 heads"),
        (f"{RUN} --set prism.lift_mobility=no --set prism.width=64", "lift_mobility=true"),
        (f"{RUN} --set resat.epochs=3", "not among the methods"),
        (f"{RUN} --set epochs=3", "'prism.epochs'"),
        (f"{RUN} --set prism.epochs", "METHOD.SETTING=VALUE"),
        (f"{RUN} --tasks crim", "Did you mean 'crime'?"),
        (f"{RUN} --protocol standrd", "Did you mean 'standard'?"),
        (f"{RUN} --seeds 0", "'seeds'"),
        (f"{RUN} --device tpu", "Unknown device"),
        (f"{RUN} --device cuda:99", "no device 'cuda:99'"),
        (f"{RUN} --config absent.toml", "Cannot read absent.toml"),
        (f"{RUN} --plugin absent.py", "absent.py failed to load"),
        (f"{RUN} --out {__file__}", "Cannot write"),
        (f"run --methods raw,coordinates --cities shapeless {TOWN}", "which has no polygons"),
        (f"run --methods raw,resat+ridge --cities shapeless {TOWN}", "spatial=false"),
        (f"run --methods raw --cities shapeless --protocol spatial {TOWN}", "needs polygons"),
        ("evaluate absent.npy --city demo", "Cannot read absent.npy"),
        ("leaderboard", "no records in results"),
        ("list method", "Did you mean 'methods'?"),
        ("show prysm", "Did you mean 'prism'?"),
    ],
)
def test_a_mistake_gives_one_message_and_starts_nothing(tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(commands, line.split(), catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (2, "")
    assert len(result.stderr.splitlines()) == 1
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("list", ["prism", "nyc", "router"]),
        ("list plugins", ["urbanbench:controls", "coordinates, random, raw"]),
        ("show PRISM+concat", ["fusion = concat", "similarity.integral", "PVLDB"]),
        ("show router", ["top_k"]),
        ("show demo:20", ["20 regions", "synthetic"]),
    ],
)
def test_list_and_show(line, expected):
    output = CliRunner().invoke(commands, line.split(), catch_exceptions=False).stdout
    assert [text for text in expected if text not in output] == []


@pytest.mark.parametrize("name", commands.commands)
def test_each_help_has_an_example(name):
    assert f"Example:\n    urbanbench {name}" in CliRunner().invoke(commands, [name, "--help"]).stdout


def test_results_go_to_stdout_a_failure_gives_status_1_and_reports_need_no_torch(tmp_path):
    methods = ["--methods=vandal,raises", f"--plugin={PLUGINS / 'unruly.py'}"]
    done = command("run", *methods, "--cities=demo:20", "--tasks=crime", "--quick", "--format=csv", cwd=tmp_path)
    rows = {row["method"]: row for row in csv.DictReader(done.stdout.splitlines())}
    assert done.returncode == 1
    assert {method: row["seeds"] for method, row in rows.items()} == {"vandal": "1", "raises": "0"}
    assert "chatter from a plugin" in done.stderr
    assert "Failed: raises on demo:20" in done.stderr

    script = "import sys; sys.modules.update(torch=None, pandas=None, pluggy=None); import urbanbench.__main__"
    for arguments in (["--help"], ["leaderboard", "-o", "board.csv"]):
        subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, check=True)
    assert (tmp_path / "board.csv").read_text() == done.stdout
