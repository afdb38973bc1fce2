"""A regression's two large sums, on each build of the kernels and in JAX, against NumPy in float64."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from conjugax.chains import native
from conjugax.energy.factors import regression
from tests.compiling import quick_jit

pytestmark = pytest.mark.usefixtures("x64")


@pytest.fixture(params=["0", *native.INSTRUCTION_SETS])
def build(request, monkeypatch):
    monkeypatch.setenv("CONJUGAX_NATIVE", request.param)
    if (native.instruction_set("regression") or "0") != request.param:
        pytest.skip(f"no {request.param} kernels on this machine")


def problem(frames, states, outputs, regressors, dtype="float64"):
    """A projector, rows, shares from one down to zero with a state that is hardly used, and weights."""
    rng = np.random.default_rng(frames)
    size = regressors + outputs
    projector = np.triu(rng.normal(size=(states, outputs, size)), regressors)
    projector[..., :regressors] = rng.normal(size=(states, outputs, regressors))
    shares = np.exp(-30 * rng.random((frames, states))) * (rng.random((frames, states)) < 0.7)
    shares[:, -1] *= 1e-15
    return [
        x.astype(dtype)
        for x in (projector, rng.normal(size=(frames, size)), shares, rng.integers(3, size=frames) + 0.5)
    ]


def exact(*case):
    projector, rows, shares, weights = (x.astype(float) for x in case)
    return ((rows @ projector.mT) ** 2).sum(2).T, (weights * shares.T[:, None] * rows.T) @ rows


@pytest.mark.usefixtures("build")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 1e-14)])
def test_both_sums_at_sizes_that_reach_every_tile(dtype, tolerance):
    cases = [problem(*sizes, dtype) for sizes in [(1, 1, 1, 1), (97, 3, 5, 2), (2200, 19, 19, 11)]]
    found = quick_jit(
        lambda cases: [
            (regression.squared_distances(*x[:2]), regression.weighted_gram(*x[1:])) for x in cases
        ]
    )(cases)
    for case, (distances, gram) in zip(cases, found, strict=True):
        expected = exact(*case)
        assert (distances.dtype, gram.dtype) == (dtype, "float64")
        assert_allclose(distances, expected[0], rtol=tolerance)
        scale = np.abs(expected[1]).max((1, 2), keepdims=True) + 1e-300  # each state's own
        assert_allclose(gram / scale, expected[1] / scale, atol=tolerance)


@pytest.mark.usefixtures("build")
def test_a_batch_of_labelled_frames_and_a_share_of_nan():
    rows, weights = problem(70, 3, 2, 1)[1], np.arange(70.0)
    labels = np.random.default_rng(0).integers(3, size=(2, 70))
    shares = np.eye(3)[labels]
    shares[1, 5, labels[1, 5]] = np.nan
    found = quick_jit(jax.vmap(regression.weighted_gram, (None, 0, None, 0)))(rows, shares, weights, labels)
    assert_allclose(found, np.einsum("btk,t,ti,tj->bkij", shares, weights, rows, rows), rtol=1e-12)
    assert np.isnan(found).all((2, 3)).sum() == 1


@pytest.mark.usefixtures("build")
def test_a_far_outlier_counts_however_small_its_share():
    rows, shares = np.ones((70, 2), "float32"), np.ones((70, 1), "float32")
    rows[3, 1], shares[3] = 1e6, 1e-11
    assert_allclose(
        quick_jit(regression.weighted_gram)(rows, shares, np.ones(70, "float32"))[0, 1, 1], 79, rtol=1e-6
    )


def test_derivatives_agree_with_differences():
    point = problem(20, 3, 2, 1)
    direction = problem(21, 3, 2, 1)
    direction = [direction[0], direction[1][:20], np.ones((20, 3)), np.ones(20)]

    def total(projector, rows, shares, weights):
        return (
            regression.squared_distances(projector, rows).sum()
            + regression.weighted_gram(rows, shares, weights).sum()
        )

    def along(step):
        return sum(x.sum() for x in exact(*(p + step * d for p, d in zip(point, direction, strict=True))))

    gradient = quick_jit(jax.grad(total, (0, 1, 2, 3)))(*point)
    assert_allclose(sum(map(np.vdot, gradient, direction)), (along(1e-5) - along(-1e-5)) / 2e-5, rtol=1e-7)
