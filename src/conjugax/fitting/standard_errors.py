"""The uncertainty of fitted params, from the curvature of the exact log likelihood.

Its gradient is the messages to the global blocks (Fisher's identity), so differences of those give its Hessian, in
which the states are summed out. The curvature of the expected energy alone would take the states as known.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from conjugax.data.dataset import Dataset
from conjugax.data.subjects import BySubject, by_subject
from conjugax.energy.belief import Belief, Beliefs
from conjugax.energy.energy import Energy
from conjugax.energy.spreads.choice import fitted_blocks, spread_in
from conjugax.energy.spreads.gaussian import LaplaceSpread
from conjugax.errors import DataError, FitError, ModelError
from conjugax.fitting.model_file import Contents
from conjugax.fitting.results import StandardErrors
from conjugax.fitting.subjects import population_in
from conjugax.inference.conjugate.sweep import State, Statistics, evaluate, points, update_locals
from conjugax.inference.subjects import laplace
from conjugax.inference.subjects.trainer import Laws, Spreads
from conjugax.models.base import Values
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.parameters import Params
from conjugax.runtime.compiling import jit
from conjugax.runtime.messages import called, some_of

Function = Callable[[np.ndarray], Array | np.ndarray]

_MOST_NUMBERS = 2000  # each costs two passes over the data
_NO_SPREAD = -12.0  # a log spread so far below its unit that the data pass on all that they say
_STEP = 0.01  # in standard errors, were the states known
_FLAT = 1e-6  # a curvature, in the same units, below which a direction changes nothing
_MOST_GAIN = 2, 1e-3  # nats, and nats a frame, that Newton's step may promise at a maximum
_NO_MAXIMUM = (
    "The params are not at a maximum for these data, so they have no standard errors. Give the data that were "
    "fitted, without any outliers that the fit left out. If you did, fit for longer or with fewer states."
)


class Chart(NamedTuple):
    """Coordinates around any values of an energy, without bounds and in about their standard errors."""

    energy: Energy
    laws: Laws
    information: Mapping[str, PyTree]

    def no_step(self, values: Values) -> dict[str, PyTree]:
        return {name: law.no_step(values[name]) for name, law in self.laws.items()}

    def moved(self, values: Values, step: Array) -> Values:
        steps = ravel_pytree(self.no_step(values))[1](step)
        laws = self.laws.items()
        return {
            **values,
            **{name: law.moved(values[name], steps[name], self.information[name]) for name, law in laws},
        }


def standard_errors(
    fitted: Contents, shared: Values, own: Mapping[str, Values], data: Dataset
) -> StandardErrors:
    """See `Fitted.standard_errors`. `own` has the values of each subject, if the fit has any."""
    model = fitted.model
    if not isinstance(model, AbstractEnergyModel) or not model.energy(data.schema).exact:
        raise ModelError(
            f"This {type(model).__name__} has no exact likelihood, so it has no standard errors."
        )
    if data.subjects is not None:
        population_in(fitted)  # refuses a fit that has none
    if set(data.subjects or ()) != set(own):
        raise DataError(
            f"Give the data that were fitted, with {called('subjects')} for each of {some_of(list(own))} and no other."
        )
    shared = jax.device_get(shared)
    energy = model.restricted_energy(data.schema, shared, fitted.fixed)
    data = dataclasses.replace(data, sequences=dataclasses.replace(data.sequences, dtype=np.dtype(float)))
    chart = _chart(energy, shared, data)
    sizes = {name: ravel_pytree(step)[0].size for name, step in sorted(chart.no_step(shared).items())}
    size = sum(sizes.values())
    if size > _MOST_NUMBERS:
        raise ModelError(
            f"Standard errors are found for at most {_MOST_NUMBERS:,} numbers, and this has {size:,}."
        )

    prior_gradient = functools.partial(_prior_gradient, chart, shared)
    precision = -_differences(prior_gradient, size)
    if fitted.population is None:
        gradient = functools.partial(_gradient, chart, shared, data)
        covariance = _inverse(precision - _differences(gradient, size))
        _check_maximum(gradient, prior_gradient, covariance, data)
        covariances: dict[str, np.ndarray] = {}
    else:
        spreads = fitted.population.spreads
        varies = np.repeat([name in spreads for name in sizes], list(sizes.values()))
        covariance, covariances = _with_subjects(chart, shared, spreads, own, data, precision, varies)

    relative = _softmax_axes(fitted, energy, data)
    errors = functools.partial(_in_users_units, fitted, chart, relative)
    return StandardErrors(
        errors(shared, covariance), BySubject({name: errors(own[name], covariances[name]) for name in own})
    )


def _with_subjects(
    chart: Chart,
    shared: Values,
    spreads: Spreads,
    own: Mapping[str, Values],
    data: Dataset,
    precision: np.ndarray,
    varies: np.ndarray,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The covariance of the shared values, whose prior has this `precision`, and that of each subject's own.

    Those are the shared ones plus an offset in the coordinates that vary, which is integrated out.
    """
    size = len(varies)
    offsets = np.ix_(varies, varies)
    conditionals = {}
    for name, part in by_subject(data).items():
        gradient = functools.partial(_gradient, chart, own[name], part)
        prior_gradient = functools.partial(_spread_gradient, chart, shared, spreads, own[name])
        observed = _without_negative(-_differences(gradient, size))
        around = _without_negative(-_differences(prior_gradient, size))
        given_shared = np.zeros((size, size))
        given_shared[offsets] = _inverse((around + observed)[offsets])
        _check_maximum(gradient, prior_gradient, given_shared, part)
        following = np.eye(size) - given_shared @ observed
        precision = precision + observed @ following
        conditionals[name] = following, given_shared
    covariance = _inverse(precision)
    return covariance, {
        name: following @ covariance @ following.T + given_shared
        for name, (following, given_shared) in conditionals.items()
    }


def _chart(energy: Energy, values: Values, data: Dataset) -> Chart:
    beliefs = points(energy, values)
    found, _, messages = update_locals(energy, State(beliefs), data, fitted_blocks(energy), True)
    laws = {}
    information = {}
    for name in fitted_blocks(energy):
        try:
            law = spread_in(energy, name)
        except ModelError as error:
            raise ModelError(f"The params of the block {name!r} have no standard errors: {error}.") from None
        message = messages[name]
        if isinstance(law, LaplaceSpread):
            everyone = laplace.Subject(data, beliefs, found)
            law = laplace.with_groups(law, energy, name, everyone)
            message = laplace.quadratic(law, energy, name, everyone).message
        laws[name] = law
        information[name] = _information(law, values[name], message, np.float64(data.total_weight))
    return Chart(energy, laws, information)


def _gradient(chart: Chart, values: Values, data: Dataset, step: np.ndarray) -> Array:
    """That of the log likelihood."""
    state = State(_beliefs(chart, values, step))
    _, _, messages = update_locals(chart.energy, state, data, fitted_blocks(chart.energy), True)
    return _pulled_back(chart, values, step, messages)


def _check_maximum(
    gradient: Function, prior_gradient: Function, covariance: np.ndarray, data: Dataset
) -> None:
    """Other data than were fitted, or a fit that stopped early, leave much for Newton's step to gain."""
    no_step = np.zeros(len(covariance))
    slope = np.asarray(gradient(no_step)) + np.asarray(prior_gradient(no_step))
    if slope @ covariance @ slope / 2 > _MOST_GAIN[0] + _MOST_GAIN[1] * data.total_weight:
        raise FitError(_NO_MAXIMUM)


def _differences(function: Function, size: int) -> np.ndarray:
    """The Jacobian at zero, transposed."""
    steps = _STEP * np.eye(size)
    return np.array([np.asarray(function(step)) - np.asarray(function(-step)) for step in steps]) / (
        2 * _STEP
    )


def _inverse(precision: np.ndarray) -> np.ndarray:
    """A flat direction gets a vast variance. Most change no param, as the scale of a row of probabilities does not."""
    sizes, axes = np.linalg.eigh(precision + precision.T)
    if not sizes.min() > -100 * _FLAT:
        raise FitError(_NO_MAXIMUM)
    return 2 * axes / np.maximum(sizes, _FLAT) @ axes.T


def _without_negative(curvature: np.ndarray) -> np.ndarray:
    sizes, axes = np.linalg.eigh(curvature + curvature.T)
    return axes * np.maximum(sizes, 0) @ axes.T / 2


def _softmax_axes(fitted: Contents, energy: Energy, data: Dataset) -> dict[str, int]:
    """For each param of logits, the axis along which adding one number to them all changes no probability."""

    def log_likelihood(params: Params) -> float:
        return float(evaluate(energy, points(energy, fitted.model.from_params(params, fitted.schema)), data))

    unmoved = log_likelihood(fitted.params)
    axes = {}
    for name, parameter in fitted.model.known_parameters().items():
        array = fitted.params[name]
        if parameter.domain != "real" or name in fitted.fixed:
            continue
        for axis in np.flatnonzero(np.array(array.shape) > 1).tolist():
            shift = (
                np.random.default_rng(0).normal(size=array.sum(axis, keepdims=True).shape)
                * np.abs(array).max()
            )
            if np.isclose(
                log_likelihood({**fitted.params, name: array + shift}), unmoved, rtol=1e-11, atol=0
            ):
                axes[name] = axis
    return axes


def _in_users_units(
    fitted: Contents,
    chart: Chart,
    relative: Mapping[str, int],
    values: Values,
    covariance: np.ndarray,
) -> dict[str, np.ndarray]:
    """The delta method. A param that is `relative` is measured from its mean along that axis."""
    names = list(fitted.params)

    def entries(step: np.ndarray) -> np.ndarray:
        params = dict(fitted.model.to_params(jax.device_get(_moved(chart, values, step)), fitted.schema))
        for name, axis in relative.items():
            params[name] = params[name] - params[name].mean(axis, keepdims=True)
        return np.concatenate([np.ravel(params[name]) for name in names])

    jacobian = _differences(entries, len(covariance))
    deviations = np.sqrt(np.maximum(np.sum(jacobian * (covariance @ jacobian), 0), 0))
    parts = np.split(deviations, np.cumsum([fitted.params[name].size for name in names])[:-1])
    return {
        name: np.where(np.isnan(fitted.fixed.get(name, np.nan)), part.reshape(fitted.params[name].shape), 0)
        for name, part in zip(names, parts, strict=True)
    }


_moved = jit(Chart.moved)


@jit
def _information(law: PyTree, value: PyTree, message: PyTree, frames: float) -> PyTree:
    messages = jax.tree.map(lambda part: part[None], message)
    return law.information(value, law.unit(value, messages, frames) + _NO_SPREAD, messages)


@jit
def _beliefs(chart: Chart, values: Values, step: Array) -> Beliefs:
    return chart.energy.points(chart.moved(values, step))


@jit
def _pulled_back(chart: Chart, values: Values, step: Array, messages: Statistics) -> Array:
    """From the gradient in the blocks' statistics to that in the coordinates."""

    def statistics(step: Array) -> Statistics:
        beliefs: Mapping[str, Belief] = _beliefs(chart, values, step)
        return {name: beliefs[name].statistics for name in messages}

    return jax.vjp(statistics, step)[1](messages)[0]


@jit
def _prior_gradient(chart: Chart, values: Values, step: Array) -> Array:
    return jax.grad(lambda step: chart.energy.global_bound(_beliefs(chart, values, step)))(step)


@jit
def _spread_gradient(chart: Chart, shared: Values, spreads: Spreads, own: Values, step: Array) -> Array:
    """That of the log density of a subject's values around the shared ones."""

    def log_density(step: Array) -> Array:
        moved = chart.moved(own, step)
        terms = [chart.laws[name].point(shared[name], spreads[name], moved[name]).bound for name in spreads]
        return jnp.sum(jnp.array(terms))

    return jax.grad(log_density)(step)
