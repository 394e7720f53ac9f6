"""From what a record says of an altered city to that city."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from urbanbench.data.city import City
from urbanbench.data.damage import damaged, with_views
from urbanbench.execution.plan import Procedure, Subject
from urbanbench.training.transfer import transfer


def conditioned(subject: Subject, condition: Mapping[str, Any], seed: int, source: City | None = None) -> Subject:
    """`source` is the city that a condition names as `trained_on`."""
    city, procedure = subject.data.city, subject.procedure
    if "views" in condition:
        city = with_views(city, condition["views"])
    if "damage" in condition:
        city = damaged(city, seed=seed, **condition)
    if "trained_on" in condition:
        assert source is not None
        procedure = Procedure(transfer, (source,))
    return replace(subject, data=replace(subject.data, city=city), condition=condition, procedure=procedure)
