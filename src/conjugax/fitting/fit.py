"""The front door."""

import contextlib
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from conjugax.data.dataset import Dataset
from conjugax.data.prepare import for_training
from conjugax.errors import ConjugaxWarning, ModelError, UnusedStatesWarning
from conjugax.fitting.asking import key_of
from conjugax.fitting.fitted import Fitted, double_precision
from conjugax.fitting.outcome import outcome_of
from conjugax.fitting.plan import for_validation, with_categories
from conjugax.fitting.runners import runner
from conjugax.fitting.runs import runs_of
from conjugax.fitting.size import check_size
from conjugax.inference import Gibbs
from conjugax.inference.checkpoint import Checkpoint
from conjugax.inference.gradient.stochastic import AbstractStochastic
from conjugax.inference.method import Method
from conjugax.models.base import AbstractModel, Values
from conjugax.models.parameters import checked
from conjugax.registry import describe
from conjugax.runtime import hosts
from conjugax.runtime.memory import Memory
from conjugax.runtime.settings import check_count

_BATCHING = "memory budget, devices or processes"
_MOST_RESTARTS = 10_000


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
        init: an earlier fit, or params, to start from. A probability or a rate that is exactly zero stays zero.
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
    covariates = {"inputs": inputs, "labels": labels, "weights": weights, "noise": noise}
    covariates["confidence"] = confidence
    distributed = distributed and hosts.count() > 1
    dataset = for_training(model.needs, data, covariates, keep_outliers, memory, distributed)
    dataset = with_categories(model.needs, dataset, _categories_of(model, init))
    held_out = _validation_data(model, dataset, validation)
    if held_out is not None:
        dataset = with_categories(model.needs, dataset, held_out.schema.categories)
    return fit_prepared(model, dataset, held_out, method, seed, init, restarts, checkpoint, progress)


@double_precision()
def fit_prepared(
    model: AbstractModel,
    dataset: Dataset,
    held_out: Dataset | None,
    method: Method | None,
    seed: int,
    init: Fitted | Mapping[str, Any] | None,
    restarts: int,
    checkpoint: str | os.PathLike[str] | None,
    progress: Callable[[int, int], None] | None,
) -> Fitted:
    """`fit`, on data that have been checked and standardised."""
    check_count("restarts", restarts, most=_MOST_RESTARTS)
    method = model.default_method if method is None else method
    key = key_of(seed)
    distributed = dataset.own is not None
    check_size(model, dataset.schema)
    given = None if init is None else _given_start(model, init, dataset)
    running = runner(model, method, dataset, held_out, given)
    method = running.method
    chains = method.chains if isinstance(method, Gibbs) else 1
    if restarts > 1 and (chains > 1 or init is not None):
        raise ModelError(
            "restarts tries several initialisations, so it does not go with `init` or with several chains."
        )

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
        fitted = outcome_of(model, method, runs, dataset)
    if isinstance(method, AbstractStochastic) and (concern := method.concern(fitted.diagnostics)):
        warnings.warn(concern, ConjugaxWarning, stacklevel=5)
    if fitted.usage is not None and model.underuses(fitted.usage):
        warnings.warn(
            f"{len(fitted.unused_states)} of the {model.needs.num_labels} states are unused: "
            f"{', '.join(map(str, fitted.unused_states))}. The data support fewer than were allowed.",
            UnusedStatesWarning,
            stacklevel=5,
        )
    return fitted


def _categories_of(model: AbstractModel, init: Fitted | Mapping[str, Any] | None) -> int:
    params = init.params if isinstance(init, Fitted) else init
    declared = model.parameters()
    if model.needs.support != "category" or declared is None or not isinstance(params, Mapping):
        return 0
    return checked(declared, params, model.sizes())[1].get("categories", 0)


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
    return for_validation(
        model.needs, training.schema, covariates.pop("data"), covariates, training.plan.memory
    )
