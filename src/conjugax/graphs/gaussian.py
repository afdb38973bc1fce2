"""Networks of scalar Gaussian variables, in directed form and in precision form.

With weights B, offsets b and noise variances D, x = Bx + b + noise has J = (I − B)' D⁻¹ (I − B). A directed form is
thus a Cholesky factor of the precision J.
"""

import abc
import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, final

import networkx as nx
import numpy as np
import pandas as pd
import scipy.linalg
from numpy.typing import ArrayLike

from conjugax.errors import ConjugaxError, DataError, ModelError
from conjugax.graphs import pgmpy
from conjugax.graphs.domain import as_frame, to_frame
from conjugax.graphs.names import Name, as_order, distinct, require_variable
from conjugax.graphs.structure import (
    AbstractDirected,
    AbstractGraph,
    AbstractUndirected,
    DirectedGraph,
    UndirectedGraph,
)
from conjugax.graphs.tables import as_array
from conjugax.runtime.settings import check_count, check_positive, check_seed

Values = Mapping[Name, float]

_ROUNDING = 1e-12  # a partial correlation this small is a zero that rounding has disturbed


class Normal(NamedTuple):
    mean: float
    variance: float


class _Root(NamedTuple):
    """triangle @ x[order] − shift is standard normal, and `triangle` is lower triangular."""

    triangle: np.ndarray
    shift: np.ndarray
    order: np.ndarray

    def solve(self, right: np.ndarray) -> np.ndarray:
        return scipy.linalg.solve_triangular(self.triangle, right, lower=True)[np.argsort(self.order)]

    @property
    def matrix(self) -> np.ndarray:
        """The R with R'R = J, whose columns are in the order of the variables."""
        return self.triangle[:, np.argsort(self.order)]

    def given(self, values: np.ndarray) -> "_Root":
        """The root for the variables whose value is NaN. Unlike J, it keeps the digits of a nearly exact law."""
        free = np.isnan(values)
        if free.all():
            return self
        rotation, upper = np.linalg.qr(self.matrix[:, free])
        shift = rotation.T @ (self.shift - self.matrix[:, ~free] @ values[~free])
        return _Root(upper[::-1, ::-1], shift[::-1], np.arange(len(upper))[::-1])


class AbstractGaussianNetwork(AbstractGraph, abc.ABC):
    """The queries of either form. Arrays are float64, in the order of `variables`."""

    _root: _Root

    @property
    def mean(self) -> np.ndarray:
        return self._root.solve(self._root.shift)

    @property
    def covariance(self) -> np.ndarray:
        root = self._root.solve(np.eye(len(self.graph)))
        return root @ root.T

    @abc.abstractmethod
    def condition(self, evidence: Values) -> "GaussianMarkovNetwork":
        """The distribution of the other variables, given the values in `evidence`."""

    def marginals(self, evidence: Values | None = None) -> dict[Name, Normal]:
        """Every variable's mean and variance given the evidence. An observed one has a variance of zero."""
        means = self._observed(evidence)
        variances = np.zeros(len(self.graph))
        if (free := np.isnan(means)).any():
            root = self._root.given(means)
            means[free] = root.solve(root.shift)
            variances[free] = (root.solve(np.eye(free.sum())) ** 2).sum(1)
        return dict(zip(self.graph, map(Normal, means.tolist(), variances.tolist()), strict=True))

    def sample(self, count: int, evidence: Values | None = None, *, seed: int = 0) -> pd.DataFrame:
        """`count` independent draws given the `evidence`: a row for each, and a column for each variable."""
        check_count("count", count)
        check_seed(seed)
        values = self._observed(evidence)
        draws = np.repeat(values[:, None], count, 1)
        if (free := np.isnan(values)).any():
            root = self._root.given(values)
            noise = np.random.default_rng(seed).standard_normal((free.sum(), count))
            draws[free] = root.solve(root.shift[:, None] + noise)
        return to_frame(self.graph, draws)

    def log_prob(self, data: Any) -> np.ndarray:
        """The log density of each row of `data`, a table that has every variable."""
        columns = dict(as_frame(data).items())
        triangle, shift, order = self._root
        as_order(columns, self.graph)
        values = np.array([pd.to_numeric(columns[name], errors="coerce") for name in self.graph], float)
        if not (finite := np.isfinite(values).all(1)).all():
            raise DataError(
                f"The column {self.variables[finite.argmin()]!r} must hold a finite number in every row."
            )
        residuals = triangle @ values[order] - shift[:, None]
        return np.log(triangle.diagonal()).sum() - (residuals**2 + math.log(2 * math.pi)).sum(0) / 2

    def _observed(self, evidence: Values | None) -> np.ndarray:
        """Each variable's value, or NaN."""
        observed = _numbers(evidence, self.graph, "evidence", DataError)
        return np.array([observed.get(name, np.nan) for name in self.graph])


@final
class GaussianMarkovNetwork(AbstractGaussianNetwork, AbstractUndirected):
    """p(x) ∝ exp(−x'Jx/2 + h'x). Two variables are joined where J is not zero.

    Args:
        precision: J, symmetric and positive definite.
        linear: h = J @ mean; by default zero.
        variables: a name for each row; by default 0, 1, ...
    """

    def __init__(
        self, precision: ArrayLike, linear: ArrayLike | None = None, variables: Sequence[Name] | None = None
    ) -> None:
        matrix = as_array(precision, "The precision", 2)
        vector = np.zeros(len(matrix)) if linear is None else as_array(linear, "The linear term", 1)
        names = distinct(range(len(matrix)) if variables is None else variables, "the variables")
        if {*matrix.shape, len(vector)} != {len(names)}:
            raise ModelError(
                f"The precision {matrix.shape} and linear term {vector.shape} must both suit {len(names)} variables."
            )
        if not (np.isfinite(matrix).all() and np.isfinite(vector).all()):
            raise ModelError("The precision and the linear term must be finite.")
        scale = np.sqrt(np.abs(matrix.diagonal()))
        scales = np.outer(scale, scale)
        if np.any(np.abs(matrix - matrix.T) > 1e-6 * scales):
            raise ModelError("The precision must be symmetric.")
        self.precision = (matrix + matrix.T) / 2
        self.linear = vector
        self.precision.flags.writeable = self.linear.flags.writeable = False
        self._root = self._factor(np.arange(len(names)))
        pairs = np.argwhere(np.triu(np.abs(self.precision) > _ROUNDING * scales, 1))
        self.graph = UndirectedGraph([(names[i], names[j]) for i, j in pairs], names).graph

    def condition(self, evidence: Values) -> "GaussianMarkovNetwork":
        free = np.isnan(values := self._observed(evidence))
        if not (names := list(itertools.compress(self.graph, free))):
            raise DataError("The evidence covers every variable, which leaves no network; see `log_prob`.")
        linear = self.linear - self.precision[:, ~free] @ values[~free]
        return GaussianMarkovNetwork(self.precision[np.ix_(free, free)], linear[free], names)

    def log_normalizer(self) -> float:
        """log ∫ exp(−x'Jx/2 + h'x) dx."""
        triangle, shift, _ = self._root
        return float((shift**2 + math.log(2 * math.pi)).sum() / 2 - np.log(triangle.diagonal()).sum())

    def to_directed(self, order: Sequence[Name] | None = None) -> "GaussianBayesianNetwork":
        """The same distribution with each variable regressed on those before it. The order decides the edges."""
        names = as_order(order, self.graph)
        numbers = {name: number for number, name in enumerate(self.graph)}
        triangle, shift, rows = self._factor(np.array([numbers[name] for name in names]))
        pivots = triangle.diagonal()
        present = np.tril(np.abs(triangle) > _ROUNDING * np.sqrt(self.precision.diagonal()[rows]), -1)
        weights = {
            name: {names[j]: -triangle[i, j] / pivots[i] for j in np.flatnonzero(present[i])}
            for i, name in enumerate(names)
        }
        variances = {name: pivots[names.index(name)] ** -2 for name in self.graph}
        return GaussianBayesianNetwork(variances, weights, dict(zip(names, shift / pivots, strict=True)))

    def _factor(self, order: np.ndarray) -> _Root:
        """J = T'T with T lower triangular, which is Cholesky's factorisation from the last variable back."""
        try:
            triangle = np.linalg.cholesky(self.precision[np.ix_(order[::-1], order[::-1])]).T[::-1, ::-1]
        except np.linalg.LinAlgError as error:
            raise ModelError(
                "The precision is not positive definite, or too nearly singular for float64."
            ) from error
        return _Root(triangle, scipy.linalg.solve_triangular(triangle.T, self.linear[order]), order)


@final
class GaussianBayesianNetwork(AbstractGaussianNetwork, AbstractDirected):
    """x[v] = offsets[v] + Σ weights[v][parent] x[parent] + Normal(0, variances[v]).

    Args:
        variances: of every variable's noise.
        weights: for each variable that has parents, the weight of each.
        offsets: by default zero.
    """

    def __init__(
        self, variances: Values, weights: Mapping[Name, Values] | None = None, offsets: Values | None = None
    ) -> None:
        if not isinstance(variances, Mapping) or not variances:
            raise ModelError("Give the variance of each variable's noise in a dictionary.")
        for name, variance in variances.items():
            check_positive(f"The variance of {name!r}", variance)
        for name in weights or ():
            require_variable(name, variances)
        self._variances = _numbers(variances, variances, "variances")
        self._offsets = dict.fromkeys(variances, 0.0) | _numbers(offsets, variances, "offsets")
        self._weights = {
            name: _numbers((weights or {}).get(name), variances, f"weights of {name!r}") for name in variances
        }
        edges = [(parent, name) for name, own in self._weights.items() for parent in own]
        self.graph = DirectedGraph(edges, variances).graph

        names = list(nx.topological_sort(self.graph))
        turn = {name: number for number, name in enumerate(names)}
        triangle = np.eye(len(names))
        scales = np.sqrt([self._variances[name] for name in names])
        for parent, name in edges:
            triangle[turn[name], turn[parent]] = -self._weights[name][parent]
        shift = np.array([self._offsets[name] for name in names]) / scales
        self._root = _Root(triangle / scales[:, None], shift, np.argsort([turn[name] for name in variances]))

    @classmethod
    def from_pgmpy(cls, model: Any) -> Self:
        """A copy of `model`, a pgmpy `LinearGaussianBayesianNetwork`."""
        cpds = pgmpy.cpds_of(model, "beta", "LinearGaussianBayesianNetwork")
        weights = {cpd.variable: dict(zip(cpd.evidence, cpd.beta[1:], strict=True)) for cpd in cpds}
        return cls(
            {cpd.variable: cpd.std**2 for cpd in cpds}, weights, {cpd.variable: cpd.beta[0] for cpd in cpds}
        )

    @property
    def variances(self) -> dict[Name, float]:
        return dict(self._variances)

    @property
    def weights(self) -> dict[Name, dict[Name, float]]:
        return {name: dict(own) for name, own in self._weights.items()}

    @property
    def offsets(self) -> dict[Name, float]:
        return dict(self._offsets)

    def to_undirected(self) -> GaussianMarkovNetwork:
        """The same distribution in precision form. Its graph is the moral one, unless weights cancel."""
        root = self._root.matrix
        return GaussianMarkovNetwork(root.T @ root, root.T @ self._root.shift, self.variables)

    def condition(self, evidence: Values) -> GaussianMarkovNetwork:
        return self.to_undirected().condition(evidence)


def _numbers(
    values: Values | None, variables: Any, what: str, error: type[ConjugaxError] = ModelError
) -> dict[Name, float]:
    if values is None:
        return {}
    if not hasattr(values, "items"):
        raise error(f"Give the {what} as a dictionary from variable to number.")
    for name, value in values.items():
        require_variable(name, variables, error)
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise error(f"In the {what}, {name!r} must be a finite number, not {value!r}.")
    return {name: float(value) for name, value in values.items()}
