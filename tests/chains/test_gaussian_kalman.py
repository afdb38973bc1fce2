"""A state-space model written as a Gaussian chain, against statsmodels' Kalman filter and smoother."""

import numpy as np
import pytest
from statsmodels.datasets import nile
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

from conjugax.chains import GaussianChain
from tests.chains.gaussian_oracles import NATIVE, assert_all_close
from tests.compiling import quick_jit
from tests.manual import pages

pytestmark = pytest.mark.usefixtures("x64")
moments_of, filter_of = quick_jit(GaussianChain.moments), quick_jit(GaussianChain.filter)


def potentials(y, a, b, q, c, r):
    """x[t + 1] = a x[t] + b + N(0, q) and y[t] = c x[t] + N(0, diag r), with no prior on x[0].

    Returns the chain's natural parameters, then the (precision, linear) of the outgoing pair and of y.
    """
    weights, inverse = ~np.isnan(y) / r, np.linalg.inv(q)
    evidence = np.einsum("ni,tn,nj->tij", c, weights, c), (weights * np.nan_to_num(y)) @ c
    leaves = (np.arange(len(y)) < len(y) - 1)[:, None]
    outgoing = leaves[..., None] * (a.T @ inverse @ a), leaves * -(a.T @ inverse @ b)
    diagonal, linear = evidence[0] + outgoing[0], evidence[1] + outgoing[1]
    diagonal[1:] += inverse
    linear[1:] += inverse @ b
    return (diagonal, np.tile(-inverse @ a, (len(y) - 1, 1, 1)), linear), outgoing, evidence


def smoother(y, a, b, q, c, r):
    model = KalmanSmoother(len(c), len(a), tolerance=0)
    model.bind(np.ascontiguousarray(y))
    model["transition"], model["state_intercept"], model["state_cov"] = a, b, q
    model["selection"], model["design"], model["obs_cov"] = np.eye(len(a)), c, np.diag(r)
    return model


def time_first(*arrays):
    return [np.moveaxis(x, -1, 0) for x in arrays]


@pytest.mark.parametrize("algorithm", [NATIVE, "scan"])
def test_smoothing_filtering_and_prediction_with_missing_cells(algorithm):
    rng = np.random.default_rng(0)
    y = np.where(rng.random((300, 2)) < 0.3, np.nan, rng.normal(size=(300, 2)))
    y[:2] = y[100:130] = y[-3:] = np.nan
    a, b, c = 0.4 * rng.normal(size=(3, 3)), rng.normal(size=3), rng.normal(size=(2, 3))
    q, r = np.cov(rng.normal(size=(3, 9))), np.array([0.5, 2.0])
    peer = smoother(y, a, b, q, c, r)
    peer.initialize_known(np.zeros(3), np.eye(3))
    expected = peer.smooth()

    natural, outgoing, evidence = potentials(y, a, b, q, c, r)
    natural[0][0] += np.eye(3)
    chain = GaussianChain(*natural, algorithm=algorithm)
    moments = moments_of(chain)
    cross = expected.smoothed_state_autocov[..., :-1]
    assert_all_close(moments[:3], time_first(expected.smoothed_state, expected.smoothed_state_cov, cross))

    # The log normaliser leaves out the densities' constants and their terms that are free of x.
    prior = 3 * np.log(2 * np.pi)
    steps = 299 * (np.linalg.slogdet(2 * np.pi * q)[1] + b @ np.linalg.solve(q, b))
    cells = np.nansum(np.log(2 * np.pi * r) + y**2 / r)
    assert_all_close([moments.log_normalizer - (prior + steps + cells) / 2], [expected.llf])

    filtered = filter_of(chain, without=outgoing)
    assert_all_close(filtered[2:], time_first(expected.filtered_state, expected.filtered_state_cov))
    predicted = filter_of(chain, without=(outgoing[0] + evidence[0], outgoing[1] + evidence[1]))
    assert_all_close(
        predicted[2:], time_first(expected.predicted_state[:, :-1], expected.predicted_state_cov[..., :-1])
    )


@pytest.mark.parametrize("algorithm", [NATIVE, "scan"])
def test_the_nile_with_a_diffuse_start(algorithm):
    # The local level model, near its maximum likelihood.
    y = nile.load().data[["volume"]].to_numpy()
    model = y, np.eye(1), np.zeros(1), np.array([[1469.1]]), np.eye(1), np.array([15099.0])
    peer = smoother(*model)
    peer.initialize_diffuse()
    expected = peer.smooth()

    natural, outgoing, _ = potentials(*model)
    chain = GaussianChain(*natural, algorithm=algorithm)
    assert_all_close(moments_of(chain)[:2], time_first(expected.smoothed_state, expected.smoothed_state_cov))
    filtered = filter_of(chain, without=outgoing)
    assert_all_close(filtered[2:], time_first(expected.filtered_state, expected.filtered_state_cov))


def test_the_manuals_example_is_a_kalman_smoother():
    page = vars(pages.python("docs/reference/gaussian-chains.md"))
    peer = smoother(page["y"], page["F"], np.zeros(2), page["Q"], np.eye(2), np.ones(2))
    peer.initialize_known(np.zeros(2), np.eye(2))
    expected = peer.smooth()
    means = page["smoothed"].mean, page["filtered"].mean
    assert_all_close(means, time_first(expected.smoothed_state, expected.filtered_state))
