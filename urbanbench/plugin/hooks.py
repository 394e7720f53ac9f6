"""The seven hooks. A plugin implements any of them, and each returns a list."""

import pluggy

from urbanbench.plugin.specs import Adapter, Cited, Dataset, Method, Part

PROJECT = "urbanbench"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)

KINDS: dict[str, type] = {
    "dataset": Dataset,
    "encoder": Part,
    "fusion": Part,
    "loss": Part,
    "balancer": Part,
    "adapter": Adapter,
    "method": Method,
}


@hookspec
def urbanbench_dataset() -> list[Dataset] | None:
    """Cities."""


@hookspec
def urbanbench_encoder() -> list[Part] | None:
    """Parts that turn a city's views into one representation per view."""


@hookspec
def urbanbench_fusion() -> list[Part] | None:
    """Parts that turn those representations into one embedding."""


@hookspec
def urbanbench_loss() -> list[Part] | None:
    """Parts that turn a forward result into named loss terms."""


@hookspec
def urbanbench_balancer() -> list[Part] | None:
    """Parts that turn loss terms into gradients."""


@hookspec
def urbanbench_adapter() -> list[Adapter] | None:
    """Ways to turn training labels into predictions."""


@hookspec
def urbanbench_method() -> list[Method | Cited] | None:
    """Recipes of parts, and functions from a city to an embedding."""
