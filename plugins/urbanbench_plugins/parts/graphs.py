"""Graphs over the regions, as dense matrices."""

import numpy as np

from urbanbench import Array


def strongest(weights: Array, count: int) -> Array:
    """Links each region with the `count` largest entries of its column, in both directions."""
    links = np.zeros(weights.shape, bool)
    np.put_along_axis(links, np.argsort(-weights, axis=0, kind="stable")[:count], True, axis=0)
    return links | links.T


def propagation(links: Array) -> Array:
    """D^(-1/2) (A + I) D^(-1/2), the matrix of a graph convolution."""
    looped = links | np.eye(len(links), dtype=bool)
    scale = looped.sum(axis=1) ** -0.5
    return scale[:, None] * looped * scale


def between_regions(trips: Array) -> Array:
    """Trips without those that stay in their region."""
    return trips * ~np.eye(len(trips), dtype=bool)
