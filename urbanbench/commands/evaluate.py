"""`urbanbench evaluate`."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from urbanbench.commands.experiment import experiment
from urbanbench.commands.options import AnyPath, Names
from urbanbench.data.city import Array
from urbanbench.errors import UserError
from urbanbench.evaluation.protocols import find_protocol
from urbanbench.execution.plan import subjects
from urbanbench.execution.site import Site
from urbanbench.plugin.cities import CityChoice
from urbanbench.plugin.registry import Registry
from urbanbench.plugin.resolve import default_adapter
from urbanbench.plugin.specs import COMMON_PROBE
from urbanbench.report.board import Leaderboard
from urbanbench.tables.embeddings import read_embedding
from urbanbench.training.trained import checked_embedding

Embedding = AnyPath | Array | pd.DataFrame


def evaluate(
    embedding: Embedding | Sequence[Embedding],
    city: AnyPath,
    *,
    name: str | None = None,
    id_column: str | None = None,
    decimal: Literal[".", ","] | None = None,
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
        embedding: An array, a DataFrame, or a .npy, CSV, Excel or Parquet file. A list of them counts as seeds.
            Rows are matched by region id where there is one, and otherwise follow the city's `region_ids`.
        id_column: The column of ids, or `"none"`, if it should not be found by itself.
        decimal: The decimal mark, for a file that leaves it in doubt.
        name: The row's name on leaderboards; by default, the first file's.
        adapter: An adapter to score beside the common probe.

    The other arguments, the result and the errors are those of `run`.
    """
    asked = experiment(tasks=tasks, protocols=protocols, device=device, plugins=plugins, out=out)
    given: list[Any] = list(embedding) if isinstance(embedding, list | tuple) else [embedding]
    if not given:
        raise UserError("Give at least one embedding.")
    registry = Registry(asked.plugins)
    adapters = [default_adapter(registry, each) for each in (COMMON_PROBE, adapter)]
    rules = [find_protocol(each) for each in asked.protocols]
    (subject,) = subjects([CityChoice(registry, city)], asked.tasks, rules)
    loaded = [read_embedding(each, subject.data.city, id_column, decimal) for each in given]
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
