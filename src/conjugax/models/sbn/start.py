"""Where training starts, and how fast each weight moves."""

import math
from collections.abc import Mapping

import numpy as np
import scipy.special
from jaxtyping import PyTree

from conjugax.data.dataset import Dataset
from conjugax.data.schema import Schema
from conjugax.inference.stochastic import Recipe
from conjugax.models.model import Values
from conjugax.models.sbn.network import Reading
from conjugax.models.sbn.weights import Structure

X = {}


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
    structure: Structure, sizes: Mapping[str, int], data: Dataset, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    shapes = {name: [sizes[axis] for axis in each.axes] for name, each in structure.parameters().items()}
    arrays = {
        name: np.full(shapes[name], each.default or 0.0) for name, each in structure.parameters().items()
    }
    for name in arrays:
        if name.endswith(("given", "own", "below", "ward")):
            scale = (
                1e-3
                if not structure.starts
                else X.get("init", 1.0) / math.sqrt(max(math.prod(shapes[name][1:]), 16))
            )
            if structure.starts and (name == "emission.own" or name.startswith("log_scale")):
                scale = 0
            if structure.starts and name == "emission.given" and structure.observations != "binary":
                scale *= X.get("given", 0.1)
            if structure.starts and name.endswith("own"):
                scale *= X.get("own", 1.0)
            arrays[name] = rng.normal(0, scale, shapes[name])
    if not structure.starts:
        return arrays
    mean = data.schema.mean_count
    if structure.observations == "binary":
        arrays["emission.bias"] = scipy.special.logit(mean)
    elif structure.observations == "count":
        arrays["emission.bias"] = np.log(mean)
    else:
        persistence = np.zeros(len(mean))
        if structure.lagged_frames:
            persistence = 1 - np.minimum(data.schema.local_variance, 1)
            arrays["emission.own"][:, 0] = np.diag(persistence)
        innovation = np.log(1 - persistence**2) / 2
        arrays["log_scale.bias"] = innovation
        if structure.lagged_frames:
            arrays["log_scale.start"][:, 0] = -innovation
        arrays["log_scale.lowest"], arrays["log_scale.highest"] = (
            innovation + X.get("low", -4),
            np.ones(len(mean)),
        )
    return arrays


def relative_rates(structure: Structure, values: Values) -> PyTree:
    def rate(name: str, part: str) -> float:
        r = 1.0
        for k, v in X.get("rates", {}).items():
            if k in f"{name}.{part}":
                r *= v
        return r

    return {
        name: value._make(rate(name, part) for part in value._fields)
        if name in structure.layers
        else rate(name, "")
        for name, value in values.items()
    }


def recipe(structure: Structure, sizes: Mapping[str, int], data: Dataset) -> Recipe:
    return Recipe(2000, 8, 32, 0.005, 0.01)
