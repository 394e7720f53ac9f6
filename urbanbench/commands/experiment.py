"""What to run: the arguments of `run`, laid over those of a config file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from urbanbench.commands.options import names, paths, places
from urbanbench.data.folder import HEADER
from urbanbench.errors import UserError, unknown
from urbanbench.plugin.resolve import MethodChoice
from urbanbench.records import Tuning
from urbanbench.tables.text import read_toml


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | Path) else value


NameList = Annotated[list[str], BeforeValidator(_listed), AfterValidator(names)]

# The file may spell a key as the command line does.
OPTION_NAMES = {"protocol": "protocols", "plugin": "plugins", "set": "settings"}


class Experiment(BaseModel):
    methods: NameList = []
    cities: Annotated[list[str | Path], BeforeValidator(_listed), AfterValidator(places)] = []
    tasks: NameList = []
    protocols: NameList = ["standard"]
    seeds: int | None = Field(None, ge=1)
    settings: dict[str, Any] = {}
    quick: bool = False
    device: str = "auto"
    jobs: int | None = Field(None, ge=0)
    threads: int = Field(1, ge=1)
    scheduler: str | None = None
    plugins: Annotated[list[Path], BeforeValidator(_listed), AfterValidator(paths)] = []
    out: Path = Path("results")
    tuned: dict[Annotated[str, AfterValidator(str.lower)], Tuning] = {}

    def tuning(self, method: MethodChoice) -> Tuning | None:
        """The search whose settings reach this method."""
        return next((self.tuned[target] for target in reversed(method.targets) if target in self.tuned), None)

    @property
    def seed_count(self) -> int:
        return self.seeds or (1 if self.quick else 3)


def experiment(config: Path | None = None, **arguments: Any) -> Experiment:
    """Arguments that are None were not given."""
    stored = _read(config) if config else Experiment()
    given = {name: value for name, value in arguments.items() if value is not None}
    # An argument's setting moves to the end, so that it is applied after all of the file's.
    changes = dict(_flattened(given.get("settings", {})))
    settings = {key: value for key, value in _flattened(stored.settings) if key not in changes} | changes
    return _validated(dict(stored) | given | {"settings": settings}, "")


def _read(config: Path) -> Experiment:
    written = read_toml(config)
    values = {OPTION_NAMES.get(key.lower(), key.lower()): value for key, value in written.items()}
    for key in sorted(values.keys() - Experiment.model_fields.keys()):
        raise unknown(f"key in {config}:", key, Experiment.model_fields, "A method's settings go under [settings].")
    stored = _validated(values, f" in {config}")
    stored.plugins = [config.parent / path for path in stored.plugins]
    # A bare word may be a registered city, so a folder beside the file counts only with a city in it.
    folders = {city: config.parent / Path(city).expanduser() for city in stored.cities}
    stored.cities = [
        folder if any(folder.glob("*.npy")) or (folder / HEADER).exists() else city for city, folder in folders.items()
    ]
    if "out" in values:
        stored.out = config.parent / stored.out.expanduser()
    return stored


def _validated(values: Mapping[str, Any], where: str) -> Experiment:
    try:
        return Experiment(**values)
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"Bad value {first['input']!r} for '{first['loc'][0]}'{where}: {first['msg']}.") from error


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        name = prefix + key.strip().lower()
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{name}.")
        else:
            yield name, value
