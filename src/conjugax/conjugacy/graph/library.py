"""Operations that the tracer keeps whole and that JAX has no single name for. Each takes any batch axes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from conjugax.chains.gaussian.chain import AbstractGaussianChain
from conjugax.runtime import linalg
from conjugax.runtime.linalg import Square


def det_sign(matrix: Square) -> Float[Array, "*batch"]:
    return jnp.linalg.slogdet(matrix)[0]


def log_det(matrix: Square) -> Float[Array, "*batch"]:
    return jnp.linalg.slogdet(matrix)[1]


@jax.jit
def lower_cholesky(matrix: Square) -> Square:
    """The factor of the symmetric matrix that has this lower triangle."""
    return linalg.cholesky(jnp.tril(matrix) + jnp.tril(matrix, -1).mT)


@jax.jit
def lower_inverse(matrix: Square) -> Square:
    """The inverse of the lower triangle."""
    return linalg.solve_lower(matrix, jnp.eye(matrix.shape[-1], dtype=matrix.dtype))


@jax.jit
def chain_solve(chain: AbstractGaussianChain, linear: Float[Array, "T D"]) -> Float[Array, "T D"]:
    """J⁻¹h, for the chain's J and this h."""
    return type(chain)(*chain.natural[:-1], linear).mode()  # type: ignore[attr-defined, call-arg]
