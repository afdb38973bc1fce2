"""From the runs of a fit to its `Fitted`: the best one's parameters, and the draws of every chain."""

import dataclasses
from collections.abc import Iterator, Sequence

import jax
import numpy as np
import scipy

from conjugax.data.dataset import Dataset
from conjugax.errors import FitError
from conjugax.fitting.asking import ask, for_queries
from conjugax.fitting.fitted import Fitted
from conjugax.inference import Gibbs
from conjugax.inference.conjugate.gibbs import split_r_hat
from conjugax.inference.loop import Run
from conjugax.inference.method import Method
from conjugax.models.base import AbstractModel, Values
from conjugax.models.parameters import Params, relabel

_MIXED = 1.1  # split R-hat


def outcome_of(model: AbstractModel, method: Method, runs: Sequence[Run], data: Dataset) -> Fitted:
    best = max(runs, key=lambda run: max(run.validation_history, default=run.history[-1]))
    usage = None
    if count := model.needs.num_labels:
        data = for_queries(model, data)
        frames = data.total(
            sum(np.bincount(part, minlength=count) for part in _states(model, best.values, data))
        )
        usage = frames / frames.sum()
    fitted = Fitted(
        model,
        _params(model, best.values, data),
        dataclasses.replace(data.schema, gaps=False, noise=False),
        method,
        np.array(best.history) + data.log_jacobian,
        np.array(best.validation_history),
        best.converged,
        usage,
        diagnostics=best.diagnostics,
    )
    if isinstance(method, Gibbs):
        return _with_draws(fitted, method, runs if method.chains > 1 else [best], best, data)
    return fitted


def _params(model: AbstractModel, values: Values, data: Dataset) -> Params:
    params = {
        name: np.array(array) for name, array in model.to_params(jax.device_get(values), data.schema).items()
    }
    if broken := [name for name, array in params.items() if not np.isfinite(array).all()]:
        raise FitError(
            f"The fitted {broken[0]!r} is not finite. Pass the data as float64, or use a smaller model."
        )
    return params


def _states(model: AbstractModel, values: Values, data: Dataset) -> Iterator[np.ndarray]:
    return (states for _, states in data.cores(ask("states", model, values, data)))


def _matching(model: AbstractModel, values: Values, reference: Values, data: Dataset) -> np.ndarray:
    """For each state under `reference`, the state under `values` that it is paired with, for the greatest overlap."""
    overlap = np.zeros((model.needs.num_labels,) * 2)
    for pair in zip(_states(model, reference, data), _states(model, values, data), strict=True):
        np.add.at(overlap, pair, 1)
    return scipy.optimize.linear_sum_assignment(data.total(overlap), maximize=True)[1]


def _with_draws(fitted: Fitted, method: Gibbs, runs: Sequence[Run], best: Run, data: Dataset) -> Fitted:
    """Stacks the chains' draws, with each chain's states renumbered to agree with the best one's."""
    model, declared, chains = fitted.model, fitted.model.parameters() or {}, []
    relabelled = len(runs) > 1 and any("states" in parameter.axes for parameter in declared.values())
    traces = np.array([run.history for run in runs]) + data.log_jacobian
    for chain in runs if method.kept() else ():
        draws = [_params(model, values, data) for values in chain.draws]
        stacked = {name: np.stack([draw[name] for draw in draws]) for name in draws[0]}
        if relabelled and model.needs.num_labels and chain is not best:
            order = _matching(model, chain.values, best.values, data)
            moved = relabel(declared, fitted.params, order)
            # Zeros that came from `init` tell the states apart, and must stay where they are.
            if all(np.array_equal(moved[name] == 0, array == 0) for name, array in fitted.params.items()):
                stacked = relabel(declared, stacked, order, lead=1)
        chains.append(stacked)
    draws_by_name = {
        name: np.stack([chain[name] for chain in chains]) for name in (chains[0] if chains else ())
    }
    if chains:
        draws_by_name["log_likelihood"] = traces[:, sorted(method.kept())]
    settled = traces[:, method.first_kept :]
    return dataclasses.replace(
        fitted, draws=draws_by_name, converged=bool(settled.shape[1] >= 4 and split_r_hat(settled) < _MIXED)
    )
