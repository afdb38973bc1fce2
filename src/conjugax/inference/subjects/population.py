"""The update of a block's shared value and spread: empirical Bayes, with the subjects' own values integrated out.

Updating them from the subjects' values instead would crawl where the spread is small, since those hardly differ from
the shared one.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from conjugax.energy.belief import Belief
from conjugax.energy.spreads.base import AbstractSpread, LogSpread, log_hyperprior
from conjugax.runtime.compiling import jit

_STEPS = 5  # of L-BFGS
_LONGEST_STEP = 10.0  # of an entry of the shared value, in standard errors


def improve(
    law: AbstractSpread, value: PyTree, spread: LogSpread, unit: LogSpread, messages: PyTree, reach: float
) -> tuple[Belief, LogSpread]:
    """A shared value and a spread under which the subjects' messages are at least as likely.

    Args:
        law: the form of the spread.
        value: the shared one, so far.
        spread: likewise.
        unit: that of the spread's own prior.
        messages: of all the subjects, along a leading axis.
        reach: the most by which the logarithm of a spread may change.
    """
    information, no_step = _prepare(law, value, spread, messages)
    at = functools.partial(_loss, law, value, spread, unit, messages, information)
    longest = np.full(len(no_step), _LONGEST_STEP)
    longest[: np.size(spread)] = reach * _spread_scale(messages)

    def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
        (total, _), gradient = at(step)
        if not np.isfinite(total) or not np.isfinite(gradient).all():
            return float(np.finfo(np.float32).max), np.zeros_like(step)
        return float(total), np.asarray(gradient)

    bounds = scipy.optimize.Bounds(-longest, longest)
    options = {"maxiter": _STEPS, "ftol": 0, "gtol": 1e-3}
    best = scipy.optimize.minimize(loss, no_step, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    (_, moved), _ = at(best.x)
    return moved


def _spread_scale(messages: PyTree) -> float:
    """About one over the standard error of a log spread."""
    return (2 * len(jax.tree.leaves(messages)[0]) + 4) ** 0.5


@jit
def _prepare(law: AbstractSpread, value: PyTree, spread: LogSpread, messages: PyTree) -> tuple[PyTree, Array]:
    no_step = ravel_pytree((jnp.zeros_like(spread), law.no_step(value)))[0]
    return law.information(value, spread, messages), no_step


@jit
def _loss(
    law: AbstractSpread,
    value: PyTree,
    spread: LogSpread,
    unit: LogSpread,
    messages: PyTree,
    information: PyTree,
    step: Array,
) -> tuple[tuple[Array, tuple[Belief, LogSpread]], Array]:
    """Minus the objective after a step, with where that leads; and its gradient."""
    unravel = ravel_pytree((spread, law.no_step(value)))[1]

    def loss(step: Array) -> tuple[Array, tuple[Belief, LogSpread]]:
        spread_step, value_step = unravel(step)
        shared = law.block.point(law.moved(value, value_step, information))
        moved = spread + spread_step / _spread_scale(messages)
        evidence = jax.vmap(functools.partial(law.log_evidence, shared.value, moved))(messages)
        return -(evidence.sum() + shared.bound + log_hyperprior(moved, unit)), (shared, moved)

    return jax.value_and_grad(loss, has_aux=True)(step)
