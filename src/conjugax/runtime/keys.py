"""`jax.random`'s operations on keys, with the same results, for code outside any `jit`.

JAX would compile each of them in every process, which takes longer than a small fit.
"""

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from conjugax.runtime.compiling import jit


def key(seed: int) -> PRNGKeyArray:
    return jax.random.wrap_key_data(_seeded(np.int64(seed)))


def fold_in(parent: PRNGKeyArray, number: ArrayLike) -> PRNGKeyArray:
    number = np.uint32(number) if isinstance(number, int) else number
    return jax.random.wrap_key_data(_folded(parent, number), impl=jax.random.key_impl(parent))


def split(parent: PRNGKeyArray, count: int = 2) -> list[PRNGKeyArray]:
    return [
        jax.random.wrap_key_data(each, impl=jax.random.key_impl(parent)) for each in _split(parent, count)
    ]


@jit
def _seeded(seed: Array) -> Array:
    return jax.random.key_data(jax.random.key(seed))


@jit
def _folded(parent: PRNGKeyArray, number: Array) -> Array:
    return jax.random.key_data(jax.random.fold_in(parent, number))


@jit
def _split(parent: PRNGKeyArray, count: int) -> list[Array]:
    return list(jax.random.key_data(jax.random.split(parent, count)))
