"""The queries that directed and undirected networks of discrete variables share."""

import abc
import functools
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float

from conjugax.errors import DataError, ModelError
from conjugax.graphs import approximate, contraction, learning
from conjugax.graphs.domain import Domain, Evidence, Marginals
from conjugax.graphs.exact import Exact
from conjugax.graphs.names import Name
from conjugax.graphs.tables import UNKNOWN, Tables, flat_evidence
from conjugax.runtime.settings import check_count, check_positive, check_seed


class AbstractDiscreteNetwork(abc.ABC):
    """p(x) ∝ exp Σ log_tables[f][x[scopes[f]]]. Queries are in float64, whatever JAX's setting.

    `evidence` maps some variables to their observed states. If it cannot happen, that is a `DataError`.
    """

    def __init__(
        self, domain: Domain, scopes: Iterable[Sequence[Name]], logs: Iterable[np.ndarray], max_cost: float
    ) -> None:
        check_positive("max_cost", max_cost)
        self._domain = domain
        self._max_cost = max_cost
        self._scopes = tuple(map(tuple, scopes))
        numbered = tuple(tuple(domain.numbers[name] for name in scope) for scope in self._scopes)
        self._tables = Tables(domain.sizes, numbered, tuple(logs))
        for log in self._tables.logs:
            log.flags.writeable = False  # what is computed from them is kept

    @property
    def states(self) -> Mapping[Name, tuple[Name, ...]]:
        """Each variable's states, in the order of its axis in any table."""
        return types.MappingProxyType(self._domain.states)

    @property
    def scopes(self) -> tuple[tuple[Name, ...], ...]:
        """The variables of each table, in the order of its axes."""
        return self._scopes

    @property
    def log_tables(self) -> tuple[np.ndarray, ...]:
        return self._tables.logs

    @property
    def cost(self) -> int:
        """The table entries that one exact query fills, with no evidence. Beyond 1e100, it is a lower bound."""
        return self._exact.plan.cost

    # Exact inference

    def marginals(self, evidence: Evidence | None = None) -> Marginals:
        """{variable: {state: probability}} given the evidence, for every variable, from one gradient of log Z."""
        return self._domain.by_state(self._exact.marginals(self._domain.encode(evidence)))

    def log_normalizer(self, evidence: Evidence | None = None) -> float:
        """log Z over the assignments that agree with the evidence. In a Bayesian network, log p(evidence)."""
        return self._exact.log_normalizer(self._domain.encode(evidence))

    def most_probable(self, evidence: Evidence | None = None) -> dict[Name, Name]:
        """An assignment of every variable that is jointly most probable given the evidence."""
        return self._domain.decode(self._exact.most_probable(self._domain.encode(evidence)))

    def sample(self, count: int, evidence: Evidence | None = None, *, seed: int = 0) -> pd.DataFrame:
        """`count` independent, exact draws given the `evidence`: a row for each, and a column for each variable."""
        check_count("count", count)
        check_seed(seed)
        codes = self._sample(self._domain.encode(evidence), count, np.random.default_rng(seed))
        return self._domain.decode_rows(codes)

    def log_prob(self, data: Any) -> np.ndarray:
        """The log probability of each row of `data`, with what it lacks summed out. An impossible row has −inf."""
        rows = self._domain.encode_rows(data)
        partial = np.any(rows == UNKNOWN, 1)
        scores = self._tables.score(rows)
        if partial.any():
            scores[partial] = self._exact.expect(self.log_tables, rows[partial], np.zeros(partial.sum()))[1]
        return scores - self._log_total

    def contract(self, log_tables: Sequence[ArrayLike], evidence: Evidence | None = None) -> Float[Array, ""]:
        """log Z of other tables on the same scopes, as a pure function for `jit`, `vmap` and `grad`.

        Its gradient is the marginal of each table's variables. It keeps the tables' type, and where nothing is
        possible it is −inf with a gradient of zero.

        Args:
            log_tables: the logarithm of a table for each of the network's scopes, in order.
            evidence: the observed state of any variables.
        """
        logs = list(map(jnp.asarray, log_tables))
        wanted = [log.shape for log in self.log_tables]
        if (shapes := [log.shape for log in logs]) != wanted:
            raise ModelError(f"The tables must have the shapes of `log_tables`, {wanted}; got {shapes}.")
        flat = flat_evidence(self._domain.sizes, self._domain.encode(evidence))
        plan = self._exact.plan
        dtype = jnp.result_type(*logs, float)
        return contraction.log_normalizer(plan, contraction.potentials(plan, logs), jnp.asarray(flat, dtype))

    # Approximate inference

    def gibbs(
        self, evidence: Evidence | None = None, *, sweeps: int = 1000, chains: int = 32, seed: int = 0
    ) -> approximate.GibbsResult:
        """Estimates the marginals of a network of any width by Gibbs sampling. Warns if the chains disagree.

        Args:
            evidence: the observed state of any variables.
            chains: how many run side by side.
            sweeps: in each chain, after a burn-in of half as many.
        """
        check_count("sweeps", sweeps)
        check_count("chains", chains, least=2)
        with jax.enable_x64(True):
            return approximate.gibbs(self._tables, self._domain, evidence, sweeps, chains, seed)

    def mean_field(
        self,
        evidence: Evidence | None = None,
        *,
        restarts: int = 8,
        sweeps: int = 1000,
        tolerance: float = 1e-8,
        seed: int = 0,
    ) -> approximate.MeanFieldResult:
        """The best product of independent marginals found, and its lower bound on `log_normalizer`.

        Args:
            evidence: the observed state of any variables.
            restarts: how many starts to try.
            sweeps: the most to run from each start.
            tolerance: stop when no probability changes by more than this in a sweep.
        """
        check_count("restarts", restarts)
        check_count("sweeps", sweeps)
        check_positive("tolerance", tolerance)
        with jax.enable_x64(True):
            return approximate.mean_field(
                self._tables, self._domain, evidence, restarts, sweeps, tolerance, seed
            )

    # Learning

    def fit(self, data: Any, *, smoothing: float = 0.0, iterations: int = 1000, seed: int = 0) -> Self:
        """A network of the same structure and states, whose tables maximise the likelihood of the data.

        Args:
            data: a table with a column for each variable. Empty cells and absent columns are summed out, and the
                search then climbs to a local optimum from near this network's tables.
            smoothing: imaginary rows, spread evenly over all assignments, that keep unseen ones possible.
            iterations: the most to run, where there is no closed form.
        """
        check_positive("smoothing", smoothing, or_zero=True)
        check_count("iterations", iterations)
        check_seed(seed)
        rows = self._domain.encode_rows(data)
        if np.all(rows == UNKNOWN):
            raise DataError("Every cell of the data is empty.")
        return self._fit(learning.Sample.of(self._tables, rows, smoothing), iterations, seed)

    @abc.abstractmethod
    def _fit(self, sample: learning.Sample, iterations: int, seed: int) -> Self:
        """`fit`, on checked data."""

    def _sample(self, codes: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._exact.sample(codes, count, rng)

    @functools.cached_property
    def _log_total(self) -> float:
        return self.log_normalizer()

    @functools.cached_property
    def _exact(self) -> Exact:
        return Exact(self._tables, self._max_cost)
