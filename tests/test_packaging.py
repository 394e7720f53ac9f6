"""Built and installed packages: urbanbench itself, the example plugin and a new one."""

import os
import re
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

import urbanbench
from tests.helpers import ROOT, as_options, small
from urbanbench import UserError


def test_the_wheel_runs_the_main_job(tmp_path, mirror, tiny_bert):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    site = tmp_path / "site"
    install = ["install", "-q", "--no-deps", "--no-index", "--target", site, *tmp_path.glob("*.whl")]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"bin", "urbanbench", "urbanbench_plugins"}

    script = (
        "import urbanbench.cli, urbanbench_plugins as plugins;"
        f"assert all(module.__file__.startswith({str(site)!r}) for module in (urbanbench, plugins));"
        "urbanbench.cli.main()"
    )
    settings = {"prism.epochs": 1, "resat.text_model": tiny_bert, "resat.prompt_steps": 1} | small("resat", epochs=1)
    job = ["run", "--methods=prism,resat", "--cities=nyc,chi", "--tasks=population", "--quick", *as_options(settings)]
    environment = os.environ | {"PYTHONPATH": str(site), "URBANBENCH_CACHE": str(tmp_path / "cache")}
    done = subprocess.run([sys.executable, "-c", script, *job], cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert len(list(tmp_path.glob("results/records/*.json"))) == 6
    board = ["leaderboard", "--with-published", "--format=html"]
    done = subprocess.run([sys.executable, "-c", script, *board], cwd=tmp_path, env=environment, capture_output=True)
    assert b"<td>multikernel</td>" in done.stdout, done.stderr


def test_the_example_plugin_installs_runs_and_leaves_its_records_behind(tmp_path):
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv" / "bin" / "python"
    # It sees this environment's packages, and installs into its own.
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "outer.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")

    def run(*arguments):
        return subprocess.run([python, "-m", *map(str, arguments)], cwd=tmp_path, capture_output=True, text=True)

    installed = run(
        "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", ROOT / "examples/urbanbench-nmf"
    )
    assert installed.returncode == 0, installed.stderr
    job = ["urbanbench", "run", "--methods=nmf", "--cities=demo:20", "--quick"]
    assert re.search(r"\| 1 +\| nmf", board := run(*job).stdout)
    assert run("urbanbench", "plugin", "check", ROOT / "examples/urbanbench-nmf").returncode == 0
    assert run("pip", "uninstall", "-y", "urbanbench-nmf").returncode == 0
    assert "Unknown method 'nmf'" in run(*job).stderr
    assert run("urbanbench", "leaderboard").stdout == board


def test_a_new_plugin_builds_and_passes_its_own_test(tmp_path):
    folder = urbanbench.new_plugin("My-Method", folder=tmp_path / "mine")
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=folder, check=True)
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=folder, check=True)
    with zipfile.ZipFile(next(folder.glob("dist/*.whl"))) as wheel:
        assert "urbanbench_my_method.py" in wheel.namelist()
        assert b"my-method = urbanbench_my_method" in wheel.read(
            "urbanbench_my_method-0.1.0.dist-info/entry_points.txt"
        )
    for name, message in [("other", "already exists"), ("prism", "is taken"), ("../up", "cannot name")]:
        with pytest.raises(UserError, match=message):
            urbanbench.new_plugin(name, folder=folder)
