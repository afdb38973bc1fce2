"""The factor that shows a continuous latent through noisy, linear channels."""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs
from conjugax.energy.design import Design
from conjugax.energy.factors import AbstractFactor
from conjugax.energy.quadratic import LOG_TWO_PI

KNOWN = Design(inputs=True)  # the regressors beside the latent: the inputs, if any, and 1


class Potentials(NamedTuple):
    """What each frame says about its latent: constant + linear'x − x' precision x / 2."""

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
        """They need nothing of the latent block."""
        weights, products = beliefs[self.blocks[1]].statistics
        values, known = batch.values.astype(weights.dtype), KNOWN.regressors(batch).astype(weights.dtype)
        log_precision, precision = self._precision(beliefs, batch)
        size = weights.shape[-1] - known.shape[-1]
        products = (products + products.mT) / 2  # so that the message to them is symmetric

        # Σ_d precision (y − w'v)² for v = (x, known), expanded. Complete frames share the terms in ww'.
        scaled = values * precision
        linear, quadratic = scaled @ weights, jnp.tensordot(precision, products[:, size:], 1)
        mixed = jnp.sum(known[..., None] * quadratic, -2)
        constant = jnp.sum(log_precision - scaled * values, -1) / 2
        return Potentials(
            constant + jnp.sum(known * (linear - mixed / 2)[..., size:], -1),
            (linear - mixed)[..., :size],
            jnp.tensordot(precision, products[:, :size, :size], 1),
        )

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time"]:
        constant, linear, precision = self.potentials(beliefs, batch)
        mean, second = beliefs[self.blocks[0]].statistics[:2]
        return constant + jnp.sum(linear * mean, -1) - jnp.sum(precision * second, (-2, -1)) / 2

    def message(self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None = None) -> PyTree:
        if name != self.blocks[0]:
            return super().message(name, beliefs, batch)
        # Local messages are unweighted, and the block ignores its padding.
        _, linear, precision = self.potentials(beliefs, batch)
        layout = jax.tree.structure(beliefs[name].statistics)
        return layout.unflatten([linear, -precision / 2, *[None] * (layout.num_leaves - 2)])

    def offset(self, name: str, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time"]:
        return self.potentials(beliefs, batch).constant

    def _precision(self, beliefs: Beliefs, batch: Batch) -> tuple[Array, Float[Array, "#batch #time D"]]:
        """Each cell's E[log precision] − log 2π and E[precision], or zero where it is missing."""
        if len(self.blocks) > 2:
            log_precision, precision = beliefs[self.blocks[2]].statistics
        else:
            assert batch.noise is not None
            precision = 1 / batch.noise.astype(float)
            log_precision = jnp.log(precision)
        observed = batch.observed if batch.gaps.frames else jnp.ones((1, 1, batch.values.shape[-1]), bool)
        return observed * (log_precision - LOG_TWO_PI), observed * precision
