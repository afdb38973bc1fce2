"""Where training starts, and how fast each weight moves. The constants were chosen on validation data."""

import math
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import ArrayLike, PyTree

from conjugax.data.schema import Schema
from conjugax.inference.stochastic import Recipe
from conjugax.models.model import Values
from conjugax.models.sbn.network import Reading
from conjugax.models.sbn.weights import Structure, Wiring

Shapes = Mapping[str, tuple[int, ...]]

_PUBLISHED_DEVIATION = 1e-3
_WINDOW, _EPOCHS, _MOST_FRAMES = 32, 150, 16e6
_WORK = 1.8e12  # weights times frames: a minute or two on two cores

_WIDE = 50  # more standardised inputs than this move a unit too far when they all move together


def reading_of(structure: Structure, schema: Schema) -> Reading:
    center, scale = np.zeros(schema.features), np.ones(schema.features)
    if structure.starts and structure.observations != "real":
        center = schema.mean_count
        if structure.observations == "count":
            scale = np.sqrt(center * (1 + center))
    return Reading._make(map(np.asarray, (center, scale, 0.5 * structure.starts, schema.trials, schema.grey)))


def first_weights(
    structure: Structure, shapes: Shapes, schema: Schema, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    arrays = {
        name: rng.normal(each.default or 0.0, _deviation(structure, name, shapes[name]), shapes[name])
        for name, each in structure.parameters().items()
    }
    if structure.starts and structure.observations == "real":
        _start_from_the_last_frame(arrays, structure, schema)
    elif structure.starts:
        link = scipy.special.logit if structure.observations == "binary" else np.log
        arrays["emission.bias"] = link(schema.mean_count)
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


def _start_from_the_last_frame(arrays: dict[str, np.ndarray], structure: Structure, schema: Schema) -> None:
    """Makes each column a stationary autoregression, as smooth as the data."""
    persistence = (1 - np.minimum(schema.local_variance, 1)) * structure.lagged_frames
    innovation = np.log(1 - persistence**2) / 2
    if structure.lagged_frames:
        arrays["emission.own"][:, 0] = np.diag(persistence)
        arrays["log_scale.start"][:, 0] = -innovation
    arrays["log_scale.bias"] = innovation
    arrays["log_scale.lowest"], arrays["log_scale.highest"] = innovation - 4, np.ones(schema.features)


def relative_rates(structure: Structure, values: Values) -> PyTree:
    rates = _rates(structure, values["reading"])

    def rate(name: str, wiring: Wiring, part: str) -> ArrayLike:
        own, weights = rates.get(f"{name}.{part}", rates.get(name, 1.0)), getattr(values[name], part)
        if structure.observations == "binary" or getattr(wiring, part, None) != "features":
            return own
        return own * min(1.0, math.sqrt(_WIDE / math.prod(weights.shape[1:])))

    return dict.fromkeys(values, 1.0) | {
        name: values[name]._make(rate(name, wiring, part) for part in values[name]._fields)
        for name, wiring in structure.layers.items()
    }


def _rates(structure: Structure, reading: Reading) -> Mapping[str, ArrayLike]:
    if structure.observations == "real":  # a frame's next step is small beside its range
        return {"emission": 0.25, "log_scale": 0.05}
    if structure.observations == "count":
        return {"emission.given": 0.5, "emission.own": 0.04}
    # Saturating a bit takes large weights, and more so where few are on. Fast recurrent weights switch units off.
    boost = jnp.clip(8 / jnp.sqrt(reading.center.sum()), 1, 3) if structure.starts else 1.0
    emission = {"emission.given": 4 * boost, "emission.own": 2.0, "emission.bias": 3.0}
    recurrent = {f"recognition.{level}.own": 0.4 for level in range(structure.depth)}
    return emission | recurrent | {"recognition.0.given": boost**0.5, "recognition.0.below": boost**0.5}


def recipe(structure: Structure, weights: int, frames: int) -> Recipe:
    """A longer fit gets larger batches. Fewer frames, or a more flexible model, get more weight decay."""
    windows = min(_EPOCHS * frames, _WORK / weights, _MOST_FRAMES) / _WINDOW
    rows = min(max(8, round(windows / 5000)), 32)
    decay = 200 / frames * (4 if structure.within_frame or structure.rectified else 1)
    return Recipe(max(round(windows / rows), 600), rows, _WINDOW, 0.01, min(decay, 0.1))
