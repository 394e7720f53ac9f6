"""`city build` on small files with known answers, and on real exports against geopandas."""

import json
import re

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely

import urbanbench
from tests.helpers import ROOT, small
from urbanbench import UserError
from urbanbench.tables import table

# Three squares in a row, and a fourth that shares the first one's id.
ZONES = geopandas.GeoDataFrame(
    {"Zone": ["007", "NA", "=b", "007"]}, geometry=[shapely.box(10 + x, 50, 11 + x, 51) for x in (0, 1, 2, 4)], crs=4326
)
POINTS = (
    "lon,lat,kind,n\n10.5,50.5,Café,2\n14.5,50.5,café,3\n11,50.5,bar,1200\n12.25,50.5,bar,1.5\n30,50,bar,1\n,,bar,1\n"
)
VIEW = '[views]\npoi = { path = "points.csv", point = ["lon", "lat"], category = "kind", count = "n" }'
EXPECTED = [[1200, 5], [0, 0], [1.5, 0]]


@pytest.fixture
def build(tmp_path):
    ZONES.to_file(tmp_path / "zones.geojson")

    def build(body, regions='path = "zones.geojson", id = "zone"', **files):
        for name, content in files.items():
            (tmp_path / f"{name}.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        (tmp_path / "town.toml").write_text(f"regions = {{ {regions} }}\n{body}", "utf-8")
        return urbanbench.build_city(tmp_path / "town.toml", tmp_path / "Town")

    return build


def test_points_go_to_one_region_each_and_the_report_adds_up(build, tmp_path):
    built = build(VIEW, points=POINTS)
    city = urbanbench.load_city(tmp_path / "Town").city
    assert (city.name, city.region_ids) == ("town", ("007", "NA", "=b"))
    assert city.views["poi"].tolist() == EXPECTED
    assert city.fingerprint == built.data.city.fingerprint
    assert city.geometry.neighbours.tolist() == [[0, 1], [1, 0], [1, 2], [2, 1]]
    assert json.loads((tmp_path / "Town/city.json").read_bytes())["columns"] == {"poi": ["bar", "café"]}
    tally = built.files[1]
    assert (tally.read, tally.placed, tally.dropped) == (6, 4, {"no point": 1, "the point in no region": 1})


SAVED = {
    "semicolons and decimal commas": POINTS.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "tabs": POINTS.replace(",", "\t"),
    "quoted thousands": POINTS.replace("1200", '"1,200"'),
    "title and empty rows": "Export of 2024, all kinds\n\n" + POINTS.replace("\n", "\n,,,\n \n"),
    "excel's separator line": "sep=;\n" + POINTS.replace(",", ";"),
    "capitals and spaces": POINTS.upper().replace(",", ", "),
    "a totals row": POINTS + "Total,,,1208.5\n",
    "a code fence": f"```csv\n{POINTS}```\n",
    "short rows": POINTS.replace("kind,n", "kind,n,note"),
    "windows": POINTS.replace("\n", "\r\n").encode("cp1252"),
    "byte order mark": POINTS.encode("utf-8-sig"),
    "utf-16": POINTS.encode("utf-16"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_same_city(build, form):
    built = build(VIEW, points=SAVED[form])
    assert built.data.city.views["poi"].tolist() == EXPECTED
    assert built.files[1].read == 6


@pytest.mark.parametrize("form", ["xlsx", "parquet", "gpkg", "geoparquet", "wkt", "no header", "batches"])
def test_every_format_gives_the_same_city(build, tmp_path, monkeypatch, form):
    (tmp_path / "points.csv").write_text(POINTS, "utf-8")
    rows = pd.read_csv(tmp_path / "points.csv")
    shapes = geopandas.GeoDataFrame(rows, geometry=geopandas.points_from_xy(rows.lon, rows.lat), crs=4326).dropna()
    source = f'path = "points.{form.removeprefix("geo")}"'
    columns = ', category = "kind", count = "n"'
    if form == "xlsx":
        rows.to_excel(tmp_path / "points.xlsx", index=False, startrow=2)
    elif form in ("parquet", "batches"):
        rows.to_parquet(tmp_path / f"points.{form}".replace("batches", "parquet"), row_group_size=2)
        source = 'path = "points.parquet"'
        monkeypatch.setattr(table, "BATCH_ROWS", 1 if form == "batches" else 99)
    elif form == "gpkg":
        shapes.to_crs(3857).translate(-1, 0).to_frame("geometry").join(rows).to_file(tmp_path / "points.gpkg")
    elif form == "geoparquet":
        shapes.to_parquet(tmp_path / "points.parquet")
    elif form == "wkt":
        shapes.to_csv(tmp_path / "points.csv")
        source = 'path = "points.csv", point = "geometry"'
    else:
        rows.to_csv(tmp_path / "points.csv", header=False, index=False)
        source, columns = 'path = "points.csv", header = false, point = [0, 1]', ", category = 2, count = 3"
    source += ', point = ["lon", "lat"]' * (form in ("xlsx", "parquet", "batches"))
    assert build(f"[views]\npoi = {{ {source}{columns} }}").data.city.views["poi"].tolist() == EXPECTED


def test_tables_by_id_need_no_polygons(build):
    body = """flow = { path = "trips.csv", origin = "from", destination = "to", count = "n" }
        [views]
        land = { path = "census.csv", region = "zone" }
        [tasks]
        income = { path = "census.csv", region = "zone", value = "income", description = "Money." }
        visits = { path = "trips.csv", region = "to", within = [1, "NA"] }"""
    census = "zone,name,income,parks\n1,a,-5.5,2\nNA,b,,3\n03,c,7,\n"
    trips = "from,to,n\n01,NA,2\n1.0,NA,3\n3,1,1\n99,1,1\n"
    data = build(body, 'path = "ids.csv", id = "zone"', ids="zone\n01\nNA\n03\n", census=census, trips=trips).data
    assert (data.city.region_ids, data.city.geometry) == (("01", "NA", "03"), None)
    assert data.city.views["flow"].tolist() == [[0, 5, 0], [0, 0, 0], [1, 0, 0]]
    assert data.city.views["land"].tolist() == [[2], [3], [0]], "the label must stay out of the view"
    np.testing.assert_array_equal([data.labels["income"], data.labels["visits"]], [[-5.5, np.nan, 7], [2, 2, np.nan]])
    assert [(task.description, task.count) for task in data.tasks] == [("Money.", False), ("", True)]


def test_ids_that_differ_only_by_a_zero_stay_apart(build):
    body = '[views]\nv = { path = "v.csv", region = "id" }'
    built = build(body, 'path = "v.csv", id = "id"', v="id,x\n1,5\n01,6\n")
    assert built.data.city.views["v"].tolist() == [[5], [6]]


def test_within_a_polygon_leaves_the_rest_unlabelled(build, tmp_path):
    geopandas.GeoSeries([shapely.box(11.2, 49, 12.3, 52)], crs=4326).to_crs(3857).to_file(tmp_path / "part.gpkg")
    built = build('[tasks]\nt = { path = "points.csv", point = ["lon", "lat"], within = "part.gpkg" }', points=POINTS)
    np.testing.assert_array_equal(built.data.labels["t"], [np.nan, 0, np.nan])


@pytest.mark.parametrize(
    ("body", "points", "message"),
    [
        (VIEW.replace('"lon", "lat"', '"lat", "lon"'), POINTS, "axes are swapped"),
        (VIEW.replace("count", 'crs = "EPSG:3857", count'), POINTS, 'add crs = "EPSG:4326"'),
        (VIEW, "lon,lat,kind,n\n1168854,6533321,bar,1\n", "crs may be wrong or missing"),
        (VIEW.replace("count", 'crs = "moon", count'), POINTS, "Unknown crs"),
        (VIEW.replace('point = ["lon", "lat"]', 'region = "kind"'), POINTS, "another kind: the regions' are '007'"),
        (VIEW.replace('point = ["lon", "lat"], ', ""), POINTS, "Say how the rows"),
        (VIEW.replace('"kind"', '"knid"'), POINTS, "Did you mean 'kind'?"),
        (VIEW.replace("category", "categry"), POINTS, "Did you mean 'category'?"),
        (VIEW.replace("points.csv", "absent.csv"), POINTS, "There is no file"),
        (VIEW.replace("poi =", "flow ="), POINTS, "trips go in flow"),
        (VIEW, POINTS.replace("1200", "many"), "'many' in column 'n'"),
        (VIEW, POINTS.replace("1.5", "1,5"), "has 4 columns"),
        (VIEW, "lon;lat;kind;n\n11;50;bar;1.200\n", "unclear whether '1.200'"),
        (VIEW, POINTS + "0,0,bar,1\n" * 9, "partial = true"),
        (VIEW, "lon,lat,kind,n\n", "no rows"),
        (VIEW, "", "is empty"),
        (VIEW, POINTS.replace("Café", '"Café'), "never closed"),
        ('[tasks]\nt = { path = "points.csv", point = ["lon", "lat"], value = "n" }', POINTS, "several values"),
        ('[tasks]\nt = { path = "points.csv", point = ["lon", "lat"], within = ["x"] }', POINTS, "lacks: 'x'"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(build, tmp_path, body, points, message):
    with pytest.raises(UserError, match=re.escape(message)):
        build(body, points=points)
    assert not (tmp_path / "Town").exists()


def test_regions_need_a_crs_and_a_bounded_number(build, tmp_path):
    ZONES.to_crs(3857).to_file(tmp_path / "bare.shp")
    (tmp_path / "bare.prj").unlink()
    with pytest.raises(UserError, match="does not say its CRS"):
        build("", 'path = "bare.shp", id = "zone"')
    with pytest.raises(UserError, match="not longitude and latitude"):
        build("", 'path = "bare.shp", id = "zone", crs = 4326')
    assert len(build("", 'path = "bare.shp", id = "zone", crs = 3857').data.city) == 3
    with pytest.raises(UserError, match="limit is 10,000"):
        build("", 'path = "many.csv", id = "id"', many="\n".join(["id", *map(str, range(10_001))]))


def test_other_files_are_never_overwritten_and_damage_is_noticed(build, tmp_path):
    build(VIEW, points=POINTS)
    (tmp_path / "Town/notes.txt").write_text("mine")
    build(VIEW)
    assert (tmp_path / "Town/notes.txt").read_text() == "mine"
    with pytest.raises(UserError, match="is not a city, so nothing"):
        urbanbench.build_city(tmp_path / "town.toml", tmp_path)
    np.save(tmp_path / "Town/views/poi.npy", np.zeros((3, 2)))
    with pytest.raises(UserError, match="damaged"):
        urbanbench.load_city(tmp_path / "Town")


def test_a_folder_of_format_1_opens_whole():
    """It was built by the first release, and must never be regenerated."""
    data = urbanbench.load_city(ROOT / "tests/data/format1/city")
    assert (data.city.region_ids, data.city.views["poi"].tolist()) == (("007", "NA", "=b"), EXPECTED)
    np.testing.assert_array_equal(data.labels["visits"], [3, np.nan, 1])
    assert shapely.area(data.city.geometry.polygons().to_numpy()).tolist() == [2, 1, 1]


def test_a_folder_in_hafusions_layout_is_a_city(real_cities, mirror, tmp_path):
    (folder,) = mirror.glob("*/HAFusion/*/data_SF")
    board = urbanbench.run("raw", [folder, "sf"], tasks="crime", seeds=1, jobs=0, out=tmp_path)
    assert {record.city for record in board.records} == {"data_SF", "sf"}
    assert board.records[0].metrics == board.records[1].metrics


TRIPS = {
    "zones": 'path = "{raw}/trips_by_zone.csv", origin = "PULocationID", destination = "DOLocationID"',
    "points": 'path = "{raw}/trips_lonlat_no_header.csv", header = false, origin = [2, 3], destination = [4, 5]',
}


@pytest.mark.parametrize("trips", TRIPS)
def test_real_exports_give_the_counts_of_geopandas_and_run(build, raw_nyc, tmp_path, trips):
    body = f"""flow = {{ {TRIPS[trips].format(raw=raw_nyc)} }}
        views.poi = {{ path = "{raw_nyc}/points_of_interest.csv", point = "the_geom", category = "FACILITY_T" }}
        tasks.shootings = {{ path = "{raw_nyc}/shootings.csv", point = ["Longitude", "Latitude"] }}"""
    data = build(body, f'path = "{raw_nyc}/taxi_zones.shp", id = "LocationID"').data
    zones = geopandas.read_file(raw_nyc / "taxi_zones.shp").dissolve("LocationID")[["geometry"]]
    ids = [int(name) for name in data.city.region_ids]

    def zone_of(points):
        joined = geopandas.GeoDataFrame(geometry=points, crs=4326).to_crs(zones.crs).sjoin(zones, how="left")
        return joined["LocationID"].groupby(level=0).min()

    if trips == "zones":
        origins, destinations = (
            pd.read_csv(raw_nyc / "trips_by_zone.csv")[end] for end in ("PULocationID", "DOLocationID")
        )
    else:
        rows = pd.read_csv(raw_nyc / "trips_lonlat_no_header.csv", header=None)
        origins, destinations = (zone_of(geopandas.points_from_xy(rows[x], rows[x + 1])) for x in (2, 4))
    pois, shootings = (pd.read_csv(raw_nyc / f"{name}.csv") for name in ("points_of_interest", "shootings"))
    kinds = pd.crosstab(zone_of(shapely.from_wkt(pois["the_geom"].to_numpy())), pois["FACILITY_T"].astype(str))
    shot = zone_of(geopandas.points_from_xy(shootings["Longitude"], shootings["Latitude"])).value_counts()
    assert len(ids) == 260
    np.testing.assert_array_equal(
        data.city.views["flow"], pd.crosstab(origins, destinations).reindex(index=ids, columns=ids, fill_value=0)
    )
    np.testing.assert_array_equal(data.city.views["poi"], kinds.reindex(ids, fill_value=0))
    np.testing.assert_array_equal(data.labels["shootings"], shot.reindex(ids, fill_value=0))

    settings = small("prism", "resat", epochs=2) | {"resat.text": "random", "resat.prompt_steps": 1}
    board = urbanbench.run(
        "multikernel,prism,resat",
        tmp_path / "Town",
        protocols="paper",
        settings=settings,
        seeds=1,
        jobs=0,
        out=tmp_path,
    )
    assert (len(board.records), board.failures) == (5, [])


def test_a_spreadsheets_text_is_not_guessed_at_and_its_numbers_are_not_doubted(build, tmp_path):
    def view(values):
        with pd.ExcelWriter(tmp_path / "v.xlsx") as book:
            pd.DataFrame({"About": ["notes"]}).to_excel(book, sheet_name="cover")
            pd.DataFrame({"zone": ["007", "NA"], "x": values}).to_excel(book, sheet_name="data", index=False)
        return build('views.v = { path = "v.xlsx", region = "zone" }').data.city.views["v"].ravel().tolist()

    assert view([1.125, 3]) == [1.125, 3, 0]
    with pytest.raises(UserError, match="unclear whether"):
        view(["1.125", 3])


def test_a_lone_column_keeps_its_spaces_and_a_first_row_with_gaps_is_data(build):
    body = 'tasks.t = { path = "rows.csv", header = false, region = 0 }'
    rows = "Visits\nOld town,1,,\nOld quay,2,a,b\nOld quay,3,a,b\n"
    data = build(body, 'path = "ids.csv", id = "zone"', ids="zone\nOld town\nOld quay\n", rows=rows).data
    assert (data.city.region_ids, data.labels["t"].tolist()) == (("Old town", "Old quay"), [1, 2])
