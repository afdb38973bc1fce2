"""The start of a switching LDS: one set of dynamics finds the latent, and an AR-HMM on that finds the states."""

from collections.abc import Mapping

import equinox as eqx
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.prepare import Needs, for_training
from conjugax.data.windows import subsample
from conjugax.energy.energy import Energy
from conjugax.energy.states import AbstractStates
from conjugax.inference.method import estimates
from conjugax.models.emissions import Autoregressive
from conjugax.models.search import search_labels
from conjugax.models.starts import SAMPLE_FRAMES, numpy_rng, state_given
from conjugax.models.state_space.subspace import subspace_start


def switching_start(
    energy: Energy, single: Energy, num_states: int, data: Dataset, key: PRNGKeyArray
) -> Mapping[str, PyTree]:
    """Starting values for `energy`. `single` is that of an LDS with the same latent block and readout."""
    rng = numpy_rng(key)
    sample = subsample(data, max(SAMPLE_FRAMES, 300 * num_states), rng)
    linear = subspace_start(single, sample.without("labels"), rng)
    assert linear.locals is not None
    paths = sample.unpad(np.asarray(found["latent"].mean) for found in linear.locals)
    latents = _as_data(paths, sample, num_states)
    labels = search_labels(Autoregressive(1), num_states, latents, sample.num_frames / data.num_frames, rng)

    # The latent keeps the uncertainty of the one LDS, so each state starts with too much noise, never too little.
    padded = sample.pad([piece.astype(np.int32) for piece in labels], -1)
    found = [
        {**found, "states": _statistics(energy.locals["states"], labels, batch)}
        for found, labels, batch in zip(linear.locals, padded, sample, strict=True)
    ]
    shared = {name: value for name, value in estimates(single, linear.beliefs).items() if name != "dynamics"}
    return estimates(energy, state_given(energy, sample, found, _start(energy) | shared).beliefs)


def _as_data(paths: list[np.ndarray], sample: Dataset, num_states: int) -> Dataset:
    """The paths, less the frames that show nothing: there the smoother's mean would look like a noiseless state."""
    blank = [np.isnan(sample.frames(piece)).all(1, keepdims=True) for piece in sample.pieces]
    covariates = {
        name: [sample.frames(piece, name) for piece in sample.pieces]
        for name in sample.covariates.keys() & {"inputs", "labels"}
    }
    return for_training(
        Needs(standardize=True, accepts=("inputs",), num_labels=num_states),
        [np.where(unseen, np.nan, path) for path, unseen in zip(paths, blank, strict=True)],
        covariates,
        keep_outliers=True,
    )


_start = eqx.filter_jit(Energy.start)


@eqx.filter_jit
def _statistics(block: AbstractStates, labels: np.ndarray, batch: Batch) -> PyTree:
    return block.statistics(labels, batch)
