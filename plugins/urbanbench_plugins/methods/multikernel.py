"""Our own method: many plain kernels on the regions, and a Gaussian process that weighs them."""

import numpy as np
from pydantic import Field

from urbanbench import Array, City, Context, Method, Range, Settings, hookimpl
from urbanbench_plugins.parts.region_kernels import city_kernels

# The kernel's mean diagonal. Ridge at strength 1 then takes a fifth of the label's variance for noise.
SIGNAL_TO_NOISE = 4.0


class MultikernelSettings(Settings):
    size: int = Field(256, ge=1, description="The embedding's size.")


def embed(city: City, settings: MultikernelSettings, context: Context) -> Array:
    """Vectors whose dot products are the mean of all the kernels, or its best approximation at this size."""
    from sklearn.utils.extmath import randomized_svd

    total = np.zeros((len(city), len(city)))
    for kernel in city_kernels(city):
        total += kernel
    total *= SIGNAL_TO_NOISE / (total.diagonal().mean() or 1)
    vectors, values, _ = randomized_svd(total, min(settings.size, len(city)), n_iter=2, random_state=context.seed)
    # A probe standardises the columns, which would give each component the same say. Turned, they all mix.
    turn, _ = np.linalg.qr(np.random.default_rng(context.seed).standard_normal((settings.size, len(values))))
    return vectors * np.sqrt(values) @ turn.T


@hookimpl
def urbanbench_method() -> list[Method]:
    return [
        Method(
            "multikernel",
            embed,
            settings=MultikernelSettings,
            adapter="gp",
            defaults={"kernels": "city"},
            needs=["views"],
            search_space={"size": Range(32, 512), "concentration": Range(0.05, 3.0, log=True)},
            # Its defaults were chosen on chi, but its first form was tried on all three.
            developed_on=["chi", "nyc", "sf"],
            summary="Plain kernels on counts, flows and position, weighted by marginal likelihood",
            citation="The urbanbench authors. See docs/multikernel.md.",
        )
    ]
