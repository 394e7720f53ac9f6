"""The command line: a thin layer over the functions of `urbanbench`."""

import gc
import logging
import signal
import sys
from pathlib import Path
from typing import Any

import click

import urbanbench
from urbanbench import cli_options as options
from urbanbench.errors import RunFailed, UserError

FAILED_RUNS, MISTAKE, INTERRUPTED = 1, 2, 130
FORMATS = {".md": "markdown", ".html": "html", ".tex": "latex", ".csv": "csv"}


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(FAILED_RUNS if isinstance(error, RunFailed) else MISTAKE)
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


def emit(text: str) -> None:
    # As bytes, since a redirected console's own encoding may lack R² or a region's name.
    click.echo(text.encode(), nl=False)


def conclude(board: "urbanbench.Leaderboard | urbanbench.Profiles", form: str | None) -> None:
    emit(board.csv() if form == "csv" else board.markdown())
    if board.failures:
        sys.exit(FAILED_RUNS)


@commands.command()
@options.methods
@options.cities
@options.tasks
@options.seeds
@options.protocols
@options.settings
@options.quick
@options.device
@options.jobs
@options.threads
@options.scheduler
@options.plugins
@options.out
@click.option("--config", metavar="FILE", help="A TOML file with any of these options.")
@options.form
def run(form: str | None, **arguments: Any) -> None:
    """Train methods, score them and print a leaderboard. Run it again to resume.

    \b
    Example:
      urbanbench run --methods prism,resat --cities nyc,chi
    """
    conclude(urbanbench.run(**arguments), form)


@commands.command()
@click.argument("embedding", nargs=-1, required=True)
@options.city
@click.option("--name", help="The row's name on leaderboards.  [default: the file's]")
@click.option("--id-column", metavar="NAME", help="The column of region ids, or none.  [default: found by itself]")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, if the file leaves it in doubt.")
@options.tasks
@options.protocols
@click.option("--adapter", default="ridge", metavar="NAME", help="An adapter to score beside the common probe.")
@options.device
@options.plugins
@options.out
@options.form
def evaluate(form: str | None, **arguments: Any) -> None:
    """Score an embedding made elsewhere. Several files count as seeds.

    \b
    Example:
      urbanbench evaluate embedding.npy --city chi --name mine
    """
    conclude(urbanbench.evaluate(**arguments), form)


@commands.command()
@click.argument("results", nargs=-1)
@options.protocols
@options.cities
@options.tasks
@options.published
@options.formats(*FORMATS.values())
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="Write to this file, by default as its ending says."
)
def leaderboard(results: tuple[str, ...], form: str | None, output: Path | None, **filters: Any) -> None:
    """Rank the records in results folders.

    \b
    Example:
      urbanbench leaderboard results --with-published -o board.html
    """
    from urbanbench.files import write_text

    board = urbanbench.leaderboard(results or None, **filters)
    text = getattr(board, form or FORMATS.get(output.suffix.lower() if output else "", "markdown"))()
    if output is None:
        emit(text)
    else:
        write_text(output, text)


@commands.command()
@click.argument("first")
@click.argument("second")
@click.argument("results", nargs=-1)
@options.protocols
@options.cities
@options.tasks
@options.published
def compare(results: tuple[str, ...], **arguments: Any) -> None:
    """Say whether one method beats another, and what the data could have shown.

    \b
    Example:
      urbanbench compare prism hafusion --with-published
    """
    emit(str(urbanbench.compare(results=results or None, **arguments)))


@commands.command()
@click.argument("records", metavar="RECORD...", nargs=-1, required=True)
@click.option("--city", metavar="FOLDER", help="The folder of a city that is not built in.")
@options.device
@options.plugins
def verify(records: tuple[str, ...], **arguments: Any) -> None:
    """Run each record's result again, and say whether it holds.

    \b
    Example:
      urbanbench verify results/records/raw.ridge.chi.crime.standard.seed0.*.json
    """
    verdicts = []
    for record in records:
        verdicts.append(urbanbench.verify(record, **arguments))
        emit(f"{record}: {verdicts[-1]}" if len(records) > 1 else str(verdicts[-1]))
    if not all(verdict.holds for verdict in verdicts):
        sys.exit(FAILED_RUNS)


@commands.command()
@click.argument("name")
@options.cities
@options.methods
@options.tasks
@options.seeds
@click.option("--protocol", default="standard", metavar="NAME", help="standard, spatial or paper.  [default: standard]")
@click.option("--setting", metavar="NAME", help="sweep: the setting.  [default: every preset]")
@click.option("--values", metavar="LIST", help="sweep: its values. balancers: their names. robustness: the ratios.")
@click.option("--view", metavar="NAME", help="robustness: the view to damage.  [default: the city's]")
@click.option("--source", metavar="CITY", help="transfer: the city to train on.  [default: the first of --cities]")
@options.settings
@options.quick
@options.device
@options.jobs
@options.threads
@options.scheduler
@options.plugins
@options.out
def study(**arguments: Any) -> None:
    """Run a study, and write its table and figure. Run it again to resume.

    NAME is ablation, balancers, sweep, views, robustness, transfer, routing, stability or efficiency.

    \b
    Example:
      urbanbench study ablation --cities chi --quick
    """
    report = urbanbench.study(**arguments)
    emit(str(report))
    if report.failures:
        sys.exit(FAILED_RUNS)


@commands.command()
@options.methods
@options.cities
@click.option("--steps", default=20, show_default=True, help="Training steps to time, after a warm-up.")
@options.settings
@options.device
@options.threads
@options.plugins
@options.out
@options.form
def profile(form: str | None, **arguments: Any) -> None:
    """Measure parameters, FLOPs, time and memory, one method at a time.

    \b
    Example:
      urbanbench profile --methods hafusion,prism --cities nyc
    """
    conclude(urbanbench.profile(**arguments), form)


@commands.command()
@options.method
@options.city
@click.option(
    "--trials", type=int, help="Trials in all, earlier ones included.  [default: 30, or no limit with --minutes]"
)
@click.option("--minutes", type=float, help="Start no trial after this long.")
@click.option("--hold", multiple=True, metavar="NAMES", help="Settings to leave out of the search.")
@click.option("--finalists", default=3, show_default=True, help="The best trials to run again on fresh seeds.")
@click.option("--seeds", default=3, show_default=True, help="How many fresh seeds.")
@click.option(
    "--tasks", multiple=True, metavar="NAMES", help="The tasks whose mean R² counts.  [default: the core ones]"
)
@options.settings
@options.short
@options.device
@options.jobs
@options.threads
@options.scheduler
@options.plugins
@options.out
def tune(**arguments: Any) -> None:
    """Search a method's settings on one city. Run it again to resume.

    \b
    Example:
      urbanbench tune --method prism --city chi --trials 30
    """
    emit(str(urbanbench.tune(**arguments)))


@commands.command("list")
@click.argument("what", required=False, metavar="[methods|cities|parts|plugins]")
@options.plugins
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
@options.picture
@options.plugins
def show(**arguments: Any) -> None:
    """Describe a method, a city or a part.

    \b
    Example:
      urbanbench show prism
    """
    emit(urbanbench.show(**arguments))


@commands.command()
@options.method
@options.city
@options.table
@options.seed
@options.settings
@options.short
@options.device
@options.threads
@options.plugins
@options.out
def embed(**arguments: Any) -> None:
    """Export a method's embedding of a city, with its region ids.

    \b
    Example:
      urbanbench embed --method multikernel --city chi -o chi.parquet
    """
    regions, size = urbanbench.embed(**arguments).shape
    emit(f"Wrote {size} numbers for each of {regions:,} regions to {arguments['output']}\n")


@commands.command()
@options.method
@options.city
@click.option("--task", required=True, metavar="NAME", help="The task to fill in.")
@options.table
@options.picture
@options.seed
@options.settings
@options.short
@options.device
@options.threads
@options.plugins
@options.out
def predict(**arguments: Any) -> None:
    """Fill in a task's unlabelled regions, and say how far to trust the result.

    \b
    Example:
      urbanbench predict --method multikernel --city chi --task checkin -o checkin.csv --map checkin.png
    """
    frame = urbanbench.predict(**arguments)
    scores = ", ".join(f"{name} {value:.4g}" for name, value in frame.attrs.items())
    emit(f"Filled in {frame['label'].isna().sum():,} of {len(frame):,} regions: {arguments['output']}\n")
    emit(f"Out of fold: {scores}\n")


@commands.group("city")
def city_commands() -> None:
    """Make a city of your own.

    \b
    Example:
      urbanbench city build my-city.toml -o my-city
    """


@city_commands.command()
@click.argument("spec", metavar="CITY.toml")
@click.option("-o", "--output", required=True, metavar="FOLDER", help="The city's folder.")
def build(**arguments: Any) -> None:
    """Build a city from the raw files that a TOML file names.

    \b
    Example:
      urbanbench city build my-city.toml -o my-city
    """
    emit(str(urbanbench.build_city(**arguments)))


@commands.group()
def plugin() -> None:
    """Start a plugin, or check one.

    \b
    Example:
      urbanbench plugin new my-method
    """


@plugin.command()
@click.argument("name")
def new(name: str) -> None:
    """Write an installable package with a working method and a test.

    \b
    Example:
      urbanbench plugin new my-method
    """
    folder = urbanbench.new_plugin(name)
    emit(
        f"Wrote {folder}. Edit its method, and then:\n  urbanbench plugin check {folder}\n  pip install -e ./{folder}\n"
    )


@plugin.command()
@click.argument("target")
@click.option("--backbone", metavar="RECIPE", help="Also try the plugin's parts, in this recipe.")
@options.plugins
def check(**arguments: Any) -> None:
    """Run the conformance suite on a plugin's file or folder, or on an installed method.

    \b
    Example:
      urbanbench plugin check my_method.py
    """
    report = urbanbench.check(**arguments)
    emit(str(report))
    if report.failures:
        sys.exit(FAILED_RUNS)
