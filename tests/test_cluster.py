"""A real scheduler and two workers on loopback, each with a folder and a cache of its own."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import urbanbench
from tests.helpers import PLUGINS, small, stable, wait_for
from urbanbench import UserError

distributed = pytest.importorskip("distributed")


@pytest.fixture
def scheduler(tmp_path):
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None, protocol="tcp") as cluster:
        workers = []
        for name in "ab":
            home = tmp_path / name
            home.mkdir()
            options = ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
            command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, *options]
            environment = os.environ | {"URBANBENCH_CACHE": str(home / "cache"), "URBANBENCH_MIRROR": str(home)}
            workers.append(subprocess.Popen(command, cwd=home, env=environment))
        try:
            wait_for(lambda: len(cluster.scheduler.workers) == 2)
            yield cluster
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def run(tmp_path, out, **options):
    settings = small("prism") | {"gated.folder": str(tmp_path)}
    options |= {"tasks": "crime", "settings": settings, "plugins": PLUGINS / "unruly.py", "out": tmp_path / out}
    return urbanbench.run("prism+ridge-sqrt,gated", "demo:20", **options)


def test_a_cluster_that_loses_a_worker_gives_the_local_records(scheduler, tmp_path):
    with ThreadPoolExecutor() as background:
        running = background.submit(run, tmp_path, "remote", scheduler=scheduler.scheduler_address)
        wait_for(lambda: running.done() or any(tmp_path.glob("started.*")))
        victim = psutil.Process(int(next(tmp_path.glob("started.*")).suffix[1:]))
        victim.kill()
        wait_for(lambda: len(scheduler.scheduler.workers) == 1)
        (tmp_path / "open").touch()
        board = running.result(timeout=120)
    assert (len(board.records), board.failures) == (9, [])
    assert stable(board.records) == stable(run(tmp_path, "local", jobs=0).records)
    assert not [path for name in "ab" for path in (tmp_path / name).rglob("*")]


def test_a_worker_with_other_code_is_refused(scheduler, tmp_path, monkeypatch):
    monkeypatch.setattr("urbanbench.execution.cluster._installed", lambda modules: {"numpy": "0.1"})
    with pytest.raises(UserError, match="A worker differs in numpy"):
        run(tmp_path, "remote", scheduler=scheduler.scheduler_address)
    assert not list(tmp_path.rglob("*.json"))


def test_an_absent_scheduler_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("urbanbench.execution.cluster.CONNECT_SECONDS", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match="Cannot reach a dask scheduler"):
            run(tmp_path, "remote", scheduler=f"tcp://127.0.0.1:{closed.getsockname()[1]}")
