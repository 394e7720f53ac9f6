"""The built wheel, installed away from the checkout, holds everything that the main job needs."""

import os
import subprocess
import sys

from tests.helpers import ROOT, as_options, small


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
