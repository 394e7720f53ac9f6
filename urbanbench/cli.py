"""The command line: a thin layer over the functions of `urbanbench`."""

import gc
import logging
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import urbanbench
from urbanbench.errors import UserError

FAILED_RUNS, MISTAKE, INTERRUPTED = 1, 2, 130


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(MISTAKE)
        except KeyboardInterrupt:
            click.echo("Interrupted. Finished work is saved, and the same command resumes.", err=True)
            ctx.exit(INTERRUPTED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="urbanbench")
def commands() -> None:
    """Benchmark urban region embeddings.

    \b
    Example:
      urbanbench run --methods prism,resat --cities nyc,chi
    """


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("urbanbench").setLevel(logging.INFO)
    # A scheduler's request to stop is handled as Ctrl-C is.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Importing torch makes a million objects and no garbage, and searching them costs a quarter of a second.
    gc.set_threshold(200_000)
    try:
        commands(prog_name="urbanbench")
    finally:
        gc.freeze()


def several(*declarations: str, **options: Any) -> Callable[[Any], Any]:
    """An option that may be repeated, and is None when absent so that a config file can supply it."""
    return click.option(*declarations, multiple=True, callback=lambda _, __, given: given or None, **options)


def changes(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    for text in given:
        if "=" not in text:
            raise UserError(f"--set takes METHOD.SETTING=VALUE, as in prism.epochs=300, not '{text}'.")
    return {key: value.strip() for key, _, value in (text.partition("=") for text in given)}


methods = several("--methods", metavar="NAMES", help="Such as prism,hafusion+router+lasso.")
cities = several("--cities", metavar="NAMES", help="Such as nyc,chi,sf or demo.")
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
threads = click.option("--threads", type=int, help="Threads for each worker.  [default: 1]")
out = click.option("--out", metavar="FOLDER", help="The results folder.  [default: results]")
form = click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "csv"], case_sensitive=False),
    help="How to print the table.  [default: markdown]",
)


def emit(text: str) -> None:
    # As bytes, since a redirected console's own encoding may lack R² or a region's name.
    click.echo(text.encode(), nl=False)


def conclude(board: "urbanbench.Leaderboard | urbanbench.Profiles", form: str | None) -> None:
    emit(board.csv() if form == "csv" else board.markdown())
    if board.failures:
        sys.exit(FAILED_RUNS)


@commands.command()
@methods
@cities
@tasks
@click.option("--seeds", type=int, help="How many seeds, from 0.  [default: 3, or 1 with --quick]")
@protocols
@settings
@click.option("--quick", is_flag=True, default=None, help="One seed and a tenth of the epochs.")
@device
@click.option("--jobs", type=int, help="Worker processes; 0 for none.  [default: one per core]")
@threads
@click.option("--scheduler", metavar="ADDRESS", help="Run on this dask.distributed cluster.")
@plugins
@out
@click.option("--config", metavar="FILE", help="A TOML file with any of these options.")
@form
def run(form: str | None, **arguments: Any) -> None:
    """Train methods, score them and print a leaderboard. Run it again to resume.

    \b
    Example:
      urbanbench run --methods prism,resat --cities nyc,chi
    """
    conclude(urbanbench.run(**arguments), form)


@commands.command()
@click.argument("embedding", nargs=-1, required=True)
@click.option("--city", required=True, metavar="NAME", help="The city that the rows belong to.")
@click.option("--name", help="The row's name on leaderboards.  [default: the file's]")
@tasks
@protocols
@click.option("--adapter", default="ridge", metavar="NAME", help="An adapter to score beside the common probe.")
@device
@plugins
@out
@form
def evaluate(form: str | None, **arguments: Any) -> None:
    """Score an embedding made elsewhere. Several files count as seeds.

    \b
    Example:
      urbanbench evaluate embedding.npy --city chi --name mine
    """
    conclude(urbanbench.evaluate(**arguments), form)


@commands.command()
@click.argument("results", nargs=-1)
@protocols
@cities
@tasks
@form
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write to this file.")
def leaderboard(results: tuple[str, ...], form: str | None, output: Path | None, **filters: Any) -> None:
    """Rank the records in results folders.

    \b
    Example:
      urbanbench leaderboard results --format csv -o scores.csv
    """
    from urbanbench.files import atomic_write

    board = urbanbench.leaderboard(results or "results", **filters)
    as_csv = form == "csv" or (form is None and output is not None and output.suffix.lower() == ".csv")
    text = board.csv() if as_csv else board.markdown()
    if output is None:
        emit(text)
    else:
        with atomic_write(output) as file:
            file.write(text.encode())


@commands.command()
@methods
@cities
@click.option("--steps", default=20, show_default=True, help="Training steps to time, after a warm-up.")
@settings
@device
@threads
@plugins
@out
@form
def profile(form: str | None, **arguments: Any) -> None:
    """Measure parameters, FLOPs, time and memory, one method at a time.

    \b
    Example:
      urbanbench profile --methods hafusion,prism --cities nyc
    """
    conclude(urbanbench.profile(**arguments), form)


@commands.command("list")
@click.argument("what", required=False, metavar="[methods|cities|parts|plugins]")
@plugins
def catalogue(**arguments: Any) -> None:
    """List what is installed.

    \b
    Example:
      urbanbench list methods
    """
    from tabulate import tabulate

    groups = urbanbench.catalogue(**arguments)
    tables = (f"{group.upper()}\n{tabulate(rows, 'keys', disable_numparse=True)}\n" for group, rows in groups.items())
    emit("\n".join(tables))


@commands.command()
@click.argument("name")
@plugins
def show(**arguments: Any) -> None:
    """Describe a method, a city or a part.

    \b
    Example:
      urbanbench show prism
    """
    emit(urbanbench.show(**arguments))
