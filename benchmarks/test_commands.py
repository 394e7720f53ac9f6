"""Start-up and reports, through the command line and through Python."""

import pytest

import urbanbench
from tests.helpers import command

RUN = ["run", "--methods=raw,random", "--cities=demo", "--seeds=5"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    assert command(*RUN, f"--out={folder}").returncode == 0
    return folder


@pytest.fixture(scope="module", params=[40, 2000], ids="{} records".format)
def many(request, results, tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    records = urbanbench.leaderboard(results).records
    for copy in range(request.param // len(records)):
        for record in records:
            record.model_copy(update={"method": f"{record.method}{copy}"}).write(folder)
    return folder


def time_command(benchmark, *arguments):
    benchmark.group = "commands"
    assert benchmark.pedantic(command, arguments, rounds=5).returncode == 0


@pytest.mark.parametrize("argument", ["--help", "list"])
def test_start_up(benchmark, argument):
    time_command(benchmark, argument)


def test_finished_run(benchmark, results):
    time_command(benchmark, *RUN, f"--out={results}")


def test_leaderboard_command(benchmark, many):
    time_command(benchmark, "leaderboard", many)


@pytest.mark.parametrize("form", ["html", "latex"])
def test_leaderboard_formats(benchmark, many, form):
    time_command(benchmark, "leaderboard", many, f"--format={form}")


def test_leaderboard_function(benchmark, many):
    benchmark.group = "commands"
    assert "raw0" in benchmark(lambda: urbanbench.leaderboard(many).markdown())
