"""The factor that shows a continuous latent through noisy, linear channels."""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs
from conjugax.energy.blocks.latent_chain import PooledStatistics
from conjugax.energy.factors.quadratic import LOG_TWO_PI, Design
from conjugax.energy.terms import AbstractFactor

KNOWN = Design(inputs=True)  # the regressors beside the latent: the inputs, if any, and 1


class Potentials(NamedTuple):
    """The Gaussian potential on each frame's latent: constant + linear'x − x' precision x / 2."""

    constant: Float[Array, "batch time"]
    linear: Float[Array, "batch time M"]
    precision: Float[Array, "#batch #time M M"]


@final
class Readout(AbstractFactor):
    """y[t, d] = W[d] (x[t], inputs[t], 1) + Gaussian noise, independent between cells. A missing cell drops out.

    The blocks are a local one whose statistics begin with x and xx' of each frame, a Gaussian for each row of W,
    (D,), and a gamma for the precision of the noise, (D,) or a shared (1,). Without that last block the noise
    has the known variances `batch.noise`.
    """

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("latent", "readout", "precision"))

    def potentials(self, beliefs: Beliefs, batch: Batch) -> Potentials:
        """The potentials that the frames put on their latents. They do not depend on the latent's belief."""
        weights, products = beliefs[self.blocks[1]].statistics
        values = batch.values.astype(weights.dtype)
        known = KNOWN.regressors(batch).astype(weights.dtype)
        size = weights.shape[-1] - known.shape[-1]
        channels = len(weights)

        # A cell's precision is its channel's times its own, so that every sum over channels is a matrix product.
        # Complete frames share the terms that do not hold y.
        counts = batch.observed.astype(values.dtype) if batch.gaps.frames else jnp.ones((1, 1, channels))
        if len(self.blocks) > 2:
            log_precision, precision = (
                jnp.broadcast_to(t, channels) for t in beliefs[self.blocks[2]].statistics
            )
            own = counts
            scaled = values
            log_scale = counts @ (log_precision - LOG_TWO_PI)
        else:
            assert batch.noise is not None
            precision = jnp.ones(channels)
            own = counts / batch.noise
            scaled = own * values
            log_scale = -jnp.sum(counts * (jnp.log(batch.noise) + LOG_TWO_PI), -1)

        # Σ_d precision (y − w'v)² for v = (x, known), expanded. Averaging makes the message to ww' symmetric.
        weights = precision[:, None] * weights
        products = precision[:, None, None] * (products + products.mT) / 2
        linear = scaled @ weights
        mixed = jnp.sum(known[..., None] * jnp.tensordot(own, products[:, size:], 1), -2)
        constant = (log_scale - (scaled * values) @ precision) / 2
        return Potentials(
            constant + jnp.sum(known * (linear - mixed / 2)[..., size:], -1),
            (linear - mixed)[..., :size],
            jnp.tensordot(own, products[:, :size, :size], 1),
        )

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch *time"]:
        if isinstance(latent := beliefs[self.blocks[0]].statistics, PooledStatistics):
            return self._pooled_log_density(beliefs, batch, latent)
        constant, linear, precision = self.potentials(beliefs, batch)
        mean, second = latent[:2]
        if precision.shape[:2] == (1, 1):
            squares = jnp.tensordot(second, precision[0, 0], 2)
        else:
            squares = jnp.sum(precision * second, (-2, -1))
        return constant + jnp.sum(linear * mean, -1) - squares / 2

    def message(self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None = None) -> PyTree:
        if name != self.blocks[0]:
            return super().message(name, beliefs, batch)
        # Local messages are unweighted, and the block ignores its padding.
        _, linear, precision = self.potentials(beliefs, batch)
        if isinstance(beliefs[name].statistics, PooledStatistics):
            precision = precision[0]
        parts, structure = jax.tree.flatten(beliefs[name].statistics)
        return jax.tree.unflatten(structure, [linear, -precision / 2, *[None] * (len(parts) - 2)])

    def offset(self, name: str, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch *time"]:
        if isinstance(beliefs[name].statistics, PooledStatistics):
            return self._pooled_log_density(beliefs, batch, None)
        return self.potentials(beliefs, batch).constant

    def _pooled_log_density(
        self, beliefs: Beliefs, batch: Batch, latent: PooledStatistics | None
    ) -> Float[Array, " batch"]:
        """For complete frames, from their sums of products. Without `latent`, the terms in which it has no part."""
        (weights, products), (log_precision, precision) = (
            beliefs[name].statistics for name in self.blocks[1:]
        )
        values = batch.values.astype(weights.dtype)
        products = (products + products.mT) / 2
        known = (KNOWN.regressors(batch) * batch.mask[..., None]).astype(weights.dtype)
        own = slice(-known.shape[-1])
        given = slice(-known.shape[-1], None)

        def terms(regressors: Array, part: slice, gram: Array) -> Float[Array, "batch D"]:
            squares = jnp.einsum("dij,bij->bd", products[:, part, part], gram)
            return squares - 2 * jnp.einsum("di,bid->bd", weights[:, part], regressors.mT @ values)

        errors = jnp.sum(values**2, 1) + terms(known, given, known.mT @ known)
        if latent is not None:
            errors += terms(latent.mean, own, latent.second)
            errors += 2 * jnp.einsum("dij,bij->bd", products[:, given, own], known.mT @ latent.mean)
        return jnp.sum(batch.lengths[:, None] * (log_precision - LOG_TWO_PI) - precision * errors, -1) / 2
