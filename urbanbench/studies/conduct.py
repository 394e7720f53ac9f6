"""Running a study's arms, and gathering what they show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from urbanbench.errors import UserError
from urbanbench.execution.measure import step_flops
from urbanbench.execution.plan import Procedure, Subject, Training, Unit
from urbanbench.execution.profiling import profile_units
from urbanbench.execution.site import Site
from urbanbench.plugin.resolve import MethodChoice
from urbanbench.plugin.specs import Recipe
from urbanbench.report.findings import Findings
from urbanbench.report.findings.efficiency import Efficiency
from urbanbench.report.findings.routing import Routes, Routing
from urbanbench.report.findings.scores import Outcome, Scores
from urbanbench.report.findings.stability import Course, Stability
from urbanbench.report.table import Pool
from urbanbench.studies.arms import ROUTING, Arm, Options, model
from urbanbench.studies.conditions import conditioned
from urbanbench.training.loop import Trainer
from urbanbench.training.stability import STABILITY, train_watched
from urbanbench.training.trained import CHECKPOINT_EVERY, Trained


@dataclass(frozen=True, eq=False)
class Group:
    """The arms of one method on one city."""

    subject: Subject
    choice: MethodChoice
    arms: Sequence[Arm]


@dataclass(frozen=True)
class Conduct:
    groups: Sequence[Group]
    options: Options
    site: Site
    seeds: range
    quick: bool
    results: Path
    progress: bool

    def findings(self, study: str) -> Findings:
        if study == "routing":
            return self._routing()
        if study == "stability":
            return self._stability()
        planned, passed_over = self._plan()
        outcomes = self._outcomes(planned)
        if study == "efficiency":
            profiles = [profile_units([unit for unit in units if not unit.fields["seed"]]) for _, _, units in planned]
            for profile in profiles:
                profile.write(self.results)
            return Efficiency(outcomes, profiles)
        if study == "sweep":
            outcomes = [replace(each, flops=_flops(plan[2][0])) for each, plan in zip(outcomes, planned, strict=True)]
        return Scores(outcomes, passed_over)

    def _plan(self) -> tuple[list[tuple[Group, Arm, list[Unit]]], list[str]]:
        """Each arm's units, and why any arm has none: a method may need the very view that one leaves out."""
        planned, passed_over = [], []
        for group in self.groups:
            for arm in group.arms:
                try:
                    planned.append(
                        (group, arm, [unit for seed in self.seeds for unit in self._units(group, arm, seed)])
                    )
                except UserError as error:
                    if arm is group.arms[0] or not arm.condition:
                        raise
                    passed_over.append(f"{group.choice.typed}, {arm.label}, was not run. {error}")
        return planned, passed_over

    def _units(self, group: Group, arm: Arm, seed: int) -> list[Unit]:
        subject = conditioned(group.subject, arm.condition, seed, self.options.source)
        units = self.site.planner.own_units(arm.choice, subject, [seed], self.quick)
        if not seed:
            units[0].check()
        return units

    def _outcomes(self, planned: Sequence[tuple[Group, Arm, list[Unit]]]) -> list[Outcome]:
        everything = [unit for _, _, units in planned for unit in units]
        records = {each.key: each for each in self.site.execute(everything, self.results, progress=self.progress)}
        outcomes = []
        for group, arm, units in planned:
            pools = {task.name: Pool([]) for task in group.subject.tasks}
            for unit in units:
                pools[unit.fields["task"]].records.append(records[unit.key])
            city = group.subject.data.city.name
            outcomes.append(Outcome(city, group.choice.typed, arm.label, pools, arm.curve, arm.x))
        return outcomes

    def _trained(self, procedure: Procedure) -> list[tuple[Group, list[Trained]]]:
        planner = self.site.planner
        trainings = [
            training
            for group in self.groups
            for training in planner.trainings(
                group.choice, replace(group.subject, procedure=procedure), self.seeds, self.quick
            )
        ]
        trained = iter(self.site.train(trainings, self.results, progress=self.progress))
        return [(group, [next(trained) for _ in self.seeds]) for group in self.groups]

    def _routing(self) -> Routing:
        routes = []
        for group, seeds in self._trained(Procedure()):
            city, views = group.subject.data.city, model(group.choice, group.subject, "router").encoder.views
            weights = np.stack([each.extras[ROUTING] for each in seeds])
            routes.append(
                Routes(city.name, group.choice.typed, views, weights, city.geometry and city.geometry.polygons())
            )
        return Routing(routes)

    def _stability(self) -> Stability:
        courses = []
        for group, seeds in self._trained(Procedure(train_watched)):
            scores = np.stack([each.extras[STABILITY] for each in seeds])
            epochs = CHECKPOINT_EVERY * np.arange(scores.shape[1])
            courses.append(Course(group.subject.data.city.name, group.choice.typed, epochs, scores))
        return Stability(courses)


def _flops(unit: Unit) -> int | None:
    assert isinstance(unit.source, Training)
    workload = unit.source.workload
    if not isinstance(workload.setup.method.embed, Recipe):
        return None
    with torch.random.fork_rng(devices=[]):
        return step_flops(Trainer(workload.setup, workload.city))
