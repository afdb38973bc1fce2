"""Gaussian spreads: of a Gaussian block, and of a block that is conjugate to nothing, by Laplace's approximation."""

import math
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree

from conjugax.energy.belief import Belief
from conjugax.energy.blocks.parameters import AbstractGlobal, Global
from conjugax.energy.constraints.restrict import family_block
from conjugax.energy.spreads.base import (
    AbstractSpread,
    LogSpread,
    diagonal_matrix,
    passed_on_matrix,
    precision_of,
)
from conjugax.families import DiagonalGaussian, Gaussian
from conjugax.runtime.linalg import Square, cholesky, log_det, solve_lower

Groups = Float[Array, "groups size"]


@final
class GaussianSpread(AbstractSpread):
    """Each entry of a subject's value is Gaussian around the shared one."""

    block: Any  # a Gaussian or a diagonal one, with or without constraints

    def prior(self, value: Array, spread: LogSpread) -> Gaussian | DiagonalGaussian:
        precision = precision_of(spread)
        if self._diagonal:
            return DiagonalGaussian((precision * value, -precision / 2))
        return Gaussian((precision * value, -diagonal_matrix(precision) / 2))

    def unit(self, value: Array, messages: PyTree, frames: float) -> LogSpread:
        return _unit(jnp.linalg.diagonal(self._precision(messages)).sum(0), frames)

    def information(self, value: Array, spread: LogSpread, messages: PyTree) -> Square:
        passed = passed_on_matrix(diagonal_matrix(precision_of(spread)), self._precision(messages))
        return cholesky(passed + self._precision(family_block(self.block).prior.natural))  # type: ignore[attr-defined]

    def moved(self, value: Array, step: Array, information: Square) -> Array:
        return self.block.nearest(value + solve_lower(information, step[..., None], transpose=True)[..., 0])

    @property
    def _diagonal(self) -> bool:
        return isinstance(family_block(self.block).prior, DiagonalGaussian)  # type: ignore[attr-defined]

    def _precision(self, natural: PyTree) -> Square:
        return diagonal_matrix(-2 * natural[1]) if self._diagonal else -natural[1] - natural[1].mT


@final
class LaplaceSpread(AbstractSpread):
    """As `GaussianSpread`, for any block whose value is real numbers without bounds.

    A message is the quadratic that approximates the subject's expected energy, as the natural parameters of a Gaussian
    on each group of entries. A subject's belief stays a point, whose bound pays for the posterior's width.

    Attributes:
        block: the model's own.
        size: of the groups of consecutive entries, between which the energy has no curvature. None is one group.
    """

    block: AbstractGlobal
    size: int | None = eqx.field(static=True, default=None)

    def grouped(self, value: PyTree) -> Groups:
        entries = ravel_pytree(value)[0]
        return entries.reshape(-1, self.size or entries.size)

    def ungrouped(self, groups: Groups, like: PyTree) -> PyTree:
        return ravel_pytree(like)[1](groups.ravel())

    def message(self, own: PyTree, gradient: Groups, curvature: Square) -> tuple[Groups, Square]:
        """The quadratic with this gradient and minus this Hessian at `own`, in the directions that are free."""
        free = self._projector(own)
        curvature = free @ curvature @ free
        return jnp.matvec(free, gradient) + jnp.matvec(curvature, self.grouped(own)), -curvature / 2

    def prior(self, value: PyTree, spread: LogSpread) -> Gaussian:
        # A held direction receives no message, so any precision will do for it.
        free = self._projector(value)
        precision = free @ diagonal_matrix(self.grouped(precision_of(spread))) @ free
        precision += jnp.eye(free.shape[-1]) - free
        return Gaussian((jnp.matvec(precision, self.grouped(value)), -precision / 2))

    def around(self, value: PyTree, spread: LogSpread) -> Global:
        return Global(self.prior(value, spread))

    def unit(self, value: PyTree, messages: PyTree, frames: float) -> LogSpread:
        return _unit(-2 * jnp.linalg.diagonal(messages[1]).sum(0).reshape(shape_of(value)), frames)

    def information(self, value: PyTree, spread: LogSpread, messages: PyTree) -> Square:
        def log_prior(groups: Groups) -> Array:
            return self.block.point(self.ungrouped(groups, value)).bound

        groups = self.grouped(value)
        _, own = jax.jvp(jax.grad(log_prior), (groups,), (jnp.ones_like(groups),))
        passed = passed_on_matrix(self.prior(value, spread).precision, -2 * messages[1])
        held = jnp.eye(groups.shape[-1]) - self._projector(value)
        return cholesky(passed + held + diagonal_matrix(jnp.abs(own) + 1e-9 * jnp.linalg.diagonal(passed)))

    def no_step(self, value: PyTree) -> Groups:
        return jnp.zeros_like(self.grouped(value))

    def moved(self, value: PyTree, step: Groups, information: Square) -> PyTree:
        shift = solve_lower(information, step[..., None], transpose=True)[..., 0]
        return self.block.nearest(self.ungrouped(self.grouped(value) + shift, value))

    def point(self, value: PyTree, spread: LogSpread, own: PyTree) -> Belief:
        prior = self.prior(value, spread)
        offset = self.grouped(own) - self.grouped(value)
        log_prior = -jnp.vdot(offset, jnp.matvec(prior.precision, offset)) / 2
        return Belief(self.block.point(own).statistics, own, bound=log_prior)

    def belief(self, value: PyTree, spread: LogSpread, message: PyTree) -> Belief:
        mode = self.around(value, spread).posterior(message).mean()
        return self.belief_at(value, spread, message, self.block.nearest(self.ungrouped(mode, value)))

    def belief_at(self, value: PyTree, spread: LogSpread, message: PyTree, own: PyTree) -> Belief:
        """`belief`, for a point short of the mode."""
        prior = self.prior(value, spread).precision
        width = jnp.sum(log_det(prior) - log_det(prior - 2 * message[1])) / 2
        point = self.point(value, spread, own)
        return Belief(point.statistics, own, bound=point.bound + width)

    def estimate(self, value: PyTree, spread: LogSpread, belief: Belief) -> PyTree:
        return belief.value

    def draw(self, value: PyTree, spread: LogSpread, key: Array) -> PyTree:
        return self.block.nearest(self.ungrouped(self.prior(value, spread).sample(key), value))

    def _projector(self, value: PyTree) -> Square:
        """Onto the directions of each group that the block leaves free."""

        def nearest(groups: Groups) -> Groups:
            return self.grouped(self.block.nearest(self.ungrouped(groups, value)))

        groups = self.grouped(value)
        return jax.jacfwd(lambda shift: nearest(groups + shift))(jnp.zeros(groups.shape[-1]))


def shape_of(value: PyTree) -> tuple[int, ...]:
    """That of a value's one array or, if it has several, of all their entries in a row."""
    first, *others = leaves = jax.tree.leaves(value)
    return (sum(math.prod(jnp.shape(leaf)) for leaf in leaves),) if others else jnp.shape(first) or (1,)


def _unit(curvature: Float[Array, "*copies kinds"], frames: float) -> LogSpread:
    """From the curvature of all the frames in each entry. The copies along the first axis divide the frames."""
    total = curvature.sum(0) if curvature.ndim > 1 else curvature
    return jnp.broadcast_to(-jnp.log(jnp.where(total > 0, total / frames, 1)) / 2, curvature.shape)
