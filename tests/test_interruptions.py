"""Real commands, stopped in the ways that real ones are."""

import errno
import io
import os
import signal
import subprocess
import sys

import pandas as pd
import psutil
import pytest

import urbanbench
from tests.helpers import COMMAND, PLUGINS, command, stable, stamps, wait_for
from urbanbench import UserError
from urbanbench.records import read_records

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def gated(folder):
    options = ["--cities=demo:20", "--tasks=crime", f"--plugin={PLUGINS / 'unruly.py'}", f"--out={folder / 'out'}"]
    return ["run", "--methods=gated", f"--set=gated.folder={folder}", *options]


def as_in_a_terminal():
    # A shell makes its background jobs, and so their children, ignore Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*COMMAND, *arguments], start_new_session=True, preexec_fn=as_in_a_terminal, **pipes)


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("how", ["ctrl-c", "terminate", "kill"])
def test_a_stopped_command_leaves_no_worker_and_resumes(tmp_path, how):
    running = start(*gated(tmp_path), "--jobs=2")
    wait_for(lambda: len(list(tmp_path.glob("started.*"))) == 2)
    children = psutil.Process(running.pid).children(recursive=True)
    finished = stamps(tmp_path / "out")
    if how == "ctrl-c":
        os.killpg(running.pid, signal.SIGINT)
    else:
        getattr(running, how)()
    _, errors = running.communicate(timeout=60)
    wait_for(lambda: not any(map(alive, children)), 30)
    assert len(children) >= 2
    assert "Traceback" not in errors
    assert running.returncode == (-9 if how == "kill" else 130)

    (tmp_path / "open").touch()
    assert command(*gated(tmp_path), "--jobs=0").returncode == 0
    assert len(finished) == 2
    assert finished.items() <= stamps(tmp_path / "out").items()
    assert sorted(record.seed for record in read_records(tmp_path / "out") if record.metrics) == [0, 1, 2]


def test_two_commands_share_a_results_folder(tmp_path):
    both = [start(*gated(tmp_path), "--jobs=1", "--seeds=4", "--format=csv") for _ in range(2)]
    wait_for(lambda: len(list(tmp_path.glob("started.*"))) == 2)
    (tmp_path / "open").touch()
    first, second = (pd.read_csv(io.StringIO(running.communicate(timeout=120)[0])) for running in both)
    assert [running.returncode for running in both] == [0, 0]
    pd.testing.assert_frame_equal(first.drop(columns="seconds"), second.drop(columns="seconds"))
    assert len(read_records(tmp_path / "out")) == 4
    assert not list(tmp_path.rglob("*.tmp"))


@pytest.mark.parametrize("room", [2, 3], ids=["at a training", "at a record"])
def test_a_full_disk_loses_nothing_saved(tmp_path, monkeypatch, demo, room):
    def run(out):
        return urbanbench.run("random", "demo:41", tasks="crime", jobs=0, out=tmp_path / out)

    writes = iter(range(room))

    def fsync(descriptor):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(UserError, match=r"No space left.*same command"):
            run("out")
    saved = stamps(tmp_path)
    assert len(saved) == room
    assert not list(tmp_path.rglob("*.tmp"))
    assert stable(run("out").records) == stable(run("undisturbed").records)
    assert saved.items() <= stamps(tmp_path).items()
