"""A request as units of work, each under a key that holds everything that can change its result."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from typing import Any

import torch

from urbanbench.data.city import Array, City, LabelledCity, Task, array_digest
from urbanbench.errors import UserError, describe, unknown
from urbanbench.evaluation import scoring
from urbanbench.evaluation.protocols import Protocol
from urbanbench.evaluation.scoring import Evaluation
from urbanbench.execution.hardware import Hardware
from urbanbench.files import digest
from urbanbench.plugin.cities import CityChoice
from urbanbench.plugin.registry import FILE_MODULE
from urbanbench.plugin.resolve import ADAPTER, METHOD, MethodChoice, Setup, Slot
from urbanbench.plugin.sources import Code, Sources
from urbanbench.plugin.specs import COMMON_PROBE, Context, Recipe, Supervised
from urbanbench.records import CLUSTERING, Record, Timings, Tuning
from urbanbench.training import loop
from urbanbench.training.model import Model
from urbanbench.training.trained import Trained


@dataclass(frozen=True, eq=False)
class Procedure:
    """How a training is done. `run` takes the arguments of `train`, and then the cities that it also reads."""

    run: Callable[..., Trained] = loop.train
    cities: tuple[City, ...] = ()


@dataclass(frozen=True, eq=False)
class Subject:
    """A city, and the tasks and protocols asked of it. A `condition` says how a study or search has altered it."""

    data: LabelledCity
    place: CityChoice
    tasks: Sequence[Task]
    protocols: Sequence[Protocol]
    condition: Mapping[str, Any] = field(default_factory=dict)
    procedure: Procedure = field(default_factory=Procedure)

    def scored(self, *, every: bool) -> "Subject":
        """With only the tasks that a mean R² is taken over: every one that has an R², or else the core ones."""
        if not (tasks := [task for task in self.tasks if not task.clusters]):
            raise UserError(f"No task asked of '{self.data.city.name}' has an R². Name one that is no clustering.")
        return replace(self, tasks=[task for task in tasks if every or task.core] or tasks)

    def setup(self, choice: MethodChoice, quick: bool) -> Setup:
        # Weights that serve two cities can follow the preset of neither.
        return choice.setup(None if self.procedure.cities else self.place.preset, quick=quick)


def subjects(cities: Sequence[CityChoice], tasks: Sequence[str], protocols: Sequence[Protocol]) -> list[Subject]:
    """Load the cities and check them. A task is run in those cities that have it."""
    wanted = {name.lower() for name in tasks}
    loaded = [(city.load(), city) for city in cities]
    known = {task.name.lower() for data, _ in loaded for task in data.tasks}
    for name in sorted(wanted - known):
        raise unknown("task", name, known)
    found = []
    for data, place in loaded:
        chosen = [task for task in data.tasks if not wanted or task.name.lower() in wanted]
        if not chosen:
            offered = ", ".join(task.name for task in data.tasks) or "none"
            raise UserError(f"City '{data.city.name}' has none of the tasks asked for. It has: {offered}.")
        for task in chosen:
            for protocol in protocols:
                protocol.check(data, task)
        found.append(Subject(data, place, chosen, protocols))
    return found


@dataclass(frozen=True, eq=False)
class Workload:
    """One method on one city, whatever the seed."""

    name: str
    setup: Setup
    city: City

    @cached_property
    def cost(self) -> float:
        """Roughly, multiplications. Building a recipe also shows whether its settings suit the city."""
        parameters = 10_000
        if isinstance(self.setup.method.embed, Recipe):
            try:
                with torch.random.fork_rng(devices=[]):
                    parameters += sum(weight.numel() for weight in Model(self.setup, self.city).parameters())
            except UserError as error:
                raise UserError(f"'{self.name}' cannot run on '{self.city.name}': {error}") from error
            except Exception:
                pass  # A plugin's own fault: its worker will meet it too, and it is recorded there.
        return getattr(self.setup.slots[METHOD].settings, "epochs", 1) * len(self.city) * parameters


@dataclass(frozen=True, eq=False)
class Training:
    key: str
    workload: Workload
    context: Context
    threads: int
    procedure: Procedure

    @property
    def label(self) -> str:
        return f"{self.workload.name} on {self.workload.city.name}, seed {self.context.seed}"

    def run(self, report: loop.Report) -> Trained:
        workload, procedure = self.workload, self.procedure
        return procedure.run(workload.setup, workload.city, self.context, report, *procedure.cities)


@dataclass(frozen=True, eq=False)
class Unit:
    """What yields one record. `source` is a training to look up or run, or else an embedding at hand."""

    source: Training | Trained
    evaluation: Evaluation
    fields: Mapping[str, Any]

    @property
    def key(self) -> str:
        return self.fields["key"]

    @property
    def label(self) -> str:
        return "{method}+{adapter} on {city} {task}, seed {seed}".format_map(self.fields)

    def check(self) -> None:
        """Raise now if the settings do not suit the city."""
        if isinstance(self.source, Training):
            _ = self.source.workload.cost

    def shares_fits_with(self, other: "Unit") -> bool:
        return _is_supervised(self.evaluation.adapter) and all(
            self.fields[name] == other.fields[name] for name in ("training_key", "settings", "protocol")
        )

    def record(self, seconds: tuple[float, float] = (0, 0), **outcome: Any) -> Record:
        timings = Timings(finished=datetime.now(UTC), training_seconds=seconds[0], evaluation_seconds=seconds[1])
        return Record(**self.fields, timings=timings, **outcome)


def _is_supervised(adapter: Slot) -> bool:
    return isinstance(adapter.entry.spec, Supervised)


@dataclass
class Planner:
    hardware: Hardware
    sources: Sources = field(default_factory=Sources)
    installed_modules: set[str] = field(default_factory=set)
    _resources: dict[object, Array | None] = field(default_factory=dict)

    def trainings(
        self, choice: MethodChoice, subject: Subject, seeds: Iterable[int], quick: bool
    ) -> Iterator[Training]:
        city, setup, procedure = subject.data.city, subject.setup(choice, quick), subject.procedure
        setup.check_needs(city)
        method, workload = setup.method, Workload(choice.name, setup.without_adapter(), city)
        cities = [(each.name, each.fingerprint) for each in (city, *procedure.cities)]
        inputs = [workload.setup.values(), asdict(self._training_code(setup, procedure)), cities]
        for seed in seeds:
            key = digest(method.name, method.version, inputs, seed, self._arithmetic)
            yield Training(key, workload, Context(seed, self.hardware.device), self.hardware.threads, procedure)

    def own_units(self, choice: MethodChoice, subject: Subject, seeds: Iterable[int], quick: bool) -> list[Unit]:
        """The units of a method's own adapter alone."""
        return list(self.method_units(choice, subject, seeds, quick, subject.setup(choice, quick).slots[ADAPTER]))

    def method_units(
        self,
        choice: MethodChoice,
        subject: Subject,
        seeds: Iterable[int],
        quick: bool,
        probe: Slot,
        tuned: Tuning | None = None,
    ) -> Iterator[Unit]:
        setup, city = subject.setup(choice, quick), subject.data.city
        method, settings, variant = setup.method, setup.without_adapter().values(), choice.variant()
        own = setup.slots[ADAPTER]
        adapters = [own] if own.entry.name == probe.entry.name or method.embed is None else [probe, own]
        tuned_here = tuned is not None and (tuned.city == city.name or tuned.data_hash == city.fingerprint)
        for training in self.trainings(choice, subject, seeds, quick):
            for adapter in adapters:
                fields = {
                    "training_key": training.key,
                    "method": choice.name,
                    "method_version": method.version,
                    # The probe's row is untouched by a change to the method's own adapter.
                    "variant": {k: v for k, v in variant.items() if adapter is own or k in settings},
                    "quick": quick,
                    "imported": False,
                    "own_adapter": method.adapter,
                    "settings": settings,
                    "developed_here": subject.place.preset in setup.developed_on,
                    "tuned": tuned and tuned.model_dump(),
                    "tuned_here": tuned_here,
                    "condition": dict(subject.condition),
                    "seed": training.context.seed,
                    "libraries": self._training_code(setup, subject.procedure).libraries,
                }
                yield from self._units(training, subject, adapter, fields)

    def imported_units(self, name: str, embedding: Array, seed: int, subject: Subject, adapter: Slot) -> Iterator[Unit]:
        Setup({ADAPTER: adapter}).check_needs(subject.data.city)
        fields = {
            "training_key": array_digest(embedding),
            "method": name,
            "method_version": 1,
            "variant": {},
            "quick": False,
            "imported": True,
            "own_adapter": COMMON_PROBE,
            "settings": {},
            "developed_here": False,
            "seed": seed,
            "libraries": {},
        }
        return self._units(Trained(embedding), subject, adapter, fields)

    def _units(
        self, source: Training | Trained, subject: Subject, adapter: Slot, given: dict[str, Any]
    ) -> Iterator[Unit]:
        code = self._code(scoring.__name__, [adapter])
        context = Context(given["seed"], self.hardware.device)
        # A supervised baseline learns from every task, whichever are scored.
        related = [subject.data.fingerprint(task) for task in subject.data.regressions if _is_supervised(adapter)]
        for task in subject.tasks:
            if task.clusters and adapter.entry.name != COMMON_PROBE:
                continue  # Clustering scores the embedding, which needs doing once.
            resource = self.resource(adapter, task)
            inputs = [code.source, related, task.description, None if resource is None else array_digest(resource)]
            data_hash = subject.data.fingerprint(task)
            for protocol in subject.protocols:
                fields: dict[str, Any] = given | {
                    "adapter": CLUSTERING if task.clusters else adapter.entry.name,
                    "settings": given["settings"] | Setup({ADAPTER: adapter}).values(),
                    "libraries": given["libraries"] | code.libraries,
                    "city": subject.data.city.name,
                    "synthetic": subject.place.spec.synthetic,
                    "task": task.name,
                    "core": task.core,
                    "data_hash": data_hash,
                    "protocol": protocol.name,
                    **self._arithmetic,
                }
                fields |= {
                    "key": digest(fields, inputs),
                    "libraries": fields["libraries"] | {"urbanbench": self._release},
                    "machine": self.hardware.machine,
                }
                yield Unit(source, Evaluation(subject.data, task, protocol, adapter, context, resource), fields)

    @cached_property
    def _release(self) -> str:
        return version("urbanbench")

    @property
    def _arithmetic(self) -> dict[str, object]:
        return {"device": self.hardware.device.partition(":")[0], "threads": self.hardware.threads}

    def _training_code(self, setup: Setup, procedure: Procedure) -> Code:
        return self._code(procedure.run.__module__, list(setup.without_adapter().slots.values()))

    def _code(self, harness: str, slots: Sequence[Slot]) -> Code:
        modules = [harness, *(slot.entry.module for slot in slots)]
        self.installed_modules.update(module for module in modules if not module.startswith(FILE_MODULE))
        return self.sources.code(modules)

    def resource(self, adapter: Slot, task: Task) -> Array | None:
        key = (adapter.entry.name, adapter.settings.model_dump_json(), task)
        if key not in self._resources:
            prepare = adapter.entry.spec.prepare
            try:
                self._resources[key] = prepare(task, adapter.settings) if prepare else None
            except UserError:
                raise
            except Exception as error:
                raise UserError(f"Adapter '{adapter.entry.name}' failed to prepare: {describe(error)}") from error
        return self._resources[key]
