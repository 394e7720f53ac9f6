"""Cross-validation: the only code that holds a test label."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from urbanbench.data.city import Array, LabelledCity, Task
from urbanbench.errors import UserError
from urbanbench.evaluation.clustering import cluster_metrics
from urbanbench.evaluation.folds import error_groups
from urbanbench.evaluation.protocols import Protocol
from urbanbench.evaluation.ridge import predict_each
from urbanbench.plugin.resolve import Slot
from urbanbench.plugin.specs import COMMON_PROBE, Context, Fits, JointFits, Prediction, Supervised
from urbanbench.training.loop import seed_everything
from urbanbench.training.trained import CHECKPOINT_EVERY, Trained


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float]
    epoch: int | None
    seconds: float
    groups: dict[str, list[float]] | None = None
    label_free_metrics: dict[str, float] | None = None
    label_free_groups: dict[str, list[float]] | None = None


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One adapter on one task under one protocol."""

    data: LabelledCity
    task: Task
    protocol: Protocol
    adapter: Slot
    context: Context
    resource: Array | None = None

    @property
    def labels(self) -> Array:
        return self.data.labels[self.task.name]

    def score(self, trained: Trained, joint: dict[bytes, Array] | None = None) -> Scores:
        """`joint` lets the tasks of one supervised baseline share its fits wherever their folds agree."""
        start = time.perf_counter()
        if self.task.clusters:
            raw = self.protocol.selects_on_test_labels
            found = cluster_metrics(trained.embedding, self.labels, self.task.clusters, self.context.seed, raw=raw)
            return Scores(found, trained.epoch, time.perf_counter() - start)
        prediction, epoch = self.out_of_fold(trained.embedding, joint=joint), trained.epoch
        label_free, label_free_groups = None, None
        if self.protocol.selects_on_test_labels:
            label_free = metrics(self.labels, prediction)
            if trained.snapshots is not None:
                label_free_groups = self._group_sums(prediction.values)
                probed = (self.out_of_fold(snapshot, probe=True) for snapshot in trained.snapshots)
                best = int(np.argmax([metrics(self.labels, each)["r2"] for each in probed]))
                prediction, epoch = self.out_of_fold(trained.snapshots[best]), best * CHECKPOINT_EVERY
        found = metrics(self.labels, prediction)
        if not np.isfinite(list(found.values())).all():
            raise UserError(f"The predictions of '{self.adapter.entry.name}' are too large to score.")
        groups = self._group_sums(prediction.values)
        return Scores(found, epoch, time.perf_counter() - start, groups, label_free, label_free_groups)

    def out_of_fold(
        self, embedding: Array, *, probe: bool = False, joint: dict[bytes, Array] | None = None
    ) -> Prediction:
        """repeats × N predictions, each from the fit that did not see the region. NaN where unlabelled."""
        folds, repeats = self.protocol.held_out(self.data, self.task)
        prediction = self.predict(embedding, folds, probe=probe, joint=joint)
        fit, region = np.nonzero(folds & ~np.isnan(self.labels))

        def pooled(values: Array) -> Array:
            pool = np.full((repeats.max() + 1, len(self.labels)), np.nan)
            pool[repeats[fit], region] = values[fit, region]
            return pool

        return prediction.map(pooled)

    def predict(
        self, embedding: Array, hidden: Array, *, probe: bool = False, joint: dict[bytes, Array] | None = None
    ) -> Prediction:
        """fits × N predictions, from fits that do not see the labels of their `hidden` regions."""
        labels = np.where(hidden, np.nan, self.labels)
        embedding = np.array(embedding, np.float64, order="C")
        adapter, city = self.adapter.entry.spec, self.data.city
        name = COMMON_PROBE if probe else self.adapter.entry.name
        seed, device = self.context.seed, self.context.device
        if name == COMMON_PROBE:
            answer = predict_each(self.protocol.probe, embedding, labels)
        elif isinstance(adapter, Supervised):
            tasks, joint = self.data.regressions, {} if joint is None else joint
            if hidden.tobytes() not in joint:
                seed_everything(seed)
                every = np.where(hidden[:, None], np.nan, [self.data.labels[task.name] for task in tasks])
                joint[hidden.tobytes()] = adapter.predict(
                    JointFits(city, tasks, every, seed, device), self.adapter.settings
                )
            answer = joint[hidden.tobytes()][:, tasks.index(self.task)]
        else:
            seed_everything(seed)
            answer = adapter.predict(
                Fits(city, embedding, self.task, labels, seed, device, self.resource), self.adapter.settings
            )

        def checked(values: Array) -> Array:
            values = np.asarray(values, np.float64)
            if values.shape != hidden.shape:
                raise UserError(f"Adapter '{name}' returned shape {values.shape}, not {hidden.shape}.")
            if not np.isfinite(values[hidden]).all():
                raise UserError(f"Adapter '{name}' predicted NaN or infinite values.")
            return np.maximum(values, 0) if self.task.count else values

        return (answer if isinstance(answer, Prediction) else Prediction(answer)).map(checked)

    def _group_sums(self, predictions: Array) -> dict[str, list[float]]:
        labelled = ~np.isnan(self.labels)
        groups, count = error_groups(self.data.city, labelled)
        truth = self.labels[labelled]
        errors = predictions[:, labelled] - truth
        per_region = {
            "regions": np.ones(len(truth)),
            "absolute_error": np.abs(errors).mean(axis=0),
            "squared_error": (errors**2).mean(axis=0),
            "squared_deviation": (truth - truth.mean()) ** 2,
        }
        sums = {name: np.bincount(groups[labelled], values, count) for name, values in per_region.items()}
        return {name: [float(f"{total:.7g}") for total in totals] for name, totals in sums.items()}


def score_together(evaluations: Sequence[Evaluation], trained: Trained) -> list[Scores]:
    """Score several tasks of one city with one adapter."""
    joint: dict[bytes, Array] = {}
    return [evaluation.score(trained, joint) for evaluation in evaluations]


def metrics(labels: Array, prediction: Prediction) -> dict[str, float]:
    """MAE, RMSE and R² of each repeat's pooled predictions, averaged over the repeats."""
    labelled = ~np.isnan(labels)
    truth = labels[labelled]
    errors = prediction.values[:, labelled] - truth
    squared = (errors**2).mean(axis=1)
    found = {
        "mae": np.abs(errors).mean(),
        "rmse": np.sqrt(squared).mean(),
        "r2": 1 - squared.mean() / truth.var(),
    }
    if prediction.lower is not None and prediction.upper is not None:
        found["coverage"] = ((prediction.lower <= labels) & (labels <= prediction.upper))[:, labelled].mean()
    return {name: float(value) for name, value in found.items()}
