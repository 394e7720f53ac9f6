"""`urbanbench verify`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory

from scipy.special import stdtrit

from urbanbench.commands.options import AnyPath, paths
from urbanbench.errors import RunFailed, UserError
from urbanbench.evaluation.protocols import PROTOCOLS
from urbanbench.execution.plan import Planner, Subject, Unit, subjects
from urbanbench.execution.site import Site
from urbanbench.plugin.cities import CityChoice
from urbanbench.plugin.registry import Registry
from urbanbench.plugin.resolve import MethodChoice
from urbanbench.records import CLUSTERING, Record, read_records
from urbanbench.studies.conditions import conditioned

SEEDS, LEVEL = 5, 0.99
# What another build of BLAS may do to the score of a method that has no randomness.
ROUNDING = 1e-4


@dataclass(frozen=True)
class Verdict:
    """What `verify` returns."""

    holds: bool
    reason: str

    def __str__(self) -> str:
        return f"The record {'holds' if self.holds else 'does not hold'}. {self.reason}\n"


def verify(
    record: AnyPath,
    *,
    city: AnyPath | None = None,
    device: str | None = None,
    plugins: AnyPath | Iterable[AnyPath] | None = None,
    progress: bool = True,
) -> Verdict:
    """Run a record's result again, with no cached training, and say whether it holds.

    With the same processor, code and libraries, every figure must be the same. Elsewhere the score must lie in
    the 99% prediction interval of five seeds, the record's own among them.

    Args:
        record: The record's file.
        city: The folder of its city, if that is not installed.
    """
    claimed = _read(Path(record).expanduser())
    if claimed.groups and not math.isclose(claimed.groups.r2, _score(claimed), rel_tol=ROUNDING, abs_tol=ROUNDING):
        return Verdict(False, f"It claims {_headline(claimed)}, but its error sums give {claimed.groups.r2:.6f}.")
    registry = Registry(paths(plugins))
    choice = _as_recorded(registry, claimed)
    (subject,) = subjects([CityChoice(registry, city or claimed.city)], [claimed.task], [PROTOCOLS[claimed.protocol]])
    site = Site(device or ("cpu" if claimed.device == "cpu" else "auto"), claimed.threads, jobs=None)

    def units(seeds: Iterable[int]) -> list[Unit]:
        return [_unit(site.planner, registry, choice, subject, claimed, seed) for seed in seeds]

    if units([claimed.seed])[0].fields["data_hash"] != claimed.data_hash:
        raise UserError(f"The record was made on other data than this '{claimed.city}'. Give its folder with --city.")
    with TemporaryDirectory() as scratch:

        def rerun(seeds: Iterable[int]) -> list[Record]:
            records = site.execute(units(seeds), Path(scratch), progress=progress)
            for failed in (each for each in records if each.error is not None):
                raise RunFailed(f"Seed {failed.seed} failed when it was run again: {failed.error}")
            return records

        (again,) = rerun([claimed.seed])
        if not (differing := _differing(claimed, again)):
            return Verdict(True, f"It is exactly the same when run again: {_headline(again)}.")
        if _platform(again) == _platform(claimed):
            return Verdict(
                False,
                f"This is the platform that made it, yet its {', '.join(differing)} differ. "
                f"It claims {_headline(claimed)}, and running it again gives {_headline(again)}.",
            )
        return _within_spread(claimed, rerun(range(claimed.seed, claimed.seed + SEEDS)))


def _read(path: Path) -> Record:
    if not path.is_file():
        raise UserError(f"{path} is no file. Name one record from a results folder's 'records'.")
    (record,) = read_records(path)
    if record.error is not None:
        raise UserError(f"{path} records a failure, so it has no result to verify.")
    if record.imported:
        raise UserError(f"{path} scores an imported embedding. Run 'urbanbench evaluate' on that embedding instead.")
    return record


def _as_recorded(registry: Registry, record: Record) -> MethodChoice:
    adapter = str(record.settings.get("adapter"))
    choice = MethodChoice(registry, record.method, {}).with_part("adapter", adapter)
    if (version := choice.entry.spec.version) != record.method_version:
        raise UserError(
            f"The record is of version {record.method_version} of '{record.method}', and version {version} is "
            "installed. Install the release that made it."
        )
    return choice


def _unit(
    planner: Planner, registry: Registry, choice: MethodChoice, subject: Subject, record: Record, seed: int
) -> Unit:
    source = record.condition.get("trained_on")
    subject = conditioned(
        subject, record.condition, seed, CityChoice(registry, str(source)).load().city if source else None
    )
    # The record's settings are complete, the shorter epochs of a quick run included. Losses go first, as they
    # bring settings of their own.
    for names in (choice.setup().losses, record.settings):
        present = subject.setup(choice, quick=False).values()
        wanted = {name: record.settings[name] for name in names if name in record.settings}
        choice = choice.changed({name: value for name, value in wanted.items() if value != present.get(name)})  # type: ignore[misc]
    (unit,) = planner.own_units(choice, subject, [seed], quick=False)
    return unit


def _platform(record: Record) -> tuple[object, ...]:
    libraries = {name: release for name, release in record.libraries.items() if name != "urbanbench"}
    # The training's key stands for its code, device and thread count.
    return record.machine, record.training_key, libraries


def _differing(claimed: Record, again: Record) -> list[str]:
    fields = ["metrics", "groups", "label_free_metrics", *["label_free_groups"] * (claimed.format > 1), "epoch"]
    return [name for name in fields if getattr(claimed, name) != getattr(again, name)]


def _score(record: Record) -> float:
    return (record.metrics or {})["nmi" if record.adapter == CLUSTERING else "r2"]


def _headline(record: Record) -> str:
    return f"{'NMI' if record.adapter == CLUSTERING else 'R²'} {_score(record):.6f}"


def _within_spread(claimed: Record, seeds: Sequence[Record]) -> Verdict:
    scores = [_score(each) for each in seeds]
    reach = float(stdtrit(len(scores) - 1, (1 + LEVEL) / 2)) * stdev(scores) * math.sqrt(1 + 1 / len(scores))
    low, high = fmean(scores) - max(reach, ROUNDING), fmean(scores) + max(reach, ROUNDING)
    return Verdict(
        low <= _score(claimed) <= high,
        f"It was made on another platform or with other code, and claims {_headline(claimed)}. "
        f"Here {len(scores)} seeds put one more between {low:.4f} and {high:.4f}.",
    )
