"""Users' embeddings going in, and embeddings and predictions coming out."""

import re
from dataclasses import replace

import geopandas
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import urbanbench
from tests.helpers import PLUGINS, command, stamps
from urbanbench import City, UserError
from urbanbench.data.folder import write_folder
from urbanbench.evaluation.ridge import tuned_ridge
from urbanbench.tables.embeddings import read_embedding

CITY = City("c", ["03", "1", "20", "=x"], {})
VALUES = np.array([[0.5, -1.25], [2.5, 3.0], [1e-5, 4.75], [6.0, 0.125]])
FRAME = pd.DataFrame(VALUES, pd.Index(CITY.region_ids, name="region_id"))[::-1]

WRITERS = {
    "ids.csv": FRAME.to_csv,
    "european.csv": lambda path: FRAME.to_csv(path, sep=";", decimal=","),
    "remarks.csv": FRAME.assign(note="fine").to_csv,
    "unnamed.csv": FRAME.rename_axis(None).to_csv,
    "headless.csv": lambda path: FRAME.to_csv(path, header=False),
    "last.csv": lambda path: FRAME.assign(tract=FRAME.index).to_csv(path, index=False),
    "row numbers and ids.csv": FRAME.reset_index().to_csv,
    "row numbers.csv": pd.DataFrame(VALUES).to_csv,
    "no ids.csv": lambda path: pd.DataFrame(VALUES, columns=["a", "b"]).to_csv(path, index=False),
    "numbered.csv": lambda path: pd.DataFrame(VALUES).to_csv(path, index=False),
    "title.csv": lambda path: path.write_text("My embedding\n\n" + FRAME.to_csv().upper() + ",,\n"),
    "savetxt.txt": lambda path: np.savetxt(path, VALUES),
    "index.parquet": FRAME.rename(columns=str).to_parquet,
    "column.parquet": FRAME.rename(columns=str).reset_index().to_parquet,
    "sheet.xlsx": FRAME.set_axis(["'=x", *FRAME.index[1:]]).to_excel,
    "array.npy": lambda path: np.save(path, VALUES),
}


@pytest.mark.parametrize("name", WRITERS)
def test_an_embedding_is_read_into_the_citys_order(tmp_path, name):
    WRITERS[name](tmp_path / name)
    np.testing.assert_array_equal(read_embedding(tmp_path / name, CITY, None, None)[0], VALUES)


@pytest.mark.parametrize(
    "frame", [FRAME, FRAME.reset_index(), FRAME.rename_axis("zone").reset_index(), pd.DataFrame(VALUES)]
)
def test_a_data_frame_is_aligned_by_its_index_or_a_column(frame):
    np.testing.assert_array_equal(read_embedding(frame, CITY, None, None)[0], VALUES)


def test_row_numbers_that_could_be_ids_are_not_guessed_at():
    city, frame = City("c", ["2", "0", "1"], {}), pd.DataFrame([0.5, 1.5, 2.5])
    with pytest.raises(UserError, match="rows or the ids"):
        read_embedding(frame, city, None, None)
    assert read_embedding(frame, city, "none", None)[0].ravel().tolist() == [0.5, 1.5, 2.5]
    assert read_embedding(frame.rename_axis("region_id"), city, None, None)[0].ravel().tolist() == [2.5, 0.5, 1.5]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME[1:], "1 missing ('=x')"),
        (pd.concat([FRAME, FRAME[-1:]]), "1 repeated ('03')"),
        (FRAME.rename(index={"20": "21"}), "1 unknown ('21'); 1 missing ('20')"),
        (pd.DataFrame(VALUES).assign(tract=[901, 902, 903, 904]), "4 unknown ('901', '902', '903', ...)"),
        (FRAME.assign(e=["1", "2", "3", "about 4"]), "'about 4' in column 'e'"),
    ],
)
def test_ids_that_do_not_fit_are_named(frame, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read_embedding(frame, CITY, None, None)


def test_whole_numbers_can_be_declared_features():
    counts = pd.DataFrame({"shops": [9, 8, 7, 6]})
    assert read_embedding(counts, CITY, "none", None)[0].ravel().tolist() == [9, 8, 7, 6]


@pytest.fixture
def town(demo, tmp_path):
    """A folder that calls itself chi, with ids that a spreadsheet would run, and five regions unlabelled."""
    city = replace(demo.city, name="chi", region_ids=[f"={name}" for name in demo.city.region_ids])
    labels = demo.labels | {"crime": np.where(np.arange(41) < 5, np.nan, demo.labels["crime"])}
    write_folder(tmp_path / "My, Town", replace(demo, city=city, labels=labels), {})
    return tmp_path / "My, Town"


def test_a_folder_gets_no_preset_from_its_name(town, tmp_path):
    (record,) = urbanbench.run(
        "prism", str(town), tasks="crime", settings={"prism.epochs": 1}, quick=True, jobs=0, out=tmp_path
    ).records
    assert (record.settings["encoder.lift_mobility"], record.developed_here) == (True, False)


def test_an_exported_embedding_scores_as_its_run_did(town, tmp_path):
    (record,) = urbanbench.run("coordinates", town, tasks="crime", seeds=1, jobs=0, out=tmp_path / "out").records
    before = stamps(tmp_path / "out")
    for suffix in ("parquet", "csv", "npy", "gpkg"):
        urbanbench.embed("coordinates", town, output=tmp_path / f"e.{suffix}", out=tmp_path / "out")
        (imported,) = urbanbench.evaluate(tmp_path / f"e.{suffix}", town, tasks="crime", out=tmp_path / suffix).records
        assert imported.metrics == pytest.approx(record.metrics)
    assert stamps(tmp_path / "out") == before
    assert (tmp_path / "e.csv").read_text().splitlines()[1].startswith("'=0000,")
    assert (tmp_path / "e.ids.csv").read_text().splitlines()[:2] == ["region_id", "'=0000"]
    regions = geopandas.read_file(tmp_path / "e.gpkg")
    np.testing.assert_allclose(regions.to_crs(32626).area, urbanbench.load_city(town).city.geometry.areas, rtol=1e-4)


def test_predict_fills_the_gaps_and_never_shows_a_region_its_own_label(town, tmp_path):
    frame = urbanbench.predict("raw", town, "Crime", output=tmp_path / "p.csv", out=tmp_path)
    x, labels = urbanbench.embed("raw", town, out=tmp_path).to_numpy(), frame["label"].to_numpy()
    coefficients, intercept = tuned_ridge(x[5:], labels[5:])
    np.testing.assert_allclose(frame["filled"], np.r_[(x[:5] @ coefficients + intercept).clip(0), labels[5:]])
    (record,) = urbanbench.run("raw", town, tasks="crime", seeds=1, jobs=0, out=tmp_path).records
    assert frame.attrs == record.metrics
    assert frame["error"].abs().mean() == pytest.approx(record.metrics["mae"], rel=0.1)
    assert list(pd.read_csv(tmp_path / "p.csv")) == ["region_id", "label", "prediction", "error", "filled"]


def test_predict_gives_intervals_and_maps(town, tmp_path):
    frame = urbanbench.predict("multikernel", town, "crime", map=tmp_path / "p.png", out=tmp_path)
    assert ((frame["lower"] <= frame["prediction"]) & (frame["prediction"] <= frame["upper"])).all()
    assert "41 regions" in urbanbench.show(town, map=tmp_path / "city.png")
    for name in ("p.png", "city.png"):
        assert len(np.unique(imread(tmp_path / name).reshape(-1, 4), axis=0)) > 100


@pytest.mark.parametrize(
    ("options", "message"),
    [({"output": "p.txt"}, "which format"), ({"map": "p.doc"}, "which format"), ({"task": "crim"}, "Did you mean")],
)
def test_predict_checks_its_request_before_training(town, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        urbanbench.predict("prism", town, **{"task": "crime"} | options, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_failed_embedding_gives_one_message_and_status_1(tmp_path, demo):
    done = command(
        "embed", "--method=dies", "--city=demo:41", "-oe.csv", f"--plugin={PLUGINS / 'unruly.py'}", cwd=tmp_path
    )
    assert done.returncode == 1
    assert re.fullmatch(r"Error: dies on demo:41, seed 0: The worker died.*\n", done.stderr)
