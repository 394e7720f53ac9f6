"""`urbanbench evaluate`."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from urbanbench.commands.experiment import experiment
from urbanbench.commands.options import AnyPath, Names
from urbanbench.data.city import Array
from urbanbench.errors import UserError, describe
from urbanbench.evaluation.protocols import find_protocol
from urbanbench.execution.plan import subjects
from urbanbench.execution.site import Site
from urbanbench.plugin.cities import CityChoice
from urbanbench.plugin.registry import Registry
from urbanbench.plugin.resolve import default_adapter
from urbanbench.plugin.specs import COMMON_PROBE
from urbanbench.report.board import Leaderboard
from urbanbench.training.trained import checked_embedding

Embedding = AnyPath | Array


def evaluate(
    embedding: Embedding | Sequence[Embedding],
    city: str,
    *,
    name: str | None = None,
    tasks: Names | None = None,
    protocols: Names | None = None,
    adapter: str = COMMON_PROBE,
    device: str | None = None,
    plugins: AnyPath | Iterable[AnyPath] | None = None,
    out: AnyPath | None = None,
    progress: bool = True,
) -> Leaderboard:
    """Score an embedding made elsewhere, and save the records beside those of `run`.

    Args:
        embedding: An N × d array or a .npy file, in the order of the city's `region_ids`.
            A list of them counts as seeds.
        name: The row's name on leaderboards; by default, the first file's.
        adapter: An adapter to score beside the common probe.

    The other arguments, the result and the errors are those of `run`.
    """
    asked = experiment(tasks=tasks, protocols=protocols, device=device, plugins=plugins, out=out)
    given: list[Any] = list(embedding) if isinstance(embedding, list | tuple) else [embedding]
    if not given:
        raise UserError("Give at least one embedding.")
    loaded = [_load(each) for each in given]
    registry = Registry(asked.plugins)
    adapters = [default_adapter(registry, each) for each in (COMMON_PROBE, adapter)]
    rules = [find_protocol(each) for each in asked.protocols]
    (subject,) = subjects([CityChoice(registry, city)], asked.tasks, rules)
    name = name or (Path(given[0]).stem if isinstance(given[0], str | os.PathLike) else "embedding")
    # Scoring is quicker than starting a worker.
    site = Site(asked.device, asked.threads, jobs=0)
    units = [
        unit
        for seed, (values, label) in enumerate(loaded)
        for slot in adapters
        for unit in site.planner.imported_units(
            name, checked_embedding(values, subject.data.city, label), seed, subject, slot
        )
    ]
    return Leaderboard(site.execute(units, asked.out.expanduser(), progress=progress), rank_all=bool(asked.tasks))


def _load(embedding: Embedding) -> tuple[Array, str]:
    """The numbers, and what to call them in a message."""
    if isinstance(embedding, np.ndarray):
        return embedding, "The embedding"
    if not isinstance(embedding, str | os.PathLike):
        raise UserError(f"An embedding is a NumPy array or a .npy file, not a {type(embedding).__name__}.")
    try:
        with Path(embedding).expanduser().open("rb") as file:
            return np.lib.format.read_array(file), f"The embedding in {embedding}"
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot read {embedding} as a .npy file of numbers ({describe(error)}). Save it with numpy.save."
        ) from error
