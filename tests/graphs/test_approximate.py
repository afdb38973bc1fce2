import jax
import numpy as np
import pytest
from scipy.special import entr, softmax

from conjugax.errors import ConjugaxWarning, DataError, ModelError
from conjugax.experimental import AbstractFactor, Batch, Belief
from conjugax.graphs import MarkovNetwork
from conjugax.graphs.field import Field
from conjugax.graphs.search import Search
from tests.graphs.oracles import flat, flat_marginals, joint, log_joint, random_markov

RNG = np.random.default_rng(0)


def triangle(first, second, third):
    """Networks of one layout share their compiled programs."""
    factors = [("ab", first), ("cb", second), ("ac", third), ("a", [0.3, -0.2]), ("d", [0.0, 1.0])]
    return MarkovNetwork([(list(scope), table) for scope, table in factors], log=True)


SOFT = triangle(RNG.normal(size=(2, 3)), RNG.normal(size=(2, 3)), RNG.normal(size=(2, 2)))
# No change of one variable leads from one possible assignment of a and c to the other.
COPYING = np.array([[0.5, -np.inf], [-np.inf, 0]])
HARD = triangle(RNG.normal(size=(2, 3)), [[0, 1, -np.inf], [1, 0, 0]], COPYING)


@pytest.mark.parametrize("net", [SOFT, HARD])
@pytest.mark.parametrize("evidence", [{}, {"b": 1}])
def test_gibbs_finds_the_marginals_within_its_stated_error(net, evidence):
    result, table = net.gibbs(evidence, chains=8, sweeps=3000), joint(net, evidence)
    errors = flat(result.standard_errors)
    assert np.all(np.abs(flat(result.marginals) - flat_marginals(table)) <= 4.5 * errors + 1e-12)
    assert errors.max() < 0.02
    assert len(result.draws) > 100
    assert np.all(table[tuple(result.draws.to_numpy().T)] > 0)


@pytest.mark.parametrize("net", [SOFT, HARD])
@pytest.mark.parametrize("evidence", [{}, {"b": 1}])
def test_mean_field_reaches_a_fixed_point_and_states_its_bound(net, evidence):
    result, logs = net.mean_field(evidence), log_joint(net, evidence)
    factors = [np.array(list(own.values())) for own in result.marginals.values()]

    def expected(factors):
        product = np.einsum("a,b,c,d->abcd", *factors)
        return product[product > 0] @ logs[product > 0]

    assert result.converged
    assert result.bound == pytest.approx(expected(factors) + entr(flat(result.marginals)).sum())
    assert net.log_normalizer(evidence) - 1 < result.bound < net.log_normalizer(evidence)
    for axis, own in enumerate(factors):
        logits = [expected([*factors[:axis], state, *factors[axis + 1 :]]) for state in np.eye(len(own))]
        np.testing.assert_allclose(own, softmax(logits), atol=1e-6)


def test_trouble_is_reported():
    stuck = triangle(np.zeros((2, 3)), np.zeros((2, 3)), 40 * np.eye(2))
    with pytest.warns(ConjugaxWarning, match="not mixed.*'[ac]'"):
        stuck.gibbs(chains=8)
    with pytest.warns(ConjugaxWarning, match="not converged"):
        assert not SOFT.mean_field(sweeps=1).converged

    # Each table has a possible entry, so only a search can find that together they have none.
    only = np.array([[0, -np.inf, -np.inf], [-np.inf, 0, 0]])
    contradiction = triangle(only, only[::-1], COPYING)
    with pytest.raises(ModelError, match="no distribution"):
        contradiction.gibbs(chains=8)
    with pytest.raises(DataError, match="impossible"):
        contradiction.mean_field({"d": 0})


def test_chains_that_freeze_against_zeros_start_again():
    # Stretches of a long chain of copies settle on different states, and the field then pins their borders.
    rng = np.random.default_rng(0)
    factors = [((v, v + 1), np.eye(3)) for v in range(59)]
    net = MarkovNetwork(factors + [((v,), np.exp(rng.normal(0, 3, 3))) for v in range(60)])
    with pytest.warns(ConjugaxWarning, match="not mixed"):
        draws = net.gibbs(chains=8, sweeps=100).draws
    assert len(draws) == 8 * 50
    assert np.isfinite(net.log_prob(draws)).all()
    assert net.mean_field().bound == pytest.approx(net.log_normalizer(), abs=0.01)


@pytest.mark.parametrize("seed", range(40))
def test_the_search_finds_a_possible_assignment_if_there_is_one(seed):
    rng = np.random.default_rng(seed)
    pairs = [rng.choice(7, 2, replace=False).tolist() for _ in range(24)]
    net = MarkovNetwork(
        [(pair, 1 - np.eye(3)) for pair in pairs[: 10 + seed % 14]], dict.fromkeys(range(7), range(3))
    )
    codes, logs = np.array([2, -1, -1, -1, -1, -1, -1]), log_joint(net, {0: 2})
    if logs.max() == -np.inf:
        with pytest.raises(DataError, match="impossible"):
            Search(net._tables, codes).find(rng)
    else:
        assert logs[tuple(Search(net._tables, codes).find(rng))] == 0


def test_the_message_of_the_tables_is_their_gradient(x64):
    net, rng = random_markov(np.random.default_rng(5), 6, 8), np.random.default_rng(0)
    field = Field(net._tables, np.full(6, -1))
    energy = field.energy(np.array(7.0), np.zeros(6))
    beliefs = {name: Belief(rng.random((1, *block.logits.shape))) for name, block in energy.locals.items()}
    batch, (factor,) = Batch(np.zeros((1, 1, 0)), None, np.ones(1, int), np.ones((1, 1))), energy.factors

    @jax.jit
    def messages(beliefs):
        ways = type(factor).message, AbstractFactor.message
        return [[way(factor, name, beliefs, batch) for name in energy.order] for way in ways]

    assert len(energy.order) > 2
    for ours, gradient in zip(*messages(beliefs), strict=True):
        np.testing.assert_allclose(ours, gradient, atol=1e-12)


def test_with_no_couplings_mean_field_is_exact():
    net = MarkovNetwork({"a": [1, 3], "b": [0, 2, 2]})
    result = net.mean_field()
    np.testing.assert_allclose(flat(result.marginals), [0.25, 0.75, 0, 0.5, 0.5])
    assert result.bound == pytest.approx(np.log(16))
