"""`city build` on trips with coordinates. The baseline is pandas.read_csv with geopandas.sjoin.

Set URBANBENCH_TRIPS for other sizes, as in 1000000,10000000. With URBANBENCH_RAW_NYC the regions are New York's
taxi zones, and otherwise those of a synthetic city.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
from pyarrow import csv

import urbanbench
from tests.helpers import COMMAND

SIZES = [int(size) for size in os.environ.get("URBANBENCH_TRIPS", "10000,1000000").split(",")]
SPEC = """regions = { path = "zones.gpkg", id = "id" }
flow = { path = "trips.csv", origin = ["x0", "y0"], destination = ["x1", "y1"] }"""
BASELINE = """
import geopandas, numpy, pandas
zones, trips = geopandas.read_file("zones.gpkg")[["geometry"]], pandas.read_csv("trips.csv")
def zone_of(end):
    points = geopandas.GeoDataFrame(geometry=geopandas.points_from_xy(trips["x" + end], trips["y" + end]), crs=4326)
    found = points.to_crs(zones.crs).sjoin(zones)["index_right"]
    return found.groupby(level=0).min().rename(end)
ends = pandas.concat([zone_of("0"), zone_of("1")], axis=1, join="inner")
flow = numpy.zeros((len(zones), len(zones)))
numpy.add.at(flow, (ends["0"], ends["1"]), 1)
numpy.save("baseline.npy", flow)
"""


@pytest.fixture(scope="module", params=SIZES)
def folder(request, tmp_path_factory, cache):
    folder = tmp_path_factory.mktemp("trips")
    if raw := os.environ.get("URBANBENCH_RAW_NYC"):
        zones = geopandas.read_file(Path(raw) / "taxi_zones.shp").geometry
    else:
        zones = urbanbench.load_city("demo:260").city.geometry.polygons()
    zones.rename_axis("id").reset_index().to_file(folder / "zones.gpkg")
    (folder / "city.toml").write_text(SPEC)
    centres = zones.representative_point().to_crs(4326).get_coordinates().to_numpy()
    generator = np.random.default_rng(0)
    ends = centres[generator.integers(len(centres), size=(request.param, 2))].reshape(-1, 4)
    trips = pd.DataFrame((ends + generator.normal(0, 0.003, ends.shape)).round(6), columns=["x0", "y0", "x1", "y1"])
    csv.write_csv(pa.Table.from_pandas(trips.assign(fare=9.5, time="2009-05-27 20:37:00")), folder / "trips.csv")
    return folder, request.param


def peak_megabytes(arguments, folder):
    process, peak = subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        peak = max(peak, psutil.Process(process.pid).memory_info().rss)
        time.sleep(0.05)
    assert process.returncode == 0
    return round(peak / 1e6)


@pytest.mark.parametrize("form", ["baseline", "urbanbench"])
def test_build(benchmark, folder, form):
    folder, trips = folder
    benchmark.group = f"city build: {trips:,} trips"
    arguments = (
        [sys.executable, "-c", BASELINE]
        if form == "baseline"
        else [*COMMAND, "city", "build", "city.toml", "-o", "city"]
    )
    benchmark.extra_info["peak MB"] = benchmark.pedantic(peak_megabytes, [arguments, folder], rounds=1)
    if form == "urbanbench" and (folder / "baseline.npy").exists():
        np.testing.assert_array_equal(np.load(folder / "city/views/flow.npy"), np.load(folder / "baseline.npy"))
