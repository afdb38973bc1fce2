import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

import conjugax as cx
from conjugax.errors import ModelError
from tests.models.dense_oracles import aligned, never_falls

MEANS = np.array([[0.0, 0.0], [6.0, 1.0], [1.0, 6.0]])
ROOTS = np.array([[[1, 0], [0.8, 0.6]], [[0.5, 0], [0, 1.5]], [[1.2, 0], [-0.5, 0.7]]])


def simulate(seed):
    rng = np.random.default_rng(seed)
    states = rng.choice(3, 1000, p=[0.5, 0.3, 0.2])
    return MEANS[states] + np.einsum("nij,nj->ni", ROOTS[states], rng.standard_normal((1000, 2))), states


Y, STATES = simulate(0)


@pytest.fixture(scope="module")
def fitted():
    return cx.fit(cx.GMM(8), Y)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_surplus_components_are_emptied(seed):
    y, states = simulate(seed)
    fitted = cx.fit(cx.GMM(8), 1e4 * y - 3e6, seed=seed)
    order, accuracy = aligned(fitted.states(1e4 * y - 3e6), states)
    assert len(fitted.unused_states) == 5
    assert accuracy > 0.99
    assert fitted.params["proportions"][order].sum() > 0.999
    np.testing.assert_allclose((fitted.params["means"][order] + 3e6) / 1e4, MEANS, atol=0.25)
    assert never_falls(fitted)


def test_the_fit_is_scikit_learns(fitted):
    peer = GaussianMixture(3, tol=1e-8, random_state=0).fit(Y)
    order, agreement = aligned(fitted.states(Y), peer.predict(Y))
    assert agreement > 0.998
    np.testing.assert_allclose(fitted.params["proportions"][order], peer.weights_, atol=2e-3)
    np.testing.assert_allclose(fitted.params["means"][order], peer.means_, atol=0.01)
    # The prior is worth a few rows of the 200 in the smallest component.
    np.testing.assert_allclose(fitted.params["covariances"][order], peer.covariances_, rtol=0.03, atol=0.005)


def test_the_density_is_scikit_learns():
    peer = GaussianMixture(8, random_state=0).fit(Y)
    params = {"proportions": peer.weights_, "means": peer.means_, "covariances": peer.covariances_}
    known = cx.Fitted.from_params(cx.GMM(8), params)
    score = known.log_likelihood(Y)
    assert (score.kind, score.per_frame) == ("exact", pytest.approx(peer.score(Y), rel=1e-10))
    np.testing.assert_array_equal(known.states(Y), peer.predict(Y))


@pytest.mark.parametrize("method", [cx.EM(), cx.SVI(3, batch_size=1000), cx.Gibbs(20)], ids=type)
def test_other_methods_keep_the_components(fitted, method):
    assert aligned(cx.fit(cx.GMM(8), Y, method=method, init=fitted).states(Y), STATES)[1] > 0.98


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"emission": "autoregressive"}, "no order"), ({"concentration": 0}, "concentration")],
)
def test_bad_settings(settings, message):
    with pytest.raises(ModelError, match=message):
        cx.GMM(3, **settings)
