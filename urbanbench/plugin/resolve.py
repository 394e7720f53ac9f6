"""From a name such as `prism+pcgrad` and the user's changes to parts with checked settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from urbanbench.data.city import City
from urbanbench.errors import UserError, unknown
from urbanbench.plugin.registry import Entry, Registry
from urbanbench.plugin.settings import Settings, Value
from urbanbench.plugin.specs import Cited, Method, Recipe, Supervised

METHOD = "method"
ADAPTER = "adapter"
SWAPPABLE = ("encoder", "fusion", "balancer", ADAPTER)
QUICK_DIVISOR = 10

Changes = Mapping[str, Value]


@dataclass(frozen=True)
class Slot:
    """What fills one place of a method, with its settings."""

    entry: Entry[Any]
    settings: Settings


@dataclass(frozen=True)
class Setup:
    """A method, ready for one city. `slots` holds `method`, a recipe's parts and `adapter`."""

    slots: Mapping[str, Slot]

    @property
    def method(self) -> Method:
        return self.slots[METHOD].entry.spec

    @property
    def losses(self) -> dict[str, Slot]:
        return {name: slot for name, slot in self.slots.items() if slot.entry.kind == "loss"}

    @property
    def developed_on(self) -> set[str]:
        return {city for slot in self.slots.values() for city in getattr(slot.entry.spec, "developed_on", ())}

    def without_adapter(self) -> "Setup":
        return Setup({name: slot for name, slot in self.slots.items() if name != ADAPTER})

    def values(self) -> dict[str, Value]:
        """Every setting under its full name, and the part in every slot."""
        values: dict[str, Value] = {}
        for name, slot in self.slots.items():
            prefix = "" if name == METHOD else f"{name}."
            if prefix:
                values[name] = slot.entry.name
            values |= {prefix + key: value for key, value in slot.settings.model_dump(mode="json").items()}
        return values

    def value(self, setting: str) -> Value:
        """What a change of this name would replace."""
        reached = _reached(setting, {name: slot.entry for name, slot in self.slots.items()})
        return self.values()[setting] if not reached else getattr(self.slots[reached[0][0]].settings, reached[0][1])

    def check_needs(self, city: City) -> None:
        for slot in self.slots.values():
            if missing := [need for need in slot.entry.spec.needs if not city.has(need)]:
                raise UserError(
                    f"'{slot.entry.name}' cannot run on '{city.name}', which has no {' or '.join(missing)}. "
                    "Run it on another city, or leave it out."
                )


class MethodChoice:
    """A checked name such as `hafusion+router+lasso`, with the user's changes that reach it."""

    def __init__(self, registry: Registry, typed: str, changes: Changes) -> None:
        base, *parts = (word.strip() for word in typed.lower().split("+"))
        self._registry = registry
        self.entry: Entry[Method] = registry.find(base, METHOD)
        if isinstance(self.entry.spec, Cited):
            raise UserError(
                f"'{base}' cannot be run here: it needs {', '.join(self.entry.spec.needs)}. "
                f"'urbanbench show {base}' quotes its figures, and 'urbanbench evaluate' scores its embedding."
            )
        self._swaps: dict[str, str] = {}
        for name in parts:
            part = registry.find(name, *SWAPPABLE, called="part")
            kind = part.kind
            if self.entry.spec.embed is None or isinstance(part.spec, Supervised):
                raise UserError(f"'{typed}' cannot be combined: a supervised baseline has no embedding or parts.")
            if kind in self._swaps:
                raise UserError(f"'{typed}' names two parts for the {kind}. Keep one.")
            if kind != ADAPTER and not isinstance(self.entry.spec.embed, Recipe):
                raise UserError(f"'{base}' is a function with no {kind} to swap. Only an adapter can follow it.")
            self._swaps[kind] = name
        self.name = "+".join([base, *(name for kind, name in self._swaps.items() if kind != ADAPTER)])
        self.typed = "+".join([base, *parts])

        # The narrower a change's target, the later it applies.
        targets = list(dict.fromkeys([base, self.name, self.typed]))
        self.changes = {
            key.removeprefix(f"{target}."): value
            for target in targets
            for key, value in changes.items()
            if key.startswith(f"{target}.")
        }
        self.targets = targets

    def changed(self, changes: Changes) -> "MethodChoice":
        """The same method with further changes, which win over the user's."""
        choice = self._again(self.typed, {k: v for k, v in self.changes.items() if k not in changes} | dict(changes))
        for name in sorted(changes.keys() - (known := choice.setting_names())):
            raise _unknown_setting(self.typed, name, known)
        return choice

    def with_part(self, slot: str, name: str) -> "MethodChoice":
        """The same method with another part in one slot."""
        if slot == METHOD:
            raise UserError(f"An ablation of '{self.typed}' itself must be changes to its settings, not '{name}'.")
        if slot not in SWAPPABLE:
            return self.changed({slot: name})
        if self.setup().slots[slot].entry.name == name:
            return self
        return self._again("+".join([self.entry.name, *(self._swaps | {slot: name}).values()]), self.changes)

    def _again(self, typed: str, changes: Changes) -> "MethodChoice":
        return MethodChoice(self._registry, typed, {f"{typed}.{key}": value for key, value in changes.items()})

    def setup(self, city: str | None = None, *, quick: bool = False) -> Setup:
        """Apply the defaults, the city's preset and the user's changes, in that order."""
        return self._setup(city, self.changes, quick)

    def variant(self) -> dict[str, Value]:
        """The settings that the user's changes alter. It is the same in every city, so that rows stay whole."""
        altered: dict[str, Value] = {}
        for city in (None, *self.entry.spec.presets):
            before, after = self._setup(city, {}), self.setup(city).values()
            # A swapped-in loss brings defaults of its own, which are no changes.
            swapped = self._setup(city, {slot: after[slot] for slot in before.losses}).values()
            baseline = swapped | {name: slot.entry.name for name, slot in before.losses.items()}
            altered |= {key: value for key, value in after.items() if value != baseline[key]}
        return dict(sorted(altered.items()))

    def setting_names(self) -> set[str]:
        """Every name that a change may use."""
        full = set(self.setup().values()) - set(SWAPPABLE)
        return full | {name.rpartition(".")[2] for name in full}

    def _entries(self, layers: list[Changes]) -> dict[str, Entry[Any]]:
        method = self.entry.spec
        names: dict[str, str] = {}
        if isinstance(recipe := method.embed, Recipe):
            losses = dict(recipe.losses)
            for layer in layers:
                losses |= {slot: str(layer[slot]) for slot in losses if slot in layer}
            names = {
                "encoder": recipe.encoder,
                "fusion": recipe.fusion,
                **losses,
                "balancer": recipe.balancer,
            }
        names = names | {ADAPTER: method.adapter} | self._swaps
        found = {slot: self._registry.find(name, slot if slot in SWAPPABLE else "loss") for slot, name in names.items()}
        return {METHOD: self.entry, **found}

    def _setup(self, city: str | None, changes: Changes, quick: bool = False) -> Setup:
        method = self.entry.spec
        layers = [method.defaults, method.presets.get(city or "", {}), changes]
        entries = self._entries(layers)
        given: dict[str, dict[str, Any]] = {slot: {} for slot in entries}
        for layer in layers:
            for key, value in layer.items():
                for slot, setting in _reached(key, entries):
                    given[slot][setting] = value
        slots = {slot: Slot(entry, self._validate(entry, given[slot])) for slot, entry in entries.items()}
        own = slots[METHOD].settings
        if quick and (epochs := getattr(own, "epochs", None)):
            slots[METHOD] = Slot(self.entry, own.model_copy(update={"epochs": max(1, epochs // QUICK_DIVISOR)}))
        return Setup(slots)

    def _validate(self, entry: Entry[Any], values: dict[str, Any]) -> Settings:
        try:
            return entry.spec.settings(**values)
        except ValidationError as error:
            first = error.errors()[0]
            setting = f"'{first['loc'][0]}' = {first['input']!r}" if first["loc"] else f"for '{entry.name}'"
            raise UserError(f"Bad setting {setting} of '{self.typed}': {first['msg']}.") from error


def _reached(key: str, entries: Mapping[str, Entry[Any]]) -> list[tuple[str, str]]:
    """`fusion.heads` reaches one part; a bare name reaches the method, or else every part that has it."""
    slot, _, setting = key.rpartition(".")
    owners = [name for name, entry in entries.items() if setting in entry.spec.settings.model_fields]
    if slot:
        owners = [name for name in owners if name == slot]
    elif METHOD in owners:
        owners = [METHOD]
    return [(owner, setting) for owner in owners]


def choose_methods(registry: Registry, names: list[str], changes: Changes) -> list[MethodChoice]:
    """Check the names, and that every change is a setting of some method that it reaches."""
    changes = {key.strip().lower(): value for key, value in changes.items()}
    choices = [MethodChoice(registry, name, changes) for name in names]
    settings = {choice: choice.setting_names() for choice in choices}
    for key in changes:
        target, _, setting = key.partition(".")
        reached = [choice for choice in choices if target in choice.targets]
        if not setting:
            raise UserError(f"The setting '{key}' needs its method, as in '{choices[0].name}.{key}'.")
        if not reached:
            raise UserError(f"The setting '{key}' is for '{target}', which is not among the methods asked for.")
        known = set().union(*(settings[choice] for choice in reached))
        if setting not in known:
            raise _unknown_setting(target, setting, known)
    return choices


def _unknown_setting(method: str, setting: str, known: set[str]) -> UserError:
    return unknown(f"setting of '{method}':", setting, {name.rpartition(".")[2] for name in known})


def default_adapter(registry: Registry, name: str) -> Slot:
    entry = registry.find(name, ADAPTER)
    if isinstance(entry.spec, Supervised):
        raise UserError(f"'{name}' belongs to a supervised baseline, and reads no embedding. Choose another adapter.")
    return Slot(entry, entry.spec.settings())
