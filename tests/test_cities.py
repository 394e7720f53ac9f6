"""The built-in cities, their downloads and their cache."""

import hashlib
import os
import shutil
import socket
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

import urbanbench
from tests.helpers import command
from urbanbench import City, LabelledCity, PinnedFile, Task, UserError
from urbanbench.data import download
from urbanbench.data.store import read_city, write_city
from urbanbench_plugins.cities import demo as synthetic

TOTALS = {
    "nyc": [24_496, 9_332_740, 10_953_879, 106_902, 35_335, 516_187, 1_556_276],
    "chi": [57_891, 5_501_572, 3_381_807, 167_232, 18_200, 24_350, 2_695_598],
    "sf": [28_578, 181_519, 357_749, 87_750, 48_489, 34_385],
}


def distance_decay(flow, distances):
    logs = np.log1p(flow + flow.T)
    centred = logs - logs.mean(0) - logs.mean(1, keepdims=True) + logs.mean()
    apart = ~np.eye(len(flow), dtype=bool)
    return np.corrcoef(centred[apart], np.log(distances[apart]))[0, 1]


@pytest.mark.parametrize(("name", "decay"), [("nyc", -0.80), ("chi", -0.69), ("sf", -0.69)])
def test_polygons_are_in_the_order_of_the_flows(real_cities, name, decay):
    city = real_cities[name].city
    flow, distances = city.views["flow"], city.geometry.distances()
    assert distance_decay(flow, distances) == pytest.approx(decay, abs=0.01)
    order = np.random.default_rng(0).permutation(len(city))
    assert distance_decay(flow[np.ix_(order, order)], distances) > -0.2


@pytest.mark.parametrize(("name", "unlabelled"), [("nyc", []), ("chi", [8, 9, 75]), ("sf", [0])])
def test_totals_and_unlabelled_regions(real_cities, name, unlabelled):
    data = real_cities[name]
    arrays = [data.city.views[view] for view in ("poi", "flow", "mobility")] + [
        data.labels[task.name] for task in data.regressions
    ]
    assert [np.nansum(values) for values in arrays] == TOTALS[name]
    assert np.flatnonzero(np.isnan(sum(data.labels.values()))).tolist() == unlabelled


def test_manhattans_neighbours_and_similarity(real_cities):
    city = real_cities["nyc"].city
    assert len(city.geometry.neighbours) == 1016
    pair = [city.extras["poi_similarity"].ravel(), cosine_similarity(city.views["poi"]).ravel()]
    assert np.corrcoef(pair)[0, 1] == pytest.approx(0.22, abs=0.01)


def test_demo_is_seeded_and_spatial():
    first, again = synthetic.load(), synthetic.load()
    assert [first.fingerprint(task) for task in first.tasks] == [again.fingerprint(task) for task in again.tasks]
    geometry = first.city.geometry
    assert distance_decay(first.city.views["flow"], geometry.distances()) < -0.6
    for labels in first.labels.values():
        assert np.corrcoef(np.log1p(labels)[geometry.neighbours].T)[0, 1] > 0.15
    assert "synthetic" in urbanbench.show("demo")


def test_a_stored_city_opens_whole(demo, tmp_path):
    write_city(tmp_path / "city.npz", demo)
    opened = read_city(tmp_path / "city.npz")
    assert [opened.fingerprint(task) for task in opened.tasks] == [demo.fingerprint(task) for task in demo.tasks]
    assert (opened.tasks, opened.city.geometry.geojson) == (demo.tasks, demo.city.geometry.geojson)
    assert opened.city.region_ids[:2] == ("0000", "0001")


def test_a_copied_cache_needs_no_mirror_and_no_geospatial_library(real_cities, cache, tmp_path):
    shutil.copytree(cache / "cities", tmp_path / "cache" / "cities")
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['geopandas', 'shapely', 'pooch', 'transformers']));"
        "import urbanbench; print(urbanbench.run('coordinates', 'chi', seeds=1, jobs=0).frame()['r2'].count())"
    )
    environment = os.environ | {"URBANBENCH_CACHE": str(tmp_path / "cache"), "URBANBENCH_MIRROR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == "4\n", done.stderr


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: City("c", "aa", {}), "repeats a region id"),
        (lambda: City("c", "ab", {"poi": [[1]]}), "needs 2 rows"),
        (lambda: City("c", "ab", {"poi": [[1], [np.nan]]}), "NaN"),
        (lambda: City("c", "ab", {"flow": [[1], [2]]}), "square"),
        (lambda: City("c", range(10_001), {}), "limit is 10,000"),
        (lambda: LabelledCity(City("c", "ab", {}), [Task("t")], {"t": [1]}), "one finite label"),
        (lambda: LabelledCity(City("c", "ab", {}), [Task("t")], {"t": [1, -1]}), "count=False"),
    ],
)
def test_a_malformed_city_is_refused(build, message):
    with pytest.raises(UserError, match=message):
        build()


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A loopback server in GitHub's place, with one file."""
    served = tmp_path / "served" / "owner" / "repo" / "abc" / "a folder" / "file.bin"
    served.parent.mkdir(parents=True)
    served.write_bytes(b"payload")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served"))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setattr(download, "HOST", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.delenv("URBANBENCH_MIRROR", raising=False)
    monkeypatch.setenv("URBANBENCH_CACHE", str(tmp_path / "cache"))
    yield served
    server.shutdown()
    server.server_close()


PINNED = PinnedFile("owner/repo", "abc", "a folder/file.bin", hashlib.sha256(b"payload").hexdigest())


@pytest.mark.parametrize("source", ["host", "url", "folder"])
def test_a_file_is_downloaded_once(host, monkeypatch, tmp_path, source):
    if source != "host":
        monkeypatch.setenv("URBANBENCH_MIRROR", download.HOST + "/" if source == "url" else str(tmp_path / "served"))
        monkeypatch.setattr(download, "HOST", download.HOST + "/nothing")
    assert PINNED.fetch().read_bytes() == b"payload"
    host.unlink()
    assert PINNED.fetch().read_bytes() == b"payload"


def test_a_corrupt_download_is_refused_and_not_kept(host, tmp_path):
    host.write_bytes(b"paylo")
    with pytest.raises(UserError, match=r"file\.bin is corrupt"):
        PINNED.fetch()
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_without_a_network_the_message_names_the_mirror_and_demo(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        offline = {
            "URBANBENCH_MIRROR": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "URBANBENCH_CACHE": str(tmp_path),
        }
        done = command("run", "--methods=prism", "--cities=chi", cwd=tmp_path, env=os.environ | offline)
    (message,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert "URBANBENCH_MIRROR" in message
    assert "'demo'" in message
    assert not (tmp_path / "results").exists()
