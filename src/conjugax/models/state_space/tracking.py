"""The switching filter, run on the blocks of a switching LDS."""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief, Beliefs
from conjugax.energy.blocks.states import MarkovStatistics
from conjugax.energy.energy import Energy
from conjugax.energy.factors.base import KnownLabels
from conjugax.energy.factors.readout import KNOWN, Readout
from conjugax.energy.factors.recognition import Recognition
from conjugax.energy.messages import filled
from conjugax.models.state_space.switching_filter import Filtered, switching_filter


def track(energy: Energy, beliefs: Beliefs, batch: Batch) -> Filtered:
    """Filters every sequence, given only the global blocks. Known labels count as evidence."""
    (readout,) = (factor for factor in energy.factors if isinstance(factor, Readout | Recognition))
    potentials = readout.potentials(beliefs, batch)
    precision = jnp.broadcast_to(potentials.precision, batch.shape + potentials.precision.shape[2:])
    neutral = Belief(energy.locals["states"].start(batch))
    allowed = KnownLabels().evidence({"states": neutral}, batch)

    def log_transitions(means: Float[Array, "K M"]) -> Float[Array, "K K"]:
        if "gate" not in beliefs:
            return beliefs["transition"].statistics[0]
        return jnp.einsum("jjk->jk", beliefs["gate"].statistics.log_transitions(means))

    shared = beliefs["start"].statistics, beliefs["dynamics"].statistics, beliefs["initial"].statistics[0]
    return jax.vmap(functools.partial(switching_filter, *shared, log_transitions))(
        potentials._replace(precision=precision), allowed, KNOWN.regressors(batch)
    )


def guess_states(energy: Energy, beliefs: Beliefs, batch: Batch) -> Mapping[str, PyTree]:
    """State probabilities from smoothing the filter's evidence.

    Mean field cannot move a switch far, because the latent adapts to the states that it was given. The filter
    weighs each state with the latent integrated out, so it puts the switches about right to begin with.
    """
    block, filtered = energy.locals["states"], track(energy, beliefs, batch)
    neutral = block.start(batch)
    transitions = (
        filtered.transitions[:, :-1] if neutral.transitions.ndim == 4 else filtered.transitions[:, 0]
    )
    message = MarkovStatistics(beliefs["initial"].statistics[0], transitions, filtered.evidence)
    # Unstable dynamics can overflow the filter in a long gap. It then has no advice, and mean field is on its own.
    message = jax.tree.map(lambda part: jnp.where(jnp.isnan(part), 0, part), message)
    allowed = KnownLabels().evidence({"states": Belief(neutral)}, batch)
    message = filled(message._replace(states=message.states + allowed), neutral)
    return {"states": block.expect(message, batch).statistics}
