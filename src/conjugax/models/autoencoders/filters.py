"""The causal queries of an SVAE: the priors' own filters, run on the encoder's potentials."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from conjugax.energy.blocks.states import Causal
from conjugax.energy.energy import Inferred
from conjugax.energy.factors.readout import Potentials
from conjugax.energy.factors.recognition import Latents, recognition_of
from conjugax.models.autoencoders.lifted import LatentEmission
from conjugax.models.state_space.switching_filter import filter_batch
from conjugax.models.switching.base import AbstractSwitching
from conjugax.runtime.linalg import cholesky


def filter_emitted(model: AbstractSwitching, inferred: Inferred) -> Mapping[str, Array]:
    """Exact, given the potentials."""
    probabilities = _filter_states(model, inferred).filtered
    mean, covariance = LatentEmission().mixed(inferred.beliefs, _potentials(inferred), probabilities)
    return {"probabilities": probabilities, "mean": mean, "covariance": covariance}


def draw_emitted(model: AbstractSwitching, inferred: Inferred, key: PRNGKeyArray) -> Latents:
    predicted = _filter_states(model, inferred).predicted
    state_key, key = jax.random.split(key)
    states = jax.random.categorical(state_key, jnp.log(predicted))
    emission = model.parts.emission
    draw = jax.vmap(jax.vmap(lambda state, key: emission.sample(inferred.values, state, jnp.ones(1), key)))
    return draw(states, jax.random.split(key, states.shape))


def filter_dynamic(inferred: Inferred) -> Mapping[str, Array]:
    """The Kalman filter or, with states, the switching filter that approximates it."""
    found = filter_batch(inferred.energy, inferred.beliefs, inferred.batch)
    states = {"probabilities": found.probabilities} if "states" in inferred.beliefs else {}
    return {**states, "mean": found.mean, "covariance": found.covariance}


def draw_dynamic(inferred: Inferred, key: PRNGKeyArray) -> Latents:
    found = filter_batch(inferred.energy, inferred.beliefs, inferred.batch)
    noise = jax.random.normal(key, found.predicted.shape)
    return found.predicted + jnp.matvec(cholesky(found.predicted_covariance), noise)


def _filter_states(model: AbstractSwitching, inferred: Inferred) -> Causal:
    evidence = LatentEmission().integrated(inferred.beliefs, _potentials(inferred))
    return model.filter_states(inferred, evidence.astype(inferred.batch.dtype))


def _potentials(inferred: Inferred) -> Potentials:
    return recognition_of(inferred.energy).potentials(inferred.beliefs, inferred.batch)
