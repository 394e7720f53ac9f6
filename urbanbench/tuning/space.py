"""A method's declared search space, as Optuna's distributions."""

import random
from collections.abc import Sequence

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from urbanbench.errors import UserError, unknown
from urbanbench.plugin.resolve import MethodChoice, Setup
from urbanbench.plugin.settings import Range, Value


class Space:
    """What a search may change: the declared settings that the user has neither set nor held."""

    def __init__(self, choice: MethodChoice, setup: Setup, hold: Sequence[str]) -> None:
        declared, known = choice.entry.spec.search_space, choice.setting_names()
        for name in sorted(set(hold) - declared.keys()):
            raise unknown("setting to hold:", name, declared)
        fixed = {name.rpartition(".")[2] for name in (*hold, *choice.changes)}
        # A swapped part takes its settings with it.
        spans = {
            name: span for name, span in declared.items() if name in known and name.rpartition(".")[2] not in fixed
        }
        if not spans:
            raise UserError(f"'{choice.typed}' has nothing to search. Give its Method a search_space, or hold less.")
        self._defaults = {name: setup.value(name) for name in spans}
        self.distributions = {name: _distribution(name, span, self._defaults[name]) for name, span in spans.items()}
        self._start = {name: value for name, value in self._defaults.items() if _holds(spans[name], value)}

    def opening(self, trial: int) -> dict[str, Value]:
        """The defaults that an early trial keeps: all in the first, and then about two thirds of them.

        Defaults are seldom bad, and a draw of twenty settings at once nearly always holds one that is.
        """
        names = list(self.distributions)
        drawn = random.Random(trial).sample(names, min(len(names), max(2, len(names) // 3))) if trial else []
        return {name: value for name, value in self._start.items() if name not in drawn}

    def changes(self, drawn: dict[str, Value]) -> dict[str, Value]:
        """Only what differs, so that other cities keep the rest of their presets. Three digits are plenty."""
        return {
            name: float(f"{value:.3g}") if isinstance(value, float) else value
            for name, value in drawn.items()
            if value != self._defaults[name]
        }


def _distribution(name: str, span: Range | Sequence[Value], default: Value) -> BaseDistribution:
    try:
        if not isinstance(span, Range):
            return CategoricalDistribution(span)
        if isinstance(default, int):
            return IntDistribution(int(span.low), int(span.high), span.log)
        return FloatDistribution(span.low, span.high, span.log)
    except ValueError as error:
        raise UserError(f"The search space of '{name}' is unusable: {error}") from error


def _holds(span: Range | Sequence[Value], value: Value) -> bool:
    if isinstance(span, Range):
        return isinstance(value, int | float) and span.low <= value <= span.high
    return value in span
