"""Each build of the Gaussian kernels, at every block size that has code of its own, against dense algebra."""

import jax
import numpy as np
import pytest

from conjugax.chains import native
from conjugax.chains.gaussian.band import Band
from conjugax.chains.gaussian.kernels import Kernels
from tests.chains.gaussian_oracles import assert_all_close, dense_moments, needs_kernels, random_potentials
from tests.compiling import quick_jit

pytestmark = [needs_kernels, pytest.mark.usefixtures("x64")]
DIMS = [*range(1, 18), 27]


@pytest.fixture(params=native.INSTRUCTION_SETS, autouse=True)
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("CONJUGAX_NATIVE", request.param)
    if native.instruction_set("gaussian") != request.param:
        pytest.skip(f"no {request.param} kernels on this machine")


def as_band(bands, linear):
    return Band(bands[:, 0], bands[1:, 1:], linear)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-9)])
def test_moments_at_every_block_size(dtype, tolerance):
    cases = [[x.astype(dtype) for x in random_potentials(dim, 4, 2, dim)] for dim in DIMS]
    # The chains' own methods are compiled once, for whichever build ran first.
    run = quick_jit(lambda bands: [Kernels("native").moments(band, np.int32(4)) for band in bands])
    for (bands, linear), (moments, summary) in zip(
        cases, run([as_band(*case) for case in cases]), strict=True
    ):
        mean, covariance, log_normalizer, entropy = dense_moments(bands.astype(float), linear.astype(float))
        assert_all_close(moments, as_band(covariance, mean), tolerance)
        log_determinant = linear.size * (np.log(2 * np.pi) + 1) - 2 * entropy
        assert_all_close(summary, (log_determinant, 2 * (log_normalizer - entropy) + linear.size), tolerance)


def test_the_two_derivatives_of_a_draw_are_transposes():
    """They share no recursion, and between them use the block routines that the moments do not."""
    rng = np.random.default_rng(0)
    bands = [as_band(*random_potentials(dim, 4, 2, dim)) for dim in (1, 3, 6, 11, 16, 19)]
    noises = [rng.normal(size=band.vector.shape) for band in bands]
    changes, weights = jax.tree.map(lambda x: rng.normal(size=x.shape), (bands, noises))

    def draw(bands):
        return [Kernels("native").sample(*pair, np.int32(4)) for pair in zip(bands, noises, strict=True)]

    tangents, (cotangents,) = jax.device_get(
        quick_jit(lambda b: (jax.jvp(draw, (b,), (changes,))[1], jax.vjp(draw, b)[1](weights)))(bands)
    )
    backward = [sum(map(np.vdot, *pair)) for pair in zip(cotangents, changes, strict=True)]
    assert_all_close(list(map(np.vdot, tangents, weights)), backward)
