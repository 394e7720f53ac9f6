"""`urbanbench leaderboard`."""

from collections.abc import Iterable

from urbanbench.commands.options import AnyPath, Names, names, paths
from urbanbench.errors import UserError, unknown
from urbanbench.records import read_records
from urbanbench.report.board import Leaderboard


def leaderboard(
    results: AnyPath | Iterable[AnyPath] = "results",
    *,
    protocols: Names | None = None,
    cities: Names | None = None,
    tasks: Names | None = None,
) -> Leaderboard:
    """Pool and rank the records of one or more results folders. It needs no data, plugin or torch.

    `protocols`, `cities` and `tasks` narrow the board. Tasks that are named all count towards the rank.
    """
    records = []
    for folder in paths(results):
        if not (found := read_records(folder)):
            raise UserError(f"There are no records in {folder}. Make some with 'urbanbench run --out {folder}'.")
        records += found
    for field, wanted in {"protocol": names(protocols), "city": names(cities), "task": names(tasks)}.items():
        known = {getattr(record, field).lower() for record in records}
        for name in sorted(set(wanted) - known):
            raise unknown(f"{field} in these records:", name, known)
        records = [record for record in records if not wanted or getattr(record, field).lower() in wanted]
    return Leaderboard(records, rank_all=bool(names(tasks)))
