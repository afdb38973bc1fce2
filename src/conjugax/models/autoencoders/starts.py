"""Where a structured autoencoder starts. Each start gives the frames codes, and the prior is fitted to those."""

import numpy as np
from jaxtyping import PRNGKeyArray

from conjugax.models.autoencoders.curved_start import curved_networks
from conjugax.models.autoencoders.decoder import LIKELIHOODS, Decoder
from conjugax.models.autoencoders.encoder import FrameEncoder
from conjugax.models.autoencoders.linear_start import (
    Networks,
    Readout,
    Sample,
    factor_readout,
    linear_networks,
    principal_codes,
    regressed_readout,
)
from conjugax.models.autoencoders.neighbours import propose_clusters
from conjugax.models.autoencoders.priors import AbstractPrior, Dynamic
from conjugax.models.autoencoders.unrolling import unrolled
from conjugax.models.base import Values
from conjugax.models.init.guesses import numpy_rng

Blank = tuple[FrameEncoder, Decoder]


def linear(prior: AbstractPrior, blank: Blank, sample: Sample, key: PRNGKeyArray) -> tuple[Values, Networks]:
    """The prior's global blocks and the networks, which together are the prior with a linear readout.

    An LDS or an SLDS has such a readout, and is fitted as it is. Any other prior is fitted to the frames' factors or,
    for pictures, counts and bits, to their principal components.
    """
    rng = numpy_rng(key)
    vectors = not sample.data.schema.image
    if vectors and isinstance(prior, Dynamic):
        blocks, readout = prior.fit_to_frames(sample.data, sample.observations, key)
    elif vectors and sample.observations == "real":
        factors = factor_readout(sample, prior.size, rng)
        blocks, (weights, bias, _, latents) = prior.fit(sample.data, factors.latents, key)
        readout = Readout(
            weights @ factors.weights, bias @ factors.weights + factors.bias, factors.variances, latents
        )
    else:
        blocks, components = prior.fit(sample.data, principal_codes(sample, prior.size, rng), key)
        readout = regressed_readout(sample, components.latents)
    return blocks, linear_networks(*blank, sample, readout)


def curved(
    prior: AbstractPrior, blank: Blank, sample: Sample, updates: int, key: PRNGKeyArray
) -> tuple[Values, Networks] | None:
    """The same for codes that follow a curved shape in the frames, if they have one."""
    rng = numpy_rng(key)
    states = prior.model.needs.num_labels
    clusters = None
    if sample.data.independent and states > 1 and "labels" not in sample.data.covariates:
        frames = np.ma.masked_invalid(LIKELIHOODS[sample.observations].stabilize(sample.frames[sample.seen]))
        clusters = propose_clusters((frames - frames.mean(0)).filled(0), prior.size, states, rng)
    if clusters is not None:
        codes = _of_all_frames(sample, clusters.codes, np.nan)
        labels = _of_all_frames(sample, clusters.labels, -1)
    elif (places := unrolled(sample.scores[sample.seen], prior.size, rng)) is not None:
        codes = _of_all_frames(sample, places / places.std(0), np.nan)
        labels = None
    else:
        return None
    blocks, readout = prior.fit(sample.data, codes, key, labels)
    return blocks, curved_networks(*blank, sample, codes, readout, updates, key)


def _of_all_frames(sample: Sample, rows: np.ndarray, fill: float) -> np.ndarray:
    """From a row for each frame that was seen to one for every frame."""
    filled = np.full((len(sample.frames), *rows.shape[1:]), fill)
    filled[sample.seen] = rows
    return filled
