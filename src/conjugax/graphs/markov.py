"""Undirected networks of discrete variables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, final

import numpy as np
from numpy.typing import ArrayLike

from conjugax.errors import ModelError
from conjugax.graphs import learning, pgmpy
from conjugax.graphs.discrete import AbstractDiscreteNetwork
from conjugax.graphs.domain import Domain, States, states_in
from conjugax.graphs.names import Name, distinct, listed
from conjugax.graphs.plan import MAX_COST
from conjugax.graphs.structure import AbstractUndirected, UndirectedGraph
from conjugax.graphs.tables import as_array, as_weights, log_weights

Factors = Mapping[Any, ArrayLike] | Iterable[tuple[Sequence[Name], ArrayLike]]


@final
class MarkovNetwork(AbstractDiscreteNetwork, AbstractUndirected):
    """p(x) ∝ Π table[x[scope]], over its factors.

    Args:
        factors: pairs (scope, table), or a dictionary of them. A scope is a sequence of variables, and its table
            has a non-negative weight for each of their joint states, with the axes in that order.
        states: names for each variable's states; by default 0, 1, ... A variable in no factor is uniform.
        log: the tables hold the logarithms of the weights, and −inf forbids a state.
        max_cost: the most table entries that an exact query may fill.
    """

    def __init__(
        self, factors: Factors, states: States | None = None, *, log: bool = False, max_cost: float = MAX_COST
    ) -> None:
        scopes = []
        logs = []
        for factor in factors.items() if isinstance(factors, Mapping) else factors:
            if not isinstance(factor, Sequence) or len(factor) != 2:
                raise ModelError(f"A factor is a pair (variables, table), not {factor!r}.")
            scopes.append(scope := distinct(factor[0], "the variables of a factor"))
            logs.append(_logarithms(factor[1], scope, log))
        domain = Domain.of_tables(zip(scopes, logs, strict=True), states)
        self.graph = UndirectedGraph.from_scopes(scopes, domain.states).graph
        super().__init__(domain, scopes, logs, max_cost)

    @classmethod
    def from_pgmpy(cls, model: Any, *, max_cost: float = MAX_COST) -> Self:
        """A copy of `model`, a pgmpy `DiscreteMarkovNetwork`, `FactorGraph` or `JunctionTree`, with its names."""
        states, factors = pgmpy.factors(model)
        return cls(factors, states, max_cost=max_cost)

    @classmethod
    def from_data(
        cls,
        scopes: Iterable[Sequence[Name]],
        data: Any,
        states: States | None = None,
        *,
        max_cost: float = MAX_COST,
        **options: Any,
    ) -> Self:
        """The network with a factor on each of the `scopes` that best explains `data`. `options` are those of `fit`.

        A column in no scope stands alone. Name the `states` of hidden variables, and of any whose data lack some.
        """
        unordered = (tuple(scope) if isinstance(scope, set | frozenset) else scope for scope in scopes)
        groups = [distinct(scope, "the variables of a factor") for scope in unordered]
        joined = dict.fromkeys(name for scope in groups for name in scope)
        named = states_in(data, joined, states)
        groups += [(name,) for name in named if name not in joined]
        even = [(scope, np.ones([len(named[name]) for name in scope])) for scope in groups]
        return cls(even, named, max_cost=max_cost).fit(data, **options)

    def _fit(self, sample: learning.Sample, iterations: int, seed: int) -> Self:
        logs = learning.fit_undirected(sample, self._exact, iterations, seed)
        return type(self)(zip(self.scopes, logs, strict=True), self.states, log=True, max_cost=self._max_cost)


def _logarithms(table: Any, scope: Sequence[Name], log: bool) -> np.ndarray:
    what = f"The table over {listed(scope)}"
    if not log:
        return log_weights(as_weights(table, what, len(scope)))
    if not np.all((array := as_array(table, what, len(scope))) < np.inf):
        raise ModelError(f"{what} holds logarithms, which may be −inf but not +inf or NaN.")
    return array
