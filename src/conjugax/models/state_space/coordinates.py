"""The coordinates of a latent whose params are given in part.

Left alone, a latent has about zero mean and unit variance, and the priors say so. Given entries may put it in any
other coordinates, such as those of the data. The priors and the start then have to follow it there.
"""

import jax.numpy as jnp
import numpy as np
import scipy

from conjugax.data.schema import Scaling, Schema
from conjugax.energy.blocks.parameters import AbstractGlobal, Global
from conjugax.energy.energy import Energy
from conjugax.families import MNIW, Gaussian
from conjugax.models.parameters import Params

COVARIANCES = "start_covariance", "dynamics_covariance"

# Once the priors need not choose the coordinates, they are worth this many frames, and this share of their scatter.
_PRIOR_FRAMES = 0.003
_PRIOR_SHARE = 1e-3
_START_WIDTH = 5  # in variances of the latent, so that the start of a single sequence is nearly diffuse
_TURNS = 3  # of the latent, from which the search for the given coordinates sets out
_RIDGE = 1e-4


def involves_latent(given: Params) -> bool:
    return any(name.startswith(("start_", "dynamics_", "readout_weights")) for name in given)


def latent_scaling(given: Params, size: int, schema: Schema) -> Scaling:
    """The rough mean and spread of each coordinate, as far as the given entries imply them."""
    unknown = np.full((schema.features, size), np.nan)
    readout = given.get("readout_weights", unknown)
    seen = np.abs(np.nan_to_num(readout) / schema.scaling.scale[:, None]).max(0)
    # A coordinate that is not read out is as large as its effect on those that are, or else as theirs on it.
    dynamics = np.abs(np.nan_to_num(given.get("dynamics_weights", np.zeros((size, size)))))
    dynamics = dynamics.reshape(-1, size, size).max(0)
    for _ in range(size):
        seen = np.where(seen > 0, seen, (seen[:, None] * dynamics).max(0))
    for _ in range(size):
        driven = (dynamics / np.where(seen > 0, seen, np.inf)).max(1)
        seen = np.where(seen > 0, seen, 1 / np.where(driven > 0, driven, np.inf))
    noise = _variances(given.get("dynamics_covariance", np.zeros((size, size))))
    roaming = np.sqrt(noise / np.median(schema.local_variance))
    scale = np.where(seen > 0, 1 / np.where(seen > 0, seen, 1), np.where(noise > 0, roaming, 1))

    offsets = (schema.scaling.center - given.get("readout_biases", unknown[:, 0])) / schema.scaling.scale
    weights = np.where(np.isnan(readout), 1, readout * scale / schema.scaling.scale[:, None])
    known = ~np.isnan(offsets)
    return Scaling(scale * np.linalg.lstsq(weights[known], offsets[known])[0], scale)


def _variances(covariances: np.ndarray) -> np.ndarray:
    """The largest of each coordinate's known variances, or zero."""
    variances = np.nan_to_num(np.diagonal(covariances, axis1=-2, axis2=-1))
    return variances.reshape(-1, variances.shape[-1]).max(0)


def priors_in(energy: Energy, latent: Scaling, given: Params) -> dict[str, AbstractGlobal]:
    """The blocks that involve the latent, with their priors moved to these coordinates and made weaker."""
    start, dynamics, readout = (energy.globals[name] for name in ("start", "dynamics", "readout"))
    assert isinstance(start, Global) and isinstance(dynamics, Global)
    size = len(latent.scale)
    regressors = np.eye(dynamics.prior.natural[0].shape[-1])  # from the usual ones to these
    regressors[:size, :size] = np.diag(latent.scale)
    regressors[:size, -1] = latent.center

    # A prior on a covariance is proper from one frame less than its largest group of free columns.
    group = np.isnan(given.get("dynamics_covariance", np.full((size, size), np.nan))).sum(-1).max()
    dof = None if "states" in energy.locals else max(group - 1, 0) + _PRIOR_FRAMES  # a state may be empty
    blocks: dict[str, AbstractGlobal] = {
        "start": _regression_in(start, latent, np.ones((1, 1)), _PRIOR_SHARE, _START_WIDTH, None),
        "dynamics": _regression_in(dynamics, latent, regressors, _PRIOR_SHARE, _PRIOR_SHARE, dof),
    }
    if isinstance(readout, Global):
        linear, quadratic = map(np.asarray, readout.prior.natural)
        blocks["readout"] = Global(Gaussian((linear @ regressors.T, regressors @ quadratic @ regressors.T)))
    return blocks


def _regression_in(
    block: Global,
    output: Scaling,
    regressors: np.ndarray,
    weights_worth: float,
    noise_worth: float,
    dof: float | None,
) -> Global:
    """The MNIW block for these units of the output and this map of the regressors, with less weight on its prior."""
    gram, cross, squares, count = map(np.asarray, block.prior.natural)
    extra = sum(cross.shape[-2:]) + 1
    mean = cross @ np.linalg.inv(gram)
    scatter = (squares - mean @ cross.mT) * np.outer(output.scale, output.scale)
    precision = np.linalg.inv(scatter) * (count - extra)[..., None, None]
    mean = output.scale[:, None] * mean
    mean[..., -1] += output.center
    mean = mean @ np.linalg.inv(regressors)
    gram = weights_worth * regressors @ gram @ regressors.T
    count = count if dof is None else np.full_like(count, dof + extra)
    prior = MNIW((gram, mean @ gram, noise_worth * scatter + mean @ gram @ mean.mT, jnp.asarray(count)))
    return Global(prior, (mean, precision))


def in_coordinates(params: Params, change: np.ndarray) -> Params:
    """The same model for the latent z, where x = change (z, 1)."""
    back = change[:, :-1]
    origin = change[:, -1]
    forward = np.linalg.pinv(back)
    moved = dict(params)
    for name in ("readout", "dynamics", "switch"):
        if f"{name}_weights" in params:
            moved[f"{name}_biases"] = params[f"{name}_biases"] + params[f"{name}_weights"] @ origin
            moved[f"{name}_weights"] = params[f"{name}_weights"] @ back
    for name in ("dynamics_biases", "start_mean"):
        moved[name] = (moved[name] - origin) @ forward.T
    for name in ("dynamics_weights", "dynamics_input_weights"):
        moved[name] = forward @ moved[name]
    return moved | {name: forward @ params[name] @ forward.T for name in COVARIANCES}


def in_closest_coordinates(params: Params, given: Params, latent: Scaling, schema: Schema) -> Params:
    """The same model, in the coordinates in which it comes closest to the given entries."""
    scale = latent.scale
    size = len(scale)
    noise = _variances(given.get("dynamics_covariance", np.zeros((size, size))))
    noise = np.sqrt(np.where(noise > 0, noise, scale**2 * np.median(schema.local_variance)))
    units = {
        "readout_weights": schema.scaling.scale[:, None] / scale,
        "readout_biases": schema.scaling.scale,
        "dynamics_weights": scale[:, None] / scale,
        "dynamics_biases": scale,
        # The noise is the least well known, so it decides only what nothing else does.
        "dynamics_covariance": 10 * np.outer(noise, noise),
    }

    def moved(turn: np.ndarray) -> Params:
        turn = turn.reshape(size, -1)
        back = turn[:, :-1] / scale
        return in_coordinates(params, np.column_stack([back, turn[:, -1] - back @ latent.center]))

    def residuals(turn: np.ndarray, first: np.ndarray) -> np.ndarray:
        found = moved(turn)
        misses = [
            np.nan_to_num((found[name] - given[name]) / units[name]).ravel()
            for name in units
            if name in given
        ]
        return np.concatenate([*misses, _RIDGE * (turn - first)])

    rng = np.random.default_rng(0)
    turns = [np.eye(size), *(np.linalg.qr(rng.standard_normal((size, size))).Q for _ in range(_TURNS - 1))]
    firsts = [np.pad(turn, ((0, 0), (0, 1))).ravel() for turn in turns]
    results = [scipy.optimize.least_squares(residuals, first, args=(first,), max_nfev=50) for first in firsts]
    return moved(min(results, key=lambda result: result.cost).x)
