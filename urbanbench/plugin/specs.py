"""What the seven hooks return."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Protocol

from numpy.typing import ArrayLike

from urbanbench.data.city import Array, City, LabelledCity, Task
from urbanbench.plugin.settings import Range, Settings, TrainingSettings, Value

COMMON_PROBE = "ridge"

# By the label of its row: another part to put in this one's place, or changes to this one's settings.
Ablations = Mapping[str, str | Mapping[str, Value]]
# By setting: the values that `study sweep` tries.
Sweeps = Mapping[str, Sequence[Value]]


@dataclass(frozen=True)
class Dataset:
    """A city, loaded on first use and then cached.

    Attributes:
        load: Returns the city. A resizable dataset's takes an optional number of regions.
        card: Where the data comes from, its licence and its oddities.
        synthetic: The city is made up, and so is never ranked with real ones.
        resizable: `NAME:500` asks for 500 regions.
        damaged_view: The view that `study robustness` damages by default; otherwise the first.
    """

    name: str
    load: Callable[..., LabelledCity]
    _: KW_ONLY
    summary: str = ""
    card: str = ""
    synthetic: bool = False
    resizable: bool = False
    damaged_view: str | None = None


@dataclass(frozen=True)
class Part:
    """An encoder, fusion, loss or balancer. `build` is its class; see `urbanbench.training.parts`.

    A `UserError` from `build` is shown before any training starts. For `needs`, see `City.has`.
    Its `ablations` and `sweeps` join the studies of every method that uses it, and `developed_on` its marks.
    """

    name: str
    build: Callable[..., Any]
    _: KW_ONLY
    settings: type[Settings] = Settings
    summary: str = ""
    needs: Sequence[str] = ()
    ablations: Ablations = field(default_factory=dict)
    sweeps: Sweeps = field(default_factory=dict)
    developed_on: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Fits:
    """A batch of independent fits of one task.

    Attributes:
        embedding: N × d in float64.
        labels: fits × N. Held-out and unlabelled regions are NaN.
        resource: What the adapter's `prepare` returned for this task.
    """

    city: City
    embedding: Array
    task: Task
    labels: Array
    seed: int = 0
    device: str = "cpu"
    resource: Array | None = None


@dataclass(frozen=True, eq=False)
class Prediction:
    """fits × N predictions, and optionally the ends of their 90% intervals."""

    values: Array
    lower: Array | None = None
    upper: Array | None = None

    def map(self, change: Callable[[Array], Array]) -> "Prediction":
        return Prediction(
            change(self.values), *(None if end is None else change(end) for end in (self.lower, self.upper))
        )


@dataclass(frozen=True)
class Adapter:
    """Turns training labels into predictions for every region.

    Attributes:
        predict: Takes the fits and the settings. No fit may affect another.
        prepare: Takes a task and the settings, before any training, and returns `Fits.resource`.
            Downloads belong here: workers may have no network.
    """

    name: str
    predict: Callable[[Fits, Any], Prediction | Array]
    _: KW_ONLY
    settings: type[Settings] = Settings
    summary: str = ""
    needs: Sequence[str] = ()
    prepare: Callable[[Task, Any], Array | None] | None = None
    ablations: Ablations = field(default_factory=dict)
    sweeps: Sweeps = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class JointFits:
    """A batch of independent fits of all of a city's tasks, with no embedding.

    `labels` is fits × tasks × N. A held-out region is NaN in every task.
    """

    city: City
    tasks: Sequence[Task]
    labels: Array
    seed: int = 0
    device: str = "cpu"


@dataclass(frozen=True)
class Supervised(Adapter):
    """The adapter of a supervised baseline. `predict` takes `JointFits`, and returns fits × tasks × N."""

    predict: Callable[[Any, Any], Array]


@dataclass(frozen=True)
class Quote:
    """Scores that a paper reports. They were not measured here."""

    source: str
    city: str
    task: str
    mae: float
    rmse: float
    r2: float


@dataclass(frozen=True)
class Cited:
    """A published method with no code here. It gives up its name to any plugin that implements it."""

    name: str
    needs: Sequence[str]
    _: KW_ONLY
    citation: str = ""
    published: Sequence[Quote] = ()

    @property
    def summary(self) -> str:
        return f"Quoted only: it needs {', '.join(self.needs)}"


class Optimiser(Protocol):
    """What the training loop uses of a `torch.optim.Optimizer`."""

    param_groups: list[dict[str, Any]]

    def zero_grad(self) -> None: ...

    def step(self) -> object: ...


def adam(groups: list[dict[str, Any]], settings: TrainingSettings) -> Optimiser:
    from urbanbench.adam import adam

    return adam(groups, settings.learning_rate, settings.weight_decay)


@dataclass(frozen=True)
class Recipe:
    """Parts by name, for the shared training loop. `losses` maps each named slot to a loss.

    `schedule` takes the epoch and the settings, and gives that epoch's learning rate.
    """

    encoder: str
    fusion: str
    losses: Mapping[str, str]
    balancer: str = "sum"
    optimiser: Callable[[list[dict[str, Any]], Any], Optimiser] = adam
    schedule: Callable[[int, Any], float] | None = None


@dataclass(frozen=True)
class Context:
    """What the harness chose for one training. NumPy's, torch's and Python's generators are seeded already."""

    seed: int
    device: str


@dataclass(frozen=True)
class Method:
    """A way to embed a city.

    Attributes:
        embed: A recipe, or a function of the city, the settings and the context that returns N × d numbers.
            A supervised baseline has None, and a `Supervised` adapter.
        settings: The method's own settings. A recipe's are `TrainingSettings` or a subclass.
        adapter: The method's own adapter, scored beside the common probe.
        defaults: Where the method departs from its own or its parts' defaults.
        presets: Further changes, by the name of a registered city.
        needs: What the city must have; see `City.has`.
        version: Raise it when the mathematics changes: rows of different versions never pool.
        developed_on: Cities whose labels informed the defaults. Leaderboards mark their cells.
        studies: The studies that take this method when none is named.
    """

    name: str
    embed: Recipe | Callable[[City, Any, Context], ArrayLike] | None
    _: KW_ONLY
    settings: type[Settings] = Settings
    adapter: str = COMMON_PROBE
    defaults: Mapping[str, Value] = field(default_factory=dict)
    presets: Mapping[str, Mapping[str, Value]] = field(default_factory=dict)
    search_space: Mapping[str, Range | Sequence[Value]] = field(default_factory=dict)
    needs: Sequence[str] = ()
    version: int = 1
    summary: str = ""
    citation: str = ""
    developed_on: Sequence[str] = ()
    published: Sequence[Quote] = ()
    ablations: Ablations = field(default_factory=dict)
    sweeps: Sweeps = field(default_factory=dict)
    studies: Sequence[str] = ()

    def __post_init__(self) -> None:
        if isinstance(self.embed, Recipe) and self.settings is Settings:
            object.__setattr__(self, "settings", TrainingSettings)


Spec = Dataset | Part | Adapter | Method | Cited
