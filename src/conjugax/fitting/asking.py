"""Putting a query to each batch of a data set, and checking the answers."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.energy.long_chains import Wanted
from conjugax.errors import DataError, FitError, ModelError
from conjugax.fitting import queries
from conjugax.fitting.planning import Purpose, planned
from conjugax.fitting.results import Forecast, LogLikelihood
from conjugax.inference.conjugate.linking import linked
from conjugax.inference.conjugate.sweep import evaluate
from conjugax.inference.method import points
from conjugax.models.base import AbstractModel, Values
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.neural_model import AbstractNeuralModel, Kind
from conjugax.runtime.messages import called
from conjugax.runtime.settings import check_choice, check_count, check_seed

_MAX_SAMPLES = 100_000
# What a piece of a long sequence must hear from the later ones, if not their moments. Some queries must hear nothing.
_FROM_LATER_PIECES: Mapping[str, Wanted | None] = {"states": "mode", "filter": None, "predict": None}


def key_of(seed: int) -> PRNGKeyArray:
    check_seed(seed)
    return jax.random.key(seed)


def asker(
    model: AbstractModel, values: Values, data: Dataset, seed: int = 0, samples: int | None = None
) -> Callable[..., PyTree]:
    """A function of (query, index of the batch, batch, *arguments) that gives the query's answer, on the host."""
    key = _key(model, seed, samples)
    energy = model.energy(data.schema) if isinstance(model, AbstractEnergyModel) else None

    def ask_batch(query: Callable[..., PyTree], index: int, batch: Batch, *arguments: Any) -> PyTree:
        if energy is not None:
            return _succeeded(*queries.ask(query, energy, values, batch, *arguments))
        assert isinstance(model, AbstractNeuralModel)
        noise = jax.random.fold_in(key, index), samples or model.default_samples
        return _succeeded(*queries.ask_networks(query, model, values, batch, *noise, *arguments))

    return ask_batch


def for_queries(model: AbstractModel, data: Dataset, purpose: Purpose = "frames") -> Dataset:
    """The data in batches that suit one pass, within their memory budget."""
    return planned(model, data.planned(coarse=isinstance(model, AbstractEnergyModel)), purpose)


def ask(
    query: str, model: AbstractModel, values: Values, data: Dataset, seed: int = 0, samples: int | None = None
) -> Iterator[Any]:
    """What the model's method of that name answers, for one batch after another."""
    ask_batch = asker(model, values, data, seed, samples)
    served = _batches(model, values, data, _FROM_LATER_PIECES.get(query, "moments"))
    return (ask_batch(queries.answer, index, batch, model, query) for index, batch in enumerate(served))


def completion(model: AbstractModel, values: Values, data: Dataset, key: PRNGKeyArray) -> Iterator[Any]:
    """What `impute` answers given one draw of the latent variables, for one batch after another."""
    if not isinstance(model, AbstractEnergyModel):
        return ask("impute", model, values, data, int(jax.random.bits(key, dtype=np.uint32)), samples=1)
    link_key, key = jax.random.split(key)
    ask_batch, served = asker(model, values, data), _batches(model, values, data, "sample", link_key)
    return (
        ask_batch(queries.completion, index, batch, model, jax.random.fold_in(key, index))
        for index, batch in enumerate(served)
    )


def futures(
    model: AbstractModel,
    values: Values,
    data: Dataset,
    inputs: Sequence[np.ndarray],
    draws: int,
    seed: int,
    samples: int | None,
) -> list[Forecast]:
    """For each sequence, in standardised units, given the `inputs` of its coming frames."""
    ask_batch, key, found = asker(model, values, data, seed, samples), key_of(seed), {}
    for index, batch in enumerate(_batches(model, values, data, None)):
        pieces = data.layouts[index].pieces
        if pieces[0].margins[1]:  # a later piece ends this sequence
            continue
        coming = np.resize([inputs[piece.sequence] for piece in pieces], (batch.shape[0], *inputs[0].shape))
        arguments = model, jnp.asarray(coming), draws, jax.random.fold_in(key, len(data) + index)
        for piece, *parts in zip(
            pieces, *ask_batch(queries.forecast, index, batch, *arguments), strict=False
        ):
            found[piece.sequence] = Forecast(*parts)
    return [found[index] for index in sorted(found)]


def likelihood(
    model: AbstractModel,
    values: Values,
    data: Dataset,
    estimator: str | None = None,
    seed: int = 0,
    samples: int | None = None,
) -> LogLikelihood:
    if not data.survey.frames:
        raise DataError("Every cell of the data is missing, so there is nothing to score.")
    key = _key(model, seed, samples)
    kind: Kind
    if isinstance(model, AbstractNeuralModel):
        estimator = next(iter(model.estimators)) if estimator is None else estimator
        check_choice("estimator", estimator, model.estimators)
        score, kind = eqx.filter_jit(model.log_likelihood), model.kind(estimator, data.schema)
        total = sum(
            float(score(values, batch, jax.random.fold_in(key, index), estimator, samples))
            for index, batch in enumerate(data)
        )
    else:
        assert isinstance(model, AbstractEnergyModel)
        if estimator is not None:
            raise ModelError(
                f"{type(model).__name__} has one way to find its likelihood; leave out {called('estimator')}."
            )
        energy = model.energy(data.schema)
        total, kind = (
            float(evaluate(energy, points(energy, values), data)),
            "exact" if energy.exact else "bound",
        )
    total += data.log_jacobian
    finite(np.float64(0 if total == -math.inf else total))
    return LogLikelihood(total, total / data.survey.frames, data.survey.frames, kind)


def finite(result: Any) -> Any:
    if not np.isfinite(result).all():
        raise FitError(
            "The result is not finite. The model's dynamics may be unstable over so many steps, or the data may lie "
            "too far from those that it was fitted on; if they are float32, try float64."
        )
    return result


def _batches(
    model: AbstractModel,
    values: Values,
    data: Dataset,
    wanted: Wanted | None,
    key: PRNGKeyArray | None = None,
) -> Iterator[Batch]:
    if not (isinstance(model, AbstractEnergyModel) and any(layout.linked for layout in data.layouts)):
        return iter(data)
    energy = model.energy(data.schema)
    return linked(energy, points(energy, values), data, wanted, key)


def _key(model: AbstractModel, seed: int, samples: int | None) -> PRNGKeyArray:
    if samples is not None:
        check_count("samples", samples, most=_MAX_SAMPLES)
        if not isinstance(model, AbstractNeuralModel):
            raise ModelError(
                f"{type(model).__name__} answers without sampling; leave out {called('samples')}."
            )
    return key_of(seed)


def _succeeded(answer: Any, bound: jax.Array) -> Any:
    if float(bound) == -math.inf:
        raise DataError(
            "The model gives these data, with any labels, a probability of zero, so nothing follows from them."
        )
    finite(np.asarray(bound))
    return jax.device_get(answer)
