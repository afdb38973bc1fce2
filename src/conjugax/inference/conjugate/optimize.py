"""The update of a block that is not conjugate: a few steps of L-BFGS on the expected energy."""

from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief, Beliefs, add
from conjugax.energy.blocks.parameters import Optimized
from conjugax.energy.constraints.subspace import Confined
from conjugax.energy.energy import Energy
from conjugax.inference.devices import Batches, agreed, summed
from conjugax.runtime.compiling import jit

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]  # with its gradient

_STEPS = 15
_NEWTON_STEPS = 2  # where the factors give their curvature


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

    rows = _curvature(energy, name, beliefs, batches, found, scale)
    best = _descend(loss, start, _STEPS) if rows is None else _newton(loss, start, rows)
    return _point(energy, name, beliefs, start + step * (best - start))


def _descend(loss: Loss, start: np.ndarray, steps: int) -> np.ndarray:
    result = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": steps})
    return result.x if np.isfinite(result.fun) else start


def _newton(loss: Loss, start: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """L-BFGS in coordinates where the curvature is the identity, and Newton's step has the length 1 that it tries."""
    sizes, axes = np.linalg.eigh(curvature)
    root = axes / np.sqrt(np.maximum(sizes, np.finfo(float).eps * sizes[:, -1:]))[:, None]
    at_start = loss(start)

    def whitened(gradient: np.ndarray) -> np.ndarray:
        return np.einsum("rij,ri->rj", root, gradient.reshape(sizes.shape)).ravel()

    length = np.linalg.norm(whitened(at_start[1])) or 1.0

    def place(move: np.ndarray) -> np.ndarray:
        return start + length * np.einsum("rij,rj->ri", root, move.reshape(sizes.shape)).ravel()

    def scaled_loss(move: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(place(move)) if move.any() else at_start
        return value / length**2, whitened(gradient) / length

    return place(_descend(scaled_loss, np.zeros(len(start)), _NEWTON_STEPS))


def _curvature(
    energy: Energy,
    name: str,
    beliefs: Beliefs,
    batches: Batches,
    found: Sequence[Mapping[str, PyTree]],
    scale: float,
) -> np.ndarray | None:
    """That of the loss in each row of the block, if its factors give theirs."""
    parts = (_factor_curvature(energy, name, beliefs, *pair) for pair in zip(batches, found, strict=True))
    if (data := summed(parts, batches)) is None:
        return None
    block = energy.globals[name]
    free = block.block if isinstance(block, Confined) else block
    assert isinstance(free, Optimized)
    curvature = scale * np.asarray(data) + np.asarray(free.precision)[..., None] * np.eye(data.shape[-1])
    if isinstance(block, Confined):
        curvature = block.within(curvature)
    return agreed(curvature, batches) if np.isfinite(curvature).all() else None


@jit
def _factor_curvature(
    energy: Energy, name: str, shared: Beliefs, batch: Batch, found: Mapping[str, PyTree]
) -> Array | None:
    beliefs = {**shared, **{name: Belief(statistics) for name, statistics in found.items()}}
    return add(factor.curvature(name, beliefs, batch) for factor in energy.factors if name in factor.blocks)


@jit
def _point(energy: Energy, name: str, beliefs: Beliefs, vector: ArrayLike) -> Belief:
    return energy.globals[name].point(ravel_pytree(beliefs[name].value)[1](jnp.asarray(vector)))


@jit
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
