"""The log-joint of a sequence as a prior and one term for each frame.

The engine pads sequences, cuts them into windows and weighs their frames, so it needs each term with the frame at
which it ends. A monomial with a time label of size T − k gives one term for each frame from k on.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from conjugax.conjugacy import energy
from conjugax.conjugacy.algebra.monomials import Index, Monomial, whole
from conjugax.conjugacy.algebra.normal_form import NormalForm
from conjugax.conjugacy.algebra.polynomials import Polynomial, add, collect, scaled
from conjugax.conjugacy.blocks.base import AbstractBlock, Parts
from conjugax.conjugacy.blocks.gaussian import GaussianBlock
from conjugax.conjugacy.blocks.matrix import MatrixBlock
from conjugax.conjugacy.blocks.recognition import block_of, blocks_of
from conjugax.conjugacy.energy import Piece
from conjugax.conjugacy.errors import ConjugacyError, where
from conjugax.conjugacy.graph.terms import Term
from conjugax.conjugacy.log_joint import expand
from conjugax.conjugacy.model.statement import REACH, Statement, Trace

# Sums over time that hold no latent variable, such as y.T @ y, are opened through these to find their frames.
_LINEAR = {"add", "sub", "neg", "mul", "div", "reduce_sum", "dot_general", "convert_element_type"}
_LINEAR |= {"transpose", "broadcast_in_dim", "squeeze", "reshape"}


class Timed(NamedTuple):
    """A piece that has a term for each frame from `first` on or, if it is `single`, for that frame alone."""

    piece: Piece
    first: int
    single: bool


class Unrolled(NamedTuple):
    """The terms of the frames, at one length."""

    trace: Trace
    blocks: list[AbstractBlock]  # the local ones
    density: list[Timed]
    measures: list[Timed]

    @property
    def pieces(self) -> list[Timed]:
        return self.density + self.measures

    def terms(
        self, pieces: Sequence[Timed], statistics: Mapping[str, Parts], known: Mapping[str, Array]
    ) -> Float[Array, " time"]:
        values = {self.trace.known[name]: array for name, array in known.items()}
        dtype = jnp.result_type(float)
        arrays = energy.terms([timed.piece for timed in pieces], statistics, values, dtype)
        groups: dict[tuple[int, int], list[Array]] = {}
        for (_, first, single), array in zip(pieces, arrays, strict=True):
            groups.setdefault((first, first + 1 if single else self.trace.length), []).append(array)
        spans = [
            jnp.pad(
                jnp.broadcast_to(energy.total(parts, dtype), stop - first), (first, self.trace.length - stop)
            )
            for (first, stop), parts in groups.items()
        ]
        return jnp.broadcast_to(energy.total(spans, dtype), self.trace.length)


class Frames:
    """The blocks of a log-joint, its prior, and its frames' terms at any length.

    Attributes:
        monomials: all of them, at a reference length.
        globals: the global blocks.
        prior: the pieces that count once.
        has_own_prior: whether the log-joint returns its prior apart from the rest.
    """

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        self._expanded = functools.cache(self._expand)
        self.unrolled = functools.cache(self._unroll)
        self.length, longer = statement.reference_lengths
        timed, prior, rest = self._expanded(self.length)
        self.monomials = collect(add(timed, prior, rest)).monomials
        variables = list(statement.globals.values())
        self.globals = blocks_of(variables, self.monomials, dict.fromkeys(variables, "global"))

        # Terms of global blocks alone, such as (T − 1) log τ, are `once` + T × `steady`.
        steady = scaled(collect(add(self._expanded(longer)[2], scaled(rest, -1))), 1 / (longer - self.length))
        once = collect(add(rest, scaled(steady, -self.length)))
        self.has_own_prior = len(statement.trace(self.length).summands) > 1
        self._steady = self._lifted(steady)
        self._opening = self._lifted(once) if self.has_own_prior else []
        self.prior = self._lifted(prior if self.has_own_prior else add(prior, once))

    def _lifted(self, poly: Polynomial) -> list[Piece]:
        return [energy.lift(monomial, self.globals) for monomial in collect(poly).monomials]

    def _expand(self, length: int) -> tuple[Polynomial, Polynomial, Polynomial]:
        """The monomials that have frames; the summands that hold none; and what is left of the other summands."""
        trace = self.statement.trace(length)
        own = frozenset([*trace.locals.values(), *trace.known.values()])

        def opens(term: Term) -> bool:
            return (
                term.op in _LINEAR
                and not own.isdisjoint(term.inputs)
                and not any(map(trace.is_time, term.shape))
            )

        form = NormalForm(opens)
        timed = []
        prior: list[Monomial] = []
        rest: list[Monomial] = []
        for summand in trace.summands:
            for monomial in expand(form, summand).monomials:
                inputs = (term.inputs for operand in monomial.operands for term in operand.terms())
                if any(map(trace.is_time, monomial.sizes)) or not all(map(own.isdisjoint, inputs)):
                    timed.append(monomial)
                else:
                    (prior if len(trace.summands) > 1 and own.isdisjoint(summand.inputs) else rest).append(
                        monomial
                    )
        return (
            collect(Polynomial((), tuple(timed))),
            Polynomial((), tuple(prior)),
            Polynomial((), tuple(rest)),
        )

    def _unroll(self, length: int, pool: bool) -> Unrolled:
        trace = self.statement.trace(length)
        monomials = self._expanded(length)[0].monomials
        blocks = [_local_block(variable, monomials, pool) for variable in trace.locals.values()]
        pieces = [_timed(energy.lift(m, [*self.globals, *blocks]), m, trace) for m in monomials]
        pieces += [Timed(piece, 0, False) for piece in self._steady]
        pieces += [Timed(piece, 0, True) for piece in self._opening]
        return Unrolled(
            trace, blocks, pieces, [_timed(piece, piece.monomial, trace) for piece in measures(blocks)]
        )


def not_by_frames(reason: str, term: Term | None = None) -> ConjugacyError:
    return ConjugacyError(f"The log-joint cannot be fitted frame by frame: {reason}.{where(term)}")


def _local_block(variable: Term, monomials: Sequence[Monomial], pool: bool) -> AbstractBlock:
    block = block_of([variable], monomials, "local", pool)
    if isinstance(block, GaussianBlock) and (0 in block.dense or block.lags > 1):
        raise not_by_frames(
            f"{variable.name!r} joins frames that are not neighbours; keep its earlier values in its own vector"
        )
    return block


def measures(blocks: Sequence[AbstractBlock]) -> list[Piece]:
    """What turns a density over precisions or covariances into one under their family's measure."""
    return [
        Piece(Monomial(-block.form.jacobian, (whole(block.slots[-1]),), block.slots[-1].shape, ()), (block,))
        for block in blocks
        if isinstance(block, MatrixBlock) and block.form.jacobian
    ]


def _timed(piece: Piece, original: Monomial, trace: Trace) -> Timed:
    monomial = piece.monomial
    labels = [label for label, size in enumerate(monomial.sizes) if trace.is_time(size)]
    times: list[Any] = [atom.indices[0] for atom in original.atoms if atom.variable in trace.locals.values()]
    if len(labels) > 1 or any(index.start > REACH or index.step != 1 for index in times):
        reason = "a term joins distant frames, or counts them from the end"
        raise not_by_frames(reason, original.origin)
    if not labels:
        return Timed(piece, max((index.start for index in times if index.source is None), default=0), True)
    order = [*labels, *(label for label in range(len(monomial.sizes)) if label not in labels)]
    monomial = monomial.substitute({old: Index(new) for new, old in enumerate(order)})
    monomial = monomial._replace(sizes=tuple(monomial.sizes[label] for label in order), offsets=(0,))
    return Timed(piece._replace(monomial=monomial), trace.length - monomial.sizes[0], False)
