"""Where training starts, and how fast each weight moves. The constants were chosen on validation data."""

import math
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import ArrayLike, PyTree

from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import subsample
from conjugax.data.schema import Schema
from conjugax.inference.gradient.stochastic import Recipe
from conjugax.models.base import Values
from conjugax.models.sbn.network import DataConstants, Structure, Wiring

Shapes = Mapping[str, tuple[int, ...]]

_PUBLISHED_DEVIATION = 1e-3
_REGRESSION_CELLS = 2**23
_RIDGE = 4.0
_LEAST_VARIANCE = 1e-8
_WINDOW = 32
_EPOCHS = 150
_WORK = 1.8e12  # weights times frames: a minute or two on two cores
_FRAMES = 0.75e6, 16e6  # but millions of weights stay undertrained on fewer frames than the first
_WIDE = 50  # more standardised inputs than this move a unit too far when they all move together


def data_constants(structure: Structure, schema: Schema) -> DataConstants:
    center = np.zeros(schema.features)
    scale = np.ones(schema.features)
    if structure.starts and structure.observations != "real":
        center = schema.mean_count
        if structure.observations == "count":
            scale = np.sqrt(center * (1 + center))
    innovation = np.sqrt(1 - _persistence(structure, schema) ** 2).mean()
    rest = 0.5 if structure.starts else 0.0, schema.trials, schema.grey, innovation
    return DataConstants._make(map(np.asarray, (center, scale, *rest)))


def first_weights(
    structure: Structure, shapes: Shapes, data: Dataset, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    arrays = {
        name: rng.normal(each.default or 0.0, _deviation(structure, name, shapes[name]), shapes[name])
        for name, each in structure.parameters().items()
    }
    if structure.starts and structure.observations == "real":
        _start_as_regression(arrays, structure, data)
    elif structure.starts:
        link = scipy.special.logit if structure.observations == "binary" else np.log
        arrays["emission.bias"] = link(data.schema.mean_count)
    return arrays


def _deviation(structure: Structure, name: str, shape: tuple[int, ...]) -> float:
    if len(shape) == 1 or name.endswith(".start"):
        return 0.0
    if not structure.starts:
        return _PUBLISHED_DEVIATION
    if name == "emission.own" or name.startswith("log_scale"):
        return 0.0
    gain = 0.1 if name == "emission.given" and structure.observations != "binary" else 1.0
    return gain / math.sqrt(max(math.prod(shape[1:]), 16))


def _persistence(structure: Structure, schema: Schema) -> np.ndarray:
    """The weight on its last value that makes a stationary column as smooth as the data."""
    return np.where(structure.lagged_frames, 1 - np.minimum(schema.local_variance, 1), 0)


def _start_as_regression(arrays: dict[str, np.ndarray], structure: Structure, data: Dataset) -> None:
    """Gradients are slow to find the weights on past frames, which are strongly correlated."""
    persistence = _persistence(structure, data.schema)
    variance = 1 - persistence**2
    if structure.lagged_frames:
        weights = arrays["emission.own"]
        weights[:, 0] = np.diag(persistence)
        pasts, frames = _complete_steps(data, weights.shape[1])
        if len(frames) > 2 * pasts.shape[1]:
            change, variance = _robust_ridge(pasts, frames - pasts @ weights.reshape(len(weights), -1).T)
            weights += change.reshape(weights.shape)
        arrays["log_scale.start"][:, 0] = -np.log(variance) / 2
    arrays["log_scale.bias"] = np.log(variance) / 2
    arrays["log_scale.lowest"] = np.log(variance) / 2 - 4
    arrays["log_scale.highest"] = np.ones(len(variance))


def _complete_steps(data: Dataset, lags: int) -> tuple[np.ndarray, np.ndarray]:
    """The past, latest first, and the frame, of a sample of the steps that lack no cell."""
    width = data.schema.features
    rows = []
    for batch in subsample(data, _REGRESSION_CELLS // (width * lags), np.random.default_rng(0)):
        frames = np.where(batch.observed, batch.values, np.nan).astype(float)
        padded = np.pad(frames, [(0, 0), (lags, 0), (0, 0)], constant_values=np.nan)
        steps = np.concatenate([padded[:, lags - k :][:, : frames.shape[1]] for k in range(lags + 1)], -1)
        rows.append(steps[np.isfinite(steps).all(-1)])
    return np.vstack(rows)[:, width:], np.vstack(rows)[:, :width]


def _robust_ridge(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights and residual variances under Student-t noise, so that jumps between takes count for little."""
    residuals = targets
    size = inputs.shape[1]
    variance = np.mean(targets**2, 0) + _LEAST_VARIANCE
    for _ in range(4):
        scales = 5 / (4 + np.mean(residuals**2 / variance, 1, keepdims=True))
        gram = inputs.T @ (scales * inputs) + _RIDGE * size**2 * variance.mean() * np.eye(size)
        weights = np.linalg.solve(gram, inputs.T @ (scales * targets))
        residuals = targets - inputs @ weights
        variance = np.sum(scales * residuals**2, 0) / (len(targets) - size) + _LEAST_VARIANCE
    return weights.T, variance


def relative_rates(structure: Structure, values: Values) -> PyTree:
    rates = _rates(structure, values["constants"])

    def rate(name: str, wiring: Wiring, part: str) -> ArrayLike:
        own = rates.get(f"{name}.{part}", rates.get(name, 1.0))
        weights = getattr(values[name], part)
        if structure.observations == "binary" or getattr(wiring, part, None) != "features":
            return own
        return own * min(1.0, math.sqrt(_WIDE / math.prod(weights.shape[1:])))

    return dict.fromkeys(values, 1.0) | {
        name: values[name]._make(rate(name, wiring, part) for part in values[name]._fields)
        for name, wiring in structure.layers.items()
    }


def _rates(structure: Structure, constants: DataConstants) -> Mapping[str, ArrayLike]:
    if structure.observations == "real":  # the units must pick out steps that are small beside the frames
        step = constants.innovation
        recurrent = 0.3 if structure.lagged_frames else 1.0
        rates = {
            "emission": step / 2,
            "emission.own": step / 4,
            "log_scale": step / 10,
            "log_scale.bias": 1.0,
        }
        rates |= dict.fromkeys(("prior.0.own", "recognition.0.own"), recurrent)
        return rates | dict.fromkeys(("recognition.0.given", "recognition.0.below"), jnp.minimum(1 / step, 5))
    if structure.observations == "count":
        return {"emission.given": 0.5, "emission.own": 0.04}
    # Saturating a bit takes large weights, and more so where few are on. Fast recurrent weights switch units off.
    boost = jnp.clip(8 / jnp.sqrt(constants.center.sum()), 1, 3) if structure.starts else 1.0
    emission = {"emission.given": 4 * boost, "emission.own": 2.0, "emission.bias": 3.0}
    slow = {f"recognition.{level}.own": 0.4 for level in range(structure.depth)}
    return emission | slow | {"recognition.0.given": boost**0.5, "recognition.0.below": boost**0.5}


def recipe(structure: Structure, weights: int, frames: int) -> Recipe:
    """A longer fit gets larger batches. Fewer frames, or a more flexible model, get more weight decay."""
    windows = min(_EPOCHS * frames, float(np.clip(_WORK / weights, *_FRAMES))) / _WINDOW
    rows = min(max(8, round(windows / 5000)), 32)
    fewest = 2000 if weights < 1e6 else 600
    if structure.observations == "real" and not structure.lagged_frames:
        fewest *= 4  # There is no regression to start from, so the bits must learn all of the dynamics.
    decay = 200 / frames * (4 if structure.within_frame or structure.rectified else 1)
    return Recipe(max(round(windows / rows), fewest), rows, _WINDOW, 0.01, min(decay, 0.1))
