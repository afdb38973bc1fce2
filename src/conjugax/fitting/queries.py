"""The compiled halves of the queries: pure functions of a model, its energy, its values and one batch."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs
from conjugax.energy.energy import Energy, Inferred
from conjugax.inference.conjugate.sweep import settle
from conjugax.inference.method import points
from conjugax.models.base import AbstractModel, Values
from conjugax.models.neural_model import AbstractNeuralModel, Encoded

_DRAWS_AT_ONCE = 50


def ask(
    query: Callable[..., PyTree], energy: Energy, values: Values, batch: Batch, *arguments: Any
) -> tuple[PyTree, Array]:
    """`query(inferred, *arguments)`, compiled, and the bound, which shows whether inference succeeded."""
    # Exact inference is compiled with the query, which then pays only for the parts that it uses.
    settled = None if energy.exact else settle(energy, points(energy, values), batch)
    return _ask(query, energy, values, batch, settled, arguments)


@eqx.filter_jit
def _ask(
    query: Callable[..., PyTree],
    energy: Energy,
    values: Values,
    batch: Batch,
    settled: tuple[Beliefs, Array] | None,
    arguments: tuple,
) -> tuple[PyTree, Array]:
    if settled is None:
        inferred = energy.infer(energy.points(values), batch)
    else:
        inferred = Inferred(energy, settled[0], batch, settled[1])
    return query(inferred, *arguments), inferred.bound


@eqx.filter_jit
def ask_networks(
    query: Callable[..., PyTree],
    model: AbstractNeuralModel,
    values: Values,
    batch: Batch,
    key: PRNGKeyArray,
    samples: int,
    *arguments: Any,
) -> tuple[PyTree, Array]:
    """`ask`, for a model that does its own inference."""
    inferred = model.infer(values, batch, key, samples)
    return query(inferred, *arguments), inferred.bound


def answer(inferred: Inferred | Encoded, model: AbstractModel, name: str) -> PyTree:
    """What the model's method of that name returns."""
    return getattr(model, name)(inferred)


def completion(inferred: Inferred, model: AbstractModel, key: PRNGKeyArray) -> Array:
    """`impute`, given one draw of the local blocks. If there are several, it is a Gibbs sweep from mean field."""
    energy, beliefs, batch, _ = inferred
    return model.impute(energy.infer(beliefs, batch, inferred.statistics, 1, key))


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


def forecast(
    inferred: Inferred | Encoded,
    model: AbstractModel,
    inputs: Float[Array, "batch steps inputs"],
    draws: int,
    key: PRNGKeyArray,
) -> tuple[Array, Array, Array]:
    """The mean, the variance and the draws of each sequence's future."""
    values = inferred.values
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
    return mean, variance, futures


def _roll_out(
    model: AbstractModel, values: Values, carry: PyTree, inputs: Array, states: Array, key: PRNGKeyArray
) -> tuple[Array, Array | None]:
    def step(
        carry: PyTree, given: tuple[Array, Array, PRNGKeyArray]
    ) -> tuple[PyTree, tuple[Array, Array | None]]:
        carry, frame, state = model.step(values, carry, *given)
        return carry, (frame.astype(float), state)

    return jax.lax.scan(step, carry, (inputs, states, jax.random.split(key, len(states))))[1]
