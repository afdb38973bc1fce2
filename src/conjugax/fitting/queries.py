"""Putting a query to each batch of a data set, in standardised units, and checking the answers."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from conjugax.data.dataset import Dataset
from conjugax.energy.blocks.long_chains import Wanted
from conjugax.errors import DataError, FitError, ModelError
from conjugax.fitting.results import Forecast, LogLikelihood
from conjugax.models.base import AbstractModel, Answers, Request, Values
from conjugax.runtime import keys
from conjugax.runtime.compiling import jit
from conjugax.runtime.settings import check_count, check_seed

_MOST_SAMPLES = 100_000
_DRAWS_AT_ONCE = 50
# What a piece of a long sequence must know of the later ones, if not their moments. Some queries must know nothing.
_FROM_LATER_PIECES: dict[str, Wanted | None] = {"states": "mode", "filter": None, "predict": None}


def key_of(seed: int, samples: int | None = None) -> PRNGKeyArray:
    """Checks the settings of something random, and gives its key."""
    check_seed(seed)
    if samples is not None:
        check_count("samples", samples, most=_MOST_SAMPLES)
    return keys.key(seed)


def ask(
    query: Any,
    model: AbstractModel,
    values: Values,
    data: Dataset,
    seed: int = 0,
    samples: int | None = None,
    block: str | None = None,
) -> Iterator[Any]:
    """The answer for one batch after another, of the model's method of that name or of a function like one.

    With `block`, the answer is about that local block alone.
    """
    if block is not None and not hasattr(model, f"block_{query}"):
        raise ModelError(
            f"{type(model).__name__} has no blocks to choose from in `{query}`; leave out `block`."
        )
    arguments = itertools.repeat(() if block is None else (block,))
    later: Wanted | None = "moments"
    if isinstance(query, str):
        later = _FROM_LATER_PIECES.get(query, later)
        query = getattr(type(model), query if block is None else f"block_{query}")
    request = Request(query, key_of(seed, samples), samples, later, arguments)
    return succeeded(model.answers(request, values, data))


def paths(model: AbstractModel, values: Values, data: Dataset) -> Iterator[np.ndarray]:
    """The states of each of this process's sequences, or groups of rows, one at a time and in no set order."""
    pieces = data.cores(ask("states", model, values, data))
    for _, own in itertools.groupby(pieces, lambda pair: pair[0].sequence):
        yield np.concatenate([states for _, states in own])


def log_likelihood(
    model: AbstractModel, values: Values, data: Dataset, estimator: str | None, seed: int, samples: int | None
) -> LogLikelihood:
    """In the user's units."""
    frames = data.survey.frames
    if not frames:
        raise DataError("Every cell of the data is missing, so there is nothing to score.")
    total, kind = model.score(values, data, key_of(seed, samples), samples, estimator)
    total += data.log_jacobian
    if total != -math.inf:
        finite(total)
    return LogLikelihood(total, total / frames, frames, kind)


def forecasts(
    model: AbstractModel,
    values: Values,
    data: Dataset,
    inputs: Sequence[np.ndarray],
    draws: int,
    seed: int,
    samples: int | None,
) -> list[Forecast]:
    """For each sequence, given the `inputs` of its coming frames."""
    key = key_of(seed, samples)
    # A piece with a margin after it does not end its sequence.
    last = {index: spec for index, spec in enumerate(data.specs) if not spec.pieces[0].margins[1]}

    def arguments(index: int) -> tuple | None:
        if (spec := last.get(index)) is None:
            return None
        own = [inputs[piece.sequence] for piece in spec.pieces]
        coming = np.resize(own, (spec.shape[0], *inputs[0].shape))
        return coming, draws, keys.fold_in(key, len(data) + index)

    request = Request(_forecast, key, samples, None, map(arguments, range(len(data))))
    found = {}
    for spec, answer in zip(last.values(), succeeded(model.answers(request, values, data)), strict=True):
        for piece, *parts in zip(spec.pieces, *answer, strict=False):
            found[piece.sequence] = Forecast(*parts)
    return [found[index] for index in sorted(found)]


@jit
def simulate(
    model: AbstractModel,
    values: Values,
    inputs: Float[Array, "steps inputs"],
    states: Int[Array, " steps"],
    key: PRNGKeyArray,
) -> tuple[Array, Array | None]:
    """A new sequence and its states, which are drawn where `states` is −1."""
    begin_key, key = jax.random.split(key)
    return _roll_out(model, values, model.begin(values, begin_key), inputs, states, key)


def succeeded(answers: Answers) -> Iterator[Any]:
    """The answers as NumPy arrays. It is an error if the inference behind one failed."""
    for answer, bound in answers:
        if float(bound) == -math.inf:
            raise DataError(
                "The model gives these data, with any labels, a probability of zero, so nothing follows from them."
            )
        finite(np.asarray(bound))
        yield jax.device_get(answer)


def finite(result: Any) -> Any:
    if not np.isfinite(result).all():
        raise FitError(
            "The result is not finite. The model's dynamics may be unstable over so many steps, or the data may lie "
            "too far from those that it was fitted on; if they are float32, try float64."
        )
    return result


def _forecast(
    model: AbstractModel,
    inferred: Any,
    inputs: Float[Array, "batch steps inputs"],
    draws: int,
    key: PRNGKeyArray,
) -> tuple[Array, Array, Array]:
    """The mean, the variance and the draws of each sequence's future."""
    values = inferred.values
    free = jnp.full(inputs.shape[1], -1)

    def future(key: PRNGKeyArray) -> Float[Array, "batch steps features"]:
        resume_key, key = jax.random.split(key)
        roll = jax.vmap(lambda carry, inputs, key: _roll_out(model, values, carry, inputs, free, key)[0])
        return roll(model.resume(inferred, resume_key), inputs, jax.random.split(key, len(inputs)))

    # Whole groups only: a remainder would be compiled a second time.
    group = min(draws, _DRAWS_AT_ONCE)
    each = jax.random.split(key, draws + -draws % group)
    futures = jax.lax.map(future, each, batch_size=group)[:draws].swapaxes(0, 1)
    mean, variance = model.forecast_moments(inferred, inputs) or (futures.mean(1), futures.var(1))
    return mean, variance, futures


def _roll_out(
    model: AbstractModel, values: Values, carry: PyTree, inputs: Array, states: Array, key: PRNGKeyArray
) -> tuple[Array, Array | None]:
    def step(carry: PyTree, given: tuple[Array, Array, PRNGKeyArray]) -> tuple[PyTree, tuple]:
        carry, frame, state = model.step(values, carry, *given)
        return carry, (frame.astype(float), state)

    return jax.lax.scan(step, carry, (inputs, states, jax.random.split(key, len(states))))[1]
