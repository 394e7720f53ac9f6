"""The fast layers that every method shares.

A layer holds `copies` independent sets of weights and takes copies × N × width, so that all of a city's
views go through one call.
"""

from urbanbench.nn.dropout import Dropout
from urbanbench.nn.kernels import affine
from urbanbench.nn.layers import Attention, FeedForward, LayerNorm, Linear, cosine_similarities, glorot, uniform

__all__ = [
    "Attention",
    "Dropout",
    "FeedForward",
    "LayerNorm",
    "Linear",
    "affine",
    "cosine_similarities",
    "glorot",
    "uniform",
]
