"""The Kalman filter and the Rauch-Tung-Striebel smoother, for an LDS whose noise is singular or nearly so.

A Gaussian chain adds the precision of the dynamics to that of the frames, and so loses the smaller one to rounding.
These recursions hold covariances instead, and take the likelihood from the errors of prediction. They are slower.
"""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from conjugax.chains.gaussian.chain import GaussianMoments
from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief, Beliefs
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.energy import Energy, Inferred
from conjugax.energy.factors.quadratic import LOG_TWO_PI
from conjugax.energy.factors.readout import KNOWN
from conjugax.runtime.linalg import cholesky, inverse, solve_lower

_RIDGE = 1e-13  # of each predicted variance, since the predicted covariance may be singular too


class Moments(NamedTuple):
    mean: Float[Array, "*frames M"]
    covariance: Float[Array, "*frames M M"]


class KalmanFilter(NamedTuple):
    """Each frame's latent before and after that frame is seen, and the frame's log density given the past."""

    predicted: Moments
    filtered: Moments
    evidence: Float[Array, "*frames"]


@final
class KalmanSmoother(eqx.Module):
    """The posterior of the latent of an LDS of real values, whose parameters are points.

    The blocks `start` and `dynamics` are held by their precisions, so they cannot be singular. These covariances
    take their place, but for entries that are NaN.
    """

    start_covariance: Float[np.ndarray | Array, "M M"]
    dynamics_covariance: Float[np.ndarray | Array, "M M"]

    def __call__(self, energy: Energy, beliefs: Beliefs, batch: Batch) -> Inferred:
        block = energy.locals["latent"]
        assert isinstance(block, LatentChain)
        found = self.filter(beliefs, batch)
        (weights,), (precision,) = beliefs["dynamics"].value
        noise = _known_or(self.dynamics_covariance, precision)
        smooth = jax.vmap(_smooth, (None, None, 0, 0))
        mean, covariance, cross = smooth(weights[:, : block.size], noise, found, batch.mask)
        statistics = block.statistics(mean, batch, covariance, cross)
        moments = GaussianMoments(mean, covariance, cross, found.evidence.sum(1), None)  # type: ignore[arg-type]
        bound = (batch.unweighted() if batch.windowed else batch).total(found.evidence)
        return Inferred(energy, {**beliefs, "latent": Belief(statistics, natural=moments)}, batch, bound)

    def filter(self, beliefs: Beliefs, batch: Batch) -> KalmanFilter:
        """Its results have the leading axes (batch, time)."""
        start, start_precision = beliefs["start"].value
        (weights,), (precision,) = beliefs["dynamics"].value
        slopes, drives = jnp.split(weights, [len(start)], 1)
        loadings, offsets = jnp.split(beliefs["readout"].value, [len(start)], 1)
        noise = _known_or(self.dynamics_covariance, precision)

        def step(predicted: Moments, frame: PyTree) -> tuple[Moments, KalmanFilter]:
            *cells, next_drive = frame
            filtered, evidence = jax.lax.scan(_observe, predicted, (loadings, *cells))
            mean = slopes @ filtered.mean + next_drive
            covariance = slopes @ filtered.covariance @ slopes.T + noise
            return Moments(mean, covariance), KalmanFilter(predicted, filtered, evidence.sum())

        known = KNOWN.regressors(batch).astype(float)
        variances = 1 / beliefs["precision"].value if batch.noise is None else batch.noise.astype(float)
        variances = jnp.broadcast_to(variances, batch.values.shape)
        frames = (
            batch.values - known @ offsets.T,
            variances,
            batch.observed,
            jnp.roll(known, -1, 1) @ drives.T,
        )
        first = Moments(start[:, 0], _known_or(self.start_covariance, start_precision))
        return jax.vmap(lambda sequence: jax.lax.scan(step, first, sequence)[1])(frames)


def _known_or(covariance: Array | np.ndarray, precision: Array) -> Array:
    return jnp.where(jnp.isnan(covariance), inverse(precision), covariance)


def _observe(latent: Moments, cell: tuple[Array, ...]) -> tuple[Moments, Array]:
    """The latent after one more cell, and that cell's log density. The covariance is updated in Joseph's form."""
    loadings, value, noise, observed = cell
    error = value - loadings @ latent.mean
    variance = jnp.where(observed, loadings @ latent.covariance @ loadings + noise, 1)
    gain = jnp.where(observed, latent.covariance @ loadings / variance, 0)
    kept = jnp.eye(len(gain)) - jnp.outer(gain, loadings)
    covariance = kept @ latent.covariance @ kept.T + noise * jnp.outer(gain, gain)
    evidence = jnp.where(observed, -(LOG_TWO_PI + jnp.log(variance) + error**2 / variance) / 2, 0)
    return Moments(latent.mean + gain * error, (covariance + covariance.T) / 2), evidence


def _smooth(slopes: Array, noise: Array, found: KalmanFilter, mask: Array) -> tuple[Array, Array, Array]:
    """One sequence's means, covariances and Cov[x[t + 1], x[t]], which are zero in the padding."""
    identity = jnp.eye(len(slopes))
    ahead = jax.tree.map(lambda part: jnp.roll(part, -1, 0), found.predicted)
    goes_on = jnp.append(mask[1:], False)
    # Unstable dynamics may overflow in the padding.
    mean, covariance = jax.tree.map(lambda part: _where(mask, part), found.filtered)
    spread = _where(goes_on, ahead.covariance)
    root = cholesky(spread + identity * jnp.where(spread > 0, _RIDGE * spread, 1))
    gains = _where(goes_on, solve_lower(root, solve_lower(root, slopes @ covariance), transpose=True).mT)
    kept = identity - gains @ slopes
    offsets = mean - jnp.matvec(gains, _where(goes_on, ahead.mean))
    own = kept @ covariance @ kept.mT + gains @ noise @ gains.mT

    def step(later: Moments, conditional: tuple[Array, ...]) -> tuple[Moments, PyTree]:
        offset, gain, own = conditional
        cross = later.covariance @ gain.T
        smoothed = Moments(offset + gain @ later.mean, own + gain @ cross)
        return smoothed, (*smoothed, cross)

    nothing = Moments(jnp.zeros(len(slopes)), jnp.zeros_like(slopes))
    mean, covariance, cross = jax.lax.scan(step, nothing, (offsets, gains, own), reverse=True)[1]
    return mean, covariance, cross[:-1]


def _where(frames: Array, part: Array) -> Array:
    return jnp.where(jnp.expand_dims(frames, range(1, part.ndim)), part, 0)
