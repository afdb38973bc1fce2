"""Noise that is zero in some direction, as in a smooth trend or an autoregression in companion form.

The blocks are held by their precisions, so inside them such a direction gets a trace of noise. An LDS then infers its
latent with the true covariances, by `kalman`.
"""

import numpy as np

from conjugax.data.schema import Scaling, Schema
from conjugax.errors import ModelError
from conjugax.models.parameters import Params
from conjugax.models.state_space.coordinates import COVARIANCES, latent_scaling
from conjugax.runtime.messages import note

_LEAST_NOISE = 1e-8  # of the variance that the frames can just resolve. Less would be lost to rounding.
_LITTLE_NOISE = 1e-6  # likewise; with less, a Gaussian chain's likelihood loses too many digits
_SINGULAR = 1e-12  # the least eigenvalue of the correlations
_MOST_STEPS = 64  # in which a coordinate may come to be seen


def with_least_noise(params: Params) -> Params:
    """The params, with a trace of noise in every direction of the latent that has none."""
    if not any(_noiseless_rows(params[name]).any() for name in COVARIANCES):
        return params
    return {**params, **{name: _raised(params[name], _resolved(params)) for name in COVARIANCES}}


def with_least_readout_noise(params: Params) -> Params:
    """The same for the columns."""
    variances = params.get("readout_variances", np.ones(()))
    if variances.all():
        return params
    return {**params, "readout_variances": np.where(variances > 0, variances, _LEAST_NOISE * _unsure(params))}


def is_nearly_singular(params: Params) -> bool:
    """Whether the latent or some column of an LDS has next to no noise."""
    resolved = _resolved(params)
    in_latent = any(_has_little_noise(params[name], resolved) for name in COVARIANCES)
    return in_latent or bool(np.any(params["readout_variances"] < _LITTLE_NOISE * _unsure(params)))


def holds_little_noise(fixed: Params, size: int, schema: Schema) -> bool:
    """The same for held entries."""
    resolved = _held_resolved(latent_scaling(fixed, size, schema), schema)
    in_latent = any(_has_little_noise(fixed[name], resolved) for name in COVARIANCES if name in fixed)
    variances = fixed.get("readout_variances", np.inf)
    return in_latent or bool(np.any(variances < _LITTLE_NOISE * _steps(schema)))


def held_with_least_noise(fixed: Params, latent: Scaling, schema: Schema) -> Params:
    """Held entries with that trace of noise. EM cannot move a weight in a direction with none, so it is held too."""
    fixed = dict(fixed)
    for name, weights, others in (
        ("start_covariance", "start_mean", None),
        ("dynamics_covariance", "dynamics_weights", "dynamics"),
        ("readout_variances", "readout_weights", "readout"),
    ):
        if name not in fixed:
            continue
        noiseless = _noiseless_rows(fixed[name]) if name in COVARIANCES else fixed[name] == 0
        if not noiseless.any():
            continue
        if name in COVARIANCES:
            fixed[name] = _raised(fixed[name], _held_resolved(latent, schema))
        else:
            fixed[name] = np.where(noiseless, _LEAST_NOISE * _steps(schema), fixed[name])
        if others is None:
            _hold_rows(fixed, weights, noiseless, name, None)
            continue
        rows = noiseless[..., None]
        _hold_rows(fixed, weights, np.repeat(rows, len(latent.scale), -1), name, None)
        _hold_rows(fixed, f"{others}_input_weights", np.repeat(rows, schema.inputs, -1), name, 0.0)
        _hold_rows(fixed, f"{others}_biases", noiseless, name, 0.0)
    return fixed


def _hold_rows(
    fixed: dict[str, np.ndarray], name: str, rows: np.ndarray, cause: str, default: float | None
) -> None:
    entries = fixed.get(name, np.full(rows.shape, np.nan))
    if not (stuck := rows & np.isnan(entries)).any():
        return
    problem = f"{cause!r} leaves some direction with no noise, in which {name!r} cannot be learned"
    if default is None:
        raise ModelError(f"{problem}. Give those rows of {name!r} too.")
    note(f"{problem}. Those rows are held at zero; give them to choose other values.")
    fixed[name] = np.where(stuck, default, entries)


def _readouts(params: Params) -> np.ndarray:
    """C, CA, CA², and so on, as far as it takes to show every coordinate. Any states lie along the first axis too."""
    dynamics = params["dynamics_weights"]
    readouts = [params.get("readout_weights", np.eye(dynamics.shape[-1]))]
    for _ in range(min(dynamics.shape[-1] - 1, _MOST_STEPS)):
        readouts.append(readouts[-1] @ dynamics)
    return np.array(np.broadcast_arrays(*readouts, dynamics[..., :1, :])[:-1])


def _unsure(params: Params) -> np.ndarray:
    """Each column's variance some steps after the latent was known, or 1 if it has none."""
    readouts = _readouts(params)
    moved = np.sum(readouts @ params["dynamics_covariance"] * readouts, -1)
    variances = params.get("readout_variances", 1) + moved.reshape(-1, moved.shape[-1]).max(0)
    return np.where(variances > 0, variances, 1)


def _resolved(params: Params) -> np.ndarray:
    """The variance in each coordinate of the latent that the frames can just tell."""
    information = np.sum(_readouts(params) ** 2 / _unsure(params)[:, None], -2)
    information = information.reshape(-1, information.shape[-1]).max(0)
    return 1 / np.where(information > 0, information, 1)


def _held_resolved(latent: Scaling, schema: Schema) -> np.ndarray:
    return latent.scale**2 * schema.local_variance.min()


def _steps(schema: Schema) -> np.ndarray:
    """Each column's variance between neighbouring frames."""
    return schema.scaling.scale**2 * schema.local_variance


def _has_little_noise(covariance: np.ndarray, resolved: np.ndarray) -> bool:
    known = ~np.isnan(covariance).any(-1)
    scales = np.sqrt(np.maximum(resolved, np.diag(covariance))[known])
    sizes = np.linalg.eigvalsh(covariance[np.ix_(known, known)] / np.outer(scales, scales))
    return bool(np.any(sizes < _LITTLE_NOISE))


def _correlations(covariances: np.ndarray) -> np.ndarray:
    """Those of the known entries, with a coordinate that has any unknown one taken as independent."""
    unknown = np.isnan(covariances).any(-1)
    known = np.where(unknown[..., None] | unknown[..., None, :], np.eye(unknown.shape[-1]), covariances)
    deviations = np.sqrt(np.diagonal(known, axis1=-2, axis2=-1))
    deviations = np.where(deviations > 0, deviations, 1)
    return known / deviations[..., None] / deviations[..., None, :]


def _noiseless_rows(covariances: np.ndarray) -> np.ndarray:
    """The coordinates that have a part in a direction with no variance."""
    sizes, axes = np.linalg.eigh(_correlations(covariances))
    return np.any((sizes < _SINGULAR)[..., None, :] & (np.abs(axes) > _SINGULAR**0.5), -1)


def _raised(covariances: np.ndarray, resolved: np.ndarray) -> np.ndarray:
    variances = np.nan_to_num(np.diagonal(covariances, axis1=-2, axis2=-1))
    least = np.where(_noiseless_rows(covariances), _LEAST_NOISE * np.maximum(resolved, variances), 0)
    return covariances + least[..., None] * np.eye(len(resolved))
