"""From the monomials of a log-joint to its blocks."""

import contextlib
from collections.abc import Mapping, Sequence

from conjugax.conjugacy.algebra.monomials import Monomial
from conjugax.conjugacy.blocks.base import AbstractBlock, Role
from conjugax.conjugacy.blocks.discrete import DiscreteBlock
from conjugax.conjugacy.blocks.elementwise import ElementwiseBlock, templates
from conjugax.conjugacy.blocks.gaussian import GaussianBlock
from conjugax.conjugacy.blocks.matrix import MatrixBlock
from conjugax.conjugacy.errors import ConjugacyError, refusal
from conjugax.conjugacy.graph.terms import Term
from conjugax.conjugacy.supports import outcomes
from conjugax.errors import ModelError

_SCALES = "positive", "positive_definite"
_MOST_COLUMNS = 256  # of weights that are joined to their noise without being asked


def block_of(
    variables: Sequence[Term], monomials: Sequence[Monomial], role: Role = "any", pool: bool = True
) -> AbstractBlock:
    """The one block of these variables."""
    for variable in variables:
        if not outcomes(variable.support) and not any(variable in monomial.latents for monomial in monomials):
            raise refusal([variable], None, "it does not depend on that variable")
    own = [monomial for monomial in monomials if not monomial.latents.isdisjoint(variables)]
    first = variables[0]
    supports = [variable.support for variable in variables]
    if len(variables) == 1 and outcomes(first.support):
        return DiscreteBlock(first, own, role, pool)
    if supports == ["positive_definite"] or any(sorted(map(str, supports)) == [s, "real"] for s in _SCALES):
        block = MatrixBlock(variables, own)
        for monomial in own:
            block.lift(monomial)
        return block
    if len(variables) > 1:
        raise ModelError(
            'Only "real" weights and their "positive" or "positive_definite" noise can share a block. '
            "Take other variables one at a time."
        )
    candidates = [ElementwiseBlock(first, own, template) for template in templates(first, own)]
    best = min(candidates, key=lambda candidate: len(candidate.strays), default=None)
    if best is None or (best.strays and first.support == "real"):
        return GaussianBlock(first, own, role)
    if best.strays:
        raise best.objection()
    return best


def blocks_of(
    variables: Sequence[Term], monomials: Sequence[Monomial], roles: Mapping[Term, Role], pool: bool = True
) -> list[AbstractBlock]:
    """A block for each variable, except that weights join the noise that scales every one of their terms."""
    blocks = {v: block_of([v], monomials, roles.get(v, "any"), pool) for v in variables}
    shared = [variable for variable in variables if roles.get(variable) != "local"]
    for weights in shared:
        alone = blocks[weights]
        if not isinstance(alone, GaussianBlock) or alone.time is not None:
            continue
        always = frozenset.intersection(*(m.latents for m in monomials if weights in m.latents))
        for noise in shared:
            if noise in always and noise.support in _SCALES and len(blocks[noise].variables) == 1:
                # If they cannot be joined, each is still conjugate given the other.
                with contextlib.suppress(ConjugacyError):
                    joint = block_of([weights, noise], monomials)
                    if joint.family == "NIW" or joint.shapes[0][-1] <= _MOST_COLUMNS:
                        blocks[weights] = blocks[noise] = joint
                        break
    return list(dict.fromkeys(blocks.values()))
