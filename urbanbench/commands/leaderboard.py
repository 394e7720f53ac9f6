"""`urbanbench leaderboard` and `urbanbench compare`."""

from collections.abc import Iterable
from pathlib import Path

from urbanbench.commands.options import AnyPath, Names, names, paths
from urbanbench.errors import UserError, unknown
from urbanbench.records import Record, read_records
from urbanbench.report.board import Leaderboard
from urbanbench.report.comparison import Comparison

DEFAULT_RESULTS = Path("results")
PACKAGE = Path(__file__).parents[1]
# A wheel holds the published records inside the package, and a clone beside it.
PUBLISHED = PACKAGE / "published" if (PACKAGE / "published").is_dir() else PACKAGE.parent / "leaderboards" / "records"


def leaderboard(
    results: AnyPath | Iterable[AnyPath] | None = None,
    *,
    protocols: Names | None = None,
    cities: Names | None = None,
    tasks: Names | None = None,
    with_published: bool = False,
) -> Leaderboard:
    """Pool and rank the records of one or more results folders, by default `results`. It needs no data or torch.

    `protocols`, `cities` and `tasks` narrow the board. Tasks that are named all count towards the rank.
    `with_published` adds the shipped records of the cells that yours have, or all of them if there is no such cell.
    """
    records = []
    for folder in paths(results) or [DEFAULT_RESULTS]:
        found = _ranked_records(folder)
        if not found and (results or not with_published):
            raise UserError(f"There are no records in {folder}. Make some with 'urbanbench run --out {folder}'.")
        records += found
    if with_published:
        published, own = _ranked_records(PUBLISHED), {(each.protocol, each.city, each.task) for each in records}
        records += [each for each in published if (each.protocol, each.city, each.task) in own] or published
    for field, wanted in {"protocol": names(protocols), "city": names(cities), "task": names(tasks)}.items():
        known = {getattr(record, field).lower() for record in records}
        for name in sorted(set(wanted) - known):
            raise unknown(f"{field} in these records:", name, known)
        records = [record for record in records if not wanted or getattr(record, field).lower() in wanted]
    return Leaderboard(records, rank_all=bool(names(tasks)))


def _ranked_records(folder: Path) -> list[Record]:
    return [record for record in read_records(folder) if not record.condition]


def compare(
    first: str,
    second: str,
    results: AnyPath | Iterable[AnyPath] | None = None,
    *,
    protocols: Names | None = None,
    cities: Names | None = None,
    tasks: Names | None = None,
    with_published: bool = False,
) -> Comparison:
    """The difference in mean R² between two methods, by the leaderboard's paired test, under each protocol.

    A name such as `resat` means the method with its own adapter, and `resat+ridge` its embedding under the probe.
    The other arguments are those of `leaderboard`.
    """
    board = leaderboard(results, protocols=protocols, cities=cities, tasks=tasks, with_published=with_published)
    return board.compare(first, second)
