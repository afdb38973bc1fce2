"""The starts of an LDS and an SLDS of counts or bits. Each has the Gaussian model search a stand-in for them.

For an LDS that is log(1 + y). It would not do for an SLDS, whose states would learn that the variance of a count
grows with its rate. So an SLDS searches what the counts say about the latent of a single LDS, whose noise is known.
"""

import dataclasses

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import subsample
from conjugax.energy.belief import Belief, Beliefs
from conjugax.energy.energy import Energy
from conjugax.energy.factors.counts import CountReadout
from conjugax.inference.conjugate.em import converge_em, run_em
from conjugax.inference.conjugate.sweep import State, Statistics, estimates, points
from conjugax.models.base import Values
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.init.guesses import (
    SAMPLE_FRAMES,
    by_piece,
    default_values,
    latent_dataset,
    numpy_rng,
    stack_frames,
    state_from_guess,
)
from conjugax.models.switching.start import sample_for_states
from conjugax.runtime import keys
from conjugax.runtime.compiling import jit

# Of a typical column's deviation. Without it, a Gaussian model gains more from a column's only count than from
# anything that the columns share.
_JITTER = 0.2

_LDS_SWEEPS = 20
_LEAST_PRECISION = 0.2  # of the mean over frames, so that a count where none was expected is no outlier
_NO_PRECISION = 1e-6  # stands in for that of a dimension which no column shows


def count_lds_start(
    energy: Energy, gaussian: AbstractEnergyModel, data: Dataset, key: PRNGKeyArray
) -> Values:
    """Starting values for an LDS of counts, given its energy and the same model of real values."""
    sample_key, start_key = keys.split(key)
    rng = numpy_rng(sample_key)
    sample = subsample(data, SAMPLE_FRAMES, rng)
    logs = np.log1p(stack_frames(sample), dtype=float)
    logs[:, np.isnan(logs).all(0)] = 0  # the sample may have missed a column
    deviation = np.sqrt(np.nanvar(logs, 0).mean()) or 1.0
    logs += _JITTER * deviation * rng.standard_normal(logs.shape)
    stand_in = latent_dataset(sample, by_piece(sample, logs), gaussian.needs)
    return _from_stand_in(energy, gaussian, sample, stand_in, start_key)


def count_slds_start(
    energy: Energy, gaussian: AbstractEnergyModel, lds: AbstractEnergyModel, data: Dataset, key: PRNGKeyArray
) -> Values:
    """Starting values for an SLDS of counts, given its energy, the same model of real values, and an LDS of counts."""
    sample_key, lds_key, start_key = keys.split(key, 3)
    sample = sample_for_states(data, gaussian.needs.num_labels, numpy_rng(sample_key))
    unlabelled = sample.without("labels")
    single = lds.energy(data.schema)
    first = State(points(single, lds.initialize(unlabelled, lds_key)))
    frames, noise = _readings(single, converge_em(single, first, unlabelled, _LDS_SWEEPS).state, unlabelled)
    stand_in = latent_dataset(sample, by_piece(sample, frames), gaussian.needs, noise=by_piece(sample, noise))
    return _from_stand_in(energy, gaussian, sample, stand_in, start_key)


def _readings(energy: Energy, state: State, sample: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """For each frame, a noisy reading of the latent that pulls on it as the counts do, and the variances of that.

    The readings are along the axes in which their errors are independent on average.
    """
    assert state.locals is not None
    parts = [_message(energy, state.beliefs, *pair) for pair in zip(sample, state.locals, strict=True)]
    mean, linear, quadratic = (
        np.concatenate(sample.unpad(map(np.asarray, padded))) for padded in zip(*parts, strict=True)
    )
    precision = -(quadratic + quadratic.mT)
    usual, axes = np.linalg.eigh(precision.mean(0))
    own = np.einsum("im,tij,jm->tm", axes, precision, axes, optimize=True)
    noise = 1 / np.maximum(own, _LEAST_PRECISION * usual + _NO_PRECISION)
    frames = mean @ axes + noise * ((linear - np.einsum("tij,tj->ti", precision, mean)) @ axes)
    blank = np.isnan(stack_frames(sample)).all(1, keepdims=True)
    return np.where(blank, np.nan, frames), noise


@jit
def _message(energy: Energy, shared: Beliefs, batch: Batch, found: Statistics) -> PyTree:
    """The latent's mean, and the message from the counts to its x and xx'."""
    (readout,) = (factor for factor in energy.factors if isinstance(factor, CountReadout))
    message = readout.message("latent", {**shared, "latent": Belief(found["latent"])}, batch.unweighted())
    return found["latent"].mean, message.mean, message.second


def _from_stand_in(
    energy: Energy, gaussian: AbstractEnergyModel, sample: Dataset, stand_in: Dataset, key: PRNGKeyArray
) -> Values:
    """The values that best explain the counts, given the local blocks that `gaussian` finds in the stand-in."""
    stand_in = dataclasses.replace(stand_in, plan=sample.plan)  # so that both fall into the same batches
    own = gaussian.energy(stand_in.schema)
    own = Energy({**own.globals, **energy.locals}, own.factors, own.guess)
    found = run_em(own, State(points(own, gaussian.initialize(stand_in, key))), stand_in, 1).state

    counts = stack_frames(sample)
    rates = (np.nansum(counts, 0) + 0.5) / (np.sum(~np.isnan(counts), 0) + 1)
    values = jax.device_get(default_values(energy))
    values["readout"] = np.column_stack([values["readout"][:, :-1], np.log(rates)])
    return estimates(
        energy, state_from_guess(energy, sample, {}, values=values, inferred=found.locals).beliefs
    )
