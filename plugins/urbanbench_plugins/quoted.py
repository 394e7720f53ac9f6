"""Figures quoted from the tables of PRISM's and RE-SAT's papers, and methods that can only be quoted."""

import csv
from functools import cache
from importlib.resources import files

from urbanbench import Cited, Quote, hookimpl


@cache
def _rows() -> list[dict[str, str]]:
    return list(csv.DictReader((files("urbanbench_plugins") / "published.csv").read_text("utf-8").splitlines()))


def quotes(method: str) -> list[Quote]:
    return [
        Quote(
            f"{row['source']}, as {method}",
            row["city"],
            row["task"],
            float(row["mae"]),
            float(row["rmse"]),
            float(row["r2"]),
        )
        for row in _rows()
        if row["method"] == method
    ]


@hookimpl
def urbanbench_method() -> list[Cited]:
    return [
        Cited(
            "regiondcl",
            ["building footprints", "road blocks", "POI points"],
            citation="Urban Region Representation Learning with OpenStreetMap Building Footprints. KDD 2023.",
            published=quotes("regiondcl"),
        ),
        Cited(
            "urbanclip",
            ["satellite images", "their captions"],
            citation="Yan et al. UrbanCLIP: Learning Text-enhanced Urban Region Profiling with Contrastive "
            "Language-Image Pretraining from the Web. WWW 2024.",
            published=quotes("urbanclip"),
        ),
        Cited(
            "flexireg",
            ["POIs and land use on a fine grid", "satellite images", "street-view images"],
            citation="Sun, Chang, Tanin, Karunasekera and Qi. FlexiReg: Flexible Urban Region Representation "
            "Learning. KDD 2025.",
            published=quotes("flexireg"),
        ),
        Cited(
            "start",
            ["a time series of the label in each region"],
            citation="Butt, Letchmunan, Ali and Sherazi. START: A Spatiotemporal Autoregressive Transformer for "
            "Enhancing Crime Prediction Accuracy. IEEE Transactions on Computational Social Systems 12(6), 2025.",
            published=quotes("start"),
        ),
    ]
