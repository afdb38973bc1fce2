"""A discrete network as an energy for the engine, with one block for each colour of its graph.

Variables of one colour share no factor, so the energy is affine in each block and a block is updated at once.

A zero in a table would make messages −inf × 0, and could wall Gibbs in. It is therefore given the weight of the
table's largest entry times exp(−penalty). Among the assignments that meet no zero, that changes nothing.
"""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.energy.energy import Energy
from conjugax.energy.factors import Factor
from conjugax.energy.local_blocks import Local
from conjugax.families import Categorical
from conjugax.graphs._tables import UNKNOWN, Scope, Tables, impossible

Probabilities = Float[Array, "variables states"]  # sorted by colour, and padded to the most states


class Stack(NamedTuple):
    """Tables with one number of axes, padded to one shape, each shifted so that its largest entry is zero."""

    rows: Int[np.ndarray, "tables axes"]
    logs: Float[np.ndarray, "tables *shape"]  # zero where forbidden
    forbidden: Bool[np.ndarray, "tables *shape"]


class Field(eqx.Module):
    """A network and its evidence.

    Attributes:
        logits: the tables over one variable, and the evidence. Their zeros are kept as they are.
        constant: what the shifts, and normalising the logits, took out of the log weights.
        ends: the row of `Probabilities` after each colour's last.
    """

    logits: Float[np.ndarray, "variables states"]
    stacks: list[Stack]
    constant: Float[np.ndarray, ""]
    rows: Int[np.ndarray, " variables"]
    ends: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, tables: Tables, codes: np.ndarray) -> None:
        graph = nx.empty_graph(len(tables.sizes))
        graph.add_edges_from(pair for scope in tables.scopes for pair in itertools.combinations(scope, 2))
        colouring = nx.greedy_color(graph, "smallest_last")
        colours = np.array([colouring[v] for v in graph])
        order = np.argsort(colours, kind="stable")
        self.rows, self.ends = np.argsort(order), tuple(np.bincount(colours).cumsum().tolist())

        states, seen = np.arange(max(tables.sizes)), codes[:, None]
        logits = np.where(
            (states < np.c_[list(tables.sizes)]) & ((seen == UNKNOWN) | (seen == states)), 0, -np.inf
        )
        groups, constant = collections.defaultdict(list), 0.0
        for scope, log, left in zip(tables.scopes, tables.logs, tables.given(codes).logs, strict=True):
            if left.max() == -np.inf:
                raise impossible(bool(np.any(codes != UNKNOWN)))
            if len(scope) == 1:
                logits[scope[0], : len(log)] += log
            else:  # tables within a factor of eight in size share a stack, which bounds what padding wastes
                groups[len(scope), log.size.bit_length() // 3].append((scope, log - log.max()))
                constant += log.max()
        totals = np.logaddexp.reduce(logits, 1, keepdims=True)
        if totals.min() == -np.inf:
            raise impossible(bool(np.any(codes != UNKNOWN)))
        self.logits, self.constant = (logits - totals)[order], np.asarray(constant + totals.sum())
        self.stacks = [_stacked(group, self.rows) for group in groups.values()]

    def energy(self, penalty: Float[Array, ""]) -> Energy:
        """The log weight, less `constant`. The whole network is one frame of one sequence."""
        parts = jnp.split(self.logits, self.ends[:-1])
        blocks = {f"colour {number}": Local(Categorical((part,))) for number, part in enumerate(parts)}
        logs = [jnp.where(stack.forbidden, -penalty, stack.logs) for stack in self.stacks]

        def tables(batch: Batch, *statistics: tuple[Array]) -> Float[Array, " 1"]:
            return self._expected(logs, jnp.concatenate([part[0, 0] for (part,) in statistics]))[None]

        return Energy(blocks, [Factor(tables, blocks)])

    def sweep(
        self, current: Probabilities, penalty: Float[Array, ""], key: PRNGKeyArray | None = None
    ) -> tuple[Probabilities, Float[Array, ""]]:
        """One sweep of mean field and its bound; or, with a key, one of Gibbs from one-hot states."""
        energy, nothing = self.energy(penalty), jnp.zeros((1, 1, 0))
        batch = Batch(nothing, nothing > 0, jnp.ones(1, int), jnp.ones((1, 1)))
        parts = zip(energy.order, jnp.split(current, self.ends[:-1]), strict=True)
        inferred = energy.infer({}, batch, {name: (part[None, None],) for name, part in parts}, 1, key)
        found = jnp.concatenate([inferred.statistics[name][0][0, 0] for name in energy.order])
        return found, inferred.bound + self.constant

    def possible(self, current: Probabilities) -> Bool[Array, ""]:
        """Whether no zero of any table has a chance of being met."""
        support = (current > 0).astype(current.dtype)
        return self._expected([stack.forbidden for stack in self.stacks], support) == 0

    def flatten(self, padded: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
        """(..., variables, states) as a flat vector, in the network's own order."""
        return padded[..., self.rows, :][..., np.arange(padded.shape[-1]) < np.c_[list(sizes)]]

    def _expected(self, tables: Sequence[Array | np.ndarray], current: Probabilities) -> Float[Array, ""]:
        total = jnp.zeros(())
        for stack, table in zip(self.stacks, tables, strict=True):
            for rows in stack.rows.T[::-1]:
                shares = current[rows, : table.shape[-1]]
                table = jnp.sum(table * jax.lax.expand_dims(shares, range(1, table.ndim - 1)), -1)
            total += table.sum()
        return total


def _stacked(factors: Sequence[tuple[Scope, np.ndarray]], rows: np.ndarray) -> Stack:
    shape = np.max([sorted(log.shape) for _, log in factors], 0)
    scopes, logs = [], np.zeros((len(factors), *shape))
    for padded, (scope, log) in zip(logs, factors, strict=True):
        axes = np.argsort(log.shape)
        scopes.append(np.take(scope, axes))
        padded[tuple(map(slice, sorted(log.shape)))] = log.transpose(axes)
    return Stack(rows[np.array(scopes)], np.where(logs == -np.inf, 0, logs), logs == -np.inf)
