"""Binary and categorical variables: independent elements, or Markov chains."""

import math
from collections.abc import Sequence
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from conjugax.chains import DiscreteChain
from conjugax.conjugacy.algebra.monomials import Index, Monomial, Operand
from conjugax.conjugacy.blocks.base import AbstractBlock, Parts, Role, atoms_of, layout_of, sizes_of
from conjugax.conjugacy.blocks.naming import lag
from conjugax.conjugacy.blocks.views import Rearranged, mapped
from conjugax.conjugacy.graph.terms import Term
from conjugax.conjugacy.supports import outcomes
from conjugax.families import Bernoulli, Categorical

_TANGLED = (
    "its elements depend on each other, and not as a first-order Markov chain; "
    "make those that are joined separate arguments"
)


@final
class DiscreteBlock(AbstractBlock):
    """t = the one-hot code and, in a chain, those of neighbouring pairs.

    Args:
        pool: sum the pairs over time, if every step has the same potential.
    """

    def __init__(self, variable: Term, monomials: Sequence[Monomial], role: Role, pool: bool) -> None:
        self.variables = (variable,)
        self.count = outcomes(variable.support)
        self.time: int | None = None
        steps = [monomial for monomial in monomials if len(atoms_of(monomial, variable)) > 1]
        for monomial in steps:
            axis = self._step(monomial)[0]
            if self.time not in (None, axis) or role == "global" or (role == "local" and variable.ndim > 1):
                raise self._refuse(monomial, _TANGLED)
            self.time = axis
        self.batch = [axis for axis in range(variable.ndim) if axis != self.time]
        self.stack = sizes_of(variable, self.batch)
        self.layout = layout_of(variable, self.batch, *([] if self.time is None else [[self.time]]))
        self.pooled = pool and all(map(self._is_uniform, steps))

        self.shapes = [(*self.layout.merged, self.count)]
        if self.time is None:
            self.family = "Bernoulli" if variable.support == "binary" else "Categorical"
            self.structure = "independent"
        else:
            self.family = "DiscreteChain"
            self.structure = f"chain along axis {self.time}"
            if self.batch:
                self.structure += f", {math.prod(self.stack)} independent"
            length = () if self.pooled else (variable.shape[self.time] - 1,)
            self.shapes.append((*self.stack, *length, self.count, self.count))
        self.slots = list(map(self._slot, self.shapes))

    def _step(self, monomial: Monomial) -> tuple[int, Operand, Operand]:
        """The axis along which two one-hots are neighbours, the earlier one and the later."""
        first, second, *more = atoms_of(monomial, *self.variables)
        gaps = list(map(lag, second.indices[:-1], first.indices[:-1]))
        moved = [axis for axis, gap in enumerate(gaps) if gap != 0]
        if more or len(moved) != 1 or gaps[moved[0]] not in (1, -1):
            raise self._refuse(monomial, _TANGLED)
        return (moved[0], first, second) if gaps[moved[0]] == 1 else (moved[0], second, first)

    def _is_uniform(self, monomial: Monomial) -> bool:
        axis, earlier, _ = self._step(monomial)
        return monomial.is_private(earlier.indices[axis], self.variables[0].shape[axis] - 1, uses=2)

    def lift(self, monomial: Monomial) -> Monomial:
        atoms = atoms_of(monomial, *self.variables)
        if len(atoms) == 1:
            indices = *(atoms[0].indices[axis] for axis in self.layout.order), atoms[0].indices[-1]
            return monomial.swap(atoms, [Operand(self.slots[0], indices)])
        axis, earlier, later = self._step(monomial)
        step: list[Index] = [earlier.indices[axis]]
        if self.pooled:
            monomial = monomial.resize(dict.fromkeys(step.pop().labels(), 1))
        indices = *(earlier.indices[n] for n in self.batch), *step, earlier.indices[-1], later.indices[-1]
        return monomial.swap(atoms, [Operand(self.slots[1], indices)])

    def statistics(self, *values: Any) -> Parts:
        code = jax.nn.one_hot(self.to_member(*values), self.count)
        if self.time is None:
            return (code,)
        pairs = "...ti,...tj->...ij" if self.pooled else "...ti,...tj->...tij"
        return code, jnp.einsum(pairs, code[..., :-1, :], code[..., 1:, :])

    def member(self, natural: Parts) -> Any:
        if self.time is None:
            return Categorical(natural)
        return mapped(_chain, len(self.stack))(*natural)

    def standard(self) -> Categorical:
        return Categorical((np.zeros(self.shapes[0]),))  # type: ignore[arg-type]

    def log_normalizer(self, natural: Parts) -> Array:
        if self.time is None:
            return super().log_normalizer(natural)
        return mapped(DiscreteChain.log_normalizer, len(self.stack))(self.member(natural)).sum()

    def present(self, member: Any) -> Any:
        if self.family == "Bernoulli":
            return Bernoulli((member.natural[0][..., 1] - member.natural[0][..., 0],))
        return Rearranged(member, self.layout, self.stack) if self.time is not None and self.stack else member

    def to_member(self, *values: Any) -> Array:
        return self.layout.arrange(*values).astype(int)

    def from_member(self, value: Array) -> Parts:
        return (self.layout.restore(value),)


def _chain(evidence: Array, transition: Array) -> DiscreteChain:
    return DiscreteChain(jnp.zeros_like(evidence[0]), transition, evidence)
