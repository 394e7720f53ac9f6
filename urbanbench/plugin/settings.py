"""Typed settings, and the ranges that a search may try."""

from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, Field

Value = bool | int | float | str | None


class Settings(BaseModel):
    """The base of every plugin's settings: typed fields with defaults."""

    # Deferred, because a command imports every plugin and uses few.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class TrainingSettings(Settings):
    """The settings of the training loop."""

    epochs: int = Field(2000, ge=1, description="Full-batch steps.")
    learning_rate: float = Field(5e-4, gt=0, description="The optimiser's rate.")
    weight_decay: float = Field(5e-4, ge=0, description="Coupled L2 decay; the balancer is exempt.")


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, in a search space. A plain tuple there lists choices."""

    low: float
    high: float
    log: bool = False
