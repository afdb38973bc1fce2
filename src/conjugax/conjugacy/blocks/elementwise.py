"""Families whose statistics act on each element apart. Users may register more."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, final

import jax
import jax.numpy as jnp

from conjugax.conjugacy.algebra.monomials import Monomial, Operand, whole
from conjugax.conjugacy.algebra.normal_form import NormalForm
from conjugax.conjugacy.algebra.polynomials import Stuck, collect, product_of
from conjugax.conjugacy.blocks.base import AbstractBlock, Parts, atoms_of
from conjugax.conjugacy.blocks.naming import statistic_name
from conjugax.conjugacy.blocks.power_gamma import PowerGamma
from conjugax.conjugacy.errors import ConjugacyError
from conjugax.conjugacy.graph.terms import Shape, Term, argument
from conjugax.conjugacy.graph.tracer import trace
from conjugax.conjugacy.supports import Support, check_support, outcomes
from conjugax.errors import ModelError
from conjugax.families import AbstractFamily, Beta, Dirichlet, Gamma, InverseGamma, VonMises

Template = Callable[[Shape], AbstractFamily]
"""Makes some member of a family, for a variable of a given shape."""

REGISTERED: dict[tuple[Support, str], AbstractFamily] = {}


def register_family(member: AbstractFamily, *, support: Support) -> None:
    """Lets every later analysis find this member's family, ahead of the built-in ones.

    Args:
        member: any one member, of a family of numbers with no base measure. Each statistic must be a product of
            functions of the number.
        support: the set on which the family lives.
    """
    name = type(member).__name__
    if not isinstance(member, AbstractFamily) or any(part.shape for part in member.natural):
        raise ModelError(
            "register_family takes one member, with no batch axes, of a family of single numbers."
        )
    if outcomes(support) or support in ("simplex", "positive_definite"):
        raise ModelError(
            f"Only a family of single, continuous numbers can be registered, not one on {support!r}."
        )
    if type(member).log_base_measure is not AbstractFamily.log_base_measure:
        raise ModelError(f"{name} has a base measure; make that one of its statistics.")
    check_support(name, support, ())
    _signatures(argument("x", (2,), jnp.result_type(float), support), functools.partial(_spread, member))
    REGISTERED[support, type(member).__qualname__] = member


def unregister_family(member: AbstractFamily, *, support: Support) -> None:
    """Undoes `register_family` of the family of this `member`, on this `support`."""
    REGISTERED.pop((support, type(member).__qualname__), None)


def _spread(member: AbstractFamily, shape: Shape) -> AbstractFamily:
    return member.with_natural(tuple(jnp.broadcast_to(part, shape) for part in member.natural))


def _built_in(family: Any, *natural: float, **settings: Any) -> Template:
    return lambda shape: family(tuple(jnp.full(shape, part) for part in natural), **settings)


_BUILT_IN: dict[Support, list[Template]] = {
    "positive": [_built_in(Gamma, 0.0, -1.0), _built_in(InverseGamma, -2.0, -1.0)],
    "unit_interval": [_built_in(Beta, 0.0, 0.0)],
    "simplex": [_built_in(Dirichlet, 0.0)],
    "angle": [_built_in(VonMises, 1.0, 0.0)],
}


def templates(variable: Term, monomials: Sequence[Monomial]) -> list[Template]:
    """The families to try, in order."""
    own = [member for (support, _), member in REGISTERED.items() if support == variable.support]
    found = [functools.partial(_spread, member) for member in own] + _BUILT_IN.get(variable.support, [])
    powers = {atom.power for monomial in monomials for atom in monomial.atoms if atom.term is variable}
    if variable.support == "positive" and len(powers) == 1 and abs(power := float(powers.pop())) != 1:
        found.append(_built_in(PowerGamma, power - 1, -1.0, power=power))
    return found


def _signature(atoms: Sequence[Operand]) -> frozenset:
    return frozenset((atom.term, atom.power) for atom in atoms)


def _signatures(variable: Term, template: Template) -> list[tuple[frozenset, float]]:
    """The atoms of each statistic, and the number that multiplies them."""
    found = []
    (plain,) = product_of(variable.shape, [whole(variable)]).monomials
    for part in trace(lambda x: template(x.shape).statistics(x), variable):
        try:
            (monomial,) = collect(NormalForm()(part)).monomials
        except (Stuck, ValueError):
            monomial = None
        places = {operand.indices for operand in monomial.operands} if monomial else None
        if not monomial or monomial.atoms != monomial.operands or places != {plain.operands[0].indices}:
            raise ModelError(f"The statistic {part} is not a product of elementwise functions of one number.")
        found.append((_signature(monomial.atoms), monomial.scale))
    return found


@final
class ElementwiseBlock(AbstractBlock):
    """A variable in one candidate family. `strays` are the monomials that the family cannot express."""

    def __init__(self, variable: Term, monomials: Sequence[Monomial], template: Template) -> None:
        self.variables = (variable,)
        self.template = template
        self.family = type(jax.eval_shape(self.standard)).__name__
        self.structure = "independent"
        if variable.support == "simplex" and variable.ndim > 1:
            self.structure += " along all but the last axis"
        self.parts = {key: (n, scale) for n, (key, scale) in enumerate(_signatures(variable, template))}
        self.shapes = [variable.shape] * len(self.parts)
        self.slots = list(map(self._slot, self.shapes))
        self.strays = [monomial for monomial in monomials if not self._fits(atoms_of(monomial, variable))]

    def _fits(self, atoms: Sequence[Operand]) -> bool:
        return len({atom.indices for atom in atoms}) == 1 and _signature(atoms) in self.parts

    def objection(self) -> ConjugacyError:
        name = statistic_name(self.strays[0], self.variables)
        return self._refuse(self.strays[0], f"its nearest family, {self.family}, lacks the statistic {name}")

    def lift(self, monomial: Monomial) -> Monomial:
        atoms = atoms_of(monomial, *self.variables)
        part, scale = self.parts[_signature(atoms)]
        lifted = monomial.swap(atoms, [Operand(self.slots[part], atoms[0].indices)])
        return lifted._replace(scale=monomial.scale / scale)

    def statistics(self, *values: Any) -> Parts:
        return self.standard().statistics(*values)

    def member(self, natural: Parts) -> AbstractFamily:
        return self.standard().with_natural(natural)

    def standard(self) -> AbstractFamily:
        return self.template(self.variables[0].shape)
