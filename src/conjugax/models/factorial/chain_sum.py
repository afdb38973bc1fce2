"""Frames that are the sum of one contribution from each of several chains of states, plus Gaussian noise."""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs, only
from conjugax.energy.factors.base import AbstractFactor
from conjugax.energy.factors.quadratic import LOG_TWO_PI, complete, gram_message, joint_precision, whiten


class Quadratic(NamedTuple):
    """log p(frame | z) = constant + linear·z − z' precision z / 2, in the frames that have an observed cell.

    z holds the chains' one-hot states side by side. The precision varies only if frames lack some of their cells.
    """

    constant: Float[Array, "batch time"]
    linear: Float[Array, "batch time MK"]
    precision: Float[Array, "*frames MK MK"]


@final
class ChainSum(AbstractFactor):
    """y = Wz + noise. The blocks are an MNIW and the chains. Missing cells are integrated out exactly.

    The term is quadratic in z, but affine in each chain's part of it, because zz' = diag(z) for a one-hot z.
    Expanded quadratics cancel, so all of it is computed in the widest type enabled.
    """

    blocks: tuple[str, ...] = eqx.field(static=True)

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time"]:
        return self._expansion(beliefs, batch)[0]

    def message(self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None = None) -> PyTree:
        if name == self.blocks[0]:
            return self._parameter_message(beliefs, batch, key)
        # The gradient, plus the constant that makes it each state's log density: that much fits in float32.
        (value, slopes), chain = self._expansion(beliefs, batch), self.blocks.index(name) - 1
        slope, own = slopes[:, :, chain], self.probabilities(beliefs)[:, :, chain]
        return only(beliefs[name].statistics, states=slope + (value - jnp.vecdot(slope, own))[..., None])

    def offset(self, name: str, beliefs: Beliefs, batch: Batch) -> Float[Array, " batch"]:
        return jnp.zeros(batch.shape[0])

    def probabilities(self, beliefs: Beliefs) -> Float[Array, "batch time M K"]:
        """E[z], made to sum to one in the wider type."""
        states = jnp.stack([beliefs[name].statistics.states for name in self.blocks[1:]], 2).astype(float)
        totals = states.sum(-1, keepdims=True)
        return states / jnp.where(totals > 0, totals, 1)

    def quadratic(self, beliefs: Beliefs, batch: Batch) -> Quadratic:
        statistics, n = beliefs[self.blocks[0]].statistics, batch.values.shape[-1]
        joint, values = joint_precision(statistics), batch.values.astype(float)
        pulled, precision = values @ joint[-n:], joint[:-n, :-n]
        constant = statistics[3] - batch.observed.sum(-1) * LOG_TWO_PI / 2
        if batch.gaps.partial:
            loadings, log_volume = self._missing(beliefs, batch)
            explained = loadings @ joint
            pulled -= jnp.einsum("btsi,bti,btsj->btj", explained[..., -n:], values, explained)
            precision -= explained[..., :-n].mT @ explained[..., :-n]
            constant += log_volume
        return Quadratic(constant - jnp.vecdot(pulled[..., -n:], values) / 2, -pulled[..., :-n], precision)

    def fill(self, beliefs: Beliefs, batch: Batch, means: Array) -> Float[Array, "batch time D"]:
        """`means`, with each partial frame replaced by its expected value given the cells that it has."""
        if not batch.gaps.partial:
            return means
        rows = self._completed(beliefs, batch, self._rows(beliefs, batch)[:, :, None])[:, :, 0]
        return jnp.where(batch.observed.any(-1, keepdims=True), rows[..., -means.shape[-1] :], means)

    def _expansion(
        self, beliefs: Beliefs, batch: Batch
    ) -> tuple[Float[Array, "batch time"], Float[Array, "batch time M K"]]:
        """The expected log density, and its gradient in E[z]."""
        (constant, linear, precision), states = self.quadratic(beliefs, batch), self.probabilities(beliefs)
        z, seen = states.reshape(linear.shape), batch.observed.any(-1)
        alone = linear - jnp.diagonal(precision, axis1=-2, axis2=-1) / 2
        coupling = jnp.einsum("...ij,...j->...i", precision * ~_same_chain(*states.shape[2:]), z)
        value, slopes = constant + jnp.vecdot(alone - coupling / 2, z), alone - coupling
        return value * seen, (slopes * seen[..., None]).reshape(states.shape)

    def _parameter_message(self, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None) -> PyTree:
        """From Σ E[vv'] over the rows v = (z, y)."""
        n, weights = batch.values.shape[-1], (batch.weights * batch.observed.any(-1)).astype(float)
        rows, states = self._rows(beliefs, batch), self.probabilities(beliefs)
        if not batch.gaps.partial:
            gram, p = jnp.einsum("bt,bti,btj->ij", weights, rows, rows), rows.shape[-1] - n
            own = jnp.diag(jnp.tensordot(weights, rows[..., :p], 2))
            gram = gram.at[:p, :p].set(jnp.where(_same_chain(*states.shape[2:]), own, gram[:p, :p]))
            return gram_message(gram, weights.sum(), n)

        # E[vv'] is a sum of squares: of the mean, of the spread of z, and of the spread of the missing cells.
        loadings, (count, size) = self._missing(beliefs, batch)[0], states.shape[2:]
        vectors = rows[:, :, None]
        if key is None:
            spread = jnp.sqrt(rows[..., :-n, None]) * (np.eye(count * size) - rows[..., None, :-n])
            spread = jnp.pad(spread * _same_chain(count, size), [(0, 0)] * 3 + [(0, n)])
            vectors = self._completed(beliefs, batch, jnp.concatenate([vectors, spread], 2))
            vectors = jnp.concatenate([vectors, loadings], 2)
        else:
            noise = jax.random.normal(key, (*batch.shape, 1, loadings.shape[2]))
            vectors = self._completed(beliefs, batch, vectors) + noise @ loadings
        return gram_message(jnp.einsum("bt,btsi,btsj->ij", weights, vectors, vectors), weights.sum(), n)

    def _rows(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time q"]:
        return jnp.concatenate([self.probabilities(beliefs).reshape(*batch.shape, -1), batch.values], -1)

    def _completed(
        self, beliefs: Beliefs, batch: Batch, rows: Float[Array, "batch time s q"]
    ) -> Float[Array, "batch time s q"]:
        """Rows with their missing cells at the conditional mean, which is linear in the rest."""
        loadings = self._missing(beliefs, batch)[0]
        return rows - rows @ joint_precision(beliefs[self.blocks[0]].statistics) @ loadings.mT @ loadings

    def _missing(
        self, beliefs: Beliefs, batch: Batch
    ) -> tuple[Float[Array, "batch time width q"], Float[Array, "batch time"]]:
        """A root of the covariance of a partial frame's missing cells given the rest, and its log determinant."""
        projector = whiten(beliefs[self.blocks[0]], jnp.result_type(float)).projector[None]

        def root(missing: Array) -> tuple[Array, Array]:
            found = complete(projector, jnp.zeros(projector.shape[-1]), missing, batch.gaps.width)
            return found.loadings[0], found.log_volume[0]

        return jax.vmap(jax.vmap(root))(~batch.observed & batch.observed.any(-1, keepdims=True))


def _same_chain(num_chains: int, num_states: int) -> np.ndarray:
    return np.kron(np.eye(num_chains), np.ones((num_states, num_states))).astype(bool)
