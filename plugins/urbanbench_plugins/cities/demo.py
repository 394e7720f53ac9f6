"""A synthetic city, made from a seed: a centre, some quarters, and trips that fall off with distance."""

from typing import Any

import numpy as np

from urbanbench import Array, City, Dataset, Geometry, LabelledCity, UserError, hookimpl
from urbanbench_plugins.cities.tasks import CHECKIN, CRIME, POPULATION, SERVICE

SEED = 7
MIN_REGIONS = 12
POI_KINDS, LAND_USES = 20, 8
KM_PER_REGION = 0.8
# Open sea, so that nobody takes it for a real place.
UTM_ZONE, UTM_CENTRE = 32626, (500_000, 3_300_000)

CARD = """\
This city is synthetic: code makes it from a fixed seed, and it needs no network. Use it to try commands and
to develop methods. Its scores say nothing about real cities, and it is never ranked with them.

Four hidden uses (homes, commerce, leisure, industry) and a level of deprivation vary smoothly over space,
with commerce peaking at the centre. POIs and land use are noisy counts of those uses, trips follow a gravity
model, and each label is an overdispersed count of its own mix of them. No view shows deprivation directly.

`demo:500` is a city of the same kind with 500 regions; any size from 12 to 10,000 works.
"""


def polygons(generator: np.random.RandomState, regions: int) -> Any:
    """Voronoi cells in a disc, smaller towards its centre."""
    import geopandas
    import shapely

    radius = 1000 * KM_PER_REGION * np.sqrt(regions / np.pi)
    # A jittered sunflower spiral spreads the sites evenly, without a grid's look.
    index = np.arange(regions) + 0.5
    spiral = radius * (index / regions) ** 0.65 * np.exp(1j * np.pi * (3 - np.sqrt(5)) * index)
    sites = np.column_stack([spiral.real, spiral.imag]) + generator.uniform(-130, 130, (regions, 2)) + UTM_CENTRE
    outline = shapely.Point(UTM_CENTRE).buffer(radius + 400)
    cells = shapely.voronoi_polygons(shapely.MultiPoint(sites), extend_to=outline, ordered=True)
    return geopandas.GeoSeries(shapely.intersection(shapely.get_parts(cells), outline), crs=UTM_ZONE)


def smooth_field(generator: np.random.RandomState, km: Array, reach: float) -> Array:
    phases = km @ generator.normal(0, 1 / reach, (2, 64)) + generator.uniform(0, 2 * np.pi, 64)
    return np.sqrt(2 / 64) * np.cos(phases).sum(axis=1)


def load(regions: int = 100) -> LabelledCity:
    if regions < MIN_REGIONS:
        raise UserError(f"The demo city needs at least {MIN_REGIONS} regions, not {regions}.")
    # RandomState, because its stream is frozen across NumPy releases.
    generator = np.random.RandomState(SEED)
    geometry = Geometry.from_polygons(polygons(generator, regions))
    km = (geometry.centroids - UTM_CENTRE) / 1000
    remoteness = np.hypot(*km.T) / np.hypot(*km.T).max()

    def level(trend: Array | float) -> Array:
        return np.exp(trend + 0.65 * smooth_field(generator, km, 1.8) + generator.normal(0, 0.2, regions))

    def counts(mean: Array, dispersion: float) -> Array:
        return generator.poisson(mean * generator.gamma(1 / dispersion, dispersion, mean.shape)).astype(float)

    trends = [0.3 * remoteness, 1.2 - 2.4 * remoteness, 0.5 - 1.5 * remoteness, 1.5 * remoteness - 1.7]
    uses = np.column_stack([level(trend) for trend in trends])
    homes, commerce, leisure, industry = uses.T
    deprivation = level(0.0) * (industry / leisure) ** 0.2

    poi = counts(40 * uses @ generator.dirichlet(np.full(POI_KINDS, 0.3), 4), 0.1)
    parcels = 200 * uses / uses.sum(axis=1, keepdims=True) * np.sqrt(geometry.areas / geometry.areas.mean())[:, None]
    landuse = counts(parcels @ generator.dirichlet(np.full(LAND_USES, 0.3), 4), 0.1)
    pull = (commerce + 0.7 * leisure + 0.3 * homes + 0.3 * industry) * np.exp(-geometry.distances() / 1800)
    departures = 900 * (homes + 0.6 * commerce) / deprivation**0.3
    flow = generator.poisson(departures[:, None] * pull / pull.sum(axis=1, keepdims=True))

    labels = {
        CHECKIN.name: counts(150 * (leisure + 0.6 * commerce) ** 1.2, 0.05),
        CRIME.name: counts(40 * (homes + commerce + leisure) * deprivation**0.3, 0.04),
        SERVICE.name: counts(120 * (homes + 0.3 * industry) * deprivation**0.2, 0.06),
        POPULATION.name: counts(3000 * homes, 0.02),
    }
    ids = [f"{index:04d}" for index in range(regions)]
    city = City("demo", ids, {"poi": poi, "landuse": landuse, "flow": flow}, geometry)
    return LabelledCity(city, [CHECKIN, CRIME, SERVICE, POPULATION], labels)


@hookimpl
def urbanbench_dataset() -> list[Dataset]:
    summary = "A synthetic city of 100 regions, or of N as demo:N; no download"
    return [Dataset("demo", load, summary=summary, card=CARD, synthetic=True, resizable=True)]
