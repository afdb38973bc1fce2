"""The change of a latent's basis that suits the priors best.

The likelihood is the same in every basis, so only the priors choose one, and EM creeps towards it for hundreds of
iterations. This takes that whole way at once, without reading the data (compare Luttinen 2013).
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, ArrayLike, Float

from conjugax.energy.energy import Energy
from conjugax.models.base import Values
from conjugax.runtime.compiling import jit

_ROUNDS = 4  # each sets out from the last one's basis, in which the problem is better scaled
_STEPS = 30


def in_best_basis(energy: Energy, values: Values) -> Values:
    """Values of a linear dynamical system with the same likelihood as these, and no lower a prior."""
    size = len(values["start"][0])
    for _ in range(_ROUNDS):

        def loss(change: np.ndarray, values: Values = values) -> tuple[float, np.ndarray]:
            (value, _), gradient = _loss(change, energy, values)
            return float(value), np.asarray(gradient)

        none = np.zeros(size * (size + 1))
        found = scipy.optimize.minimize(loss, none, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS})
        if np.isfinite(found.fun):
            (_, values), _ = _loss(found.x, energy, values)
    return values


@jit
def _loss(change: ArrayLike, energy: Energy, values: Values) -> tuple[tuple[Array, Values], Array]:
    """Minus the log prior in the changed basis, with the values there; and its gradient."""

    def loss(change: Array) -> tuple[Array, Values]:
        moved = in_basis(values, change.reshape(len(values["start"][0]), -1))
        return -energy.global_bound(energy.points(moved)), moved

    return jax.value_and_grad(loss, has_aux=True)(change)


def in_basis(values: Values, change: Float[Array, "M M+1"]) -> Values:
    """The values for the latent x + change (x, 1) in place of x."""
    size = len(change)
    forward = jnp.eye(size) + change[:, :-1]
    backward = jnp.linalg.inv(forward)
    shift = change[:, -1]

    def reading(weights: Array) -> Array:
        slopes = weights[..., :size] @ backward
        return jnp.concatenate([slopes, weights[..., size:]], -1).at[..., -1].add(-slopes @ shift)

    def writing(weights: Array, precision: Array) -> tuple[Array, Array]:
        precision = backward.T @ precision @ backward
        return (forward @ weights).at[..., -1].add(shift), (precision + precision.mT) / 2

    weights, precision = values["dynamics"]
    return {
        **values,
        "start": writing(*values["start"]),
        "dynamics": writing(reading(weights), precision),
        "readout": reading(values["readout"]),
    }
