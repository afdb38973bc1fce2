"""The keypoint model's filter and draws, against the switching autoregression that it is when its noise is small."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import conjugax as cx

SHAPE = np.array([[10.0, 0], [0, 3], [0, -3], [-10, 0]])
# A stretch and a widening, which neither move nor turn the body.
LOADINGS = np.stack([SHAPE * [0.07, 0], SHAPE * [0, 0.2]], -1)
CHAIN = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]]}
WEIGHTS = np.array(
    [[[[0.6, 0.3], [0, 0.5]], [[-0.3, 0], [0.2, 0.1]]], [[[0.1, 0], [0, -0.5]], [[0.2, 0], [0, 0]]]]
)
BIASES = np.array([[0.3, 0], [-0.3, 0.2]])
COVARIANCES = np.array([0.04, 0.1])[:, None, None] * np.eye(2)
NOISE = 1e-3
STEP = 0.05


@pytest.fixture(scope="module")
def case():
    params = {
        "dynamics_weights": WEIGHTS,
        "dynamics_biases": BIASES,
        "dynamics_covariance": COVARIANCES,
        "shape": SHAPE,
        "loadings": LOADINGS,
        "origin": [100.0, 50.0],
        "body_length": 20.0,
        "noise_variances": np.full(4, NOISE**2),
        "step_variance": STEP**2,
    }
    fitted = cx.Fitted.from_params(
        cx.KeypointSLDS(2, 2, lags=2, transition="plain", sweeps=4), CHAIN | params
    )
    plain = {"weights": WEIGHTS, "biases": BIASES, "covariances": COVARIANCES}
    return (
        fitted,
        cx.Fitted.from_params(cx.ARHMM(2, lags=2), CHAIN | plain),
        *fitted.sample(2000, return_states=True),
    )


def poses_of(points):
    centred = points - points.mean(-2, keepdims=True) - SHAPE
    return centred.reshape(*points.shape[:-2], 8) @ np.linalg.pinv(LOADINGS.reshape(8, 2)).T


def turned(points, angles):
    """About each frame's centroid."""
    points = points @ [1, 1j]
    centroid = points.mean(-1, keepdims=True)
    points = centroid + (points - centroid) * np.exp(1j * np.asarray(angles))[..., None]
    return np.stack([points.real, points.imag], -1)


def test_a_sample_follows_the_params(case):
    _, _, points, states = case
    poses = poses_of(points)
    own = states[2:]
    lagged = np.stack([poses[1:-1], poses[:-2]], 1)
    errors = poses[2:] - BIASES[own] - np.einsum("tlij,tlj->ti", WEIGHTS[own], lagged)
    for state in range(2):
        assert_allclose(np.cov(errors[own == state].T), COVARIANCES[state], atol=0.015)
    assert_allclose(points[0].mean(0), [100, 50], atol=5 * STEP)
    assert np.diff(points.mean(1), axis=0).std() == pytest.approx(STEP, rel=0.05)
    # No pose moves the nose or the tail sideways, so only Student-t noise with five degrees of freedom parts them.
    assert np.std(points[:, 0, 1] - points[:, 3, 1]) == pytest.approx(NOISE * (2 * 5 / 3) ** 0.5, rel=0.1)


def test_the_filter_and_what_comes_next_are_those_of_the_poses(case):
    fitted, plain, points, _ = case
    points = points[20:60]
    poses = poses_of(points)
    angles = np.random.default_rng(0).uniform(-3, 3, len(points))
    seen = turned(points, angles)

    found = fitted.filter(seen)
    assert_allclose(found.mean, poses, atol=0.01)
    assert_allclose(found.probabilities, plain.filter(poses).probabilities, atol=0.03)

    predicted = turned(fitted.predict(seen)[2:], -angles[1:-1])
    assert_allclose(poses_of(predicted), plain.predict(poses)[2:], atol=0.03)
    assert_allclose(predicted.mean(1), points[1:-1].mean(1), atol=0.01)

    coming = poses_of(turned(fitted.forecast(seen, 3).draws, -angles[-1]))
    expected = plain.forecast(poses, 3)
    assert_allclose(coming.mean(0), expected.mean, atol=0.06)
    assert_allclose(coming.var(0), expected.variance, rtol=0.25)


def test_states_that_differ_in_travel_alone_are_those_of_an_hmm_of_the_steps(case):
    deviations = np.array([STEP, 3 * STEP])
    alike = {
        "dynamics_weights": np.zeros((2, 1, 2, 2)),
        "dynamics_biases": np.zeros((2, 2)),
        "dynamics_covariance": COVARIANCES[[0, 0]],
        "step_variance": deviations**2,
    }
    model = cx.KeypointSLDS(2, 2, lags=1, transition="plain", switching_travel=True, sweeps=4)
    fitted = cx.Fitted.from_params(model, case[0].params | alike)
    points, states = fitted.sample(2000, return_states=True)
    steps = np.diff(points.mean(1), axis=0, prepend=np.nan)
    assert_allclose([np.nanstd(steps[states == state]) for state in range(2)], deviations, rtol=0.08)

    emission = {"means": np.zeros((2, 2)), "variances": np.outer(deviations**2, [1, 1])}
    plain = cx.Fitted.from_params(cx.HMM(2, emission="diagonal"), CHAIN | emission)
    assert_allclose(
        fitted.filter(points[:40]).probabilities, plain.filter(steps[:40]).probabilities, atol=0.03
    )
