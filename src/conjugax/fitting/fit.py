"""Fitting a model: prepare the data, run the method from each start, and keep the best run."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import scipy
from jaxtyping import PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.data.schema import Schema
from conjugax.errors import ConvergenceWarning, ModelError, UnusedStatesWarning
from conjugax.fitting import queries
from conjugax.fitting.fitted import Fitted
from conjugax.fitting.given import Given, Init, categories_in
from conjugax.fitting.plan import Prepared, double_precision, prepare
from conjugax.fitting.subjects import Varying, population_of, trainer_from, varying_blocks
from conjugax.inference import loop
from conjugax.inference.checkpoint import Checkpoint
from conjugax.inference.conjugate.method import AbstractAscent
from conjugax.inference.devices import check_same_settings, is_shared
from conjugax.inference.loop import Run
from conjugax.inference.method import Method
from conjugax.models.base import AbstractModel, Values
from conjugax.models.holding import as_given, params_of
from conjugax.models.parameters import Params, relabel
from conjugax.registry import describe, registered
from conjugax.runtime import keys
from conjugax.runtime.memory import Memory
from conjugax.runtime.messages import called, note
from conjugax.runtime.progress import Progress, as_part, from_counter, no_progress
from conjugax.runtime.settings import check_count

_MOST_RESTARTS = 10_000
_LEAST_FRAMES = 2  # that a state in use is expected to have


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
    subjects: Any = None,
    varying: Varying = None,
    init: Init = None,
    fixed: Mapping[str, Any] | None = None,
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
        subjects: a name for each sequence. Each subject gets its own params around shared ones, and the spread between
            subjects is learned.
        varying: the names of the params that differ between subjects; by default all that can. Params that are fitted
            together, such as a Gaussian's means and covariances, vary together.
        init: an earlier fit, or any of the params, to start from. The fit finds a start for the others, and for
            entries that are NaN. A probability or a rate that is exactly zero stays zero.
        fixed: params to hold, in the user's units. An entry that is NaN stays free, and one number stands for
            every entry of its param.
        validation: held-out data, or a dict of `data` and its `inputs` or `noise`. The fit stops early when their
            likelihood stops rising, and keeps the parameters that scored best.
        restarts: how many starts to try, of which every second is a random guess. The best by validation, or else by
            the objective, is kept.
        keep_outliers: fit gross outliers too, rather than treat them as missing with a warning.
        memory: the budget for data and the work on them, in bytes or as "500M" or "4G". By default it is 1G, but an
            exact fit takes up to a quarter of the machine's memory if that keeps a long sequence whole.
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
    known = {"inputs": inputs, "labels": labels, "weights": weights, "noise": noise, "confidence": confidence}
    categories = categories_in(model, init, fixed)
    prepared = prepare(
        model, data, known, validation, keep_outliers, memory, distributed, categories, subjects
    )
    training = prepared.training
    method = model.default_method if method is None else method
    settings = {"model": describe(model), "method": describe(method), "seed": seed, "restarts": restarts}
    given = Given.of(model, training.schema, init, fixed)
    settings |= {"fixed": sorted(given.fixed.items())}
    if subjects is not None:
        settings |= {"subjects": (training.subjects, varying)}
    check_same_settings(settings, training)
    settings |= {"validation": prepared.validation, "start": (given.whole, sorted(given.start.items()))}
    with Checkpoint.opened(checkpoint, is_shared(training), data=training, **settings) as opened:
        fitted = fit_prepared(
            model, prepared, method, seed, init, restarts, opened, from_counter(progress), fixed, varying
        )
        fitted = with_usage(fitted, prepared)
    if (
        fitted.usage is not None
        and model.underuses(fitted.usage)
        and (empty := _empty_states(fitted, prepared))
    ):
        problem = f"{len(empty)} of the {len(fitted.usage)} states are unused: {', '.join(map(str, empty))}."
        warnings.warn(
            f"{problem} The data support fewer than were allowed.", UnusedStatesWarning, stacklevel=2
        )
    return fitted


@double_precision()
def fit_prepared(
    model: AbstractModel,
    prepared: Prepared,
    method: Method,
    seed: int = 0,
    init: Init = None,
    restarts: int = 1,
    checkpoint: Checkpoint | None = None,
    progress: Progress = no_progress,
    fixed: Mapping[str, Any] | None = None,
    varying: Varying = None,
) -> Fitted:
    """The second half of `fit`, whose arguments these are. It adds its runs to the checkpoint, and finds no `usage`."""
    data = prepared.training
    checkpoint = checkpoint or Checkpoint()
    check_count("restarts", restarts, most=_MOST_RESTARTS)
    _check_method(method, model, data.schema)
    method = method.planned(model, data)
    given = Given.of(model, data.schema, init, fixed)
    if restarts > 1 and (method.num_chains > 1 or given.whole is not None):
        raise ModelError(
            "restarts tries several initialisations, so it does not go with a whole `init` or with several chains."
        )

    blocks = varying_blocks(model, method, data, given.fixed, varying)

    runs = []
    count = restarts * method.num_chains
    stages = 2 if blocks else 1  # subjects start from a fit that pools them
    for index in range(count):
        start_key, run_key = keys.split(keys.fold_in(queries.key_of(seed), index))
        checkpoint.next_run()
        if given.whole is None:
            at_random = restarts > 1 and index % 2 == 1
            start = _initial(model, data, start_key, checkpoint, at_random, given)
        else:
            start = given.in_whole(model, data)
        trainer = model.trainer(
            method, data, prepared.validation, run_key, None if init is None else start, given.fixed
        )
        run = loop.run(trainer, start, as_part(progress, stages * index, stages * count), checkpoint)
        if blocks:
            checkpoint.next_run()
            trainer = trainer_from(run.values, trainer, blocks)
            start = trainer.estimate(trainer.first)
            run = loop.run(trainer, start, as_part(progress, stages * index + 1, stages * count), checkpoint)
        runs.append(run)
    progress(loop.STAGE, stages * count * trainer.iterations, stages * count * trainer.iterations)

    best = max(runs, key=lambda run: max(run.validation_history, default=run.history[-1]))
    chains = runs if method.num_chains > 1 else [best]
    if concern := method.concern(best.diagnostics):
        note(concern)
    if isinstance(method, AbstractAscent) and method.tolerance > 0 and not best.converged:
        problem = f"The fit had not converged after {method.iterations} iterations"
        note(
            f"{problem}, and may be far from the best one. Raise {called('iterations')}.", ConvergenceWarning
        )
    return Fitted(
        model,
        as_given(
            params_of(model, best.values["shared"] if blocks else best.values, data.schema), given.fixed
        ),
        data.schema.after_fit(),
        method.recorded(),
        np.array(best.history) + data.log_jacobian,
        np.array(best.validation_history),
        method.converged(chains),
        draws=_draws(model, method, chains, best, data, given.fixed),
        diagnostics=best.diagnostics,
        population=population_of(model, best.values, data, given.fixed) if blocks else None,
        fixed=given.fixed,
    )


@double_precision()
def with_usage(fitted: Fitted, prepared: Prepared) -> Fitted:
    """The fit, with each state's share of the training frames if it has states."""
    count = fitted.model.needs.num_labels
    if not count:
        return fitted
    data = fitted.model.batched(prepared.training, "frames")
    frames = data.total(
        sum(np.bincount(states, minlength=count) for states in _answers("states", fitted, data))
    )
    return dataclasses.replace(fitted, usage=frames / frames.sum())


@double_precision()
def _empty_states(fitted: Fitted, prepared: Prepared) -> list[int]:
    """The unused states, but for those that overlap others: never the likeliest, they may yet explain many frames."""
    if not fitted.model.states_overlap:
        return fitted.unused_states
    data = fitted.model.batched(prepared.training, "frames")
    frames = data.total(sum(found["probabilities"].sum(0) for found in _answers("posterior", fitted, data)))
    return [state for state in fitted.unused_states if frames[state] < _LEAST_FRAMES]


def _answers(query: str, fitted: Fitted, data: Dataset) -> Iterator[Any]:
    """For one piece of the training data after another, each under its subject's params."""
    for values, part in fitted.parts(data):
        yield from (answer for _, answer in part.cores(queries.ask(query, fitted.model, values, part)))


def _check_method(method: Any, model: AbstractModel, schema: Schema) -> None:
    if not isinstance(method, Method):
        problem = f"{method!r} cannot fit this {type(model).__name__}: it is not a method."
    elif objection := model.objection(method, schema):
        name = called(f"{type(method).__name__}()").removesuffix("()")
        problem = f"{name} cannot fit this {type(model).__name__}: {objection}."
    else:
        return
    kinds: list[Any] = registered(Method)
    usable = sorted(called(f"{kind.__name__}()") for kind in kinds if not model.objection(kind(), schema))
    raise ModelError(f"{problem} These can: {', '.join(usable)}.")


def _initial(
    model: AbstractModel,
    data: Dataset,
    key: PRNGKeyArray,
    checkpoint: Checkpoint,
    at_random: bool,
    given: Given,
) -> Values:
    """The model's own start, which is not computed again after an interruption."""
    # A file holds only arrays. The structure of the values comes back through params, which have names.
    if params := checkpoint.restore("structure"):
        return checkpoint.restore("start", model.from_params(params, data.schema))
    initialize = model.random_start if at_random else model.initialize
    leaves, structure = jax.tree.flatten(given.in_own(model, initialize(data, key), data))
    start = jax.tree.unflatten(structure, data.agreed(leaves))  # processes may round differently
    if checkpoint.enabled:
        checkpoint.store("structure", dict(model.to_params(jax.device_get(start), data.schema)))
        checkpoint.store("start", start)
        checkpoint.write()
        checkpoint.mark_due()
    return start


def _draws(
    model: AbstractModel, method: Method, chains: Sequence[Run], best: Run, data: Dataset, fixed: Params
) -> Params:
    """Each param and the log likelihood, by (chain, draw), with every chain's states numbered as the best one's."""
    if not best.draws:
        return {}
    stacked = []
    for chain in chains:
        draws = as_given(_stacked([params_of(model, values, data.schema) for values in chain.draws]), fixed)
        stacked.append(
            draws if chain is best else _renumbered(draws, model, chain.values, best.values, data, fixed)
        )
    histories = np.array([chain.history for chain in chains]) + data.log_jacobian
    return {**_stacked(stacked), "log_likelihood": histories[:, list(method.draw_iterations())]}


def _stacked(parts: Sequence[Params]) -> Params:
    return {name: np.stack([part[name] for part in parts]) for name in parts[0]}


def _renumbered(
    draws: Params, model: AbstractModel, values: Values, reference: Values, data: Dataset, fixed: Params
) -> Params:
    """A chain's draws, with its states paired with those under `reference` for the greatest overlap."""
    declared = model.parameters() or {}
    count = model.needs.num_labels
    if not count or not any("states" in parameter.axes for parameter in declared.values()):
        return draws
    data = model.batched(data, "frames")
    overlap = np.zeros((count, count))
    for pair in zip(queries.paths(model, reference, data), queries.paths(model, values, data), strict=True):
        np.add.at(overlap, pair, 1)
    _, order = scipy.optimize.linear_sum_assignment(data.total(overlap), maximize=True)
    # Held entries, and zeros that came from `init`, tell the states apart and must stay where they are.
    for name, moved in relabel(declared, fixed, order).items():
        if not np.array_equal(moved, fixed[name], equal_nan=True):
            return draws
    zeros = {name: array == 0 for name, array in params_of(model, values, data.schema).items()}
    if any(np.any(moved != zeros[name]) for name, moved in relabel(declared, zeros, order).items()):
        return draws
    return relabel(declared, draws, order, lead=1)
