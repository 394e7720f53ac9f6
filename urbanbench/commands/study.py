"""`urbanbench study`."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from urbanbench.commands.experiment import Experiment, experiment
from urbanbench.commands.options import AnyPath, Names
from urbanbench.errors import UserError, unknown
from urbanbench.evaluation.protocols import find_protocol
from urbanbench.execution.plan import Subject, subjects
from urbanbench.execution.site import Site
from urbanbench.files import file_name
from urbanbench.plugin.cities import CityChoice
from urbanbench.plugin.registry import Registry
from urbanbench.plugin.resolve import METHOD, choose_methods
from urbanbench.plugin.settings import Value
from urbanbench.report import layout
from urbanbench.report.study import StudyReport
from urbanbench.studies.arms import DESIGNS, Options
from urbanbench.studies.conduct import Conduct, Group

TAKEN_BY = {
    "setting": ["sweep"],
    "values": ["sweep", "balancers", "robustness"],
    "view": ["robustness"],
    "source": ["transfer"],
}
# These look inside a training, and score nothing.
UNSCORED = ("routing", "stability")


def study(
    name: str,
    cities: AnyPath | Iterable[AnyPath] | None = None,
    *,
    methods: Names | None = None,
    tasks: Names | None = None,
    seeds: int | None = None,
    protocol: str = "standard",
    setting: str | None = None,
    values: str | Sequence[Value] | None = None,
    view: str | None = None,
    source: AnyPath | None = None,
    settings: Mapping[str, Any] | None = None,
    quick: bool | None = None,
    device: str | None = None,
    jobs: int | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    plugins: AnyPath | Iterable[AnyPath] | None = None,
    out: AnyPath | None = None,
    progress: bool = True,
) -> StudyReport:
    """Run a study, and write its table and figure to `out/studies`. It shares the trainings and records of `run`.

    Args:
        name: `ablation`, `balancers`, `sweep`, `views`, `robustness`, `transfer`, `routing`, `stability` or
            `efficiency`.
        methods: By default, those that list the study among their `studies`. Each is scored with its own adapter.
        tasks: By default the core ones.
        setting: For `sweep`, the setting to vary. By default, each that the method's parts have a preset for.
        values: For `sweep`, the setting's values; for `balancers`, their names; for `robustness`, the ratios.
        view: For `robustness`, the view to damage.
        source: For `transfer`, the city to train on. By default the first of several cities, or else the first
            other city installed.

    The other arguments and the errors are those of `run`.
    """
    if (name := name.strip().lower()) not in DESIGNS:
        raise unknown("study", name, DESIGNS)
    listed = [word.strip() for word in values.split(",") if word.strip()] if isinstance(values, str) else values or []
    particular = {"setting": setting, "values": ",".join(map(str, listed)), "view": view, "source": source}
    for option in (option for option, value in particular.items() if value and name not in TAKEN_BY[option]):
        raise UserError(f"The study '{name}' takes no --{option}. That is for: {', '.join(TAKEN_BY[option])}.")
    asked = experiment(
        methods=methods,
        cities=cities,
        tasks=tasks,
        seeds=seeds,
        settings=settings,
        quick=quick,
        device=device,
        jobs=jobs,
        threads=threads,
        plugins=plugins,
        out=out,
    )
    if not asked.cities:
        raise UserError(f"Name the cities, as in: urbanbench study {name} --cities chi")
    registry, results, rules = Registry(asked.plugins), asked.out.expanduser(), find_protocol(protocol)
    places = [CityChoice(registry, city) for city in asked.cities]
    origin = _origin(registry, places, source) if name == "transfer" else None
    studied = [each.scored(every=bool(asked.tasks)) for each in subjects(places, asked.tasks, [rules])]
    options = Options(
        registry, setting and setting.strip().lower(), listed, view, origin.load().city if origin else None
    )
    groups = _groups(name, asked, studied, options)
    with Site(asked.device, asked.threads, asked.jobs, scheduler) as site:
        findings = Conduct(groups, options, site, range(asked.seed_count), asked.quick, results, progress).findings(
            name
        )

    circumstances = "" if name in UNSCORED else rules.name, asked.quick, any(place.spec.synthetic for place in places)
    seed_count = f"{asked.seed_count} seed{'s' * (asked.seed_count > 1)}"
    words = [
        "+".join(each.data.city.name for each in studied),
        "+".join(asked.methods),
        options.setting or view or (options.source and f"from-{options.source.name}"),
        rules.name != "standard" and rules.name,
        asked.quick and "quick",
    ]
    report = StudyReport(
        title=f"{name.capitalize()}, {seed_count}{', ' * (name not in UNSCORED)}{layout.title(*circumstances)}",
        warnings=list(layout.warnings(*circumstances)),
        findings=findings,
        command=_command(name, asked, particular | {"protocol": rules.name != "standard" and rules.name}),
        stem=results / "studies" / file_name(name, *(word for word in words if word)),
    )
    report.write()
    return report


def _origin(registry: Registry, places: list[CityChoice], source: AnyPath | None) -> CityChoice:
    """The city to train on. If it is the first of `places`, it leaves that list."""
    if source:
        return CityChoice(registry, source)
    if len(places) > 1:
        return places.pop(0)
    for entry in registry.entries("dataset"):
        other = CityChoice(registry, entry.name)
        if places[0].preset and other.spec is not places[0].spec and other.spec.synthetic == places[0].spec.synthetic:
            return other
    raise UserError("Name the city to train on, with --source.")


def _groups(name: str, asked: Experiment, studied: Sequence[Subject], options: Options) -> list[Group]:
    registry = options.registry
    usual = [entry.name for entry in registry.entries(METHOD) if name in getattr(entry.spec, "studies", ())]
    if not (choices := choose_methods(registry, asked.methods or usual, asked.settings)):
        raise UserError(f"Name the methods, as in: urbanbench study {name} --methods NAME")
    groups, refusals = [], []
    for subject in studied:
        for choice in choices:
            try:
                groups.append(Group(subject, choice, list(DESIGNS[name](choice, subject, options))))
            except UserError as error:
                refusals.append(error)
    # A setting to sweep need not belong to all of the usual methods.
    if refusals and (asked.methods or not options.setting or not groups):
        raise refusals[0]
    return groups


def _command(name: str, asked: Experiment, particular: Mapping[str, object]) -> str:
    once = {"methods": ",".join(asked.methods), "tasks": ",".join(asked.tasks), **particular, "seeds": asked.seeds}
    options = [
        *(("cities", city) for city in asked.cities),
        *((option, value) for option, value in once.items() if value),
        *(("set", f"{key}={value}") for key, value in asked.settings.items()),
        *(("plugin", path) for path in asked.plugins),
        ("out", asked.out),
    ]
    words = [word for option, value in options for word in (f"--{option}", str(value))]
    return shlex.join(["urbanbench", "study", name, *words, *["--quick"] * asked.quick])
