"""Where mean field sets out from in an SVAE.

From uniform states the latent would be pulled towards every state at once, the empty and narrow ones included.
"""

import dataclasses
from collections.abc import Mapping

import jax.numpy as jnp
from jaxtyping import PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief, Beliefs, add, filled
from conjugax.energy.energy import Energy
from conjugax.energy.factors.recognition import LATENT, recognition_of
from conjugax.models.autoencoders.lifted import LatentEmission


def message_without_latent(name: str, energy: Energy, beliefs: Beliefs, batch: Batch) -> PyTree:
    """What a local block receives from the factors that the latent has no part in."""
    factors = [factor for factor in energy.factors if name in factor.blocks and LATENT not in factor.blocks]
    message = add(factor.message(name, beliefs, batch.unweighted()) for factor in factors)
    return filled(message, beliefs[name].statistics)


def with_latent_integrated(energy: Energy, beliefs: Beliefs, batch: Batch) -> Mapping[str, PyTree]:
    """The exact posterior of the states under the potentials, for a `LatentEmission`."""
    beliefs = _neutral(energy, beliefs, batch)
    evidence = LatentEmission().integrated(beliefs, recognition_of(energy).potentials(beliefs, batch))
    message = message_without_latent("states", energy, beliefs, batch)
    message = message._replace(states=message.states + evidence.astype(batch.dtype))
    return {"states": energy.locals["states"].expect(message, batch).statistics}


def from_potentials(energy: Energy, beliefs: Beliefs, batch: Batch) -> Mapping[str, PyTree]:
    """Each other block's answer to the latent as the encoder alone has it, under a standard normal prior."""
    beliefs, potentials = _neutral(energy, beliefs, batch), recognition_of(energy)
    unit = dataclasses.replace(
        potentials, precision=potentials.precision + jnp.eye(potentials.linear.shape[-1])
    )
    for name in (LATENT, *(name for name in energy.order if name in energy.locals and name != LATENT)):
        source = unit if name == LATENT else energy
        message = filled(source.message(name, beliefs, batch.unweighted()), beliefs[name].statistics)
        beliefs[name] = energy.locals[name].expect(message, batch)
    return {name: beliefs[name].statistics for name in energy.locals}


def _neutral(energy: Energy, beliefs: Beliefs, batch: Batch) -> dict[str, Belief]:
    return {**beliefs, **{name: Belief(block.start(batch)) for name, block in energy.locals.items()}}
