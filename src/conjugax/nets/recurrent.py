"""A recurrent layer, for inference networks that read a whole sequence."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from conjugax.nets.mlp import Dense, dense, gaussian_weights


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
            given, own = jnp.split(frame[0], 3, -1), jnp.split(state @ self.recurrent, 3, -1)
            update, reset = (jax.nn.sigmoid(given[part] + own[part]) for part in range(2))
            state += update * frame[1][:, None] * (jnp.tanh(given[2] + reset * own[2]) - state)
            return state, state

        given = self.given(x)
        first = jnp.zeros((len(x), len(self.recurrent)), given.dtype)
        return jax.lax.scan(step, first, (given.swapaxes(0, 1), mask.T), reverse=reverse)[1].swapaxes(0, 1)


def gru(key: PRNGKeyArray, inputs: int, width: int) -> GRU:
    given_key, own_key = jax.random.split(key)
    return GRU(dense(given_key, inputs, 3 * width), gaussian_weights(own_key, (width, 3 * width)))
