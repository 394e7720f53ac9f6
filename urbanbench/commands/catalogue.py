"""`urbanbench list` and `urbanbench show`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np

from urbanbench.commands.options import AnyPath, paths
from urbanbench.data.city import LabelledCity
from urbanbench.errors import UserError, unknown
from urbanbench.plugin.cities import CityChoice
from urbanbench.plugin.hooks import KINDS
from urbanbench.plugin.registry import Registry
from urbanbench.plugin.resolve import METHOD, MethodChoice, Slot
from urbanbench.plugin.settings import Range
from urbanbench.plugin.specs import Cited, Quote
from urbanbench.report.maps import Panel, check_map, draw
from urbanbench.report.markdown import escape, table

Plugins = AnyPath | Iterable[AnyPath] | None

GROUPS = {
    "methods": ["method"],
    "cities": ["dataset"],
    "parts": ["encoder", "fusion", "loss", "balancer", "adapter"],
}


def catalogue(what: str | None = None, *, plugins: Plugins = None) -> dict[str, list[dict[str, str]]]:
    """What is installed: `methods`, `cities`, `parts` or `plugins`, or by default the first three."""
    if what is not None and (what := what.lower()) not in [*GROUPS, "plugins"]:
        raise unknown("list", what, [*GROUPS, "plugins"])
    registry = Registry(paths(plugins))
    if what == "plugins":
        entries = registry.entries(*KINDS)
        supplied = {
            plugin: ", ".join(entry.name for entry in entries if entry.plugin == plugin)
            for plugin in {entry.plugin for entry in entries}
        } | {plugin: f"nothing, as it failed to load: {reason}" for plugin, reason in registry.broken.items()}
        return {what: [{"name": plugin, "supplies": names} for plugin, names in sorted(supplied.items())]}
    return {
        group: [
            {
                "name": entry.name,
                **({"kind": entry.kind} if group == "parts" else {}),
                "summary": entry.spec.summary,
            }
            for entry in registry.entries(*kinds)
        ]
        for group, kinds in GROUPS.items()
        if what in (None, group)
    }


def load_city(name: AnyPath, *, plugins: Plugins = None) -> LabelledCity:
    """A city with its tasks and labels, downloaded on first use."""
    return CityChoice(Registry(paths(plugins)), name).load()


def show(name: AnyPath, *, map: AnyPath | None = None, plugins: Plugins = None) -> str:
    """A method's recipe and settings, a city's data card or a part's settings, as Markdown.

    For a city, `map` is a .png, .pdf or .svg file in which to draw its views and tasks.
    """
    registry, name = Registry(paths(plugins)), os.fspath(name)
    word = name.lower().replace(":", "+").partition("+")[0]
    if word in registry.names_in_use("dataset") or (word not in registry.names_in_use(*KINDS) and Path(name).exists()):
        return _document(_city(CityChoice(registry, name), Path(map).expanduser() if map else None))
    entry = registry.find(word, *KINDS, called="name")
    if map:
        raise UserError(f"Only a city has a map, and '{name}' is a {entry.kind}.")
    blocks = [f"# {escape(name.lower())} ({entry.kind})", entry.spec.summary]
    if isinstance(entry.spec, Cited):
        advice = (
            f"Score its embedding, if you have one, with `urbanbench evaluate FILE --city CITY --name {entry.name}`."
        )
        blocks += [entry.spec.citation, advice, *_quoted(entry.spec.published)]
    elif entry.kind == METHOD:
        blocks += [*_method(MethodChoice(registry, name, {})), *([] if "+" in name else _quoted(entry.spec.published))]
    else:
        blocks.append(_settings({METHOD: Slot(entry, entry.spec.settings())}))
    return _document(blocks)


def _document(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def _city(choice: CityChoice, map_file: Path | None) -> Iterator[str]:
    card = [choice.spec.summary, choice.spec.card.strip()]
    try:
        data = choice.load()
    except UserError as error:
        if map_file or not choice.spec.card:
            raise
        yield from [*card, f"The data is not at hand. {error}"]
        return
    city = data.city
    if map_file:
        check_map(map_file, city.name, has_polygons=city.geometry is not None)
        assert city.geometry is not None
        panels = [Panel(f"view {view}: total", values.sum(axis=1)) for view, values in city.views.items()]
        panels += [Panel(f"task {task}", labels) for task, labels in data.labels.items()]
        draw(map_file, city.name, city.geometry.polygons(), panels or [Panel("area (m²)", city.geometry.areas)])
    yield from [f"# {escape(city.name)} (city)", *card]
    yield f"{len(city)} regions, {'with' if city.geometry else 'without'} polygons."
    views = [[escape(view), values.shape[1], f"{values.sum():,.0f}"] for view, values in city.views.items()]
    yield table(["view", "columns", "total"], views, 1)
    tasks = [
        [escape(task.name), np.isfinite(labels).sum(), "-" if task.clusters else f"{np.nansum(labels):,.0f}"]
        for task, labels in zip(data.tasks, data.labels.values(), strict=True)
    ]
    yield table(["task", "labelled regions", "total"], tasks, 1)


def _method(choice: MethodChoice) -> Iterator[str]:
    setup = choice.setup()
    method = setup.method
    needs = dict.fromkeys(need for slot in setup.slots.values() for need in slot.entry.spec.needs)
    facts = {
        "Version": str(method.version),
        "Paper": method.citation,
        "Parts": ", ".join(f"{name} = {slot.entry.name}" for name, slot in setup.slots.items() if name != METHOD),
        "Needs": ", ".join(needs),
        "Developed on": ", ".join(method.developed_on),
    }
    for city, preset in method.presets.items():
        facts[f"On {city}"] = ", ".join(f"`{key}={value}`" for key, value in preset.items())
    facts["Search space"] = ", ".join(
        f"`{key}` {span.low} to {span.high}" if isinstance(span, Range) else f"`{key}` in {list(span)}"
        for key, span in method.search_space.items()
    )
    yield "\n".join(f"- {label}: {text}" for label, text in facts.items() if text)
    yield _settings(setup.slots)


def _quoted(quotes: Sequence[Quote]) -> Iterator[str]:
    if quotes:
        yield "Quoted from papers, and not measured here:"
        yield table(["source", "city", "task", "MAE", "RMSE", "R²"], [astuple(quote) for quote in quotes], 3)


def _settings(slots: Mapping[str, Slot]) -> str:
    rows = [
        [
            f"`{key}`" if name == METHOD else f"`{name}.{key}`",
            str(getattr(slot.settings, key)),
            field.description or "",
        ]
        for name, slot in slots.items()
        for key, field in type(slot.settings).model_fields.items()
    ]
    return table(["setting", "default", "meaning"], rows, 3) if rows else "It has no settings."
