"""Data on which other libraries return NaN or garbage."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.metrics import adjusted_rand_score

import conjugax as cx
from conjugax.errors import ConjugaxWarning
from tests.models.oracles import separated

Y, STATES = separated()


def replaced(where, value):
    y = Y.copy()
    y[where] = value
    return y


def assert_found(fitted, y, judged=slice(None)):
    assert all(np.isfinite(array).all() for array in fitted.params.values())
    assert np.isfinite(fitted.log_likelihood(y).total)
    assert adjusted_rand_score(STATES[judged], fitted.states(y)[judged]) == 1


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_any_seed_finds_the_states(seed):
    assert_found(cx.fit(cx.HMM(3), Y, seed=seed), Y)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("offset", "scale"), [(1000, 1), (0, 1e-4)])
def test_offset_and_scale_change_only_the_units(offset, scale, dtype):
    y = (offset + scale * Y).astype(dtype)
    plain, moved = cx.fit(cx.HMM(3), Y), cx.fit(cx.HMM(3), y)
    assert_found(moved, y)
    np.testing.assert_array_equal(moved.states(y), plain.states(Y))
    np.testing.assert_allclose((moved.params["means"] - offset) / scale, plain.params["means"], atol=1e-3)
    expected = plain.log_likelihood(Y).per_frame - 2 * np.log(scale)
    assert moved.log_likelihood(y).per_frame == pytest.approx(expected, abs=1e-3)


def test_a_blank_cell():
    y = replaced((500, 1), np.nan)
    assert_found(cx.fit(cx.HMM(3), y), y)


def test_ten_blank_frames():
    start = next(t for t in range(400, 900) if np.ptp(STATES[t - 3 : t + 13]) == 0)
    y = replaced(slice(start, start + 10), np.nan)
    assert_found(cx.fit(cx.HMM(3), y), y)


def test_a_gross_outlier_costs_no_state():
    y = replaced(500, 1000)
    with pytest.warns(ConjugaxWarning, match="2 gross outliers .* frame 500"):
        fitted = cx.fit(cx.HMM(3), y)
    assert y[500, 0] == 1000
    assert_found(fitted, y, np.arange(1000) != 500)
    assert fitted.params["covariances"].max() < 1.5


def test_a_glitch_in_every_hundred_frames_costs_no_state():
    y = replaced(slice(50, None, 100), 1000)
    with pytest.warns(ConjugaxWarning, match="20 gross outliers"):
        fitted = cx.fit(cx.HMM(3), y)
    assert_found(fitted, Y)


def test_a_constant_column():
    y = np.column_stack([Y, np.full(1000, 7.0)])
    with pytest.warns(ConjugaxWarning, match="Column 2 never changes"):
        assert_found(cx.fit(cx.HMM(3), y), y)


@pytest.mark.slow
def test_thirty_states_leave_most_unused():
    with pytest.warns(ConjugaxWarning, match="27 of the 30 states are unused"):
        fitted = cx.fit(cx.HMM(30), Y)
    assert_found(fitted, Y)
    assert fitted.unused_states == list(range(3, 30))


def test_lengths_from_one_to_a_thousand():
    cuts = slice(5, 6), slice(100, 107), slice(300, 600), slice(None)
    data = [Y[cut] for cut in cuts]
    found = cx.fit(cx.HMM(3), data).states(data)
    assert list(map(len, found)) == [1, 7, 300, 1000]
    assert adjusted_rand_score(np.concatenate([STATES[cut] for cut in cuts]), np.concatenate(found)) == 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("nats", [50, 120, 800])
def test_a_frame_that_favours_an_unreachable_state(nats, dtype):
    means = np.array([0, 1, 1 + np.sqrt(2 * nats)])
    initial, transition = np.eye(3)[0], np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])
    params = {
        "initial": initial,
        "transition": transition,
        "means": means[:, None],
        "variances": np.ones((3, 1)),
    }
    fitted = cx.Fitted.from_params(cx.HMM(3, emission="diagonal"), params)
    y = means[[0, 2, 1, 1, 2, 2]].astype(dtype)

    paths = np.array(list(itertools.product(range(3), repeat=6)))
    with np.errstate(divide="ignore"):
        prior = np.log(initial)[paths[:, 0]] + np.log(transition)[paths[:, :-1], paths[:, 1:]].sum(1)
    joint = prior + norm.logpdf(y, means[paths]).sum(1)
    assert fitted.log_likelihood(y).total == pytest.approx(logsumexp(joint), rel=1e-5)
    np.testing.assert_array_equal(fitted.states(y), paths[joint.argmax()])
    marginals = np.einsum("p,ptk->tk", np.exp(joint - logsumexp(joint)), np.eye(3)[paths])
    np.testing.assert_allclose(fitted.posterior(y).probabilities, marginals, atol=1e-4)


@pytest.mark.slow
def test_states_that_differ_in_mean_survive_in_many_dimensions():
    rng = np.random.default_rng(0)
    y = rng.standard_normal((3, 60))[STATES[:400]] + rng.standard_normal((400, 60))
    assert adjusted_rand_score(STATES[:400], cx.fit(cx.HMM(3), y).states(y)) == 1
