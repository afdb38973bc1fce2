"""The front door."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import scipy

from conjugax import hosts
from conjugax.data.dataset import Dataset
from conjugax.data.prepare import for_query, for_training
from conjugax.errors import ConjugaxWarning, FitError, ModelError
from conjugax.fitting.asking import ask, for_queries, key_of
from conjugax.fitting.fitted import Fitted, double_precision
from conjugax.fitting.runners import runner
from conjugax.fitting.runs import runs_of
from conjugax.fitting.size import check_size
from conjugax.inference import Gibbs
from conjugax.inference.checkpoint import Checkpoint
from conjugax.inference.gibbs import split_r_hat
from conjugax.inference.loop import Run
from conjugax.inference.method import Method
from conjugax.inference.stochastic import AbstractStochastic
from conjugax.memory import Memory
from conjugax.models.model import AbstractModel, Values
from conjugax.models.parameters import Params, checked, relabel
from conjugax.registry import describe
from conjugax.settings import check_count

UNUSED_STATES = "states are unused"
_BATCHING = "memory budget, devices or processes"
_MOST_RESTARTS = 10_000
_MIXED = 1.1  # split R-hat


@double_precision()
def fit(
    model: AbstractModel,
    data: Any,
    *,
    method: Method | None = None,
    seed: int = 0,
    inputs: Any = None,
    labels: Any = None,
    weights: Any = None,
    noise: Any = None,
    confidence: Any = None,
    init: Fitted | Mapping[str, Any] | None = None,
    validation: Any = None,
    restarts: int = 1,
    keep_outliers: bool = False,
    memory: Memory = None,
    checkpoint: str | os.PathLike[str] | None = None,
    distributed: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Fitted:
    """Fits a model to one sequence or to a list of them.

    Args:
        model: such as `HMM(num_states=5)`.
        data: an array or data frame (T, D) or (T,), anything with a length and slices, or a list of those.
            NaN is a missing cell. float32 is computed in float32, and all else in float64; networks
            always work in float32.
        method: such as `EM`, `MeanField`, `SVI` or `Gibbs`; each model has a default.
        seed: the same seed gives the same result.
        inputs: known covariates, (T, U) beside each sequence.
        labels: known states, (T,) beside each sequence, with −1 or NaN where unknown.
        weights: how many times each sequence counts or, for a model of independent rows, each row.
        noise: known variances of the cells, (T, D) or (T,) beside each sequence.
        confidence: for a model of keypoints, the tracker's scores, (T, P) beside each sequence.
        init: an earlier fit, or params, to start from.
        validation: held-out data, or a dict of `data` and its `inputs` or `noise`. The fit stops early when their
            likelihood stops rising, and keeps the parameters that scored best.
        restarts: how many initialisations to try. The best by validation, or else by the objective, is kept.
        keep_outliers: fit gross outliers too, rather than treat them as missing with a warning.
        memory: the budget for data and the work on them, in bytes or as "500M" or "4G"; by default 1G.
        checkpoint: a file in which to keep the progress. After an interruption, the same call carries on from
            there, to the same result. The file is removed when the fit is done.
        distributed: every process of a `jax.distributed` job makes this call with its own sequences, and gets the
            fit of them all. The other arguments, `validation` included, must be the same in each.
        progress: called with the iterations done and the most that there can be.
    """
    if not isinstance(model, AbstractModel):
        raise ModelError(
            f"The first argument must be a model, such as HMM(num_states=3); got {type(model).__name__}."
        )
    check_count("restarts", restarts, most=_MOST_RESTARTS)
    method, key = model.default_method if method is None else method, key_of(seed)
    covariates = {"inputs": inputs, "labels": labels, "weights": weights, "noise": noise}
    covariates["confidence"] = confidence
    distributed = distributed and hosts.count() > 1
    dataset = for_training(model.needs, data, covariates, keep_outliers, memory, distributed)
    check_size(model, dataset.schema)
    held_out = _validation_data(model, dataset, validation)
    running = runner(model, method, dataset, held_out)
    method = running.method
    chains = method.chains if isinstance(method, Gibbs) else 1
    if restarts > 1 and (chains > 1 or init is not None):
        raise ModelError(
            "restarts tries several initialisations, so it does not go with `init` or with several chains."
        )

    given = None if init is None else _given_start(model, init, dataset)
    settings = {"model": describe(model), "method": describe(method), "seed": seed, "restarts": restarts}
    if distributed and len(set(hosts.gather(repr(settings)))) > 1:
        raise ModelError("The processes were given different models or settings. Give them all the same.")
    with contextlib.ExitStack() as stack:
        kept = None
        if checkpoint is not None:
            batching = hosts.gather(running.batching) if distributed else running.batching
            identity = {
                "data": dataset,
                **settings,
                "validation": held_out,
                "start": given,
                _BATCHING: batching,
            }
            kept = stack.enter_context(Checkpoint.opened(checkpoint, distributed, **identity))
        runs = runs_of(model, running, given, key, chains * restarts, kept, progress)
        fitted = _fitted(
            model, method, runs, for_queries(model, dataset) if model.needs.num_labels else dataset
        )
    if isinstance(method, AbstractStochastic) and (concern := method.concern(fitted.diagnostics)):
        warnings.warn(concern, ConjugaxWarning, stacklevel=3)
    if fitted.usage is not None and model.underuses(fitted.usage):
        warnings.warn(
            f"{len(fitted.unused_states)} of the {model.needs.num_labels} {UNUSED_STATES}: "
            f"{', '.join(map(str, fitted.unused_states))}. The data support fewer than were allowed.",
            ConjugaxWarning,
            stacklevel=3,
        )
    return fitted


def _fitted(model: AbstractModel, method: Method, runs: Sequence[Run], data: Dataset) -> Fitted:
    best = max(runs, key=lambda run: max(run.validation_history, default=run.history[-1]))
    usage = None
    if count := model.needs.num_labels:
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


def _given_start(model: AbstractModel, init: Fitted | Mapping[str, Any], data: Dataset) -> Values:
    params = init.params if isinstance(init, Fitted) else init
    if not isinstance(params, Mapping):
        raise ModelError(f"init must be a Fitted or a dict of params, not {type(init).__name__}.")
    if (
        isinstance(init, Fitted)
        and None not in (init.columns, data.schema.columns)
        and init.columns != data.schema.columns
    ):
        raise ModelError(
            f"init was fitted on the columns {init.columns}; give the data those, in that order."
        )
    if (declared := model.parameters()) is not None:
        params, _ = checked(declared, params, {**data.schema.sizes, **model.sizes()})
    return model.from_params(params, data.schema)


def _validation_data(model: AbstractModel, training: Dataset, validation: Any) -> Dataset | None:
    if validation is None:
        return None
    covariates = dict(validation) if isinstance(validation, dict) else {"data": validation}
    if "data" not in covariates:
        raise ModelError("A dict given as validation needs the key 'data'.")
    return for_query(model.needs, training.schema, covariates.pop("data"), covariates, training.plan.memory)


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
            stacked = relabel(declared, stacked, _matching(model, chain.values, best.values, data), lead=1)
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
