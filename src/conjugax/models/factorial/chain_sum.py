"""Frames that are the sum of one contribution from each of several chains of states, plus Gaussian noise.

Mean field takes the chains one at a time. It sticks wherever two would have to change together, and it cannot
filter. So it sets out from `joint_marginals`, which takes several at once, and predictions come from those too.
"""

import dataclasses
import math
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from conjugax.chains import DiscreteChain
from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs, only
from conjugax.energy.factors.quadratic import LOG_TWO_PI, complete, gram_message, joint_precision, whiten
from conjugax.energy.terms import AbstractEvidence, AbstractFactor, KnownLabels
from conjugax.runtime.linalg import cholesky, solve_lower

_MOST_EXACT = 256  # joint states
_MOST_IN_GROUP = 64
# Of their prior variance, that the chains outside a group are given in each round.
_VARIANCE_SHARES = np.geomspace(1, 0.01, 12)

Marginals = Float[Array, "batch time M K"]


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
        value, slopes = self._expansion(beliefs, batch)
        chain = self.blocks.index(name) - 1
        slope = slopes[:, :, chain]
        own = self.probabilities(beliefs)[:, :, chain]
        return only(beliefs[name].statistics, states=slope + (value - jnp.vecdot(slope, own))[..., None])

    def offset(self, name: str, beliefs: Beliefs, batch: Batch) -> Float[Array, " batch"]:
        return jnp.zeros(batch.shape[0])

    def probabilities(self, beliefs: Beliefs) -> Float[Array, "batch time M K"]:
        """E[z], made to sum to one in the wider type."""
        states = jnp.stack([beliefs[name].statistics.states for name in self.blocks[1:]], 2).astype(float)
        totals = states.sum(-1, keepdims=True)
        return states / jnp.where(totals > 0, totals, 1)

    def quadratic(self, beliefs: Beliefs, batch: Batch) -> Quadratic:
        statistics = beliefs[self.blocks[0]].statistics
        n = batch.values.shape[-1]
        joint = joint_precision(statistics)
        values = batch.values.astype(float)
        pulled = values @ joint[-n:]
        precision = joint[:-n, :-n]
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
        constant, linear, precision = self.quadratic(beliefs, batch)
        states = self.probabilities(beliefs)
        z = states.reshape(linear.shape)
        seen = batch.observed.any(-1)
        alone = linear - jnp.diagonal(precision, axis1=-2, axis2=-1) / 2
        between_chains = jnp.where(_same_chain(*states.shape[2:]), 0, precision)
        coupling = jnp.einsum("...ij,...j->...i", between_chains, z)
        value = constant + jnp.vecdot(alone - coupling / 2, z)
        slopes = alone - coupling
        return jnp.where(seen, value, 0), jnp.where(seen[..., None], slopes, 0).reshape(states.shape)

    def _parameter_message(self, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None) -> PyTree:
        """From Σ E[vv'] over the rows v = (z, y)."""
        n = batch.values.shape[-1]
        weights = jnp.where(batch.observed.any(-1), batch.weights, 0).astype(float)
        rows = self._rows(beliefs, batch)
        states = self.probabilities(beliefs)
        if not batch.gaps.partial:
            gram = jnp.einsum("bt,bti,btj->ij", weights, rows, rows)
            p = rows.shape[-1] - n
            own = jnp.diag(jnp.tensordot(weights, rows[..., :p], 2))
            gram = gram.at[:p, :p].set(jnp.where(_same_chain(*states.shape[2:]), own, gram[:p, :p]))
            return gram_message(gram, weights.sum(), n)

        # E[vv'] is a sum of squares: of the mean, of the spread of z, and of the spread of the missing cells.
        loadings = self._missing(beliefs, batch)[0]
        count, size = states.shape[2:]
        vectors = rows[:, :, None]
        if key is None:
            spread = jnp.sqrt(rows[..., :-n, None]) * (np.eye(count * size) - rows[..., None, :-n])
            spread = jnp.pad(jnp.where(_same_chain(count, size), spread, 0), [(0, 0)] * 3 + [(0, n)])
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


@final
class KnownDigit(AbstractEvidence):
    """`KnownLabels` for one chain, whose state is the digit of the joint label that is worth `place`."""

    place: int = eqx.field(static=True)
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True)

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        if batch.labels is not None:
            size = beliefs[self.blocks[0]].statistics.states.shape[-1]
            digits = jnp.where(batch.labels < 0, -1, batch.labels // self.place % size)
            batch = dataclasses.replace(batch, labels=digits)
        return KnownLabels(blocks=self.blocks).evidence(beliefs, batch)


def joint_marginals(
    initial: Float[Array, "M K"],
    transition: Float[Array, "M K K"],
    allowed: Marginals,
    quadratic: Quadratic,
    batch: Batch,
    causal: bool,
) -> tuple[Marginals, Marginals]:
    """Each chain's state probabilities given all the frames, twice; or, if `causal`, filtered and predicted.

    Chains are updated in groups, each as one chain of joint states. The chains outside the group count as Gaussian
    noise about their means, which shrinks from round to round. The result is exact if the chains have few joint
    states. The first three arguments are log potentials of each chain alone.
    """
    count, size = initial.shape
    _, linear, precision = quadratic
    shares, groups = _schedule(count, size)
    digits = np.indices((size,) * groups.shape[1]).reshape(groups.shape[1], -1).T
    codes = np.eye(size)[digits].reshape(len(digits), -1)
    # A root of Cov[z], for uniform states.
    centering = np.kron(np.eye(count), np.eye(size) - 1 / size) / np.sqrt(size)

    def evidence(states: Marginals, share: Array, group: Array) -> Float[Array, "batch time joint"]:
        own = (group[:, None] * size + np.arange(size)).ravel()
        others = states.at[:, :, group].set(0).reshape(linear.shape)
        residual = linear - jnp.einsum("...ij,...j->...i", precision, others)
        # With G the precision, noise of covariance FF' multiplies both terms by I − GF (I + F'GF)⁻¹ F'.
        root = (centering * jnp.sqrt(share)).at[own].set(0)
        spread = solve_lower(cholesky(np.eye(count * size) + root.T @ precision @ root), root.T)
        rows = jnp.eye(count * size)[own] - precision[..., own, :] @ spread.mT @ spread
        squares = jnp.tensordot(rows @ precision[..., own], codes.T[:, None] * codes.T)
        terms = jnp.einsum("...ki,...i->...k", rows, residual) @ codes.T - squares / 2
        terms = jnp.where(batch.observed.any(-1, keepdims=True), terms - terms.max(-1, keepdims=True), 0)
        return terms + allowed[:, :, group, digits].sum(-1)

    def update(found: tuple[Marginals, ...], turn: tuple[Array, Array]) -> tuple[tuple[Marginals, ...], None]:
        """`found` is what the other chains may use of a chain, and what is returned of it."""
        group = turn[1]
        chains = jax.vmap(DiscreteChain, (None, None, 0, 0))(
            initial[group, digits].sum(-1),
            transition[group, digits[:, None], digits].sum(-1),
            evidence(found[0], *turn),
            batch.lengths,
        )
        if causal:
            joint = jax.vmap(DiscreteChain.filter)(chains)[:2]
        else:
            joint = (jax.vmap(DiscreteChain.moments)(chains).marginals,) * 2
        parts = ((part @ codes).reshape(*batch.shape, -1, size) for part in joint)
        return tuple(whole.at[:, :, group].set(part) for whole, part in zip(found, parts, strict=True)), None

    start: tuple[Marginals, ...] = (jnp.full(allowed.shape, 1 / size, linear.dtype),) * 2
    (usable, returned), _ = jax.lax.scan(update, start, (jnp.asarray(shares), jnp.asarray(groups)))
    return usable, returned


def _schedule(count: int, size: int) -> tuple[Float[np.ndarray, " turns"], Int[np.ndarray, "turns members"]]:
    """For each turn, the share of their prior variance that the other chains are given, and the group."""
    if size**count <= _MOST_EXACT:
        return np.zeros(1), np.arange(count)[None]
    members = max(1, int(math.log(_MOST_IN_GROUP + 0.5, size)))
    rng = np.random.default_rng(0)
    shape = (math.ceil(count / members), members)
    groups = [np.resize(rng.permutation(count), shape) for _ in _VARIANCE_SHARES]
    return np.repeat(_VARIANCE_SHARES, shape[0]), np.concatenate(groups)
