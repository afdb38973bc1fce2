"""What a user's own energy needs before it can be an SVAE's prior: a check, or a start."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.energy.belief import Belief
from conjugax.energy.blocks.states import AbstractStates
from conjugax.energy.energy import Energy
from conjugax.energy.factors.recognition import LATENT, unseen
from conjugax.errors import ModelError
from conjugax.inference.conjugate.sweep import estimates
from conjugax.models.autoencoders.lifted import Lifted
from conjugax.models.base import Values
from conjugax.models.init.arrays import kmeans
from conjugax.models.init.guesses import batch_statistics, filled_frames, numpy_rng, state_from_guess


def check_lifted(energy: Energy, codes: Dataset, name: str) -> None:
    """Refuses a model whose factors are not quadratic in each frame, since their expectations would be wrong."""
    lifted = [factor for factor in energy.factors if isinstance(factor, Lifted)]
    if lifted and not _agree(energy, lifted, unseen(next(iter(codes)), codes.schema.features)):
        raise ModelError(
            f"This {name} cannot be an SVAE's prior: given its other variables, its frames must be Gaussian and "
            "independent. For dynamics use an LDS or an SLDS, or give your own energy a block named 'latent'."
        )


def start_from_codes(energy: Energy, codes: Dataset, key: PRNGKeyArray) -> Values:
    """The global blocks that best explain the codes as the latent, with any states from k-means on them."""
    rng = numpy_rng(key)
    latents = filled_frames(codes)
    guesses = {
        name: kmeans(latents, block.num_states, rng)
        for name, block in energy.locals.items()
        if isinstance(block, AbstractStates)
    }
    batches = [unseen(batch, codes.schema.features) for batch in codes]
    state = state_from_guess(energy, codes, {**guesses, LATENT: latents}, batches=batches)
    return estimates(energy, state.beliefs)


@eqx.filter_jit
def _agree(energy: Energy, lifted: list[Lifted], batch: Batch) -> Bool[Array, ""]:
    """Whether each factor's expectation under a random point equals its value there."""
    x = jax.random.normal(jax.random.key(0), batch.values.shape, batch.dtype) * batch.mask[..., None]
    local = batch_statistics(energy, batch, {LATENT: x}, 0.0)
    beliefs = energy.points(energy.start()) | {name: Belief(part) for name, part in local.items()}

    def agrees(factor: Lifted) -> Array:
        expected, direct = factor.log_density(beliefs, batch), factor.at(beliefs, batch, x)
        return batch.total(abs(expected - direct)) <= 1e-4 * batch.total(1 + abs(direct))

    return jnp.all(jnp.stack(list(map(agrees, lifted))))
