"""Exact inference on a chain that is too long to hold: it is cut into pieces, which pass messages.

A forward pass gives each piece the message from all before it, and a backward pass that from all after it. With
those two in its `Link`, a piece is a batch like any other. For a path, the backward pass fixes the states at which
the pieces meet, and each piece then finds the rest of its own.
"""

import abc
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from conjugax.chains import DiscreteChain, GaussianChain
from conjugax.chains.discrete.logspace import finite_or_zero, logsumexp
from conjugax.data.batch import Batch, Link
from conjugax.energy.blocks.local import AbstractLocal

Wanted = Literal["moments", "mode", "sample"]
Potential = tuple[Float[Array, "M M"], Float[Array, " M"]]  # a precision and a linear term

_SHARP = 1e12  # how much more precise than the chain's own terms a point is


class AbstractLinked(AbstractLocal):
    """A block that uses `Batch.link`. The batch then has one row."""

    @abc.abstractmethod
    def silence(self, batch: Batch) -> PyTree:
        """The message of zero, which the ends of the chain receive."""

    @abc.abstractmethod
    def forward(self, natural: PyTree, batch: Batch, wanted: Wanted) -> tuple[PyTree, Float[Array, ""]]:
        """The next piece's `before`, and what this piece adds to the log normaliser."""

    @abc.abstractmethod
    def backward(self, natural: PyTree, batch: Batch, wanted: Wanted, key: PRNGKeyArray | None) -> PyTree:
        """The previous piece's `after`. Unless moments are wanted, it is a point, and this piece's `before` too."""


def single(chains: PyTree) -> PyTree:
    """The chain of a batch that has one row."""
    return jax.tree.map(lambda part: part[0], chains)


def discrete_piece(initial: Array, transition: Array, evidence: Array, link: Link) -> DiscreteChain:
    """The piece's own chain, moved to the front of the arrays."""
    evidence = jnp.roll(evidence, -link.start, 0)
    evidence = evidence.at[0].set(jnp.where(link.opens, evidence[0], 0)).at[link.length - 1].add(link.after)
    transition = jnp.roll(transition, -link.start, 0) if transition.ndim == 3 else transition
    return DiscreteChain(jnp.where(link.opens, initial, link.before), transition, evidence, link.length)


def in_place(frames: Array, link: Link | None) -> Array:
    """From (batch, time, ...) along the piece's chain to the same along the batch."""
    return frames if link is None else jax.vmap(jnp.roll, (0, 0, None))(frames, by_row(link).start, 0)


def by_row(link: Link) -> Link:
    """With a leading axis of rows, which the link of a long sequence's piece does not have."""
    return link if link.start.ndim else jax.tree.map(lambda part: jnp.asarray(part)[None], link)


def discrete_window(chain: DiscreteChain, core: Bool[Array, " T"], buffer: int) -> Link:
    """The `core` of a window as a piece, to which the buffers on its two sides send their messages."""
    initial, transition, evidence = chain.natural
    first = core.argmax()
    last = first + jnp.maximum(core.sum(), 1) - 1
    earlier = DiscreteChain(initial, transition, evidence[:buffer], jnp.maximum(first, 1))
    coming = evidence.at[last + jnp.arange(buffer + 1)].get(mode="clip").at[0].set(0)
    later = DiscreteChain(initial, transition, coming, jnp.maximum(chain.length - last, 1))
    start = jnp.maximum(first - 1, 0)
    before = discrete_forward(earlier, "moments")[0]
    after = discrete_backward(later, "moments", None)
    return Link(start, last + 1 - start, first == 0, before, after, jnp.zeros(()))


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
    """The log weights that the later frames give the first state or, for a path, a point mass on it."""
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


def gaussian_piece(diagonal: Array, lower: Array, linear: Array, link: Link) -> GaussianChain:
    """The piece's own chain. It is read with a frame more on each side, so its blocks of J and h are the true ones."""
    diagonal, linear = (
        part.at[0].set(jnp.where(link.opens, part[0], before)).at[link.length - 1].add(after)
        for part, before, after in zip((diagonal, linear), link.before, link.after, strict=True)
    )
    return GaussianChain(diagonal, lower, linear, link.length)


def gaussian_forward(chain: GaussianChain, link: Link) -> tuple[Potential, Float[Array, ""]]:
    """The filtered potential on the chain's last frame, and what the piece adds to the log normaliser."""
    found = chain.filter()
    last = found.precision[chain.length - 1], found.linear[chain.length - 1]
    # The piece before has already counted what its message integrates to.
    counted = GaussianChain(chain.diagonal[:2], chain.lower[0], chain.linear[:2], 1).log_normalizer()
    return last, chain.log_normalizer() - jnp.where(link.opens, 0, counted)


def gaussian_backward(chain: GaussianChain, wanted: Wanted, key: PRNGKeyArray | None) -> Potential:
    """The potential that the later frames put on the first or, for a path, a sharp one at its value there."""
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
