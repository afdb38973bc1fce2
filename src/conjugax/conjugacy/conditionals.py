"""One block given the rest: its distribution, its integral and its maximum."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import source_info_util
from jaxtyping import Array

from conjugax.conjugacy import energy
from conjugax.conjugacy.algebra.cases import is_guarded
from conjugax.conjugacy.algebra.contraction import needs
from conjugax.conjugacy.algebra.monomials import Monomial
from conjugax.conjugacy.analysis import monomials_of
from conjugax.conjugacy.blocks.base import Parts
from conjugax.conjugacy.blocks.gaussian import GaussianBlock
from conjugax.conjugacy.blocks.recognition import block_of
from conjugax.conjugacy.graph.terms import Term, evaluate
from conjugax.conjugacy.log_joint import (
    SEEKS_REAL,
    argument_names,
    position_of,
    shape_of,
    trace_log_joint,
    traced,
    with_arguments,
)
from conjugax.conjugacy.verification import verify
from conjugax.errors import ConjugaxError, DataError, ModelError

Argnum = int | str | Sequence[int | str]


class _Conditional:
    """The analysis for arguments of one shape and type. Each query returns its answer, and whether that exists."""

    def __init__(self, log_joint: Callable[..., Any], supports: dict[Any, Any], args: Sequence[Any]) -> None:
        self.joint = traced(log_joint, supports, args)
        monomials = monomials_of(self.joint)
        self.block = block_of(jax.tree.leaves([self.joint.args[n] for n in supports]), monomials)
        self.pieces = [energy.lift(monomial, [self.block]) for monomial in monomials]
        verify(self.joint, [self.block], self.pieces, args)
        # Any marginal within the log-joint was expanded for the analysis, and in float32 that form cancels.
        cancels = isinstance(self.block, GaussianBlock) and self.joint.dtype != jnp.float64
        self.root = (
            trace_log_joint(self.joint.function, self.joint.args, to_analyse=False)
            if cancels
            else self.joint.root
        )
        origins = (monomial.origin for monomial in monomials if monomial.atoms and monomial.origin)
        self.source = next((origin.source for origin in origins), None)
        self.query = functools.cache(lambda name: jax.jit(functools.partial(self._answer, name)))

    def _answer(self, name: str, *others: Any) -> tuple[Any, Array, Array | bool]:
        wanted = needs(piece.monomial for piece in self.pieces if piece.blocks)
        known = evaluate((term for term in wanted if term not in self.block.slots), self.joint.known(others))
        natural = energy.natural(self.block, self.pieces, known, self.joint.dtype)
        with source_info_util.user_context(self.source):  # for a refusal by a later analysis
            accurate = self.block.is_accurate(natural)
            answer, valid = getattr(self, name)(_nan_unless(accurate, natural), known)
        return answer, valid, accurate

    def _rest(self, known: dict[Term, Any], only: Callable[[Monomial], bool] = lambda _: True) -> Array:
        """The energy where the statistics are zero."""
        pieces = [piece for piece in self.pieces if not piece.blocks and only(piece.monomial)]
        return energy.total(energy.terms(pieces, {}, known, self.joint.dtype), self.joint.dtype)

    def _at(self, value: Any, known: dict[Term, Any]) -> Array:
        """The log-joint at a value of the family."""
        pairs = zip(self.block.variables, self.block.from_member(value), strict=True)
        return evaluate([self.root], known | {v: x.astype(v.dtype) for v, x in pairs})[self.root]

    def member(self, natural: Parts, known: dict[Term, Any]) -> tuple[Any, Array]:
        # A density's guard puts −inf in place of an impossible datum's term, so `natural` just lacks that datum.
        possible = self._rest(known, is_guarded) > -jnp.inf
        natural = _nan_unless(possible, natural)
        valid = jnp.isfinite(self.block.log_normalizer(natural))
        return self.block.present(self.block.member(natural)), valid

    def expanded_marginal(self, natural: Parts, known: dict[Term, Any]) -> tuple[Array, Array]:
        log_normalizer = self.block.log_normalizer(natural)
        total = self._rest(known) + log_normalizer
        return total, total < jnp.inf

    def marginal(self, natural: Parts, known: dict[Term, Any]) -> tuple[Array, Array]:
        if not isinstance(self.block, GaussianBlock):
            return self.expanded_marginal(natural, known)
        # g(0) and A(η) both grow with the square of the mean, and cancel. The log-joint at the mean does not.
        mean = self.block.mean(natural)
        log_volume = self.block.log_volume(natural)
        total = self._at(mean, known) + log_volume
        return total, jnp.isfinite(log_volume + mean.sum()) & (total < jnp.inf)

    def maximum(self, natural: Parts, known: dict[Term, Any]) -> tuple[Array, Array]:
        _, valid = self.expanded_marginal(natural, known)
        if self.block.family in ("Bernoulli", "Categorical"):
            return self._rest(known) + natural[0].max(-1).sum(), valid
        mode = self.block.present(self.block.member(natural)).mode()
        return self._at(self.block.to_member(*(mode if isinstance(mode, tuple) else [mode])), known), valid


def _nan_unless(keep: Array | bool, natural: Parts) -> Parts:
    return natural if keep is True else tuple(jnp.where(keep, part, jnp.nan) for part in natural)


def _given_the_rest(
    query: Callable[[], str],
    log_joint: Callable[..., Any],
    argnum: Argnum,
    support: Any,
    example_args: Sequence[Any],
) -> Callable[..., Any]:
    names = argument_names(log_joint, example_args)
    several = isinstance(argnum, tuple | list)
    if several and (not isinstance(support, tuple | list) or len(support) != len(argnum)):  # type: ignore[arg-type]
        raise ModelError("With several arguments in `argnum`, `support` must have one entry for each.")
    pairs: Any = zip(argnum, support, strict=True) if several else [(argnum, support)]  # type: ignore[arg-type]
    supports = {position_of(key, names): own for key, own in pairs}
    positions = [n for n in range(len(names)) if n not in supports]
    latents = {n: jax.tree.map(functools.partial(shape_of, names[n]), example_args[n]) for n in supports}
    found: dict[Any, _Conditional] = {}

    def analysis(others: Sequence[Any]) -> _Conditional:
        given = dict(zip(positions, others, strict=True))
        leaves, structure = jax.tree.flatten(
            [jax.tree.map(functools.partial(shape_of, names[n]), given[n]) for n in given]
        )
        key = tuple(leaves), structure, jnp.result_type(float)
        if key not in found:
            found[key] = _Conditional(log_joint, supports, [(given | latents)[n] for n in range(len(names))])
        return found[key]

    def function(*others: Any) -> Any:
        if len(others) != len(positions):
            wanted = ", ".join(names[n] for n in positions) or "no arguments"
            raise ModelError(f"This function takes {wanted}, but was given {len(others)} argument(s).")
        try:
            conditional = analysis(others)
        except ConjugaxError:
            raise
        except (TypeError, ValueError) as error:
            raise DataError(
                f"The log-joint fails on these arguments. The variable keeps the shape of its example: {error}"
            ) from error
        answer, valid, accurate = conditional.query(query())(*others)
        if isinstance(valid, jax.core.Tracer):
            return answer
        if not accurate:
            raise DataError(
                f"The data are so far from zero, for their spread, that rounding swamps the noise in "
                f"{conditional.block.name!r}. Centre them, use float64, or take the two variables one at a time."
            )
        if not valid:
            raise ModelError(
                f"At these arguments, {conditional.block.name!r} has no proper {conditional.block.family} "
                "conditional. Check that they are finite and that their densities allow them, that every element "
                "has a prior, and that scales are positive."
            )
        return answer

    analysis([example_args[n] for n in positions])
    return with_arguments(function, [names[n] for n in positions])


def complete_conditional(
    log_joint: Callable[..., Any], argnum: Argnum, support: Any, example_args: Sequence[Any]
) -> Callable[..., Any]:
    """A function from the other arguments, in order, to the distribution of one argument given them.

    It works under `jit`, `vmap` and `grad`. Arguments of new shapes or types are analysed afresh.

    Args:
        log_joint: any function of arrays to one number that `jax.jit` can trace.
        argnum: the variable's position or name, or two of them for weights and their noise together.
        support: "real", "positive", "unit_interval", "simplex", "binary", "positive_definite", "angle" or
            `Categories(K)`; or one for each of two variables.
        example_args: one for every argument. Only the shape and type of the variable's own matter.

    Raises:
        ConjugacyError: unless the conditional lies in one family for all values of the other arguments.
    """
    return _given_the_rest(lambda: "member", log_joint, argnum, support, example_args)


def marginalize(
    log_joint: Callable[..., Any], argnum: Argnum, support: Any, example_args: Sequence[Any]
) -> Callable[..., Any]:
    """The log-joint of the other arguments, with one summed or integrated out. It can be analysed in turn.

    `log_joint`, `argnum`, `support` and `example_args` are as for `complete_conditional`.
    """
    return _given_the_rest(
        lambda: "expanded_marginal" if SEEKS_REAL.get() else "marginal",
        log_joint,
        argnum,
        support,
        example_args,
    )


def maximize(
    log_joint: Callable[..., Any], argnum: Argnum, support: Any, example_args: Sequence[Any]
) -> Callable[..., Any]:
    """`marginalize`, with the greatest value over the variable in place of the sum.

    `log_joint`, `argnum`, `support` and `example_args` are as for `complete_conditional`.
    """
    return _given_the_rest(lambda: "maximum", log_joint, argnum, support, example_args)
