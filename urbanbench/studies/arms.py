"""What each study varies. It learns that from a method's parts, and knows none of them by name.

A design gives the arms of one method on one city, with the reference first. It raises if the method has no part in it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from urbanbench.data.city import TRIP_VIEWS, City
from urbanbench.data.damage import DAMAGES, TRIPS, view_names
from urbanbench.errors import UserError, unknown
from urbanbench.execution.plan import Subject
from urbanbench.plugin.registry import Registry
from urbanbench.plugin.resolve import METHOD, MethodChoice
from urbanbench.plugin.settings import Value
from urbanbench.plugin.specs import Recipe
from urbanbench.training.model import Model
from urbanbench.training.transfer import check_fit

MISSING_RATIOS, OTHER_RATIOS = (0.1, 0.3, 0.5, 0.7, 0.9, 1.0), (0.1, 0.5, 0.9)
# Among a forward result's extras: each region's weight for each view.
ROUTING = "routing"


@dataclass(frozen=True)
class Options:
    """What the user has asked of a study, beyond its runs."""

    registry: Registry
    setting: str | None = None
    values: Sequence[Value] = ()
    view: str | None = None
    source: City | None = None


@dataclass(frozen=True, eq=False)
class Arm:
    """One row of a study. In a figure of curves, it stands at `x` on the one named `curve`."""

    label: str
    choice: MethodChoice
    condition: Mapping[str, Any] = field(default_factory=dict)
    curve: str = ""
    x: Value = None


Design = Callable[[MethodChoice, Subject, Options], Iterator[Arm]]


def ablation(choice: MethodChoice, subject: Subject, options: Options) -> Iterator[Arm]:
    slots = subject.setup(choice, quick=False).slots
    declared = [(name, *each) for name, slot in slots.items() for each in slot.entry.spec.ablations.items()]
    if not declared:
        raise UserError(f"'{choice.typed}' has nothing to ablate: neither it nor a part of it declares `ablations`.")
    yield Arm("whole", choice)
    for slot, label, change in declared:
        if isinstance(change, str):
            yield Arm(label, choice.with_part(slot, change))
        else:
            prefix = "" if slot == METHOD else f"{slot}."
            yield Arm(label, choice.changed({prefix + name: value for name, value in change.items()}))


def balancers(choice: MethodChoice, subject: Subject, options: Options) -> Iterator[Arm]:
    _require_recipe(choice, "balancer")
    own = choice.setup().slots["balancer"].entry.name
    others = [str(name).lower() for name in options.values] or sorted(options.registry.names_in_use("balancer"))
    for name in dict.fromkeys([own, *others]):
        options.registry.find(name, "balancer")
        yield Arm(name, choice.with_part("balancer", name))


def sweep(choice: MethodChoice, subject: Subject, options: Options) -> Iterator[Arm]:
    slots = subject.setup(choice, quick=False).slots.values()
    presets = {name: values for slot in slots for name, values in slot.entry.spec.sweeps.items()}
    if options.setting:
        presets = {options.setting: options.values or presets.get(options.setting, ())}
    elif options.values:
        raise UserError("Say which setting the values are for, as in: --setting size --values 32,64")
    if not (presets and all(presets.values())):
        raise UserError(
            f"'{choice.typed}' has no preset to sweep{f' for {options.setting!r}' if options.setting else ''}. "
            "Give one, as in: --setting size --values 32,64"
        )
    yield Arm("defaults", choice)
    for name, values in presets.items():
        for changed in (choice.changed({name: value}) for value in values):
            value = subject.setup(changed, quick=False).value(name)
            yield Arm(f"{name}={value}", changed, curve=name, x=value)


def views(choice: MethodChoice, subject: Subject, options: Options) -> Iterator[Arm]:
    if len(names := view_names(subject.data.city)) < 2:
        raise UserError(f"'{subject.data.city.name}' has fewer than two views, so there is nothing to compare.")
    yield _intact("all views", choice, subject)
    for name in names:
        yield Arm(f"{name} alone", choice, {"views": [name]})
    for name in names:
        yield Arm(f"without {name}", choice, {"views": [other for other in names if other != name]})


def robustness(choice: MethodChoice, subject: Subject, options: Options) -> Iterator[Arm]:
    names = {name.lower(): name for name in view_names(subject.data.city)}
    wanted = (options.view or subject.place.spec.damaged_view or next(iter(names), "")).lower()
    if not (view := names.get(TRIPS if wanted in TRIP_VIEWS else wanted)):
        raise unknown(f"view of '{subject.data.city.name}':", wanted, names)
    asked = [_ratio(value) for value in options.values]
    yield replace(_intact("intact", choice, subject), x=0.0)
    for damage in DAMAGES:
        for ratio in sorted(set(asked) - {0}) or (MISSING_RATIOS if damage == "missing" else OTHER_RATIOS):
            condition = {"view": view, "damage": damage, "ratio": ratio}
            yield Arm(f"{view}: {damage} {ratio:g}", choice, condition, f"{damage} ({view})", ratio)


def transfer(choice: MethodChoice, subject: Subject, options: Options) -> Iterator[Arm]:
    assert options.source is not None
    _require_recipe(choice, "weights")
    choice.setup().check_needs(options.source)
    check_fit(choice.setup(), options.source, subject.data.city)
    yield Arm(f"trained on {subject.data.city.name}", choice)
    yield Arm(f"trained on {options.source.name}, frozen", choice, {"trained_on": options.source.name})


def routing(choice: MethodChoice, subject: Subject, options: Options) -> Iterator[Arm]:
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        if ROUTING not in model(choice, subject, "router").eval()().extras:
            raise UserError(f"'{choice.typed}' has no router: none of its parts leaves '{ROUTING}' in the extras.")
    yield Arm(choice.typed, choice)


def stability(choice: MethodChoice, subject: Subject, options: Options) -> Iterator[Arm]:
    if len(model(choice, subject, "gradients").terms) < 2:
        raise UserError(f"'{choice.typed}' has one loss on '{subject.data.city.name}', so no gradients can disagree.")
    yield Arm(choice.typed, choice)


def efficiency(choice: MethodChoice, subject: Subject, options: Options) -> Iterator[Arm]:
    _require_recipe(choice, "epochs")
    yield Arm(choice.typed, choice)


DESIGNS: dict[str, Design] = {
    design.__name__: design
    for design in (ablation, balancers, sweep, views, robustness, transfer, routing, stability, efficiency)
}


def model(choice: MethodChoice, subject: Subject, needed: str) -> Model:
    _require_recipe(choice, needed)
    setup = subject.setup(choice, quick=False)
    setup.check_needs(subject.data.city)
    with torch.random.fork_rng(devices=[]):
        return Model(setup, subject.data.city)


def _require_recipe(choice: MethodChoice, needed: str) -> None:
    if not isinstance(choice.entry.spec.embed, Recipe):
        raise UserError(f"'{choice.typed}' is no recipe of parts, so it has no {needed} to study.")


def _intact(label: str, choice: MethodChoice, subject: Subject) -> Arm:
    """An altered city has no extras, so the reference must do without them too."""
    city = subject.data.city
    return Arm(label, choice, {"views": view_names(city)} if city.extras else {})


def _ratio(value: Value) -> float:
    try:
        if 0 <= (ratio := float(str(value))) <= 1:
            return ratio
    except ValueError:
        pass
    raise UserError(f"Bad value {value!r} for 'values': a ratio is a number from 0 to 1.")
