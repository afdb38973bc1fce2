"""Gibbs sampling and mean field on a discrete network: many chains or starts of the engine's sweep at once."""

import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from conjugax.errors import ConjugaxWarning, FitError
from conjugax.graphs.domain import Domain, Evidence, Marginals
from conjugax.graphs.field import Field
from conjugax.graphs.search import Search
from conjugax.graphs.tables import Tables
from conjugax.runtime.settings import check_seed

Many = Float[Array, "chains variables states"]

_KEPT = 50  # the most draws returned from each chain
_SPREAD = 0.15  # between chains' estimates: that of about ten independent tosses of a coin
_STARTING_SWEEPS = 100  # of Gibbs, before mean field
_FROZEN = 0.2  # the share of chains in a possible assignment, where tuning aims for a half
_FORBIDDING = 1e200  # a penalty that acts as −inf, but is zero when multiplied by zero


class GibbsResult(NamedTuple):
    """What `gibbs` found.

    Attributes:
        marginals: the share of all sweeps spent in each state.
        standard_errors: of those shares, from the differences between chains.
        draws: up to 50 assignments from each chain, evenly spaced.
    """

    marginals: Marginals
    standard_errors: Marginals
    draws: pd.DataFrame


class MeanFieldResult(NamedTuple):
    """What `mean_field` found: independent marginals, and their lower bound on `log_normalizer`."""

    marginals: Marginals
    bound: float
    converged: bool


class _Chains(NamedTuple):
    states: Many
    possible: Bool[Array, " chains"]
    counts: Many  # of the sweeps that ended in a possible assignment
    penalty: Float[Array, ""]
    sweeps: Array


def gibbs(
    tables: Tables, domain: Domain, evidence: Evidence | None, sweeps: int, chains: int, seed: int
) -> GibbsResult:
    """The chains may pass through zeros at a penalty, and those sweeps are not counted, which leaves no bias."""
    field = Field(tables, codes := domain.encode(evidence))
    key = _key(seed)
    run = _burn_in(field, tables, codes, chains, sweeps // 2, seed)
    run = run._replace(counts=jax.device_put(np.zeros(run.counts.shape)))
    draws = []
    for part in np.array_split(np.arange(sweeps), min(sweeps, _KEPT)):
        run = _advance(field, run, key, len(part), tune=False)
        draws.append(np.asarray(run.states).argmax(-1)[np.asarray(run.possible)][:, field.places])

    counts = field.flatten(np.asarray(run.counts), tables.sizes)
    lengths = np.asarray(run.counts)[:, 0].sum(-1)
    if not lengths.any():
        raise _nothing_found("Gibbs sampling", "sweeps")
    shares = counts.sum(0) / lengths.sum()
    spread = np.std(counts - lengths[:, None] * shares, 0, ddof=1) / lengths.mean()
    if spread.max() > _SPREAD or np.count_nonzero(lengths) <= chains / 2:
        worst = list(domain.states)[np.searchsorted(np.cumsum(tables.sizes), spread.argmax(), "right")]
        warnings.warn(
            f"The Gibbs chains have not mixed, so neither the marginals nor their errors can be trusted: their "
            f"estimates for {worst!r} differ by {spread.max():.2f}, and {np.count_nonzero(lengths)} of {chains} "
            "found a possible assignment. Raise `sweeps`.",
            ConjugaxWarning,
            stacklevel=3,
        )
    errors = domain.by_state(spread / np.sqrt(chains))
    return GibbsResult(domain.by_state(shares), errors, domain.decode_rows(np.concatenate(draws)))


def mean_field(
    tables: Tables,
    domain: Domain,
    evidence: Evidence | None,
    restarts: int,
    sweeps: int,
    tolerance: float,
    seed: int,
) -> MeanFieldResult:
    """Each start is a draw from a short run of Gibbs, which breaks symmetries and avoids the tables' zeros."""
    field = Field(tables, codes := domain.encode(evidence))
    run = _burn_in(field, tables, codes, restarts, _STARTING_SWEEPS, seed)
    found, bounds, changes = jax.device_get(_ascend(field, run.states, sweeps, tolerance))
    if bounds.max() == -np.inf:
        raise _nothing_found("Mean field", "restarts")
    best = bounds.argmax()
    if not (converged := bool(changes[best] <= tolerance)):
        message = f"Mean field had not converged after {sweeps} sweeps. Its bound holds; raise `sweeps`."
        warnings.warn(message, ConjugaxWarning, stacklevel=3)
    return MeanFieldResult(
        domain.by_state(field.flatten(found[best], tables.sizes)), float(bounds[best]), converged
    )


def _key(seed: int) -> PRNGKeyArray:
    check_seed(seed)
    return jax.random.key(seed)


def _burn_in(field: Field, tables: Tables, codes: np.ndarray, chains: int, sweeps: int, seed: int) -> _Chains:
    """If most chains freeze against zeros, they start again from assignments found by search, and meet no more."""
    key = _key(seed)
    rng = np.random.default_rng(seed)
    run = _advance(field, _scattered(field, chains, rng), key, sweeps, tune=True)
    if np.mean(run.possible) > _FROZEN:
        return run
    search = Search(tables, codes)
    states = np.array(run.states)
    for chain in np.flatnonzero(~np.asarray(run.possible)):
        if (found := search.find(rng)) is None:
            break
        states[chain, field.places] = np.eye(states.shape[-1])[found]
    run = run._replace(states=jnp.asarray(states), penalty=jax.device_put(np.array(_FORBIDDING)))
    return _advance(field, run, key, sweeps, tune=False)


def _scattered(field: Field, chains: int, rng: np.random.Generator) -> _Chains:
    """Starts that are uniform over each variable's own possible states, so that chains that stick disagree."""
    noise = rng.random((chains, *field.logits.shape))
    states = np.eye(noise.shape[-1])[np.where(field.logits > -np.inf, noise, -1).argmax(-1)]
    return _Chains(
        *jax.device_put((states, np.zeros(chains, bool), 0 * states, np.ones(()), np.zeros((), int)))
    )


@jax.jit
def _advance(field: Field, run: _Chains, key: PRNGKeyArray, sweeps: int, tune: bool) -> _Chains:
    """Gibbs sweeps. Tuning moves the penalty to where half of the chains are in a possible assignment."""

    def step(_: Array, run: _Chains) -> _Chains:
        keys = jax.random.split(jax.random.fold_in(key, run.sweeps), len(run.states))
        states, _ = jax.vmap(field.sweep, (0, None, 0))(run.states, run.penalty, keys)
        possible = jax.vmap(field.possible)(states)
        change = tune * (0.5 - possible.mean()) / jnp.sqrt(1 + run.sweeps)
        counts = run.counts + states * possible[:, None, None]
        return _Chains(states, possible, counts, run.penalty * jnp.exp(change), run.sweeps + 1)

    return jax.lax.fori_loop(0, sweeps, step, run)


@jax.jit
def _ascend(field: Field, starts: Many, sweeps: int, tolerance: float) -> tuple[Many, Array, Array]:
    """Mean field from each start: the marginals, the bound, and the largest change in the last sweep."""

    def step(loop: tuple) -> tuple:
        count, before, _, _ = loop
        after, bounds = jax.vmap(field.sweep, (0, None))(before, jnp.asarray(_FORBIDDING))
        return count + 1, after, bounds, jnp.abs(after - before).max((1, 2))

    def unsettled(loop: tuple) -> Array:
        return (loop[0] < sweeps) & (loop[3].max() > tolerance)

    unknown = jnp.full(len(starts), jnp.inf, starts.dtype)
    _, found, bounds, changes = jax.lax.while_loop(unsettled, step, (0, starts, unknown, unknown))
    return found, jnp.where(bounds > -np.sqrt(_FORBIDDING), bounds, -jnp.inf), changes


def _nothing_found(method: str, setting: str) -> FitError:
    return FitError(
        f"{method} found no assignment of positive probability. The evidence may be impossible; if not, raise "
        f"`{setting}`."
    )
