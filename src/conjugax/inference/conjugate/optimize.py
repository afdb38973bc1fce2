"""The update of a block that is not conjugate: a few steps of L-BFGS on the expected energy."""

from collections.abc import Mapping, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief, Beliefs
from conjugax.energy.energy import Energy
from conjugax.inference.devices import Batches, agreed, summed

_STEPS = 15


def optimize(
    energy: Energy,
    name: str,
    beliefs: Beliefs,
    batches: Batches,
    found: Sequence[Mapping[str, PyTree]],
    step: float,
    scale: float,
) -> Belief:
    """Moves a share `step` of the way to a better value, counting the data `scale` times. It never gets worse."""
    start = np.asarray(ravel_pytree(beliefs[name].value)[0])

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        terms = (_term(energy, name, beliefs, vector, *pair) for pair in zip(batches, found, strict=True))
        prior, data = jax.device_get((_term(energy, name, beliefs, vector, None, {}), summed(terms, batches)))
        # Hosts may round differently, and must all take the same number of steps.
        value, gradient = agreed(prior, batches)
        return -float(value + scale * data[0]), -(gradient + scale * data[1])

    result = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS})
    best = result.x if np.isfinite(result.fun) else start
    return _point(energy, name, beliefs, start + step * (best - start))


@eqx.filter_jit
def _point(energy: Energy, name: str, beliefs: Beliefs, vector: ArrayLike) -> Belief:
    return energy.globals[name].point(ravel_pytree(beliefs[name].value)[1](jnp.asarray(vector)))


@eqx.filter_jit
def _term(
    energy: Energy,
    name: str,
    shared: Beliefs,
    vector: ArrayLike,
    batch: Batch | None,
    found: Mapping[str, PyTree],
) -> tuple[Array, Array]:
    """The value and gradient of one batch's factors, or with no batch of the priors."""

    def term(vector: Array) -> Array:
        beliefs = {**shared, name: _point(energy, name, shared, vector)}
        if batch is None:
            return energy.global_bound(beliefs)
        beliefs |= {name: Belief(statistics) for name, statistics in found.items()}
        terms = [
            batch.total(factor.log_density(beliefs, batch))
            for factor in energy.factors
            if name in factor.blocks
        ]
        return sum(terms, jnp.zeros(()))

    return jax.value_and_grad(term)(vector)
