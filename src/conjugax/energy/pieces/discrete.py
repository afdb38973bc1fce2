"""The `links` between the pieces of a discrete chain."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.chains import DiscreteChain
from conjugax.chains.discrete.logspace import finite_or_zero, logsumexp
from conjugax.data.batch import Link
from conjugax.energy.pieces.links import Wanted


def discrete_piece(initial: Array, transition: Array, evidence: Array, link: Link) -> DiscreteChain:
    """The piece's own chain, moved to the front of the arrays."""
    evidence = jnp.roll(evidence, -link.start, 0)
    evidence = evidence.at[0].set(jnp.where(link.opens, evidence[0], 0)).at[link.length - 1].add(link.after)
    transition = jnp.roll(transition, -link.start, 0) if transition.ndim == 3 else transition
    return DiscreteChain(jnp.where(link.opens, initial, link.before), transition, evidence, link.length)


def in_place(frames: Array, link: Link | None) -> Array:
    """From (1, time, ...) along the piece's chain to the same along the batch."""
    return frames if link is None else jnp.roll(frames, link.start, 1)


def discrete_forward(chain: DiscreteChain, wanted: Wanted) -> tuple[Float[Array, " K"], Float[Array, ""]]:
    """The log weights of the chain's last state, less a constant, and that constant."""
    if wanted == "mode":
        return _last_by_scan(chain, jnp.max)

    def by_filter() -> tuple[Array, Array]:
        found = chain.filter()
        return jnp.log(found.filtered[chain.length - 1]), found.log_normalizer.astype(float)

    # A probability that underflows cannot matter later, if every state can be reached from every other.
    mixing = chain.transition.min() > jnp.log(jnp.finfo(chain.evidence.dtype).tiny) / 2
    return jax.lax.cond(mixing, by_filter, lambda: _last_by_scan(chain, logsumexp))


def discrete_backward(chain: DiscreteChain, wanted: Wanted, key: PRNGKeyArray | None) -> Float[Array, " K"]:
    if wanted != "moments":
        state = (chain.mode() if key is None else chain.sample(key))[0]
        return jnp.log(jax.nn.one_hot(state, len(chain.initial), dtype=chain.evidence.dtype))
    order = chain.length - 1 - jnp.arange(len(chain.evidence))
    transition = chain.transition[order[1:]] if chain.transition.ndim == 3 else chain.transition
    reverse = DiscreteChain(jnp.zeros_like(chain.initial), transition.mT, chain.evidence[order], chain.length)
    return discrete_forward(reverse, wanted)[0]


def _last_by_scan(chain: DiscreteChain, reduce: Callable[[Array, int], Array]) -> tuple[Array, Array]:
    def normalised(weights: Array, total: Array) -> tuple[Array, Array]:
        shift = reduce(weights, 0)
        return weights - finite_or_zero(shift), total + shift

    def step(frame: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        transition = chain.transition[frame - 1] if chain.transition.ndim == 3 else chain.transition
        return normalised(reduce(carry[0][:, None] + transition, 0) + chain.evidence[frame], carry[1])

    first = normalised(chain.initial + chain.evidence[0], jnp.zeros((), float))
    return jax.lax.fori_loop(1, chain.length, step, first)
