"""Global blocks in which some probabilities or rates are held at exactly zero.

A zero rules an outcome out, so the prior and the posterior range over the other outcomes alone. The statistic of a
zero is −inf, which the built-in factors read as a forbidden outcome.
"""

from collections.abc import Mapping
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma, gammaln
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from conjugax.energy.belief import Belief
from conjugax.energy.blocks.hdp import HierarchicalTransitions
from conjugax.energy.blocks.parameters import AbstractConjugate, AbstractGlobal, Global
from conjugax.energy.energy import Energy
from conjugax.energy.terms import Factor, Prior
from conjugax.errors import ModelError
from conjugax.families import Beta, Dirichlet, Gamma


def blocks_with_zeros(energy: Energy, values: Mapping[str, PyTree]) -> dict[str, AbstractGlobal]:
    """For each global block whose value rules an outcome out, a block to replace it that keeps it ruled out."""
    functions = [term for term in (*energy.factors, *energy.priors) if isinstance(term, Factor | Prior)]
    blocks = {}
    for name, block in energy.globals.items():
        restricted = _restricted(block, values[name])
        if restricted is None:
            continue
        if any(name in term.blocks for term in functions) or (isinstance(block, Global) and block.flat):
            raise ModelError(
                f"init gives {name!r} a probability or a rate of exactly zero. A factor on it is written as a "
                "function of its logarithm, which would be infinite. Start from a small positive number."
            )
        blocks[name] = restricted
    return blocks


def _restricted(block: AbstractGlobal, value: PyTree) -> AbstractGlobal | None:
    if isinstance(block, HierarchicalTransitions):
        weights, rows = map(np.asarray, value)
        concentration = block.concentration * weights + block.stickiness * np.eye(len(rows))
        return None if rows.all() else SparseDirichlet(concentration, rows > 0, weights)
    if not isinstance(block, Global) or not isinstance(block.prior, Dirichlet | Beta | Gamma):
        return None
    value = np.asarray(value)
    held = (value == 0) | (value == 1) if isinstance(block.prior, Beta) else value == 0
    if not held.any():
        return None
    if isinstance(block.prior, Dirichlet):
        return SparseDirichlet(block.prior.concentration, ~held)
    return PartlyHeld(block.prior, held, value)


@final
class SparseDirichlet(AbstractConjugate):
    """Rows of probabilities, each Dirichlet over its allowed outcomes and zero elsewhere.

    Args:
        concentration: that of the prior.
        allowed: false for an outcome whose probability is zero.
        weights: the shared weights of a sticky HDP, if these are its rows. They stay as they are, and a value is
            then the pair (weights, rows).
    """

    concentration: Float[Array, "*rows outcomes"]
    allowed: Bool[np.ndarray, "*rows outcomes"]
    weights: Float[np.ndarray, " outcomes"] | None = None

    def start(self) -> PyTree:
        return self.value_of(self._mean(self.concentration))

    def point(self, value: PyTree) -> Belief:
        return self._point(value if self.weights is None else value[1], self.concentration)

    def expect(self, message: PyTree, previous: Belief) -> Belief:
        posterior = self.concentration + message[0]
        logs = digamma(posterior) - digamma(self._total(posterior))[..., None]
        cross = self._total((posterior - self.concentration) * logs)
        divergence = cross - self._log_normalizer(posterior) + self._log_normalizer(self.concentration)
        return Belief((jnp.where(self.allowed, logs, -jnp.inf),), natural=posterior, bound=-divergence.sum())

    def maximize(self, message: PyTree, previous: Belief) -> Belief:
        posterior = self.concentration + message[0]
        return self._point(self._mean(posterior), posterior)

    def sample(self, message: PyTree, previous: Belief, key: PRNGKeyArray) -> Belief:
        posterior = self.concentration + message[0]
        logs = jax.nn.log_softmax(jnp.where(self.allowed, jax.random.loggamma(key, posterior), -jnp.inf))
        return Belief((logs,), self.value_of(jnp.exp(logs)), posterior, jnp.zeros(()))

    def estimate(self, belief: Belief) -> PyTree:
        return self.value_of(self._mean(belief.natural))

    def value_of(self, rows: Array) -> PyTree:
        """The block's value when it has these rows."""
        return rows if self.weights is None else (self.weights, rows)

    def _point(self, rows: Array, concentration: Array) -> Belief:
        logs = jnp.log(rows)
        log_prior = self._total(self.concentration * logs) - self._log_normalizer(self.concentration)
        return Belief((logs,), self.value_of(rows), concentration, log_prior.sum())

    def _total(self, terms: Array) -> Float[Array, "*rows"]:
        return jnp.where(self.allowed, terms, 0).sum(-1)

    def _mean(self, concentration: Array) -> Array:
        return jnp.where(self.allowed, concentration, 0) / self._total(concentration)[..., None]

    def _log_normalizer(self, concentration: Array) -> Float[Array, "*rows"]:
        return self._total(gammaln(concentration)) - gammaln(self._total(concentration))


@final
class PartlyHeld(AbstractConjugate):
    """Independent probabilities or rates, some of which keep a given value.

    Args:
        prior: that of the others.
        held: true for those that keep their value.
        value: what they keep.
    """

    prior: Beta | Gamma
    held: Bool[np.ndarray, "..."]
    value: Float[np.ndarray, "..."]

    def start(self) -> PyTree:
        return self._hold(self.prior.center())

    def point(self, value: PyTree) -> Belief:
        return self._point(value, self.prior.natural)

    def expect(self, message: PyTree, previous: Belief) -> Belief:
        posterior = Global(self.prior).posterior(message)
        return self._belief(
            posterior.expected_statistics(), None, posterior.natural, -posterior.kl(self.prior)
        )

    def maximize(self, message: PyTree, previous: Belief) -> Belief:
        posterior = Global(self.prior).posterior(message)
        return self._point(posterior.center(), posterior.natural)

    def sample(self, message: PyTree, previous: Belief, key: PRNGKeyArray) -> Belief:
        draw = Global(self.prior).sample(message, previous, key)
        return self._belief(draw.statistics, self._hold(draw.value), draw.natural, draw.bound)

    def estimate(self, belief: Belief) -> PyTree:
        return self._hold(Global(self.prior).estimate(belief))

    def _point(self, value: Array, natural: PyTree) -> Belief:
        log_prior = self.prior.log_jacobian(value) + self.prior.log_prob(value)
        return self._belief(self.prior.statistics(value), self._hold(value), natural, log_prior)

    def _belief(self, statistics: PyTree, value: Array | None, natural: PyTree, bounds: Array) -> Belief:
        pairs = zip(self.prior.statistics(self.value), statistics, strict=True)
        statistics = tuple(jnp.where(self.held, held, free) for held, free in pairs)
        return Belief(statistics, value, natural, jnp.where(self.held, 0, bounds).sum())

    def _hold(self, value: Array) -> Array:
        return jnp.where(self.held, self.value, value)


def with_blocks(energy: Energy, blocks: Mapping[str, AbstractGlobal]) -> Energy:
    """The energy with these in place of its global blocks of the same names."""
    return (
        eqx.tree_at(lambda energy: energy.globals, energy, {**energy.globals, **blocks}) if blocks else energy
    )
