import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import gammaln, logsumexp
from sklearn.metrics import adjusted_rand_score

import conjugax as cx
from conjugax import experimental as ex
from conjugax.errors import ModelError
from conjugax.families import Dirichlet, Gamma
from conjugax.inference.conjugate import svi
from tests.models.oracles import MEANS, sticky_states

STATES = sticky_states(1000)
OVERLAPPING = MEANS[STATES] / 4 + np.random.default_rng(0).standard_normal((1000, 2))
POOR_START = {
    "initial": np.full(3, 1 / 3),
    "transition": np.full((3, 3), 1 / 3),
    "means": [[0.5, 0.5], [1, 0.5], [0.5, 1]],
    "covariances": [2 * np.eye(2)] * 3,
}


@pytest.mark.parametrize("method", [cx.EM, cx.MeanField])
@pytest.mark.parametrize("transition", ["plain", "sticky-hdp"])
def test_the_bound_never_falls(method, transition):
    model = cx.HMM(3, transition=transition)
    history = cx.fit(model, OVERLAPPING, method=method(60, tolerance=0), init=POOR_START).history
    assert history[-1] > history[0] + 100
    assert np.diff(history).min() > -1e-8


class Counts(ex.AbstractEnergyModel):
    """A Poisson HMM whose priors are all Dirichlet(1) and Gamma(2, 1)."""

    num_states: int

    def energy(self, schema):
        ones = np.ones(self.num_states)
        blocks = {
            "initial": ex.Global(Dirichlet((ones - 1,))),
            "transition": ex.Global(Dirichlet((np.outer(ones, ones) - 1,))),
            "emission": ex.Global(Gamma((ones[:, None], -ones[:, None]))),
            "states": ex.MarkovStates(self.num_states),
        }
        return ex.Energy(blocks, [ex.InitialState(), ex.Transitions(), cx.emissions.Poisson().factor])


def exact_evidence(y, count):
    """log p(y), summed over every path with the parameters integrated out."""
    terms = []
    for path in map(np.array, itertools.product(range(count), repeat=len(y))):
        steps = np.bincount(path[:-1] * count + path[1:], minlength=count**2).reshape(count, count)
        shapes, rates = 2 + np.bincount(path, y, count), 1 + np.bincount(path, minlength=count)
        chain = (
            np.sum(gammaln(count) - gammaln(count + steps.sum(1))) + gammaln(1 + steps).sum() - np.log(count)
        )
        terms.append(chain + np.sum(gammaln(shapes) - shapes * np.log(rates)) - gammaln(y + 1).sum())
    return logsumexp(terms)


@pytest.mark.parametrize("seed", range(4))
def test_the_bound_never_exceeds_the_evidence(seed):
    y = np.random.default_rng(seed).poisson([1, 1, 1, 8, 8, 8, 1, 1])
    history = cx.fit(Counts(2), y, method=cx.MeanField(), seed=seed).history
    assert exact_evidence(y, 2) - 2 < history.max() <= exact_evidence(y, 2)


def test_the_bound_is_the_evidence_when_nothing_is_hidden():
    y = np.arange(8)
    assert cx.fit(Counts(1), y, method=cx.MeanField()).history[-1] == pytest.approx(exact_evidence(y, 1))


def test_svi_with_a_full_step_on_all_the_data_is_mean_field():
    methods = cx.MeanField(6, tolerance=0), cx.SVI(6, tolerance=0, batch_size=1000, step_size=1)
    exact, stochastic = (cx.fit(cx.HMM(3), OVERLAPPING, method=method, init=POOR_START) for method in methods)
    assert_allclose(stochastic.history, exact.history, rtol=1e-12)
    for name, array in exact.params.items():
        assert_allclose(stochastic.params[name], array, rtol=1e-10)


def test_buffered_windows_stand_in_for_the_whole_sequence():
    def means(method):
        return cx.fit(cx.HMM(3), OVERLAPPING, method=method, init=start).params["means"]

    start = cx.fit(cx.HMM(3), OVERLAPPING)
    exact = means(cx.MeanField(3, tolerance=0))
    buffered, bare = (means(cx.SVI(3, 0, 1000, window=4, buffer=buffer, step_size=1)) for buffer in (30, 0))
    assert np.abs(buffered - exact).max() < 1e-3 < 10e-3 < np.abs(bare - exact).max()


@pytest.mark.parametrize("model", [cx.HMM(3), cx.ARHMM(2, lags=2)], ids=type)
def test_steps_on_linked_pieces_in_one_call_are_the_steps_on_weighted_windows(model, monkeypatch):
    def fit():
        method = cx.SVI(2, 0, batch_size=110, window=40, buffer=6)
        return cx.fit(model, sequences, weights=[1, 2, 0.5], method=method, init=start, memory="256K").params

    sequences = np.split(OVERLAPPING, [30, 600])
    start = cx.fit(model, sequences, method=cx.EM(3))
    together = fit()
    monkeypatch.setattr(svi, "is_shared", lambda data: True)  # which takes each step from the host
    for name, array in fit().items():
        assert_allclose(together[name], array, rtol=1e-8)


def test_svi_on_minibatches_reaches_the_mean_field_optimum():
    exact = cx.fit(cx.HMM(3), OVERLAPPING, method=cx.MeanField(), init=POOR_START)
    method = cx.SVI(80, tolerance=0, batch_size=250, window=50, buffer=10)
    stochastic = cx.fit(cx.HMM(3), OVERLAPPING, method=method, init=POOR_START)
    assert stochastic.history[-1] == pytest.approx(exact.history[-1], abs=2)
    assert adjusted_rand_score(STATES, stochastic.states(OVERLAPPING)) > 0.9


def test_a_method_that_cannot_fit_a_model_lists_those_that_can():
    class Location(ex.AbstractEnergyModel):
        def energy(self, schema):
            term = ex.Factor(lambda batch, center: -((batch.values[..., 0] - center) ** 2) / 2, ["center"])
            return ex.Energy({"center": ex.Optimized(np.zeros(()), precision=2.0)}, [term])

    with pytest.raises(ModelError, match=r"Gibbs cannot fit .* These can: EM\(\), MeanField\(\), SVI\(\)\."):
        cx.fit(Location(), np.arange(8.0), method=cx.Gibbs())
    assert cx.fit(Location(), np.arange(8.0)).params["center"] == pytest.approx(28 / 10)
