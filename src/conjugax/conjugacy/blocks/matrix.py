"""A precision or covariance, alone (Wishart) or with the weights that it scales (NIW and MNIW)."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from conjugax.conjugacy.algebra.monomials import Index, Monomial, Operand, function_of
from conjugax.conjugacy.blocks.base import AbstractBlock, Parts, atoms_of, copies, layout_of, sizes_of
from conjugax.conjugacy.blocks.naming import statistic_name
from conjugax.conjugacy.blocks.views import Form, Reparametrized
from conjugax.conjugacy.errors import refusal
from conjugax.conjugacy.graph.terms import Term
from conjugax.families import MNIW, NIW, Wishart

_MOST_ROUNDING = 0.003  # of a scatter, relative to itself


@final
class MatrixBlock(AbstractBlock):
    """The slots are W'ΛW, ΛW, Λ and log det Λ, or the last two alone. A positive number is a Λ of one row."""

    def __init__(self, variables: Sequence[Term], monomials: Sequence[Monomial]) -> None:
        self.variables = tuple(variables)
        (self.noise,) = (variable for variable in variables if variable.support != "real")
        self.weights = next((variable for variable in variables if variable.support == "real"), None)
        square = self.noise.support == "positive_definite"
        batch, size = (self.noise.shape[:-2], self.noise.shape[-1]) if square else (self.noise.shape, 1)
        self.depth = len(batch)
        self.size = size

        forms = [self._forms(atom) for monomial in monomials for atom in atoms_of(monomial, self.noise)]
        inverted = forms.count("inverse") > forms.count("itself")
        self.form = Form(self.noise.shape, batch, size, inverted)
        self.structure = "covariance" if inverted else "precision"
        if batch:
            self.structure += f", {math.prod(batch)} independent"
        slots = [(*batch, size, size), batch]
        if self.weights is None:
            self.family = "Wishart"
            self.shapes = slots
            self.offsets = (0, -self.form.jacobian)
        else:
            self.batch = self._batch(self.weights, monomials)
            others = [axis for axis in range(self.weights.ndim) if axis not in self.batch]
            self.rows = self._rows(self.weights, others, monomials)
            self.columns = [axis for axis in others if axis not in self.rows]
            groups = [self.rows, self.columns] if self.columns else [self.rows]
            layout = layout_of(self.weights, self.batch, *groups)
            columns = sizes_of(self.weights, self.columns)
            self.form = self.form._replace(weights=layout, swapped=variables[0] is self.noise)
            self.family = "MNIW" if columns else "NIW"
            self.offsets = (0, 0, 0, -2 * self.form.jacobian)
            self.shapes = [batch + layout.merged[self.depth + 1 :] * 2, layout.merged, *slots]
            slots = [(*batch, *columns, *columns), (*batch, size, *columns), *slots]
        self.slots = list(map(self._slot, slots))

    def _forms(self, atom: Operand) -> str | None:
        if self.size == 1:
            known = {
                (self.noise, 1): "itself",
                (self.noise, -1): "inverse",
                (function_of("log", self.noise), 1): "log",
            }
        else:
            bases = self.noise, function_of("inv", self.noise), function_of("log_det", self.noise)
            known = {(base, 1): form for base, form in zip(bases, ("itself", "inverse", "log"), strict=True)}
        return known.get((atom.term, atom.power))  # type: ignore[arg-type]

    def _batch(self, weights: Term, monomials: Sequence[Monomial]) -> tuple[int, ...]:
        """The axes of the weights along which each has its own noise: those that most often share its indices."""
        shape = self.form.batch
        choices = itertools.permutations(range(weights.ndim), self.depth)
        if not (fitting := [axes for axes in choices if sizes_of(weights, axes) == shape]):
            reason = f"{weights.name!r} lacks the axes {shape} of {self.noise.name!r}"
            raise refusal(self.variables, None, reason)
        pairs = [
            (noise.indices[: self.depth], own.indices)
            for monomial in monomials
            for noise, own in itertools.product(atoms_of(monomial, self.noise), atoms_of(monomial, weights))
        ]
        return max(fitting, key=lambda axes: sum(at == tuple(own[n] for n in axes) for at, own in pairs))

    def _rows(self, weights: Term, axes: Sequence[int], monomials: Sequence[Monomial]) -> list[int]:
        """Which of these axes of the weights the matrix multiplies, if any."""
        if self.size == 1:
            units = [axis for axis in axes if weights.shape[axis] == 1]
            return [] if self.noise.support == "positive" else units[:1]
        for monomial in monomials:
            sides = [index for atom in atoms_of(monomial, self.noise) for index in atom.indices[-2:]]
            for atom in atoms_of(monomial, weights):
                if found := [
                    axis for axis in axes if atom.indices[axis] in sides and weights.shape[axis] == self.size
                ]:
                    return found[:1]
        raise refusal(self.variables, None, f"{self.noise.name!r} never multiplies {weights.name!r}")

    def lift(self, monomial: Monomial) -> Monomial:
        noise = atoms_of(monomial, self.noise)
        own = [] if self.weights is None else atoms_of(monomial, self.weights)
        factors = [] if self.weights is None else copies(own, self.weights)
        form = self._forms(noise[0]) if len(noise) == 1 else None
        batch = noise[0].indices[: self.depth] if form else ()
        if form == "log" and not own:
            lifted = monomial.swap(noise, [Operand(self.slots[-1], batch)])
            return lifted._replace(scale=-monomial.scale) if self.form.inverted else lifted
        if (
            form == ("inverse" if self.form.inverted else "itself")
            and factors is not None
            and len(factors) <= 2
        ):
            sides = list(noise[0].indices[-2:]) if self.size > 1 else [Index(None)] * 2
            inner = [factor.indices[self.rows[0]] if self.size > 1 else Index(None) for factor in factors]
            # Each copy of the weights must be contracted with a side of the matrix, and with nothing else.
            contracted = self.size == 1 or (
                len({*inner} & {*sides}) == len(inner)
                and all(monomial.is_private(index, self.size, uses=2) for index in inner)
            )
            if contracted and all(tuple(f.indices[n] for n in self.batch) == batch for f in factors):
                for index in inner:
                    sides.remove(index)
                columns = (factor.indices[axis] for factor in factors for axis in self.columns)
                slot = Operand(self.slots[-2 - len(factors)], (*batch, *sides, *columns))
                gone = {label: 1 for index in inner for label in index.labels()}
                return monomial.swap(noise + own, [slot]).resize(gone)
        name = statistic_name(monomial, self.variables)
        raise self._refuse(monomial, f"its nearest family, {self.family}, lacks the statistic {name}")

    def fill(self, statistics: Parts) -> Sequence[Array]:
        # Symmetric parts are taken, so that the natural parameters are symmetric.
        *weights, precision, log_determinant = statistics
        if not weights:
            return super().fill(((precision + precision.mT) / 2, log_determinant))
        quadratic = weights[0] + (weights[0].mT if self.columns else weights[0])
        return super().fill((-quadratic, weights[1], -(precision + precision.mT), 2 * log_determinant))

    def statistics(self, *values: Any) -> Parts:
        return self.standard().statistics(self.to_member(*values))

    def member(self, natural: Any) -> Wishart | NIW | MNIW:
        return Wishart(natural) if self.weights is None else MNIW(natural) if self.columns else NIW(natural)

    def is_accurate(self, natural: Parts) -> Array | bool:
        """The scatter S is what is left of η = S + MVM', and so inherits the rounding of η."""
        member = self.member(natural)
        if isinstance(member, Wishart):
            return True
        whole, scatter = (jnp.linalg.diagonal(x) for x in (natural[2], member.scatter))
        return ~jnp.any(jnp.finfo(whole.dtype).eps * whole > _MOST_ROUNDING * jnp.abs(scatter))

    def standard(self) -> Wishart | NIW | MNIW:
        identity = np.broadcast_to(np.eye(self.size), self.shapes[-2])
        if self.weights is None:
            return self.member((-identity / 2, 0.5))
        columns = self.shapes[0][-1] if self.columns else 1
        precision = np.eye(columns) if self.columns else 1.0
        return self.member((precision, np.zeros(self.shapes[1]), identity, 2.0 * self.size + columns + 3))

    def present(self, member: Any) -> Any:
        return (
            member if self.weights is None and not self.form.inverted else Reparametrized(member, self.form)
        )

    def to_member(self, *values: Any) -> Any:
        return self.form.to_member(*values)

    def from_member(self, value: Any) -> Parts:
        return self.form.from_member(value)
