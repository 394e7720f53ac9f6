"""HAFusion's two building blocks, which PRISM, RE-SAT and MGFN reuse."""

from torch import Tensor, nn
from torch.nn import functional

from urbanbench import Array, City
from urbanbench.nn import Attention, Dropout, FeedForward, LayerNorm, Linear, affine
from urbanbench_plugins.parts.channel_summary import ChannelSummary

SLOPE = 0.3


def encoder_inputs(city: City) -> dict[str, Array]:
    """The feature views, then trips under the name `mobility`."""
    trips = city.trips(prefer="mobility")
    return city.features if trips is None else {**city.features, "mobility": trips}


class MLP(nn.Module):
    """Three linear maps, with a LeakyReLU after the second and the third."""

    def __init__(self, inputs: int, outputs: int, copies: int = 1) -> None:
        super().__init__()
        self.first = Linear(inputs, 2 * inputs, copies)
        self.second = Linear(2 * inputs, 2 * inputs, copies)
        self.third = Linear(2 * inputs, outputs, copies)

    def forward(self, x: Tensor, after: Tensor | None = None) -> Tensor:
        """MLP(x), or MLP(x @ after) for a weight `after` that would widen x. x is copies × rows × inputs."""
        first = self.first.weight if after is None else affine(after, self.first.weight)
        # Nothing stands between the first two maps, so they are multiplied in the cheaper order.
        if x.shape[1] > x.shape[2]:
            hidden = affine(x, affine(first, self.second.weight), self.second(self.first.bias))
        else:
            hidden = self.second(affine(x, first, self.first.bias))
        return functional.leaky_relu(self.third(functional.leaky_relu(hidden, SLOPE)), SLOPE)


class Block(nn.Module):
    """A post-norm Transformer layer. With `channels`, a summary of its attention joins the attention's output."""

    def __init__(self, width: int, heads: int, inner: int, dropout: float, copies: int = 1, channels: int = 0):
        super().__init__()
        self.attention = Attention(width, heads, dropout, copies)
        self.summary = ChannelSummary(channels, width, copies) if channels else None
        self.feed_forward = FeedForward(width, inner, dropout, copies)
        self.attention_norm = LayerNorm(width, copies)
        self.output_norm = LayerNorm(width, copies)
        self.drop = Dropout(dropout)

    def forward(self, x: Tensor, groups: int = 1) -> Tensor:
        attended, weights = self.attention(x, averaged=self.summary is not None, groups=groups)
        if self.summary is not None:
            attended = attended + self.summary(weights)
        x = self.attention_norm(self.drop(attended, residual=x))
        return self.output_norm(self.drop(self.feed_forward(x), residual=x))
