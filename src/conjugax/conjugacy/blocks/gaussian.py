"""Real variables. The indices of their products tell independent, dense and chained axes apart."""

import math
from collections.abc import Sequence
from typing import Any, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from conjugax.chains import BandedGaussianChain, GaussianChain
from conjugax.conjugacy.algebra.monomials import Monomial, Operand
from conjugax.conjugacy.blocks.base import (
    AbstractBlock,
    Layout,
    Parts,
    Role,
    atoms_of,
    copies,
    layout_of,
    sizes_of,
)
from conjugax.conjugacy.blocks.naming import lag, statistic_name
from conjugax.conjugacy.blocks.views import Rearranged, mapped
from conjugax.conjugacy.graph import library
from conjugax.conjugacy.graph.terms import Shape, Term
from conjugax.families import DiagonalGaussian, Gaussian
from conjugax.runtime.linalg import log_det

MOST_LAGS = 16
_MOST_MERGED = 32  # independent chains side by side that are still run as one


@final
class GaussianBlock(AbstractBlock):
    """t = (x, x[t] x[t]', x[t + 1] x[t]', ...), with products over the dense axes, and lags only in a chain."""

    def __init__(self, variable: Term, monomials: Sequence[Monomial], role: Role) -> None:
        self.variables = (variable,)
        pairs = [pair for monomial in monomials if len(pair := self._copies(monomial)) == 2]
        if not pairs:
            raise self._refuse(monomials[0], "it has no quadratic term, so its density cannot be normalised")
        self.time, self.lags, self.dense = _structure(variable, pairs, role)
        self.batch = [axis for axis in range(variable.ndim) if axis != self.time and axis not in self.dense]
        self.stack = sizes_of(variable, self.batch)
        dense = sizes_of(variable, self.dense)

        steps: list[Shape]
        if self.time is not None:
            self.layout = layout_of(variable, self.batch, [self.time], self.dense)
            self.family = "GaussianChain" if self.lags == 1 else "BandedGaussianChain"
            self.structure = f"chain along axis {self.time}"
            if self.lags > 1:
                self.structure += f", {self.lags} lags"
            steps = [(variable.shape[self.time] - gap,) for gap in range(self.lags + 1)]
        elif self.dense or role == "local":
            self.layout = layout_of(variable, self.batch, self.dense)
            self.family = "Gaussian"
            steps = [()]
            self.structure = (
                f"dense over ax{'es' if self.dense[1:] else 'is'} {', '.join(map(str, self.dense))}"
            )
        else:
            merged = variable.shape or (1,)
            self.layout = Layout(variable.shape, tuple(self.batch), merged)
            steps = [()]
            self.family = "DiagonalGaussian"
            self.structure = "independent"
        if self.family == "Gaussian" and not self.dense:
            self.structure = "independent"
        elif self.batch and self.family != "DiagonalGaussian":
            self.structure += f", {math.prod(self.stack)} independent"

        size = self.layout.merged[-1]
        products = [(*self.stack, *step, size, size) for step in steps]
        self.shapes = (
            self.layout.merged,
            *([self.layout.merged] if self.family == "DiagonalGaussian" else products),
        )
        self.slots = [
            self._slot(sizes_of(variable, self.layout.order)),
            *(self._slot((*self.stack, *step, *dense, *dense)) for step in steps),
        ]

    def _copies(self, monomial: Monomial) -> list[Operand]:
        found = copies(atoms_of(monomial, *self.variables), *self.variables)
        if found is None or len(found) > 2:
            name = statistic_name(monomial, self.variables)
            raise self._refuse(monomial, f"no family on the real numbers has the statistic {name}")
        return found

    def lift(self, monomial: Monomial) -> Monomial:
        found = self._copies(monomial)
        atoms = atoms_of(monomial, *self.variables)
        if len(found) == 1:
            indices = tuple(found[0].indices[axis] for axis in self.layout.order)
            return monomial.swap(atoms, [Operand(self.slots[0], indices)])
        earlier, later, gap = *found, 0
        if self.time is not None:
            earlier, later = sorted(found, key=lambda copy: copy.indices[self.time].start)  # type: ignore[index]
            gap = later.indices[self.time].start - earlier.indices[self.time].start
        shared = self.batch if self.time is None else [*self.batch, self.time]
        picks = (earlier, shared), (later, self.dense), (earlier, self.dense)
        indices = tuple(copy.indices[axis] for copy, axes in picks for axis in axes)
        return monomial.swap(atoms, [Operand(self.slots[1 + gap], indices)])

    def statistics(self, *values: Any) -> Parts:
        x = self.to_member(*values)
        if self.time is None:
            return x, x[..., :, None] * x[..., None, :] if self.family == "Gaussian" else x**2
        steps = x.shape[-2]
        return x, *(x[..., n:, :, None] * x[..., : steps - n, None, :] for n in range(self.lags + 1))

    def fill(self, statistics: Parts) -> Sequence[Array]:
        if self.family == "Gaussian":  # so that the natural parameter is symmetric
            statistics = statistics[0], (statistics[1] + statistics[1].mT) / 2
        return super().fill(statistics)

    def member(self, natural: Parts) -> Any:
        if self.time is None:
            return (Gaussian if self.family == "Gaussian" else DiagonalGaussian)(natural)
        return mapped(_chain, len(self.stack))(*natural)

    def standard(self) -> Any:
        square = np.eye(self.shapes[0][-1]) if self.family == "Gaussian" else 1
        return self.member((np.zeros(self.shapes[0]), np.broadcast_to(-square / 2, self.shapes[1])))  # type: ignore[arg-type]

    def mean(self, natural: Parts) -> Array:
        if self.time is None:
            return self.member(natural).mean()
        return self._each(library.chain_solve, self._centred(natural), natural[0])

    def log_volume(self, natural: Parts) -> Array:
        """log ∫ exp(−x'Jx/2) dx."""
        if self.time is not None:
            return self._each(lambda chain: chain.log_normalizer(), self._centred(natural)).sum()
        precision = -2 * natural[1]
        log_determinant = log_det(precision) if self.family == "Gaussian" else jnp.log(precision)
        return (self.variables[0].size * math.log(2 * math.pi) - log_determinant.sum()) / 2

    def log_normalizer(self, natural: Parts) -> Array:
        return self.log_volume(natural) + jnp.sum(natural[0] * self.mean(natural)) / 2

    def _centred(self, natural: Parts) -> Any:
        return self.member((jnp.zeros_like(natural[0]), *natural[1:]))

    def _each(self, function: Any, *args: Any) -> Array:
        return mapped(function, len(self.stack))(*args)

    def present(self, member: Any) -> Any:
        stack = () if self.time is None else self.stack
        return member if self.layout.is_plain and not stack else Rearranged(member, self.layout, stack)

    def to_member(self, *values: Any) -> Array:
        return self.layout.arrange(*values)

    def from_member(self, value: Array) -> Parts:
        return (self.layout.restore(value),)


def _chain(linear: Array, squares: Array, *products: Array) -> GaussianChain | BandedGaussianChain:
    diagonal = -(squares + squares.mT)
    if len(products) == 1:
        return GaussianChain(diagonal, -products[0], linear)
    bands = (jnp.pad(-part, ((len(linear) - len(part), 0), (0, 0), (0, 0))) for part in products)
    return BandedGaussianChain(jnp.stack([diagonal, *bands], 1), linear)


def _structure(
    variable: Term, pairs: Sequence[Sequence[Operand]], role: Role
) -> tuple[int | None, int, list[int]]:
    """The time axis, its lags and the dense axes: the coarsest structure that every product fits."""
    coupled = []
    banded = {}
    for axis, size in enumerate(variable.shape):
        indices = [(first.indices[axis], second.indices[axis]) for first, second in pairs]
        gaps = [lag(*pair) for pair in indices]
        if any(gap != 0 for gap in gaps):
            coupled.append(axis)
            if None not in gaps and (most := max(abs(gap) for gap in gaps if gap)) <= MOST_LAGS:
                # x[0] * x[1] in a short vector is no sign of a chain, but x[1:] * x[:-1] is.
                sliding = any(first.source is not None and first != second for first, second in indices)
                if sliding or 4 * most <= size:
                    banded[axis] = most
    allowed = [axis for axis in banded if role == "any" or (role == "local" and axis == 0)]
    if not allowed:
        return None, 0, sorted({*coupled, *range(1, variable.ndim)}) if role == "local" else coupled
    time = max(allowed, key=lambda axis: variable.shape[axis])
    later = list(range(time + 1, variable.ndim))
    if role == "local" or math.prod(sizes_of(variable, later)) <= _MOST_MERGED:
        coupled = sorted({*coupled, *later})
    return time, banded[time], [axis for axis in coupled if axis != time]
