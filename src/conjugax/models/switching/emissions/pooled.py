"""What a density's fit learns from examples of the frames: rough params, their rounding, and features to cluster.

Nothing tells us the units of a user's params. So each tries some summaries of its column, and keeps the likeliest.
"""

import functools
import math
import warnings
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from conjugax.data.schema import Needs, Schema, Support
from conjugax.errors import ModelError
from conjugax.models.parameters import Parameter
from conjugax.models.switching.coordinates import Layout, declared
from conjugax.models.switching.emissions.cells import Part
from conjugax.runtime.compiling import jit

_ROUNDS = 2
_FEWEST_GAPS = 4  # between a column's values, from which to tell that they lie on a grid
_PROBABILITIES = np.array([1e-5, 0.003, 0.03, 0.1, 0.3, 0.5, 0.8, 0.99])


def pooled_start(part: Part, layout: Layout, schema: Schema) -> Float[np.ndarray, "rows P"]:
    """Coordinates that roughly fit all the frames as one state. Only a fit has examples, and only it needs them."""
    sizes = [math.prod(shape) for *_, shape in layout]
    best = np.zeros((part.num_rows(schema), sum(sizes)))
    if schema.examples is None:
        return best
    frames = schema.examples
    inputs = np.broadcast_to(schema.input_scaling.center, (len(frames), schema.inputs))
    tries = []
    together = np.tile(best, (len(_PROBABILITIES), 1, 1))
    for parameter, stop, size in zip(declared(part.density).values(), np.cumsum(sizes), sizes, strict=True):
        if _is_searched(parameter):
            place = slice(stop - size, stop)
            options = _options_of(part, parameter, frames)
            tries.append((place, options))
            if parameter.domain not in ("probability", "angle"):
                together[..., place] = options

    # Params that share a unit cannot reach it one at a time, so first they all move together.
    for place, options in [(slice(None), together), *tries * _ROUNDS]:
        candidates = np.tile(best, (len(options), 1, 1))
        candidates[..., place] = options
        scores = np.asarray(_scores(part, layout, candidates, frames, inputs))
        best = candidates[scores.argmax(0), np.arange(len(best))]
    if not np.isfinite(scores.max(0)).all():
        raise ModelError(
            f"{type(part.density).__name__}.log_density is not finite on these data, for any params that were "
            "tried. Check its `support` and the domains of its `params`."
        )
    return best


def _is_searched(parameter: Parameter) -> bool:
    """The others start at coordinates of zero: even chances, no effect of the inputs, or an identity matrix."""
    if parameter.domain == "covariance":
        return parameter.axes == ("features", "features")
    return parameter.domain != "simplex" and "inputs" not in parameter.axes


def _options_of(part: Part, parameter: Parameter, frames: np.ndarray) -> Float[np.ndarray, "8 rows #size"]:
    options = part.cells(_options(parameter.domain, frames))
    if not part.density.joint:
        return options[..., None]
    if parameter.axes == ("features",):
        return options
    if parameter.domain == "covariance":
        return (options[..., None] * np.eye(frames.shape[1])).reshape(len(options), 1, -1)
    return options.mean(-1, keepdims=True)


def _options(domain: str, frames: np.ndarray) -> Float[np.ndarray, "8 D"]:
    """Coordinates that a param of this domain may well have, for each column. Those in one place suit each other."""
    ones = np.ones(frames.shape[1])
    if domain == "probability":
        return np.log(_PROBABILITIES / (1 - _PROBABILITIES))[:, None] * ones
    if domain == "angle":
        return np.linspace(-np.pi, np.pi, 8, endpoint=False)[:, None] * ones
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # what is not finite is replaced
        mean = np.nanmean(frames, 0)
        deviation = np.nanstd(frames, 0)
        if domain == "real":
            median = np.nanmedian(frames, 0)
            options = np.array(
                [np.log(mean), mean, median, mean, 0 * ones, -np.log(mean), np.log(deviation), mean]
            )
        else:
            options = np.log(
                [ones, deviation, mean, deviation**2, 5 * ones, 1 / mean, 1 / deviation, deviation**-2]
            )
    return np.where(np.isfinite(options), options, 0)


@jit
def _scores(
    part: Part, layout: Layout, candidates: Array, frames: Array, inputs: Array
) -> Float[Array, "8 rows"]:
    log_density = functools.partial(part.log_density, layout)
    totals = part.over_rows(log_density, candidates, frames, ~jnp.isnan(frames), inputs).sum(0)
    return jnp.where(jnp.isfinite(totals), totals, -jnp.inf)


def ceilings(supports: Sequence[Support], schema: Schema) -> Float[np.ndarray, " D"] | None:
    """For each column that has been rounded, the log density at which one of its values would be certain.

    A state could otherwise shrink onto a value that repeats, and gain without limit.
    """
    if schema.examples is None:
        return None
    found = np.full(schema.features, np.inf)
    for column in np.flatnonzero(np.broadcast_to(Needs(tuple(supports)).continuous, schema.features)):
        cells = schema.examples[:, column]
        gaps = np.diff(np.unique(cells[~np.isnan(cells)]))
        if len(gaps) >= _FEWEST_GAPS:
            steps = gaps / gaps.min()
            if np.mean(np.abs(steps - steps.round()) < 0.01) > 0.9:
                found[column] = -np.log(gaps.min())
    return found if np.isfinite(found).any() else None


def embedded(frames: np.ndarray, supports: Sequence[Support], schema: Schema) -> np.ndarray:
    """Complete frames as vectors in which every column has about the same say."""
    examples = frames if schema.examples is None else schema.examples
    features = []
    for support, cells, usual in zip(np.resize(supports, schema.features), frames.T, examples.T, strict=True):
        usual = usual[~np.isnan(usual)]
        if support == "angle":
            features += [np.cos(cells), np.sin(cells)]
        elif support == "category":
            features += [cells == code for code in np.unique(usual)]
        else:
            both = np.concatenate([cells, usual])
            if support in ("positive", "non-negative") and usual.any():
                both = np.log(both + np.quantile(usual[usual > 0], 0.1))
            elif support == "count":
                both = np.sqrt(both)
            usual = both[len(cells) :] if len(usual) else both
            features.append((both[: len(cells)] - usual.mean()) / (usual.std() or 1))
    return np.column_stack(features).astype(float)
