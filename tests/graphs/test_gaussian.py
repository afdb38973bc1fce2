import numpy as np
import pytest
from scipy import stats

from conjugax.errors import DataError, ModelError
from conjugax.graphs import GaussianBayesianNetwork, GaussianMarkovNetwork

WEIGHTS = {"c": {"b": -1.5, "a": 0.7}, "d": {"c": 2.0}}
NET = GaussianBayesianNetwork(
    {"d": 0.5, "a": 2.0, "c": 0.1, "b": 1.0, "e": 3.0}, WEIGHTS, {"a": 1.0, "d": -4.0}
)

# x = Bx + b + noise, in the order d, a, c, b, e.
B = np.zeros((5, 5))
B[2, 3], B[2, 1], B[0, 2] = -1.5, 0.7, 2.0
MIXING = np.linalg.inv(np.eye(5) - B)
MEAN, COVARIANCE = MIXING @ [-4, 1, 0, 0, 0], MIXING @ np.diag([0.5, 2, 0.1, 1, 3]) @ MIXING.T
FORMS = [
    NET,
    NET.to_undirected(),
    NET.to_undirected().to_directed(),
    NET.to_undirected().to_directed(list("ebdca")),
]


@pytest.mark.parametrize("net", FORMS)
def test_every_form_is_the_same_distribution(net):
    np.testing.assert_allclose(net.mean, MEAN, atol=1e-12)
    np.testing.assert_allclose(net.covariance, COVARIANCE, atol=1e-12)
    draws = net.sample(20)
    wanted = stats.multivariate_normal(MEAN, COVARIANCE).logpdf(draws)
    np.testing.assert_allclose(net.log_prob(draws[list("abcde")]), wanted)


@pytest.mark.parametrize("net", FORMS)
def test_conditioning_agrees_with_the_schur_complement(net):
    evidence, seen, free = {"b": 0.5, "d": 3}, [3, 0], [1, 2, 4]
    gain = COVARIANCE[np.ix_(free, seen)] @ np.linalg.inv(COVARIANCE[np.ix_(seen, seen)])
    mean = MEAN[free] + gain @ ([0.5, 3] - MEAN[seen])
    covariance = COVARIANCE[np.ix_(free, free)] - gain @ COVARIANCE[np.ix_(seen, free)]

    rest = net.condition(evidence)
    assert (rest.variables, rest.edges) == (("a", "c", "e"), [("a", "c")])
    np.testing.assert_allclose(rest.mean, mean, atol=1e-12)
    np.testing.assert_allclose(rest.covariance, covariance, atol=1e-12)
    marginals = net.marginals(evidence)
    np.testing.assert_allclose([marginals[v] for v in "ace"], np.c_[mean, covariance.diagonal()], atol=1e-12)
    assert marginals["d"] == (3, 0)

    draws = net.sample(50_000, evidence)
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws[list("ace")] - mean).T)
    np.testing.assert_allclose(white @ white.T / len(draws), np.eye(3), atol=0.025)
    assert set(draws["b"]) == {0.5}


def test_the_precision_lives_on_the_moral_graph_and_gives_back_the_weights():
    undirected = NET.to_undirected()
    assert set(map(frozenset, undirected.edges)) == set(map(frozenset, NET.moralize().edges))
    np.testing.assert_allclose(undirected.precision, np.linalg.inv(COVARIANCE), atol=1e-10)
    at_zero = stats.multivariate_normal(MEAN, COVARIANCE).logpdf(np.zeros(5))
    assert undirected.log_normalizer() == pytest.approx(-at_zero)
    again = undirected.to_directed(list("abcde"))
    assert again.weights == {name: pytest.approx(own) for name, own in NET.weights.items()}
    assert again.variances == pytest.approx(NET.variances)
    assert again.offsets == pytest.approx(NET.offsets)


def test_a_nearly_exact_law_keeps_its_digits():
    net = GaussianBayesianNetwork({"x": 1.0, "copy": 1e-18, "y": 1.0}, {"copy": {"x": 1}, "y": {"copy": 1}})
    assert net.marginals({"y": 2})["x"] == pytest.approx((1, 0.5))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: GaussianMarkovNetwork([[1, 2], [2, 1]]), ModelError, "positive definite"),
        (lambda: GaussianMarkovNetwork([[1, 0.5], [0, 1]]), ModelError, "symmetric"),
        (lambda: GaussianMarkovNetwork(np.eye(2), [1, 2, 3]), ModelError, "suit 2 variables"),
        (lambda: GaussianBayesianNetwork({"a": 0.0}), ModelError, "variance of 'a'"),
        (lambda: GaussianBayesianNetwork({"a": 1.0}, {"a": {"b": 1}}), ModelError, "no variable 'b'"),
        (lambda: NET.marginals({"a": np.nan}), DataError, "finite number"),
        (lambda: NET.condition({"z": 1}), DataError, "no variable 'z'"),
        (lambda: NET.condition(dict.fromkeys("abcde", 0)), DataError, "every variable"),
        (lambda: NET.log_prob(NET.sample(2).assign(c=np.nan)), DataError, "column 'c'"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
