"""The spreads of conjugate blocks. A subject's prior is in the block's own family, centred on the shared value."""

from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from conjugax.energy.blocks.hdp import HierarchicalTransitions
from conjugax.energy.blocks.parameters import AbstractConjugate, Global
from conjugax.energy.constraints.adapters import ConstrainedNIW
from conjugax.energy.constraints.restrict import family_block
from conjugax.energy.constraints.tables import HeldCopies, HeldDirichlet
from conjugax.energy.spreads.base import (
    AbstractSpread,
    LogSpread,
    diagonal_matrix,
    passed_on,
    passed_on_matrix,
    precision_of,
)
from conjugax.families import MNIW, NIW, Beta, Dirichlet, Gamma
from conjugax.runtime.linalg import cholesky, inverse, solve_lower


@final
class DirichletSpread(AbstractSpread):
    """A subject's row is Dirichlet(κ × the shared row), with a concentration κ for each row."""

    block: Global | HeldDirichlet | HierarchicalTransitions

    def prior(self, value: PyTree, spread: LogSpread) -> Dirichlet:
        rows = self._table(value).rows_of(value)
        return Dirichlet((precision_of(spread) * jnp.where(self._table(value).free, rows, 1) - 1,))

    def around(self, value: PyTree, spread: LogSpread) -> AbstractConjugate:
        prior = self.prior(value, spread)
        if isinstance(self.block, Global):
            return Global(prior)
        table = self._table(value)
        return HeldDirichlet(prior.concentration, table.free, table.held, table.weights)

    def unit(self, value: PyTree, messages: PyTree, frames: float) -> LogSpread:
        return jnp.zeros_like(messages[0][0, ..., :1])

    def information(self, value: PyTree, spread: LogSpread, messages: PyTree) -> Array:
        totals = passed_on(precision_of(spread), messages[0].sum(-1, keepdims=True))
        return jnp.sqrt((1 + totals) * self._table(value).rows_of(value) + 1 / messages[0].shape[-1])

    def no_step(self, value: PyTree) -> Array:
        return jnp.zeros_like(self._table(value).rows_of(value))

    def moved(self, value: PyTree, step: Array, information: Array) -> PyTree:
        table = self._table(value)
        return table.with_shares(table.rows_of(value) * jnp.exp(step / information))

    def _table(self, value: PyTree) -> HeldDirichlet:
        """Which outcomes are free. The weights of a sticky HDP stay as they are."""
        if isinstance(self.block, HeldDirichlet):
            return self.block
        weights, rows = value if isinstance(self.block, HierarchicalTransitions) else (None, value)
        return HeldDirichlet(rows, np.ones(rows.shape, bool), np.zeros(rows.shape), weights)


class AbstractScalarSpread(AbstractSpread):
    """Independent numbers, each with a spread of its own."""

    block: Global | HeldCopies

    def unit(self, value: Array, messages: PyTree, frames: float) -> LogSpread:
        return jnp.zeros((*value.shape, 1))

    def _free(self, value: Array) -> Array:
        """The value, with a stand-in for the held entries, which may be at the edge of the domain."""
        return jnp.where(self.block.held, 0.5, value) if isinstance(self.block, HeldCopies) else value


@final
class BetaSpread(AbstractScalarSpread):
    """A subject's probability is Beta(κp, κ(1 − p)), for the shared one p."""

    def prior(self, value: Array, spread: LogSpread) -> Beta:
        concentration = precision_of(spread[..., 0])
        return Beta((concentration * self._free(value) - 1, concentration * (1 - self._free(value)) - 1))

    def information(self, value: Array, spread: LogSpread, messages: PyTree) -> Array:
        trials = passed_on(precision_of(spread[..., 0]), messages[0] + messages[1])
        return jnp.sqrt(0.5 + trials * value * (1 - value))

    def moved(self, value: Array, step: Array, information: Array) -> Array:
        return self.block.nearest(jax.nn.sigmoid(jax.scipy.special.logit(value) + step / information))


@final
class GammaSpread(AbstractScalarSpread):
    """A subject's rate or precision is gamma, with the shared one as its mean and the shape κ."""

    def prior(self, value: Array, spread: LogSpread) -> Gamma:
        shape = precision_of(spread[..., 0])
        return Gamma((shape - 1, -shape / self._free(value)))

    def information(self, value: Array, spread: LogSpread, messages: PyTree) -> Array:
        return jnp.sqrt(0.5 + passed_on(precision_of(spread[..., 0]), -messages[1] * value))

    def moved(self, value: Array, step: Array, information: Array) -> Array:
        return self.block.nearest(value * jnp.exp(step / information))


@final
class RegressionSpread(AbstractSpread):
    """A subject's weights and noise are MNIW around the shared ones.

    The weights of each regressor have a spread, in units of the noise. The last entry is that of the noise itself.
    """

    block: Any  # an MNIW, with or without constraints

    def prior(self, value: PyTree, spread: LogSpread) -> MNIW:
        weights, precision = value
        n, p = weights.shape[-2:]
        columns = diagonal_matrix(precision_of(spread[..., :-1]))
        dof = self._dof(n, spread)
        cross = weights @ columns
        scatter = dof[..., None, None] * inverse(precision)
        return MNIW((columns, cross, scatter + cross @ weights.mT, dof + n + p + 1))

    def unit(self, value: PyTree, messages: PyTree, frames: float) -> LogSpread:
        *copies, _, p = value[0].shape
        return jnp.zeros((*copies, p + 1))

    def information(self, value: PyTree, spread: LogSpread, messages: PyTree) -> tuple[Array, Array]:
        grams, _, _, counts = messages
        gram = passed_on_matrix(diagonal_matrix(precision_of(spread[..., :-1])), grams)
        count = passed_on(self._dof(value[0].shape[-2], spread), counts)
        own = family_block(self.block).prior.natural[0]  # type: ignore[attr-defined]
        return cholesky(gram + own.reshape(gram.shape)), jnp.sqrt(2 * count + 2)

    def moved(self, value: PyTree, step: PyTree, information: tuple[Array, Array]) -> PyTree:
        return self.block.nearest(_moved_regression(value, step, information))

    def _dof(self, size: int, spread: LogSpread) -> Array:
        """Enough for a covariance to have a mean."""
        return size + 1 + precision_of(spread[..., -1])


@final
class MeanSpread(AbstractSpread):
    """That of an NIW block, whose mean is the weight of a constant."""

    block: Global

    def prior(self, value: PyTree, spread: LogSpread) -> NIW:
        natural = RegressionSpread(self.block).prior(self._adapter.regression_value(value), spread).natural
        return NIW(self._adapter.own_statistics(natural))

    def unit(self, value: PyTree, messages: PyTree, frames: float) -> LogSpread:
        return jnp.zeros((*value[0].shape[:-1], 2))

    def information(self, value: PyTree, spread: LogSpread, messages: PyTree) -> tuple[Array, Array]:
        messages = self._adapter.regression_natural(messages)
        return RegressionSpread(self.block).information(
            self._adapter.regression_value(value), spread, messages
        )

    def moved(self, value: PyTree, step: PyTree, information: tuple[Array, Array]) -> PyTree:
        value, step = map(self._adapter.regression_value, (value, step))
        return self._adapter.own_value(*_moved_regression(value, step, information))

    @property
    def _adapter(self) -> ConstrainedNIW:
        return ConstrainedNIW(self.block)


def _moved_regression(value: PyTree, step: PyTree, information: tuple[Array, Array]) -> PyTree:
    """The weights move in units of the noise, and the precision's Cholesky factor is multiplied by a triangle."""
    weights, precision = value
    gram_root, count_root = information
    root = cholesky(precision)
    shift = solve_lower(root, solve_lower(gram_root, step[0].mT, transpose=True).mT, transpose=True)
    cells = step[1] / count_root[..., None, None]
    root = root @ (jnp.tril(cells, -1) + diagonal_matrix(jnp.exp(jnp.linalg.diagonal(cells))))
    return weights + shift, root @ root.mT
