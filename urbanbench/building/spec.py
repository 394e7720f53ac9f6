"""The TOML file that describes a city."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from urbanbench.data.city import TRIP_VIEWS
from urbanbench.errors import UserError, unknown
from urbanbench.tables.table import Column, FileOptions
from urbanbench.tables.text import read_toml

# Longitude and latitude.
Pair = tuple[Column, Column]
# It becomes a file's name, and a word on the command line.
Name = Annotated[str, Field(pattern=r"^\w[\w -]*$")]


class Regions(FileOptions):
    id: Column
    geometry: Column | None = None


class Rows(FileOptions):
    count: Column | None = None
    partial: bool = False


class Flow(Rows):
    origin: Column | Pair
    destination: Column | Pair


class Placed(Rows):
    region: Column | None = None
    point: Column | Pair | None = None

    @model_validator(mode="after")
    def _placed_one_way(self) -> Self:
        if self.region is not None and self.point is not None:
            raise ValueError("give region or point, not both")
        return self


class View(Placed):
    category: Column | None = None


class TaskFile(Placed):
    value: Column | None = None
    description: str = ""
    within: list[str | int] | Path | None = None

    @model_validator(mode="after")
    def _counted_or_valued(self) -> Self:
        if self.value is not None and self.count is not None:
            raise ValueError("give value (one row per region) or count (rows are summed), not both")
        return self


class CitySpec(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(min_length=1)
    regions: Regions
    flow: Flow | None = None
    views: dict[Name, View] = {}
    tasks: dict[Name, TaskFile] = {}

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        if reserved := set(self.views) & set(TRIP_VIEWS):
            raise ValueError(f"'{reserved.pop()}' is no name for a view; trips go in flow, above [views]")
        return self


def read_spec(path: Path) -> CitySpec:
    def normalised(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            entries = {name.lower(): normalised(each, name.lower()) for name, each in value.items()}
            if len(entries) < len(value):
                raise UserError(f"{path} has two keys that differ only in letter case. Rename one.")
            return entries
        if key in ("path", "within") and isinstance(value, str):
            return path.parent / Path(value.replace("\\", "/")).expanduser()
        return value

    try:
        return CitySpec(**{"name": path.stem} | normalised(read_toml(path)))
    except ValidationError as error:
        # A mistyped key is also a missing one, and the first is the more useful to hear of.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        keys = [str(key) for key in first["loc"]]
        if first["type"] == "extra_forbidden":
            sections: dict[str, type[BaseModel]] = {"regions": Regions, "flow": Flow, "views": View, "tasks": TaskFile}
            allowed = (sections[keys[0]] if len(keys) > 1 else CitySpec).model_fields
            raise unknown(f"key in {path}{''.join(f', {key}' for key in keys[:-1])}:", keys[-1], allowed) from error
        depth = 3 if keys[:1] in (["views"], ["tasks"]) else 2
        raise UserError(f"{path}, {'.'.join(keys[:depth]) or 'as a whole'}: {first['msg']}.") from error
