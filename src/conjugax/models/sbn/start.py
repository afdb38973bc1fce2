"""Where training starts, and how fast each weight moves. The constants were chosen on validation data."""

import math
from collections.abc import Mapping

import numpy as np
import scipy.special
from jaxtyping import PyTree

from conjugax.data.schema import Schema
from conjugax.inference.stochastic import Recipe
from conjugax.models.model import Values
from conjugax.models.sbn.network import Reading
from conjugax.models.sbn.weights import Structure, Wiring

Shapes = Mapping[str, tuple[int, ...]]

_PUBLISHED_DEVIATION = 1e-3
_ROWS, _WINDOW, _EPOCHS = 8, 32, 150
_FEWEST_UPDATES, _MOST_UPDATES = 600, 20_000
_WORK = 8e9  # weights times updates: a minute or two on two cores

# Saturating a bit takes large weights, while a real frame's next step is small beside its range.
_RATES = {
    "binary": {"emission.given": 6.0, "emission.own": 2.0},
    "real": {"emission.given": 0.25, "emission.own": 0.25, "emission.bias": 0.25, "log_scale": 0.05},
    "count": {"emission.given": 0.5, "emission.own": 0.04},
}
_WIDE = 50  # more standardised inputs than this move a unit too far when they all move together


def reading_of(structure: Structure, schema: Schema) -> Reading:
    center, scale = np.zeros(schema.features), np.ones(schema.features)
    if structure.starts and structure.observations != "real":
        center = schema.mean_count
        if structure.observations == "count":
            scale = np.sqrt(center * (1 + center))
    return Reading(
        center, scale, np.array(0.5 * structure.starts), np.array(schema.trials), np.array(schema.grey)
    )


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
    rates = _RATES[structure.observations]

    def rate(name: str, wiring: Wiring, part: str) -> float:
        own, weights = rates.get(f"{name}.{part}", rates.get(name, 1.0)), getattr(values[name], part)
        if structure.observations == "binary" or getattr(wiring, part, None) != "features":
            return own
        return own * min(1.0, math.sqrt(_WIDE / math.prod(weights.shape[1:])))

    return dict.fromkeys(values, 1.0) | {
        name: values[name]._make(rate(name, wiring, part) for part in values[name]._fields)
        for name, wiring in structure.layers.items()
    }


def recipe(structure: Structure, weights: int, frames: int) -> Recipe:
    """Fewer frames, or a more flexible model, get more weight decay."""
    updates = min(_EPOCHS * frames / (_ROWS * _WINDOW), _WORK / weights, _MOST_UPDATES)
    decay = float(
        np.clip(200 / frames * (4 if structure.within_frame or structure.rectified else 1), 0.01, 0.1)
    )
    return Recipe(max(round(updates), _FEWEST_UPDATES), _ROWS, _WINDOW, 0.01, decay)
