"""The geometry and the search for the head, each against a slower way of doing it."""

import itertools

import numpy as np
import pytest
from scipy import ndimage

from conjugax.behavior.video.course import _best_signs, looks
from conjugax.behavior.video.shapes import Ellipse, dilated, heaviest, patched, shrunk


@pytest.mark.parametrize("seed", range(4))
def test_the_chosen_signs_are_the_best_of_all(seed):
    random = np.random.default_rng(seed)
    evidence, hold = random.normal(0, 2, 9), random.normal(0, 1, 8)
    paths = np.array(list(itertools.product([1, -1], repeat=9)))
    scores = paths @ evidence / 2 + paths[:, 1:] * paths[:, :-1] @ hold
    np.testing.assert_array_equal(_best_signs(evidence, hold), paths[scores.argmax()])


def test_looks_change_sign_on_an_about_turn_but_not_in_a_mirror():
    crop = np.random.default_rng(0).random((64, 64))
    np.testing.assert_allclose(looks(crop[::-1, ::-1]), -looks(crop), atol=1e-6)
    np.testing.assert_allclose(looks(crop[::-1]), looks(crop), atol=1e-6)
    assert looks(crop).all()


def test_dilation_agrees_with_scipy():
    mask = expected = np.random.default_rng(0).random((30, 41)) < 0.01
    for radius in range(1, 5):
        expected = ndimage.binary_dilation(expected, ndimage.generate_binary_structure(2, 2 - radius % 2))
        np.testing.assert_array_equal(dilated(mask, radius), expected)


@pytest.mark.parametrize("factor", [1, 2, 5])
def test_shrinking_takes_the_means_of_blocks(factor):
    picture = np.random.default_rng(0).integers(0, 256, (23, 31), np.uint8)
    rows, columns = 23 // factor, 31 // factor
    blocks = picture[: rows * factor, : columns * factor].reshape(rows, factor, columns, factor)
    np.testing.assert_allclose(shrunk(picture, factor), blocks.mean((1, 3)), rtol=1e-6)


@pytest.mark.parametrize("angle", [0, 0.4, -1.2])
def test_an_ellipse_is_recovered_from_its_mask(angle):
    own = (np.arange(120) + 1j * np.arange(100)[:, None] - (55.3 + 48.6j)) * np.exp(-1j * angle)
    shape = Ellipse.of(np.hypot(own.real / 40, own.imag / 20) < 1)
    assert shape.centre == pytest.approx(55.3 + 48.6j, abs=0.1)
    assert shape.elongation == pytest.approx((40**2 - 20**2) / (40**2 + 20**2) * np.exp(2j * angle), abs=0.01)
    assert (shape.length, shape.width, shape.area) == pytest.approx((80, 40, np.pi * 800), rel=0.01)


def test_the_heaviest_part_is_part_of_the_mask_even_with_no_weight():
    mask = np.array([[1, 0, 1, 1]], bool)
    assert heaviest(mask).tolist() == [[False, False, True, True]]
    assert heaviest(mask, np.zeros(mask.shape)).tolist() == [[True, False, False, False]]


def test_holes_in_a_slope_are_filled_and_the_rest_is_kept():
    slope, holes = np.add.outer(np.arange(20.0), np.arange(30.0)), np.zeros((20, 30), bool)
    holes[4, 5] = holes[9:14, 15:20] = True
    filled = patched(np.where(holes, 999, slope), holes)
    np.testing.assert_array_equal(filled[~holes], slope[~holes])
    np.testing.assert_allclose(filled, slope, atol=2.1)
