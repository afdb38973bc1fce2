"""The energy, and inference over its local blocks."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief, Beliefs, add, filled
from conjugax.energy.blocks.local import AbstractLocal
from conjugax.energy.blocks.parameters import AbstractConjugate, AbstractGlobal
from conjugax.energy.joint_states import can_be_joined, guess_jointly
from conjugax.energy.nonconjugate import AbstractNonconjugate, Approximation, conjugate_computation
from conjugax.energy.terms import AbstractFactor, Factor, Prior
from conjugax.errors import ModelError
from conjugax.runtime.compiling import jit

Guess = Callable[["Energy", Beliefs, Batch], Mapping[str, PyTree]]
Solver = Callable[["Energy", Beliefs, Batch], "Inferred"]

SOLVER = "solver"  # the name under which values may bring one
LOCAL_SWEEPS = 100
_LOCAL_TOLERANCE = 1e-6  # nats a frame


@final
class Energy(eqx.Module):
    """A model's log joint density: log p(data, blocks) = Σ factors + Σ the blocks' own priors.

    Args:
        blocks: by name. Local blocks are updated in the order given; put the largest chain of states last,
            because the bound takes the last one's log normaliser and so needs no entropy for it.
        factors: the terms that join them.
        guess: gives statistics for some local blocks to set out from, given the global ones. Mean field from
            neutral statistics can stick in a poor optimum. By default, a few blocks of states set out from the
            posterior of their joint states.
        most_sweeps: how many times mean field may update the local blocks in one call of `infer`.
        solver: gives the exact posterior of the local blocks in place of their messages, where the global blocks
            are points.
    """

    globals: dict[str, AbstractGlobal]
    locals: dict[str, AbstractLocal]
    factors: tuple[AbstractFactor, ...]
    priors: tuple[Prior, ...]
    guess: Guess | None
    solver: Solver | None
    most_sweeps: int = eqx.field(static=True)
    order: tuple[str, ...] = eqx.field(static=True)  # JAX sorts the keys of a dict

    def __init__(
        self,
        blocks: Mapping[str, AbstractGlobal | AbstractLocal],
        factors: Sequence[AbstractFactor | Prior],
        guess: Guess | None = None,
        most_sweeps: int = LOCAL_SWEEPS,
        solver: Solver | None = None,
    ) -> None:
        self.globals = {name: block for name, block in blocks.items() if isinstance(block, AbstractGlobal)}
        self.locals = {name: block for name, block in blocks.items() if isinstance(block, AbstractLocal)}
        self.factors = tuple(factor for factor in factors if not isinstance(factor, Prior))
        self.priors = tuple(factor for factor in factors if isinstance(factor, Prior))
        self.guess = guess or (guess_jointly if can_be_joined(self.locals) else None)
        self.solver = solver
        self.most_sweeps = most_sweeps
        self.order = tuple(blocks)
        if strays := blocks.keys() - self.globals.keys() - self.locals.keys():
            raise ModelError(f"{min(strays)!r} is not a block; wrap a family in Global or Local.")
        for factor in factors:
            known = self.globals if isinstance(factor, Prior) else blocks
            if unknown := set(factor.blocks) - known.keys():
                raise ModelError(f"A factor names {min(unknown)!r}, but can use only {', '.join(known)}.")
            if len(set(factor.blocks)) < len(factor.blocks):
                raise ModelError(f"A factor names a block twice: {', '.join(factor.blocks)}.")

    @property
    def stages(self) -> list[tuple[str, ...]]:
        """The conjugate global blocks, in groups that share no factor and so can be updated at once."""
        stages: list[list[str]] = [[]]
        terms: tuple[Any, ...] = (*self.factors, *self.priors)
        for name in self._named(AbstractConjugate):
            neighbours = {other for term in terms if name in term.blocks for other in term.blocks}
            if not any(map(neighbours.isdisjoint, stages)):
                stages.append([])
            next(filter(neighbours.isdisjoint, stages)).append(name)
        return list(map(tuple, stages))

    @property
    def optimized(self) -> tuple[str, ...]:
        return tuple(name for name in self._named(AbstractGlobal) if self.globals[name].is_optimized)

    @property
    def approximated(self) -> dict[str, str]:
        """The local blocks that have a non-conjugate factor, each with the name of its `Approximation`.

        That is carried from sweep to sweep among the local blocks' statistics.
        """
        names = [factor.blocks[0] for factor in self.factors if isinstance(factor, AbstractNonconjugate)]
        return {name: f"{name}.approximation" for name in names}

    @property
    def exact(self) -> bool:
        """Whether one sweep gives the true posterior of the local blocks."""
        return len(self.locals) <= 1 and all(factor.affine for factor in self.factors)

    def _named(self, kind: type) -> tuple[str, ...]:
        blocks = self.globals | self.locals
        return tuple(name for name in self.order if isinstance(blocks[name], kind))

    def solved_by(self, solver: Solver | None) -> "Energy":
        """The same energy, with this `solver` if there is one."""
        if solver is None:
            return self
        return eqx.tree_at(lambda energy: energy.solver, self, solver, is_leaf=lambda part: part is None)

    def start(self) -> dict[str, PyTree]:
        """Neutral values of the global blocks."""
        return {name: block.start() for name, block in self.globals.items()}

    def local_start(self, beliefs: Beliefs, batch: Batch) -> dict[str, PyTree]:
        """The statistics from which the local blocks set out."""
        neutral = {name: block.start(batch) for name, block in self.locals.items()}
        start = neutral if self.guess is None else {**neutral, **self.guess(self, beliefs, batch)}
        return self._with_approximations(beliefs, batch, start)

    def _with_approximations(
        self, shared: Beliefs, batch: Batch, start: Mapping[str, PyTree]
    ) -> dict[str, PyTree]:
        beliefs = {**shared, **{name: Belief(statistics) for name, statistics in start.items()}}
        first = {}
        for name, carried in self.approximated.items():
            if carried not in start:
                message = add(factor.first_message(beliefs, batch) for factor in self._nonconjugate(name))
                first[carried] = Approximation.first(filled(message, start[name]))
        return {**start, **first}

    def _nonconjugate(self, name: str) -> list[AbstractNonconjugate]:
        factors = [factor for factor in self.factors if isinstance(factor, AbstractNonconjugate)]
        return [factor for factor in factors if factor.blocks[0] == name]

    def points(self, values: Mapping[str, PyTree]) -> dict[str, Belief]:
        """The beliefs that the global blocks equal these values."""
        return {name: block.point(values[name]) for name, block in self.globals.items()}

    def nearest(self, values: Mapping[str, PyTree]) -> dict[str, PyTree]:
        """Values close to these that meet the global blocks' constraints."""
        return {name: block.nearest(values[name]) for name, block in self.globals.items()}

    def estimates(self, beliefs: Beliefs) -> dict[str, PyTree]:
        """The value that best stands for the belief about each global block."""
        return {name: block.estimate(beliefs[name]) for name, block in self.globals.items()}

    def message(self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None = None) -> PyTree:
        """The gradient of the factors' sum in the statistics of one block."""
        factors = [factor for factor in self.factors if name in factor.blocks]
        keys = split(key, len(factors))
        messages = [
            factor.message(name, beliefs, batch, key) for factor, key in zip(factors, keys, strict=True)
        ]
        return filled(add(messages), beliefs[name].statistics)

    def prior_message(self, name: str, beliefs: Beliefs) -> PyTree:
        return add(prior.message(name, beliefs) for prior in self.priors if name in prior.blocks)

    def global_bound(self, beliefs: Beliefs) -> Float[Array, ""]:
        """The part of the objective that does not grow with the data."""
        terms = [beliefs[name].bound for name in self.globals]
        terms += [prior.log_density(beliefs) for prior in self.priors]
        return functools.reduce(jnp.add, terms, jnp.zeros(()))

    def infer(
        self,
        beliefs: Beliefs,
        batch: Batch,
        start: Mapping[str, PyTree] | None = None,
        sweeps: ArrayLike = LOCAL_SWEEPS,
        key: PRNGKeyArray | None = None,
        tolerance: float = _LOCAL_TOLERANCE,
    ) -> "Inferred":
        """Updates the local blocks in turn, given the global ones, until the bound settles.

        An `exact` energy needs one sweep. With a `key` the blocks are drawn instead, `sweeps` times; one that is
        `approximated` is drawn from the Gaussian that `start` carries.

        Args:
            beliefs: about the global blocks, by name.
            batch: the frames.
            start: statistics of the local blocks to carry on from.
            sweeps: the most updates of each block.
            key: for drawing the blocks.
            tolerance: the least change in the bound, in nats a frame, that is worth another sweep.
        """
        at_point = all(beliefs[name].value is not None for name in self.globals)
        if self.solver is not None and at_point and key is None:
            return self.solver(self, beliefs, batch)
        start = (
            self._with_approximations(beliefs, batch, start) if start else self.local_start(beliefs, batch)
        )
        sweep = functools.partial(self.sweep, beliefs, batch)
        if self.exact:
            found, bound = sweep(start, key)
            return Inferred(self, {**beliefs, **found}, batch, bound)
        if key is not None and isinstance(sweeps, int) and sweeps == 1:  # a loop would copy every statistic
            found, bound = sweep(start, jax.random.fold_in(key, 0))
            return Inferred(self, {**beliefs, **found}, batch, bound)
        if key is None:
            sweeps = jnp.minimum(sweeps, self.most_sweeps)

        def unsettled(loop: tuple) -> Array:
            count, _, bound, before = loop
            slack = tolerance * batch.weights.sum() + 4 * jnp.finfo(batch.dtype).eps * jnp.abs(bound)
            return (count < sweeps) & ((count < 2) | (key is not None) | (jnp.abs(bound - before) > slack))

        def again(loop: tuple) -> tuple:
            count, found, bound, _ = loop
            statistics = {name: belief.statistics for name, belief in found.items()}
            found, improved = sweep(statistics, None if key is None else jax.random.fold_in(key, count))
            return count + 1, found, improved, bound

        blank, zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(sweep, start, key))
        first = {name: eqx.tree_at(lambda b: b.statistics, blank[name], start[name]) for name in blank}
        _, found, bound, _ = jax.lax.while_loop(unsettled, again, (0, first, zero, zero))
        return Inferred(self, {**beliefs, **found}, batch, bound)

    def sweep(
        self, shared: Beliefs, batch: Batch, start: Mapping[str, PyTree], key: PRNGKeyArray | None
    ) -> tuple[dict[str, Belief], Array]:
        """Updates each local block once, and gives the bound after that. Unlike `infer`, it has gradients."""
        names = self._named(AbstractLocal)
        plain = batch.unweighted()
        beliefs = {**shared, **{name: Belief(statistics) for name, statistics in start.items()}}
        for name, own_key in zip(names, split(key, len(names)), strict=True):
            message_key, draw_key = split(own_key, 2)
            if name not in self.approximated:
                message = self.message(name, beliefs, plain, message_key)
            elif key is None:
                beliefs |= self._approximate(name, beliefs, plain)
                continue
            else:
                message = beliefs[self.approximated[name]].statistics.message
            block = self.locals[name]
            beliefs[name] = (
                block.expect(message, batch) if key is None else block.sample(message, batch, draw_key)
            )

        # The block updated last has A(η) = <η, μ> + entropy, which spares a pass and a large cancellation.
        last = names[-1] if names and all(factor.affine for factor in self.factors) else None
        terms = [beliefs[name].log_normalizer if name == last else beliefs[name].bound for name in names]
        terms += [
            factor.offset(last, beliefs, plain)
            if last in factor.blocks
            else factor.log_density(beliefs, plain)
            for factor in self.factors
        ]
        bound = sum(map((plain if batch.windowed else batch).total, terms))
        bound = bound if batch.link is None else batch.link.bound
        return {name: beliefs[name] for name in (*names, *self.approximated.values())}, jnp.asarray(bound)

    def _approximate(self, name: str, beliefs: Beliefs, batch: Batch) -> dict[str, Belief]:
        """A better Gaussian for a block that has non-conjugate factors."""
        statistics = beliefs[name].statistics
        nonconjugate = self._nonconjugate(name)
        others = [factor for factor in self.factors if not isinstance(factor, AbstractNonconjugate)]
        conjugate = add(factor.message(name, beliefs, batch) for factor in others if name in factor.blocks)

        def term(statistics: PyTree) -> Float[Array, " batch"]:
            terms = sum(
                factor.log_density({**beliefs, name: Belief(statistics)}, batch) for factor in nonconjugate
            )
            return jnp.where(batch.mask, terms, 0).sum(1)

        expect = functools.partial(self.locals[name].expect, batch=batch)
        carried = self.approximated[name]
        belief, approximation = conjugate_computation(
            expect,
            term,
            filled(conjugate, statistics),
            statistics,
            beliefs[carried].statistics,
            batch.lengths,
        )
        return {name: belief, carried: Belief(approximation)}


class Inferred(NamedTuple):
    """Beliefs about every block given one batch, and the bound on its log likelihood.

    Attributes:
        energy: the model.
        beliefs: about the global and the local blocks, by name.
        batch: the frames.
        bound: the lower bound, which is the log likelihood itself if the energy is `exact`.
    """

    energy: Energy
    beliefs: Beliefs
    batch: Batch
    bound: Float[Array, ""]

    @property
    def values(self) -> dict[str, PyTree]:
        """The global blocks' values, where they are points."""
        return {name: self.beliefs[name].value for name in self.energy.globals}

    @property
    def statistics(self) -> dict[str, PyTree]:
        """The local blocks' statistics."""
        names = *self.energy.locals, *self.energy.approximated.values()
        return {name: self.beliefs[name].statistics for name in names}


def split(key: PRNGKeyArray | None, count: int) -> Sequence[Any]:
    """`jax.random.split`, for a key that may be None."""
    return [None] * count if key is None else list(jax.random.split(key, count))


def check_affine(energy: Energy, batches: Iterable[Batch]) -> None:
    """Refuses a factor that is given as a function and is not affine. The methods would silently misfit it."""
    if not (pairs := _pairs_to_check(energy)):
        return
    for (factor, name), bent in zip(pairs, _bends(energy, next(iter(batches))), strict=True):
        if bent:
            raise ModelError(
                f"The factor on {', '.join(factor.blocks)} is not finite and affine in the statistics of "
                f"{name!r}. Write it in those statistics, or make {name!r} an Optimized block."
            )


def _pairs_to_check(energy: Energy) -> list[tuple[Factor | Prior, str]]:
    factors = [factor for factor in (*energy.factors, *energy.priors) if isinstance(factor, Factor | Prior)]
    return [
        (factor, name)
        for factor in factors
        for name in factor.blocks
        if name in energy.locals or isinstance(energy.globals[name], AbstractConjugate)
    ]


@jit
def _bends(energy: Energy, batch: Batch) -> list[Bool[Array, ""]]:
    """For each pair, whether the factor's midpoint between two random points differs from their average."""
    keys = (jax.random.key(seed) for seed in itertools.count())

    def nudged(statistics: PyTree) -> PyTree:
        return jax.tree.map(lambda t: t + jax.random.uniform(next(keys), t.shape, t.dtype), statistics)

    beliefs = energy.points(energy.start())
    beliefs |= {name: Belief(block.start(batch)) for name, block in energy.locals.items()}

    def bends(factor: Factor | Prior, name: str) -> Array:
        ends = nudged(beliefs[name].statistics), nudged(beliefs[name].statistics)
        points = jax.tree.map(lambda a, b: jnp.stack([a, b, (a + b) / 2]), *ends)
        extra = () if isinstance(factor, Prior) else (batch,)
        terms = jax.vmap(lambda t: factor.log_density({**beliefs, name: Belief(t)}, *extra))(points)
        if terms.ndim == 3:
            terms = jnp.where(batch.mask, terms, 0)
        slack = jnp.sqrt(jnp.finfo(batch.dtype).eps) * (1 + jnp.abs(terms).max())
        return ~jnp.all(jnp.abs(terms[0] + terms[1] - 2 * terms[2]) <= slack)

    return [bends(*pair) for pair in _pairs_to_check(energy)]
