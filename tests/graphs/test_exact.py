import jax
import networkx as nx
import numpy as np
import pytest
from scipy.special import logsumexp

from conjugax.chains import DiscreteChain
from conjugax.errors import DataError, ModelError
from conjugax.graphs import BayesianNetwork, MarkovNetwork
from conjugax.graphs import contraction as _contraction
from conjugax.graphs import plan as _plan
from tests.graphs.oracles import (
    flat,
    flat_marginals,
    frequencies,
    joint,
    log_joint,
    random_bayesian,
    random_markov,
)

COPY = BayesianNetwork(
    {"a": [0.3, 0.7], "b": np.eye(2)}, {"b": ["a"]}, {"a": ["yes", "no"], "b": ["on", "off"]}
)


def lattice(side, **options):
    return MarkovNetwork([(edge, [[2, 1], [1, 2]]) for edge in nx.grid_2d_graph(side, side).edges], **options)


@pytest.mark.parametrize("seed", range(60))
def test_queries_agree_with_enumeration(seed, monkeypatch):
    # Small networks would otherwise be joined into one or two steps.
    monkeypatch.setattr(_plan, "_SMALL", [1, 12, 512][seed % 3])
    rng = np.random.default_rng(seed)
    net = random_markov(rng, scale=[1, 3000][seed % 2])
    evidence = net.sample(1, seed=seed).iloc[0, : seed % 4].to_dict()
    logs = log_joint(net, evidence)
    assert net.log_normalizer(evidence) == pytest.approx(logsumexp(logs), rel=1e-12)
    best = net.most_probable(evidence)
    assert logs[tuple(net.states[v].index(best[v]) for v in net.variables)] == pytest.approx(logs.max())
    np.testing.assert_allclose(
        flat(net.marginals(evidence)), flat_marginals(joint(net, evidence)), atol=1e-11
    )


@pytest.mark.parametrize("evidence", [{}, {2: 1}])
@pytest.mark.parametrize("undirected", [False, True])
def test_draws_follow_the_joint_table(evidence, undirected, monkeypatch):
    monkeypatch.setattr(_plan, "_SMALL", 4)
    monkeypatch.setattr(_contraction, "_MOST_LOGITS", 10_000)
    net = random_bayesian(np.random.default_rng(3), 5)
    net = net.to_undirected() if undirected else net
    draws, table = net.sample(40_000, evidence, seed=1), joint(net, evidence)
    assert np.all(np.abs(frequencies(net, draws) - table) <= 4.5 * np.sqrt(table / len(draws)))
    assert draws.equals(net.sample(40_000, evidence, seed=1))


def test_the_gradient_in_the_tables_is_their_marginals(x64):
    net = random_markov(np.random.default_rng(100), 6, 6, zeros=0.3)
    evidence = net.sample(1).iloc[0, :1].to_dict()
    gradients = jax.jit(jax.grad(lambda logs: net.contract(logs, evidence)))(net.log_tables)
    for scope, gradient in zip(net.scopes, gradients, strict=True):
        wanted = np.einsum(joint(net, evidence), range(6), [net.variables.index(v) for v in scope])
        np.testing.assert_allclose(gradient, wanted, atol=1e-12)
        first = gradient.reshape(len(gradient), -1).sum(1)
        np.testing.assert_allclose(first, list(net.marginals(evidence)[scope[0]].values()), atol=1e-12)


def test_a_long_chain_does_not_underflow(x64):
    rng = np.random.default_rng(0)
    pairs = rng.normal(-700, 30, (599, 3, 3))
    net = MarkovNetwork([((t, t + 1), np.exp(np.maximum(pair, -700))) for t, pair in enumerate(pairs)])
    chain = DiscreteChain(np.zeros(3), np.maximum(pairs, -700), np.zeros((600, 3)))
    assert net.log_normalizer() == pytest.approx(float(chain.log_normalizer()), rel=1e-12)
    np.testing.assert_allclose(flat(net.marginals()), chain.moments().marginals.ravel(), atol=1e-9)
    path = np.array(list(net.most_probable().values()))
    assert float(chain.log_prob(path)) == pytest.approx(float(chain.log_prob(chain.mode())))


def test_one_network_answers_for_any_evidence():
    net = lattice(4)
    for evidence in {}, {(0, 0): 1}, {(1, 2): 0, (3, 3): 1}:
        marginals = net.marginals(evidence)
        np.testing.assert_allclose(flat(marginals), flat_marginals(joint(net, evidence)))
        assert all(marginals[name][state] == 1 for name, state in evidence.items())
    with pytest.raises(DataError, match="impossible"):
        MarkovNetwork([(scope, np.eye(2)) for scope in net.scopes], net.states).marginals(evidence)


@pytest.mark.parametrize("seed", range(20))
def test_tiny_networks_agree_with_enumeration(seed):
    net = random_markov(np.random.default_rng(seed), 4, 3, zeros=0.3, scale=[1, 3000][seed % 2])
    evidence = net.sample(1).iloc[0, : seed % 5].to_dict()
    np.testing.assert_allclose(
        flat(net.marginals(evidence)), flat_marginals(joint(net, evidence)), atol=1e-11
    )
    assert MarkovNetwork({"a": [2.0]}).marginals() == {"a": {0: 1}}


@pytest.mark.parametrize("query", ["marginals", "log_normalizer", "most_probable", "gibbs", "mean_field"])
def test_impossible_evidence_is_an_error(query):
    with pytest.raises(DataError, match="impossible"):
        getattr(COPY, query)({"a": "yes", "b": "off"})
    with pytest.raises(ModelError, match="no distribution"):
        getattr(MarkovNetwork([("a", [1, 0]), ("a", [0, 1])]), query)()


def test_a_wide_network_is_refused_unless_evidence_cuts_it():
    with pytest.raises(
        ModelError, match=r"costs \d.\de\+11 table entries.*31 variables.*`gibbs`.*`mean_field`"
    ):
        lattice(30).marginals()
    roomy, tight = lattice(4), lattice(4, max_cost=60)
    with pytest.raises(ModelError, match="too wide"):
        tight.most_probable({(0, 0): 1})
    evidence = {(row, column): row % 2 for row in range(4) for column in (1, 2)}
    np.testing.assert_allclose(flat(tight.marginals(evidence)), flat_marginals(joint(roomy, evidence)))
    assert tight.log_normalizer(evidence) == pytest.approx(logsumexp(log_joint(roomy, evidence)))
    assert tight.most_probable(evidence) == roomy.most_probable(evidence)
    assert list(tight.sample(3, evidence)[1, 1]) == [1, 1, 1]


def test_names_may_be_anything_hashable():
    states = {"a b": [True, False], (1, 2): [None, "None", (0, 1)], 3: [2**60 + 1, 0.5]}
    tables = {"a b": [0.2, 0.8], (1, 2): [[0.5, 0.25, 0.25], [0, 0, 1]], 3: [[1, 0], [0, 1], [0.5, 0.5]]}
    net = BayesianNetwork(tables, {(1, 2): ["a b"], 3: [(1, 2)]}, states)
    assert net.most_probable({(1, 2): None}) == {"a b": True, (1, 2): None, 3: 2**60 + 1}
    assert net.d_separated("a b", 3, given=(1, 2))
    assert not net.d_separated("a b", 3, given=None)
    draws = net.sample(200)
    assert {name: set(column) for name, column in draws.items()} == {k: set(v) for k, v in states.items()}
    with pytest.raises(DataError, match=r"empty cell of \(1, 2\) could be unknown"):
        net.fit(draws)


def test_ancestral_sampling_needs_no_plan():
    rng = np.random.default_rng(0)
    parents = {v: rng.choice(v, 3, replace=False).tolist() for v in range(3, 300)}
    tables = {v: rng.dirichlet([1, 1], (2, 2, 2) if v > 2 else ()) for v in range(300)}
    net = BayesianNetwork(tables, parents)
    assert net.cost > 1e15
    draws = net.sample(20_000)
    assert np.isfinite(net.log_prob(draws)).all()
    rows = draws[(draws[parents[299]] == draws[parents[299]].iloc[0]).all(axis=1)]
    assert rows[299].mean() == pytest.approx(
        tables[299][*rows[parents[299]].iloc[0], 1], abs=2 / len(rows) ** 0.5
    )
    np.testing.assert_allclose(net.fit(draws).tables[0], tables[0], atol=0.02)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: COPY.marginals({"c": "yes"}), DataError, "no variable 'c'"),
        (lambda: COPY.marginals({"a": 0}), DataError, "no state 0; its states are 'yes', 'no'"),
        (lambda: COPY.marginals({"a": ["yes"]}), DataError, "no state"),
        (lambda: COPY.marginals(["a"]), DataError, "dictionary"),
        (lambda: COPY.contract([np.zeros(2)]), ModelError, "shapes"),
        (lambda: BayesianNetwork({"a": [0.5, 0.6]}), ModelError, "sums to 1.1"),
        (lambda: BayesianNetwork({"a": np.eye(2)}, {"a": ["b"]}), ModelError, "no variable 'b'"),
        (lambda: BayesianNetwork({"a": [1.0], "b": np.eye(2)}, {"b": "a"}), ModelError, "gives 'a' 2 states"),
        (lambda: BayesianNetwork({"a": [1.0], "b": [[1.0]]}, {"b": {"a"}}), ModelError, "not a set"),
        (lambda: BayesianNetwork({"a": [0.5, 0.5]}, states={"a": ["x", "x"]}), ModelError, "different"),
        (lambda: MarkovNetwork([(("a", "a"), np.eye(2))]), ModelError, "different"),
        (lambda: MarkovNetwork({"a": [1, -1]}), ModelError, "not negative"),
        (lambda: MarkovNetwork({"a": [1, np.nan]}, log=True), ModelError, "NaN"),
        (lambda: MarkovNetwork({("a", "b"): [1, 2]}), ModelError, "2 axes"),
        (lambda: MarkovNetwork({"a": [1, 1]}, {"b": 3}), ModelError, "List the states of 'b'"),
        (lambda: MarkovNetwork([]), ModelError, "at least one variable"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
