"""`urbanbench city build`."""

from dataclasses import dataclass
from pathlib import Path

from urbanbench.building.build import build
from urbanbench.building.spec import read_spec
from urbanbench.building.tally import Tally
from urbanbench.commands.options import AnyPath
from urbanbench.data.city import LabelledCity
from urbanbench.data.folder import check_destination, write_folder
from urbanbench.report.markdown import escape, table


@dataclass(frozen=True)
class BuiltCity:
    """The city, and for each file the rows `read`, `placed` and `dropped`. Printing it gives that report."""

    data: LabelledCity
    files: list[Tally]

    def __str__(self) -> str:
        rows = [
            [
                escape(each.role),
                escape(each.file),
                *(f"{count:,}" for count in (each.read, each.placed, each.dropped.total())),
            ]
            for each in self.files
        ]
        reasons = [f"- {escape(each.role)}: {escape(each.reasons)}" for each in self.files if each.reasons]
        blocks = [
            f"# {escape(self.data.city.name)}: {len(self.data.city):,} regions",
            table(["use", "file", "read", "placed", "dropped"], rows, 2),
            "\n".join(reasons),
        ]
        return "\n\n".join(filter(None, blocks)) + "\n"


def build_city(spec: AnyPath, output: AnyPath) -> BuiltCity:
    """Build a city from the raw files that a TOML file names, and save it as a folder that every command takes.

    `output` must be new, empty, or a city built earlier. docs/own-city.md describes the TOML file.
    """
    folder = Path(output).expanduser()
    check_destination(folder)
    built = build(read_spec(Path(spec).expanduser()))
    write_folder(folder, built.data, built.columns)
    return BuiltCity(built.data, built.tallies)
