"""A discrete network as an energy for the engine, with one block for each colour of its graph.

Variables of one colour share no table, so the energy is affine in each block and a block is updated at once.

A zero in a table would make messages −inf × 0, and could wall Gibbs in. It is therefore given the weight of the
table's largest entry times exp(−penalty). Among the assignments that meet no zero, that changes nothing.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from conjugax.chains.discrete.logspace import draw
from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief, Beliefs
from conjugax.energy.blocks.local import AbstractLocal
from conjugax.energy.energy import Energy
from conjugax.energy.terms import AbstractFactor
from conjugax.families import Categorical
from conjugax.graphs.tables import UNKNOWN, Tables, flat_evidence, flat_layout, impossible

Probabilities = Float[Array, "variables states"]  # sorted by colour, and padded to the most states


class Rows(NamedTuple):
    """Tables cut into rows along one of their axes. Laid end to end, any number of tables is one small program.

    Attributes:
        variable: the one that a row runs over.
        others: the states of the table's other variables, as places in the ravelled `Probabilities`. They are
            padded with the place after the last, which holds a one.
    """

    variable: Int[np.ndarray, " rows"]
    others: Int[np.ndarray, "others rows"]
    logs: Float[np.ndarray, "rows states"]

    def chances(self, current: Probabilities) -> Float[Array, "rows 1"]:
        """The probability that the other variables select each row."""
        return jnp.append(current, 1)[self.others].prod(0)[:, None]

    def expected(self, values: Float[Array, "rows states"], current: Probabilities) -> Float[Array, ""]:
        return jnp.sum(values * self.chances(current) * current[self.variable])


@final
class Colour(AbstractLocal):
    """Independent categorical variables. The whole network is one frame, so the statistics have no time axis.

    Args:
        logits: their tables over one variable, and the evidence.
        uniforms: what `sample` inverts. They are drawn for all colours at once, as each draw is slow to compile.
    """

    logits: Float[Array, "variables states"]
    uniforms: Float[Array, " variables"]

    def start(self, batch: Batch) -> Array:
        return jax.nn.softmax(self.logits)[None]

    def expect(self, message: Array, batch: Batch) -> Belief:
        posterior = Categorical((self.logits + message,))
        bound = posterior.entropy() + Categorical.inner((self.logits,), (posterior.probabilities,))
        return Belief(posterior.probabilities, None, message, bound.sum(1), posterior.log_normalizer().sum(1))

    def sample(self, message: Array, batch: Batch, key: PRNGKeyArray) -> Belief:
        posterior = Categorical((self.logits + message,))
        statistics = posterior.statistics(states := draw(posterior.natural[0], self.uniforms))
        bound = Categorical.inner((self.logits,), statistics)
        return Belief(statistics[0], states, message, bound.sum(1), posterior.log_normalizer().sum(1))


@final
class Couplings(AbstractFactor):
    """Every table over several variables. Its message reads only the tables that touch the block."""

    whole: Rows
    by_colour: list[Rows]
    penalty: Float[Array, ""]
    blocks: tuple[str, ...] = eqx.field(static=True)

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, " 1"]:
        return self.whole.expected(self._finite(self.whole), self._current(beliefs))[None]

    def message(self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None = None) -> Array:
        rows = self.by_colour[self.blocks.index(name)]
        terms = self._finite(rows) * rows.chances(self._current(beliefs))
        return jax.ops.segment_sum(terms, rows.variable, beliefs[name].statistics.shape[1])[None]

    def _finite(self, rows: Rows) -> Array:
        return jnp.where(rows.logs == -jnp.inf, -self.penalty, rows.logs)

    def _current(self, beliefs: Beliefs) -> Probabilities:
        return jnp.concatenate([beliefs[name].statistics[0] for name in self.blocks])


class Field(eqx.Module):
    """A network and its evidence.

    Attributes:
        places: each variable's row of `Probabilities`.
        constant: the sum of the tables' largest logarithms, which have been taken out of them.
        whole: each table once. `by_colour` has it once for each of its variables, numbered within the colour.
        starts: the first row of the second and later colours.
    """

    logits: Float[np.ndarray, "variables states"]
    places: Int[np.ndarray, " variables"]
    constant: Float[np.ndarray, ""]
    whole: Rows
    by_colour: list[Rows]
    starts: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, tables: Tables, codes: np.ndarray) -> None:
        colours = _colours(tables)
        self.places = places = np.argsort(np.argsort(colours, kind="stable"))
        self.starts = tuple(np.bincount(colours).cumsum()[:-1].tolist())

        self.logits = np.full((len(codes), max(tables.sizes)), -np.inf)
        self.logits[self._cells(tables.sizes)] = flat_evidence(tables.sizes, codes)
        whole = []
        constant = 0.0
        by_colour: list[list[Rows]] = [[] for _ in range(colours.max() + 1)]
        for scope, log, left in zip(tables.scopes, tables.logs, tables.given(codes).logs, strict=True):
            if left.max() == -np.inf:
                raise impossible(bool(np.any(codes != UNKNOWN)))
            if len(scope) == 1:
                self.logits[places[scope[0]], : len(log)] += log
                continue
            constant += log.max()
            for axis, v in enumerate(scope):
                rows = _cut(log - log.max(), places[list(scope)], axis, self.logits.shape[1])
                by_colour[colours[v]].append(
                    rows._replace(variable=rows.variable - (0, *self.starts)[colours[v]])
                )
            whole.append(rows)
        if self.logits.max(1).min() == -np.inf:
            raise impossible(bool(np.any(codes != UNKNOWN)))
        self.whole, *self.by_colour = (_joined(parts, self.logits.shape) for parts in (whole, *by_colour))
        self.constant = np.asarray(constant)

    def energy(self, penalty: Float[Array, ""], uniforms: Float[Array, " variables"]) -> Energy:
        """The log weight, less `constant`."""
        parts = map(Colour, jnp.split(self.logits, self.starts), jnp.split(uniforms, self.starts))
        blocks = {f"colour {number}": part for number, part in enumerate(parts)}
        tables = Couplings(blocks=tuple(blocks), whole=self.whole, by_colour=self.by_colour, penalty=penalty)
        return Energy(blocks, [tables])

    def sweep(
        self, current: Probabilities, penalty: Float[Array, ""], key: PRNGKeyArray | None = None
    ) -> tuple[Probabilities, Float[Array, ""]]:
        """One sweep of mean field and its bound; or, with a key, one of Gibbs from one-hot states."""
        uniforms = jnp.zeros(len(current)) if key is None else jax.random.uniform(key, (len(current),))
        energy = self.energy(penalty, uniforms)
        nothing = jnp.zeros((1, 1, 0))
        batch = Batch(nothing, nothing > 0, jnp.ones(1, int), jnp.ones((1, 1)))
        start = dict(zip(energy.order, jnp.split(current[None], self.starts, 1), strict=True))
        inferred = energy.infer({}, batch, start, 1, key)
        found = jnp.concatenate([inferred.statistics[name][0] for name in energy.order])
        return found, inferred.bound + self.constant

    def possible(self, states: Probabilities) -> Bool[Array, ""]:
        """Whether one-hot states meet no zero of any table."""
        return self.whole.expected(jnp.isneginf(self.whole.logs), states) == 0

    def flatten(self, padded: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
        """(..., variables, states) as a flat vector, in the network's own order."""
        return padded[..., *self._cells(sizes)]

    def _cells(self, sizes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        variables, states = flat_layout(sizes)
        return self.places[variables], states


def _colours(tables: Tables) -> np.ndarray:
    graph = nx.empty_graph(len(tables.sizes))
    graph.add_edges_from(pair for scope in tables.scopes for pair in itertools.combinations(scope, 2))
    colouring = nx.greedy_color(graph, "smallest_last")
    return np.array([colouring[v] for v in graph])


def _cut(log: np.ndarray, places: np.ndarray, axis: int, width: int) -> Rows:
    turned = np.moveaxis(log, axis, -1)
    others = width * np.delete(places, axis)[:, None] + np.indices(turned.shape[:-1]).reshape(
        log.ndim - 1, -1
    )
    return Rows(np.full(others.shape[1], places[axis]), others, turned.reshape(others.shape[1], -1))


def _joined(parts: Sequence[Rows], shape: tuple[int, ...]) -> Rows:
    ends = np.cumsum([0, *(len(part.variable) for part in parts)])
    depth = max((len(part.others) for part in parts), default=1)
    variable, logs = np.zeros(ends[-1], np.int32), np.zeros((ends[-1], shape[1]))
    others = np.full((depth, ends[-1]), np.prod(shape), np.int32)
    for part, rows in zip(parts, map(slice, ends, ends[1:]), strict=True):
        variable[rows], others[: len(part.others), rows], logs[rows, : part.logs.shape[1]] = part
    return Rows(variable, others, logs)
