"""One JSON file per finished unit of work. Reports need nothing else."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, JsonValue, ValidationError, model_validator

from urbanbench.errors import UserError
from urbanbench.files import digest, file_name, write_text

FORMAT = 2
FOLDER = "records"
# What stands in a clustering task's record for the adapter.
CLUSTERING = "kmeans"


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def _write(self, path: Path) -> None:
        write_text(path, self.model_dump_json() + "\n")


class Groups(Strict):
    """Sums over fixed, compact groups of regions. Errors are first averaged over the repeats."""

    regions: list[int]
    absolute_error: list[float]
    squared_error: list[float]
    squared_deviation: list[float]

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if len({len(sums) for _, sums in self}) > 1 or not sum(self.squared_deviation) > 0:
            raise ValueError("its sums must be equal in number, and the labels must vary")
        return self

    @property
    def r2(self) -> float:
        return 1 - sum(self.squared_error) / sum(self.squared_deviation)


class Timings(Strict):
    """The only part of a record that differs between two runs on one machine."""

    finished: AwareDatetime
    training_seconds: float = 0.0
    evaluation_seconds: float = 0.0


class Tuning(Strict):
    """Where settings were tuned, and on what budget. `data_hash` finds the city under another name too."""

    city: str
    data_hash: str
    trials: int
    quick: bool = False

    def __str__(self) -> str:
        return f"tuned on {self.city}, {self.trials} {'quick ' * self.quick}trials"


class Record(Strict):
    """One seed of one method and adapter, on one task of one city, under one protocol.

    It holds either `metrics` or an `error`. docs/results.md explains each field.
    """

    format: Literal[1, 2] = 2
    key: str
    training_key: str
    method: str
    method_version: int
    variant: dict[str, JsonValue]
    quick: bool
    imported: bool
    adapter: str
    own_adapter: str
    settings: dict[str, JsonValue]
    city: str
    synthetic: bool
    developed_here: bool
    task: str
    core: bool
    data_hash: str
    protocol: Literal["standard", "spatial", "paper"]
    seed: int
    device: str
    threads: int
    libraries: dict[str, str]
    machine: str
    timings: Timings
    epoch: int | None = None
    loss_weights: dict[str, float] = {}
    metrics: dict[str, float] | None = None
    label_free_metrics: dict[str, float] | None = None
    groups: Groups | None = None
    error: str | None = None
    # From format 2 on.
    label_free_groups: Groups | None = None
    tuned: Tuning | None = None
    tuned_here: bool = False
    condition: dict[str, JsonValue] = {}

    @model_validator(mode="after")
    def _scored_or_failed(self) -> Self:
        needed = {"nmi", "ari"} if self.adapter == CLUSTERING else {"mae", "rmse", "r2"}
        if (self.error is None) != (needed <= set(self.metrics or ())):
            raise ValueError(f"it needs either {', '.join(sorted(needed))} or an error")
        return self

    @property
    def variant_label(self) -> str:
        shown = {key: value if isinstance(value, str) else json.dumps(value) for key, value in self.variant.items()}
        return " ".join(f"{key}={value}" for key, value in shown.items())

    @property
    def settings_hash(self) -> str:
        return digest(self.settings)

    @property
    def place(self) -> tuple[object, ...]:
        """The spot on a leaderboard that this record fills. Of several records there, the newest counts."""
        row = (self.method, self.method_version, self.variant_label, self.quick, self.imported, self.adapter)
        cell = (self.city, self.task, self.data_hash, digest(self.condition), self.protocol)
        return (*row, self.settings_hash, self.tuned, *cell, self.seed)

    def renewed(self) -> Self:
        return self.model_copy(update={"timings": self.timings.model_copy(update={"finished": datetime.now(UTC)})})

    def path(self, results: Path, *, failed: bool) -> Path:
        # A failure has a name of its own, so that it can never overwrite another command's score.
        words = [self.method, self.adapter, self.city, self.task, self.protocol, f"seed{self.seed}", self.key]
        return results / FOLDER / file_name(*words, *(["failed"] if failed else []), "json")

    def write(self, results: Path) -> None:
        self._write(self.path(results, failed=self.error is not None))
        if self.error is None:
            self.path(results, failed=True).unlink(missing_ok=True)


class Profile(Strict):
    """What one method costs on one city. A function has no steps, so it leaves their fields empty."""

    format: Literal[1] = 1
    method: str
    adapter: str
    city: str
    regions: int
    parameters: int | None = None
    step_flops: int | None = None
    step_seconds: float | None = None
    training_seconds: float | None = None
    adapter_seconds: float | None = None
    peak_bytes: int | None = None
    peak_gpu_bytes: int | None = None
    error: str | None = None
    key: str
    settings: dict[str, JsonValue]
    device: str
    threads: int
    libraries: dict[str, str]
    machine: str
    busy_cores: float
    finished: AwareDatetime

    def write(self, results: Path) -> None:
        self._write(results / "profiles" / file_name(self.method, self.adapter, self.city, self.key, "json"))


def read_record(path: Path) -> Record:
    try:
        return Record.model_validate_json(path.read_text("utf-8-sig", errors="replace"))
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"] == ("format",) and isinstance(first["input"], int) and first["input"] > FORMAT:
            raise UserError(f"The record {path} has format {first['input']}. Upgrade urbanbench to read it.") from error
        where = "".join(f"{part}: " for part in first["loc"])
        raise UserError(
            f"The record {path} is corrupt ({where}{first['msg']}). "
            "Move it out of the folder; the command that made it will make it again."
        ) from error


def read_records(results: Path) -> list[Record]:
    """One record's file, or the records in every `records` folder below a folder, or else in the folder itself."""
    below = sorted(results.rglob(f"{FOLDER}/[!.]*.json"))
    records = []
    for path in [results] if results.is_file() else below or sorted(results.glob("[!.]*.json")):
        try:
            records.append(read_record(path))
        except FileNotFoundError:
            continue  # A failure that another command has just mended.
        except OSError as error:
            raise UserError(f"Cannot read the record {path}: {error.strerror}.") from error
    return records


def current(records: Iterable[Record]) -> list[Record]:
    """The newest record in each place. A failure gives way to a score of the very same unit."""
    records = list(records)
    scored = {record.key for record in records if record.error is None}
    standing = (record for record in records if record.error is None or record.key not in scored)
    oldest_first = sorted(standing, key=lambda record: record.timings.finished)
    return list({record.place: record for record in oldest_first}.values())
