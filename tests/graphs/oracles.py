"""Random networks, and their answers by enumeration."""

import itertools

import numpy as np

from conjugax.graphs import BayesianNetwork, MarkovNetwork


def random_markov(rng, variables=9, factors=11, zeros=0.1, scale=1.0):
    """Often disconnected, with repeated scopes, variables of one state and variables in no factor."""
    sizes = rng.choice([1, 2, 3, 4], variables, p=[0.1, 0.4, 0.3, 0.2])
    allowed = rng.integers(sizes)
    pairs = []
    for _ in range(factors):
        scope = rng.choice(variables, rng.integers(1, 4), replace=False)
        log = np.where(rng.random(sizes[scope]) < zeros, -np.inf, scale * rng.normal(size=sizes[scope]))
        log[tuple(allowed[scope])] = 0
        pairs.append(([f"v{v}" for v in scope], log))
    states = {f"v{v}": [f"s{k}" for k in range(sizes[v])] for v in range(variables)}
    return MarkovNetwork(pairs, states, log=True)


def random_bayesian(rng, variables=6, zeros=0.2):
    """Neither its variables nor their parents are listed in a topological order."""
    sizes, order = rng.integers(2, 4, variables), rng.permutation(variables).tolist()
    parents = {v: rng.permutation(order[:turn]).tolist()[: rng.integers(3)] for turn, v in enumerate(order)}
    tables = {}
    for v in range(variables):
        weights = rng.random(sizes[[*parents[v], v]]) + 0.1
        weights *= (rng.random(weights.shape) > zeros) | (weights == weights.max(-1, keepdims=True))
        tables[v] = weights / weights.sum(-1, keepdims=True)
    return BayesianNetwork(tables, parents)


def log_joint(net, evidence=None):
    """The log weight of every assignment, with the axes in the order of the variables."""
    grids = dict(zip(net.variables, np.indices([len(net.states[v]) for v in net.variables]), strict=True))
    pairs = zip(net.scopes, net.log_tables, strict=True)
    total = sum(log[tuple(grids[v] for v in scope)] for scope, log in pairs)
    for name, state in (evidence or {}).items():
        total = np.where(grids[name] == net.states[name].index(state), total, -np.inf)
    return total


def joint(net, evidence=None):
    weights = np.exp((logs := log_joint(net, evidence)) - logs.max())
    return weights / weights.sum()


def flat_marginals(table):
    return np.concatenate([np.einsum(table, range(table.ndim), [axis]) for axis in range(table.ndim)])


def flat(marginals):
    return np.array([p for own in marginals.values() for p in own.values()])


def frequencies(net, rows):
    """The share of the rows that each assignment has."""
    counts = np.zeros([len(net.states[v]) for v in net.variables])
    np.add.at(counts, tuple(rows[v].map(net.states[v].index) for v in net.variables), 1)
    return counts / len(rows)


def disjoint_triples(count):
    """Every (first, second, given) among the numbers below `count` in which the first two are not empty."""
    for roles in itertools.product(range(4), repeat=count):
        groups = [{v for v in range(count) if roles[v] == role} for role in range(3)]
        if groups[0] and groups[1]:
            yield groups


def independent(table, first, second, given):
    def margin(axes):
        return table.sum(tuple(set(range(table.ndim)) - axes), keepdims=True)

    together = margin(first | second | given) * margin(given)
    return np.allclose(together, margin(first | given) * margin(second | given), rtol=1e-9, atol=0)
