"""The whole of a log-joint at once: its blocks, their statistics, and the energy that joins them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from conjugax.conjugacy import energy
from conjugax.conjugacy.algebra.monomials import Monomial
from conjugax.conjugacy.algebra.normal_form import NormalForm
from conjugax.conjugacy.algebra.polynomials import collect
from conjugax.conjugacy.blocks.base import AbstractBlock, Parts
from conjugax.conjugacy.blocks.naming import statistic_name
from conjugax.conjugacy.blocks.recognition import blocks_of
from conjugax.conjugacy.log_joint import LogJoint, Supports, expand, traced
from conjugax.conjugacy.supports import Support
from conjugax.conjugacy.verification import verify
from conjugax.errors import DataError, ModelError


class Finding(NamedTuple):
    """What was found about one block, in words. `neighbours` are the blocks with which it shares a term."""

    family: str
    structure: str
    statistics: tuple[str, ...]
    neighbours: tuple[str, ...]


class Summary(dict[str, Finding]):
    """A `Finding` for each block, by name. It prints as a table."""

    def __repr__(self) -> str:
        rows = [("block", *Finding._fields)]
        rows += [
            (name, f.family, f.structure, ", ".join(f.statistics), "; ".join(f.neighbours))
            for name, f in self.items()
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def summarize(blocks: Sequence[AbstractBlock], monomials: Sequence[Monomial]) -> Summary:
    def finding(block: AbstractBlock) -> Finding:
        own = [monomial for monomial in monomials if not monomial.latents.isdisjoint(block.variables)]
        near = frozenset().union(*(monomial.latents for monomial in own))
        others = tuple(
            other.name for other in blocks if other is not block and not near.isdisjoint(other.variables)
        )
        return Finding(block.family, block.structure, _names(own, block.variables), others)

    return Summary({block.name: finding(block) for block in blocks})


def _names(monomials: Sequence[Monomial], variables: Sequence[Any]) -> tuple[str, ...]:
    names = {statistic_name(monomial, variables) for monomial in monomials}
    return tuple(sorted(names, key=lambda name: (len(name), name)))


def monomials_of(joint: LogJoint) -> tuple[Monomial, ...]:
    return collect(expand(NormalForm(), joint.root)).monomials


class Analysis:
    """log_joint(*args) = energy(statistics(*args), *the arguments that are not latent).

    The energy is affine in each block's statistics, so its gradient in them is that block's natural parameters.

    Attributes:
        summary: each block's family, structure and statistics. Printing the analysis shows it.
    """

    def __init__(self, joint: LogJoint, example_args: Sequence[Any]) -> None:
        monomials = monomials_of(joint)
        self._joint = joint
        self._blocks = blocks_of(joint.variables, monomials, {})
        self._pieces = [energy.lift(monomial, self._blocks) for monomial in monomials]
        verify(joint, self._blocks, self._pieces, example_args)
        self.summary = summarize(self._blocks, monomials)

    def __repr__(self) -> str:
        return repr(self.summary)

    def statistics(self, *args: Any) -> dict[str, Parts]:
        """Each block's t, by name, at these values of all the log-joint's arguments."""
        values = self._checked(self._joint.leaves, args)
        return {block.name: block.statistics(*map(values.get, block.variables)) for block in self._blocks}

    def energy(self, statistics: Mapping[str, Parts], *others: Any) -> Float[Array, ""]:
        """g(t). Given expected statistics, it is the expected log-joint with the blocks independent."""
        known = self._checked([leaf for leaf in self._joint.leaves if not leaf.latents], others)
        if missing := self.summary.keys() - statistics.keys():
            raise ModelError(f"The energy needs the statistics of {min(missing)!r}.")
        return energy.total(
            energy.terms(self._pieces, statistics, known, self._joint.dtype), self._joint.dtype
        )

    def _checked(self, terms: Sequence[Any], args: Sequence[Any]) -> dict[Any, Array]:
        arrays = jax.tree.leaves(args)
        if list(map(jnp.shape, arrays)) != [term.shape for term in terms]:
            wanted = ", ".join(f"{term.name} {term.shape}" for term in terms)
            raise DataError(f"The arguments must be shaped like their examples: {wanted}.")
        return {term: jnp.asarray(array, term.dtype) for term, array in zip(terms, arrays, strict=True)}


def analyze(log_joint: Callable[..., Any], supports: Supports, *, example_args: Sequence[Any]) -> Analysis:
    """Finds the blocks of a log-joint, and its energy.

    Args:
        log_joint: any function of arrays to one number that `jax.jit` can trace.
        supports: that of each latent argument, by name or position.
        example_args: one for every argument. Only the shapes and types of the latent ones matter.
    """
    return Analysis(traced(log_joint, supports, example_args), example_args)


def find_statistics(
    log_joint: Callable[..., Any], argnum: int | str, *, support: Support, example_args: Sequence[Any]
) -> tuple[str, ...]:
    """The functions of one variable in which the log-joint is affine, whether or not some family has them.

    `log_joint`, `argnum`, `support` and `example_args` are as for `complete_conditional`.
    """
    joint = traced(log_joint, {argnum: support}, example_args)
    return _names([monomial for monomial in monomials_of(joint) if monomial.atoms], joint.variables)
