"""Networks made of dense layers: the multilayer perceptron, and a recurrent unit that reads whole sequences."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from conjugax.errors import ModelError
from conjugax.nets.network import AbstractNetwork, AbstractWeights, Shape
from conjugax.registry import register
from conjugax.runtime.settings import check_choice, check_layers, check_parameters

ACTIVATIONS: Mapping[str, Callable[[Array], Array]] = {
    "gelu": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}
_WIDEST = 100_000


@final
class Dense(AbstractWeights):
    """An affine map."""

    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return x @ self.weight + self.bias


def dense(key: PRNGKeyArray, inputs: int, outputs: int, gain: float = 1.0) -> Dense:
    """A layer that keeps the variance of its inputs, times `gain` squared."""
    return Dense(gaussian_weights(key, (inputs, outputs), gain), jnp.zeros(outputs, jnp.float32))


def gaussian_weights(key: PRNGKeyArray, shape: Shape, gain: float = 1.0) -> Array:
    """Weights whose last axis is the outputs. They are drawn flat, since XLA compiles that several times faster."""
    deviation = np.float32(gain / math.sqrt(max(1, math.prod(shape[:-1]))))
    return deviation * jax.random.normal(key, (math.prod(shape),), jnp.float32).reshape(shape)


@final
class Layers(AbstractWeights):
    layers: tuple[Dense, ...]
    activation: str = eqx.field(static=True)

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        rows = x.reshape(-1, x.shape[-1])  # XLA's products are quicker with one batch axis
        for layer in self.layers[:-1]:
            rows = ACTIVATIONS[self.activation](layer(rows))
        return self.layers[-1](rows).reshape(*x.shape[:-1], -1)


@final
@register("mlp")
class MLP(AbstractNetwork):
    """A multilayer perceptron: dense layers, the last of them linear.

    An image is read, or written, as one long vector.

    Args:
        hidden: the width of each hidden layer. With none, the network is linear.
        activation: "gelu", "relu", "silu" or "tanh".
    """

    hidden: tuple[int, ...]
    activation: str

    def __init__(self, hidden: Sequence[int] | int = (64, 64), activation: str = "gelu") -> None:
        self.hidden = as_widths("hidden", hidden)
        self.activation = activation
        check_choice("activation", activation, ACTIVATIONS)

    def build(self, key: PRNGKeyArray, inputs: Shape, outputs: Shape, gain: float = 1.0) -> Layers:
        sizes = list(itertools.pairwise((math.prod(inputs), *self.hidden, math.prod(outputs))))
        check_parameters(sum(map(math.prod, sizes)))
        gains = [1.0] * len(self.hidden) + [gain]
        layers = zip(jax.random.split(key, len(gains)), sizes, gains, strict=True)
        return Layers(tuple(dense(key, *size, gain) for key, size, gain in layers), self.activation)


def as_widths(name: str, widths: Sequence[int] | int) -> tuple[int, ...]:
    """The sizes of some layers, from one number or several."""
    if isinstance(widths, str):
        raise ModelError(f"{name} must be whole numbers, such as (64, 64), not the text {widths!r}.")
    listed = tuple(widths) if np.iterable(widths) else (widths,)
    check_layers(name, listed, _WIDEST)
    return tuple(map(int, listed))


@final
class GRU(eqx.Module):
    """A gated recurrent unit (Cho et al. 2014)."""

    given: Dense
    recurrent: Float[Array, "width 3*width"]

    def __call__(
        self, x: Float[Array, "batch time inputs"], mask: Bool[Array, "batch time"], reverse: bool = False
    ) -> Float[Array, "batch time width"]:
        """The state after each frame. Frames outside the mask leave it as it is."""

        def step(state: Array, frame: tuple[Array, Array]) -> tuple[Array, Array]:
            drive, live = frame
            given = jnp.split(drive, 3, -1)
            own = jnp.split(state @ self.recurrent, 3, -1)
            update = jnp.where(live[:, None], jax.nn.sigmoid(given[0] + own[0]), 0)
            reset = jax.nn.sigmoid(given[1] + own[1])
            state += update * (jnp.tanh(given[2] + reset * own[2]) - state)
            return state, state

        drives = self.given(x)
        first = jnp.zeros((len(x), len(self.recurrent)), drives.dtype)
        return jax.lax.scan(step, first, (drives.swapaxes(0, 1), mask.T), reverse=reverse)[1].swapaxes(0, 1)


def gru(key: PRNGKeyArray, inputs: int, width: int) -> GRU:
    given_key, own_key = jax.random.split(key)
    return GRU(dense(given_key, inputs, 3 * width), gaussian_weights(own_key, (width, 3 * width)))
