"""The options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

from urbanbench.errors import UserError


def several(*declarations: str, **options: Any) -> Callable[[Any], Any]:
    """An option that may be repeated, and is None when absent so that a config file can supply it."""
    return click.option(*declarations, multiple=True, callback=lambda _, __, given: given or None, **options)


def changes(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    for text in given:
        if "=" not in text:
            raise UserError(f"--set takes METHOD.SETTING=VALUE, as in prism.epochs=300, not '{text}'.")
    return {key: value.strip() for key, _, value in (text.partition("=") for text in given)}


def formats(*names: str) -> Callable[[Any], Any]:
    choice = click.Choice(names, case_sensitive=False)
    return click.option("--format", "form", type=choice, help="How to print the table.  [default: markdown]")


methods = several("--methods", metavar="NAMES", help="Such as prism,hafusion+router+lasso.")
cities = several("--cities", metavar="NAMES", help="Such as nyc,chi or demo, or a folder.")
method = click.option("--method", required=True, metavar="NAME", help="Such as multikernel.")
city = click.option("--city", required=True, metavar="NAME", help="A city's name or folder.")
seed = click.option("--seed", default=0, show_default=True, help="The seed.")
short = click.option("--quick", is_flag=True, help="A tenth of the epochs.")
table = click.option("-o", "--output", required=True, metavar="FILE", help="A .parquet, .csv, .npy or .gpkg file.")
picture = click.option("--map", metavar="FILE", help="Draw maps in this .png, .pdf or .svg file.")
tasks = several("--tasks", metavar="NAMES", help="Such as crime,checkin.  [default: all]")
protocols = several("--protocol", "protocols", metavar="NAMES", help="Any of standard, spatial and paper.")
plugins = several("--plugin", "plugins", metavar="FILE", help="A Python file to load as a plugin.")
settings = click.option(
    "--set",
    "settings",
    multiple=True,
    callback=changes,
    metavar="METHOD.SETTING=VALUE",
    help="Change a setting.",
)
device = click.option("--device", metavar="NAME", help="auto, cpu or cuda.  [default: auto]")
jobs = click.option("--jobs", type=int, help="Worker processes; 0 for none.  [default: one per core]")
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run on this dask.distributed cluster.")
threads = click.option("--threads", type=int, help="Threads for each worker.  [default: 1]")
out = click.option("--out", metavar="FOLDER", help="The results folder.  [default: results]")
seeds = click.option("--seeds", type=int, help="How many seeds, from 0.  [default: 3, or 1 with --quick]")
quick = click.option("--quick", is_flag=True, default=None, help="One seed and a tenth of the epochs.")
published = click.option("--with-published", is_flag=True, help="Add the records that ship with urbanbench.")
form = formats("markdown", "csv")
