"""A fit with subjects: which blocks vary, each subject's params, and what a subject that is new is given."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from conjugax.data.dataset import Dataset
from conjugax.data.schema import Schema
from conjugax.data.subjects import by_subject
from conjugax.energy.energy import Energy
from conjugax.energy.spreads.base import AbstractSpread
from conjugax.energy.spreads.choice import fitted_blocks, spread_in
from conjugax.energy.spreads.gaussian import LaplaceSpread
from conjugax.errors import ConvergenceWarning, DataError, ModelError
from conjugax.fitting.model_file import Contents
from conjugax.fitting.queries import finite, key_of
from conjugax.fitting.results import LogLikelihood, Population
from conjugax.inference import loop
from conjugax.inference.conjugate.em import EM
from conjugax.inference.conjugate.method import AbstractAscent, SweepTrainer
from conjugax.inference.loop import AbstractTrainer
from conjugax.inference.method import Method
from conjugax.inference.subjects.trainer import Laws, SubjectTrainer
from conjugax.models.base import AbstractModel, Kind, Values
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.holding import as_given, params_of, params_of_blocks
from conjugax.models.parameters import Params
from conjugax.runtime.compiling import jit
from conjugax.runtime.messages import called, note

Varying = str | Iterable[str] | None

_DRAWS = 2000  # of subjects, from which a spread is told in the user's units
_ONE_DEVIATION = 0.1587, 0.8413  # the quantiles of a Gaussian


class Newcomers(NamedTuple):
    """Subjects that a fit has not seen.

    Attributes:
        values: each one's own, given its data.
        evidence: log p(all their standardised data), with their own values integrated out.
        kind: what kind of number that is.
    """

    values: list[Values]
    evidence: float
    kind: Kind


def varying_blocks(
    model: AbstractModel, method: Method, data: Dataset, fixed: Params, varying: Varying
) -> list[str]:
    """The blocks that are to vary, after refusing a fit that cannot have subjects."""
    if data.subjects is None:
        if varying is not None:
            raise ModelError(f"{called('varying')} goes with {called('subjects')}. Give both, or neither.")
        return []
    title = type(model).__name__
    if not isinstance(model, AbstractEnergyModel):
        raise ModelError(
            f"{title} has networks, whose weights have no spread. Leave out {called('subjects')}."
        )
    if not isinstance(method, AbstractAscent):
        raise ModelError(
            f"{called('subjects')} needs a method that climbs a bound: {called('EM()')} or {called('MeanField()')}."
        )
    if len(set(data.subjects)) < 2:
        raise DataError(
            f"Every sequence is of the subject {data.subjects[0]!r}, and a spread needs at least two. "
            f"Leave out {called('subjects')}."
        )

    energy = model.restricted_energy(data.schema, None, fixed)
    params = params_of_blocks(model, data.schema)
    chosen = (
        fitted_blocks(energy) if varying is None else _named_blocks(varying, params, fitted_blocks(energy))
    )
    obstacles = {name: why for name in chosen if (why := _obstacle(energy, name))}
    problems = [f"{', '.join(params[name])} cannot vary: {why}" for name, why in obstacles.items()]
    if len(obstacles) == len(chosen) or (obstacles and varying is not None):
        raise ModelError(
            f"This {title} cannot have these subjects. {'; '.join(problems) or 'Every param is held'}."
        )
    if obstacles:
        note(
            f"Some params are the same for every subject. {'; '.join(problems)}. To choose the params that vary, give "
            f"{called('varying')}."
        )
    return [name for name in chosen if name not in obstacles]


def _named_blocks(varying: Any, params: dict[str, list[str]], fitted: Sequence[str]) -> list[str]:
    names = [varying] if isinstance(varying, str) or not isinstance(varying, Iterable) else list(varying)
    free = list(dict.fromkeys(name for block in fitted for name in params[block]))
    if not names or not all(name in free for name in names):
        given = ", ".join(map(repr, names)) or "nothing"
        raise ModelError(f"{called('varying')} names {given}, but must list some of {', '.join(free)}.")
    return [block for block in fitted if not set(names).isdisjoint(params[block])]


def _obstacle(energy: Energy, name: str) -> str | None:
    try:
        spread_in(energy, name)
    except ModelError as error:
        return str(error)
    return None


def trainer_from(values: Values, pooled: AbstractTrainer, blocks: Sequence[str]) -> SubjectTrainer:
    """What fits the subjects, starting from the values that a trainer found by pooling them."""
    assert isinstance(pooled, SweepTrainer)
    assert isinstance(pooled.method, AbstractAscent)
    laws = {name: spread_in(pooled.energy, name) for name in blocks}
    parts = list(by_subject(pooled.data).values())
    return SubjectTrainer(pooled.method, pooled.energy, laws, pooled.data, parts, values)


def population_of(model: AbstractModel, values: Values, data: Dataset, fixed: Params) -> Population:
    """What is kept of the values that a `SubjectTrainer` found."""
    assert data.subjects is not None
    own = params_by_name(model, dict.fromkeys(data.subjects), values["own"], data.schema, fixed)
    return Population(own, jax.tree.map(np.array, dict(values["spreads"])))


def params_by_name(
    model: AbstractModel, names: Iterable[str], values: Sequence[Values], schema: Schema, fixed: Params
) -> dict[str, Params]:
    pairs = zip(names, values, strict=True)
    return {name: as_given(params_of(model, own, schema), fixed) for name, own in pairs}


def population_in(fitted: Contents) -> Population:
    if fitted.population is None:
        raise ModelError(
            f"This model was fitted without subjects. Leave out {called('subjects')}, or fit it with them."
        )
    return fitted.population


def hierarchy(fitted: Contents, shared: Values) -> tuple[Energy, Laws]:
    """The energy of a fit with subjects, with its constraints, and the laws of the blocks that vary."""
    population = population_in(fitted)
    assert isinstance(fitted.model, AbstractEnergyModel)
    energy = fitted.model.restricted_energy(fitted.schema, jax.device_get(shared), fitted.fixed)
    return energy, {name: spread_in(energy, name) for name in population.spreads}


def newcomers(fitted: Contents, shared: Values, whole: Dataset, parts: Sequence[Dataset]) -> Newcomers:
    """Fits the own values of the subjects that have these parts, under the shared values and the spreads."""
    schema = dataclasses.replace(fitted.schema, gaps=whole.schema.gaps, noise=whole.schema.noise)
    energy, laws = hierarchy(dataclasses.replace(fitted, schema=schema), shared)
    trainer = SubjectTrainer(EM(), energy, laws, whole, parts, shared, population_in(fitted).spreads)
    run = loop.run(trainer, trainer.estimate(trainer.first))
    if not run.converged:
        note(
            "The params of the new subjects had not converged, so their score is too low.", ConvergenceWarning
        )
    approximate = any(isinstance(law, LaplaceSpread) for law in laws.values())
    return Newcomers(run.values["own"], run.history[-1], "estimate" if approximate else "bound")


def divided(fitted: Contents, data: Dataset) -> tuple[dict[str, Dataset], dict[str, Dataset]]:
    """The data of each subject that the fit knows, and of each that is new to it."""
    known = population_in(fitted).subjects
    parts = by_subject(data).items()
    new = {name: part for name, part in parts if name not in known}
    return {name: part for name, part in parts if name in known}, new


def log_likelihood(
    fitted: Contents, shared: Values, own: Mapping[str, Values], data: Dataset
) -> LogLikelihood:
    """A known subject's data are scored under its `own` values. A new one pays for the values that it is given."""
    if not data.survey.frames:
        raise DataError("Every cell of the data is missing, so there is nothing to score.")
    old, new = divided(fitted, data)
    scores = [fitted.model.score(own[name], part, key_of(0), None, None) for name, part in old.items()]
    if new:
        found = newcomers(fitted, shared, data, list(new.values()))
        scores.append((found.evidence, found.kind))
    totals, kinds = zip(*scores, strict=True)
    total = sum(totals) + data.log_jacobian
    if total != -np.inf:
        finite(total)
    return LogLikelihood(total, total / data.survey.frames, data.survey.frames, kinds[-1])


def spread_of_params(fitted: Contents, shared: Values) -> dict[str, np.ndarray]:
    """See `Fitted.spread`."""
    _, laws = hierarchy(fitted, shared)
    shared = jax.device_get(shared)
    keys = jax.random.split(jax.random.key(0), _DRAWS)
    spreads = population_in(fitted).spreads
    drawn = jax.device_get(
        {name: _draws(law, shared[name], spreads[name], keys) for name, law in laws.items()}
    )
    each = (jax.tree.map(lambda leaf, index=index: leaf[index], drawn) for index in range(_DRAWS))
    subjects = [fitted.model.to_params({**shared, **own}, fitted.schema) for own in each]
    declared = fitted.model.known_parameters()
    spread = {}
    for name, center in fitted.params.items():
        offsets = np.array([params[name] for params in subjects]) - center
        if name in declared and declared[name].domain == "angle":
            offsets = np.angle(np.exp(1j * offsets))
        low, high = np.quantile(offsets, _ONE_DEVIATION, axis=0)
        held = ~np.isnan(fitted.fixed.get(name, np.nan))
        spread[name] = np.where(held, 0, (high - low) / 2)
    return spread


@jit
def _draws(law: AbstractSpread, value: Values, spread: np.ndarray, keys: jax.Array) -> Values:
    return jax.vmap(functools.partial(law.draw, value, spread))(keys)
