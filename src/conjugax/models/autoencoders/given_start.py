"""A start for an SVAE from a linear model that the caller has fitted."""

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.models.autoencoders.linear_start import Readout, linear_networks, sample_of
from conjugax.models.autoencoders.priors import as_prior
from conjugax.models.autoencoders.svae import SVAE
from conjugax.models.init.guesses import numpy_rng
from conjugax.models.parameters import Params


def params_from_linear(model: SVAE, linear: Params, data: Dataset, key: PRNGKeyArray) -> Params:
    """The params with which an SVAE of real frames is its prior with a linear readout, and its networks give zero.

    Args:
        linear: The prior's params, with `readout_weights` and `readout_variances` as an LDS has them. The readout
            has no bias, and shows every latent.
    """
    schema = data.schema
    center, scale = schema.scaling
    sample = sample_of(data, "real", model.latent_dim, numpy_rng(key))
    weights = linear["readout_weights"].T / scale
    bias = -center / scale
    variances = linear["readout_variances"] / scale**2
    latents = (np.nan_to_num(sample.frames) - bias) @ np.linalg.pinv(weights)
    networks = linear_networks(
        *model.networks(schema, key), sample, Readout(weights, bias, variances, latents)
    )
    blocks = as_prior(model.prior, model.latent_dim).from_params(linear, schema.input_scaling)
    leaves, structure = jax.tree.flatten(model.assembled(blocks, networks, schema, key))
    return model.to_params(jax.tree.unflatten(structure, jax.device_get(data.agreed(leaves))), schema)
