"""The three protocols."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from urbanbench.data.city import Array, LabelledCity, Task
from urbanbench.errors import UserError, unknown
from urbanbench.evaluation.folds import NO_FOLD, paper_folds, shuffled_folds, spatial_folds
from urbanbench.evaluation.ridge import LinearFit, tuned_ridge, unit_ridge

# Enough for an adapter to split its training regions again.
MIN_TRAINING_LABELS = 8


@dataclass(frozen=True)
class Protocol:
    name: str
    folds: Callable[[LabelledCity, Task], Array]
    probe: LinearFit
    selects_on_test_labels: bool = False
    needs_polygons: bool = False

    def held_out(self, data: LabelledCity, task: Task) -> tuple[Array, Array]:
        """fits × N marks of each fit's fold, unlabelled regions included, and each fit's repeat."""
        fits = [
            (folds == fold, repeat)
            for repeat, folds in enumerate(self.folds(data, task))
            for fold in np.unique(folds[folds != NO_FOLD])
        ]
        return np.array([marks for marks, _ in fits]), np.array([repeat for _, repeat in fits])

    def check(self, data: LabelledCity, task: Task) -> None:
        city = data.city
        if self.needs_polygons and city.geometry is None:
            raise UserError(f"The {self.name} protocol needs polygons, and '{city.name}' has none. Use standard.")
        labelled = ~np.isnan(data.labels[task.name])
        labels = data.labels[task.name][labelled]
        subject = f"Task '{task.name}' of '{city.name}'"
        if not len(labels) or (labelled & ~self.held_out(data, task)[0]).sum(axis=1).min() < MIN_TRAINING_LABELS:
            raise UserError(
                f"{subject} has {len(labels)} labelled regions, which leaves a fold of the {self.name} "
                f"protocol fewer than {MIN_TRAINING_LABELS} to train on. Label more, or choose other tasks."
            )
        if labels.min() == labels.max():
            raise UserError(f"{subject} has the same label everywhere, so R² is undefined. Choose other tasks.")


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("standard", shuffled_folds, tuned_ridge),
        Protocol("spatial", spatial_folds, tuned_ridge, needs_polygons=True),
        Protocol("paper", paper_folds, unit_ridge, selects_on_test_labels=True),
    )
}


def find_protocol(name: str) -> Protocol:
    if name.lower() not in PROTOCOLS:
        raise unknown("protocol", name, PROTOCOLS)
    return PROTOCOLS[name.lower()]
