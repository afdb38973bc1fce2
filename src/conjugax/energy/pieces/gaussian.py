"""The `links` between the pieces of a Gaussian chain.

A piece is read with one frame more on each side, so that its blocks of J and h are the true ones.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.chains import GaussianChain
from conjugax.data.batch import Link
from conjugax.energy.pieces.links import Wanted

Potential = tuple[Float[Array, "M M"], Float[Array, " M"]]  # a precision and a linear term

_SHARP = 1e12  # how much more precise than the chain's own terms a point is


def gaussian_piece(diagonal: Array, lower: Array, linear: Array, link: Link) -> GaussianChain:
    diagonal, linear = (
        part.at[0].set(jnp.where(link.opens, part[0], before)).at[link.length - 1].add(after)
        for part, before, after in zip((diagonal, linear), link.before, link.after, strict=True)
    )
    return GaussianChain(diagonal, lower, linear, link.length)


def gaussian_forward(chain: GaussianChain, link: Link) -> tuple[Potential, Float[Array, ""]]:
    found = chain.filter()
    last = found.precision[chain.length - 1], found.linear[chain.length - 1]
    # The piece before has already counted what its message integrates to.
    counted = GaussianChain(chain.diagonal[:2], chain.lower[0], chain.linear[:2], 1).log_normalizer()
    return last, chain.log_normalizer() - jnp.where(link.opens, 0, counted)


def gaussian_backward(chain: GaussianChain, wanted: Wanted, key: PRNGKeyArray | None) -> Potential:
    if wanted != "moments":
        precision = _SHARP * jnp.abs(chain.diagonal[1]).max() * jnp.eye(chain.linear.shape[1])
        return precision, precision @ (chain.mode() if key is None else chain.sample(key))[0]
    order = chain.length - 1 - jnp.arange(len(chain.linear))
    reverse = GaussianChain(
        chain.diagonal[order], chain.lower[order[1:]].mT, chain.linear[order], chain.length
    )
    found = reverse.filter()
    last = chain.length - 1
    return found.precision[last] - chain.diagonal[0], found.linear[last] - chain.linear[0]
