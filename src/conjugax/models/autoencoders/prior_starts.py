"""What a user's own energy needs before it can be an SVAE's prior: a check, or a start."""

from collections.abc import Mapping

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.energy.belief import Belief
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.blocks.states import AbstractStates
from conjugax.energy.energy import Energy
from conjugax.energy.factors.recognition import LATENT, unseen
from conjugax.errors import ModelError
from conjugax.inference.method import estimates
from conjugax.models.autoencoders.lifted import Lifted
from conjugax.models.base import Values
from conjugax.models.init.kmeans import kmeans
from conjugax.models.init.starts import filled_forward, numpy_rng, state_given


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
    paths, rng = [filled_forward(codes.frames(piece)) for piece in codes.pieces], numpy_rng(key)
    edges = np.cumsum(list(map(len, paths)))[:-1]
    known = {
        name: codes.pad(np.split(kmeans(np.concatenate(paths), block.num_states, rng), edges), -1)
        for name, block in energy.locals.items()
        if isinstance(block, AbstractStates)
    }
    known[LATENT], batches = codes.pad(paths), [unseen(batch, codes.schema.features) for batch in codes]
    found = [
        _statistics(energy, batch, {name: jnp.asarray(arrays[index]) for name, arrays in known.items()})
        for index, batch in enumerate(batches)
    ]
    return estimates(energy, state_given(energy, batches, found).beliefs)


@eqx.filter_jit
def _agree(energy: Energy, lifted: list[Lifted], batch: Batch) -> Bool[Array, ""]:
    """Whether each factor's expectation under a random point equals its value there."""
    x = jax.random.normal(jax.random.key(0), batch.values.shape, batch.dtype) * batch.mask[..., None]
    local = _statistics(energy, batch, {LATENT: x})
    beliefs = energy.points(energy.start()) | {name: Belief(part) for name, part in local.items()}

    def agrees(factor: Lifted) -> Array:
        expected, direct = factor.log_density(beliefs, batch), factor.at(beliefs, batch, x)
        return batch.total(abs(expected - direct)) <= 1e-4 * batch.total(1 + abs(direct))

    return jnp.all(jnp.stack(list(map(agrees, lifted))))


@eqx.filter_jit
def _statistics(energy: Energy, batch: Batch, known: Mapping[str, Array]) -> dict[str, PyTree]:
    found = {name: block.start(batch) for name, block in energy.locals.items()}
    for name, value in known.items():
        block = energy.locals[name]
        if isinstance(block, AbstractStates | LatentChain):
            found[name] = block.statistics(value, batch)
        else:
            value = value.astype(batch.dtype)
            found[name] = value, value[..., :, None] * value[..., None, :]
    return found
