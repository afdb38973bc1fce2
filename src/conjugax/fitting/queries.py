"""The compiled halves of the queries: pure functions of a model, its energy, its values and one batch."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.energy import Energy
from conjugax.models.model import AbstractModel, Values

_DRAWS_AT_ONCE = 50


@eqx.filter_jit
def answer(
    query: str, model: AbstractModel, energy: Energy, values: Values, batch: Batch
) -> tuple[PyTree, Array]:
    """What the model's method of that name returns, and the bound, which shows whether inference succeeded."""
    inferred = energy.infer(energy.points(values), batch)
    return getattr(model, query)(inferred), inferred.bound


@eqx.filter_jit
def simulate(
    model: AbstractModel,
    values: Values,
    inputs: Float[Array, "steps inputs"],
    states: Int[Array, " steps"],
    key: PRNGKeyArray,
) -> tuple[Array, Array | None]:
    begin_key, key = jax.random.split(key)
    return _roll_out(model, values, model.begin(values, begin_key), inputs, states, key)


@eqx.filter_jit
def forecast(
    model: AbstractModel,
    energy: Energy,
    values: Values,
    batch: Batch,
    inputs: Float[Array, "batch steps inputs"],
    draws: int,
    key: PRNGKeyArray,
) -> tuple[tuple[Array, Array, Array], Array]:
    """The mean, the variance and the draws of each sequence's future, and the bound."""
    inferred = energy.infer(energy.points(values), batch)
    free = jnp.full(inputs.shape[1], -1)

    def future(key: PRNGKeyArray) -> Float[Array, "batch steps features"]:
        resume_key, key = jax.random.split(key)
        roll = jax.vmap(lambda carry, inputs, key: _roll_out(model, values, carry, inputs, free, key)[0])
        return roll(model.resume(inferred, resume_key), inputs, jax.random.split(key, len(inputs)))

    # Whole groups only: a remainder would be compiled a second time.
    group = min(draws, _DRAWS_AT_ONCE)
    futures = jax.lax.map(future, jax.random.split(key, draws + -draws % group), batch_size=group)[
        :draws
    ].swapaxes(0, 1)
    mean, variance = model.forecast_moments(inferred, inputs) or (futures.mean(1), futures.var(1))
    return (mean, variance, futures), inferred.bound


def _roll_out(
    model: AbstractModel, values: Values, carry: PyTree, inputs: Array, states: Array, key: PRNGKeyArray
) -> tuple[Array, Array | None]:
    def step(
        carry: PyTree, given: tuple[Array, Array, PRNGKeyArray]
    ) -> tuple[PyTree, tuple[Array, Array | None]]:
        carry, frame, state = model.step(values, carry, *given)
        return carry, (frame.astype(float), state)

    return jax.lax.scan(step, carry, (inputs, states, jax.random.split(key, len(states))))[1]
