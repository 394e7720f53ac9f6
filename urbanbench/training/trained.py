"""What a training leaves behind."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from urbanbench.data.archive import prefixed, read_archive, under, write_archive
from urbanbench.data.city import Array, City
from urbanbench.errors import UserError

CHECKPOINT_EVERY = 30


@dataclass(frozen=True, eq=False)
class Trained:
    """One training, which serves every task and protocol.

    Attributes:
        embedding: The checkpoint chosen without labels, from `epoch`.
        snapshots: The training-mode embeddings of epochs 0, 30, 60, ..., for the `paper` protocol.
        history: Each loss term at every step.
        extras: The forward result's extras at the checkpoint.
        loss_weights: The balancer's weights after the last step.
    """

    embedding: Array
    epoch: int | None = None
    snapshots: Array | None = None
    history: dict[str, Array] = field(default_factory=dict)
    extras: dict[str, Array] = field(default_factory=dict)
    loss_weights: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0

    def write(self, path: Path) -> None:
        header = {"epoch": self.epoch, "loss_weights": self.loss_weights, "seconds": self.seconds}
        arrays = {
            "embedding": self.embedding,
            **prefixed("history", self.history),
            **prefixed("extras", self.extras),
        }
        write_archive(path, header, arrays if self.snapshots is None else arrays | {"snapshots": self.snapshots})

    @classmethod
    def read(cls, path: Path) -> "Trained":
        header, arrays = read_archive(path)
        groups: dict[str, Any] = {name: under(name, arrays) for name in ("history", "extras")}
        return cls(arrays["embedding"], snapshots=arrays.get("snapshots"), **groups, **header)


def checked_embedding(values: ArrayLike, city: City, subject: str) -> Array:
    """`values` as N × d finite numbers, or an error about `subject`."""
    embedding = np.asarray(values)
    if embedding.dtype.kind not in "biuf":
        raise UserError(f"{subject} holds values of type {embedding.dtype}; it needs real numbers.")
    if embedding.ndim != 2 or len(embedding) != len(city) or not embedding.size:
        raise UserError(
            f"{subject} has shape {embedding.shape}; '{city.name}' needs one row for each of its "
            f"{len(city)} regions, and at least one column."
        )
    if len(rows := np.flatnonzero(~np.isfinite(embedding).all(axis=1))):
        raise UserError(f"{subject} holds NaN or infinite values, first for region '{city.region_ids[rows[0]]}'.")
    return embedding
