"""Mirrored and inverted recordings."""

import itertools

import numpy as np
import pytest

from conjugax import simulate
from conjugax.behavior.prepare.body import rotate
from conjugax.behavior.prepare.handedness import Orientation, learn_oriented_body, orientation_of, side_pairs

MICE = simulate.mice(per_group=2, seconds=30)
NAMES = MICE[0].keypoints
ALL = [Orientation(*each) for each in itertools.product([False, True], repeat=2)]


def solid(mouse):
    """With heights: the hips stay on the floor, and the head rises in rearing."""
    rears = mouse.syllables == mouse.syllable_names.index("rear")
    heights = np.array([15, 25, 25, 20, 0, 0, 5]) + np.outer(
        rears | np.roll(rears, 12), [60, 50, 50, 40, 0, 0, 0]
    )
    return np.dstack([mouse.positions, heights + 0 * mouse.positions[..., 0]])


def learn(recordings, names=NAMES):
    return learn_oriented_body(lambda: recordings, [30] * len(recordings), names)[0]


def test_a_study_of_every_orientation_gives_one_body_in_any_order():
    recordings = [each.undo(solid(mouse)) for each, mouse in zip(ALL, MICE, strict=True)]
    body = learn(recordings)
    assert side_pairs(body.shape) == [(1, 2), (4, 5)]
    np.testing.assert_allclose(body.shape, learn(list(map(solid, MICE))).shape, atol=1e-6)
    assert [orientation_of(rotate(each, 2.0) / body.length_in(each), body) for each in recordings] == ALL

    order = np.random.default_rng(0).permutation(7)
    again = learn([each[:, order] for each in recordings[::-1]], np.take(NAMES, order))
    np.testing.assert_allclose(again.shape[:, 1], body.shape[order, 1], atol=0.005)


@pytest.mark.parametrize("mirrored", [False, True])
def test_most_recordings_stay_as_they_are(mirrored):
    recordings = [Orientation(mirrored != (at == 0)).undo(mouse.positions) for at, mouse in enumerate(MICE)]
    body = learn(recordings)
    assert [orientation_of(each / 80, body).mirrored for each in recordings] == [True, False, False, False]


def test_a_study_that_is_all_upside_down_is_set_upright():
    recordings = [Orientation(inverted=True).undo(solid(mouse)) for mouse in MICE]
    assert orientation_of(recordings[0] / 80, learn(recordings)) == Orientation(inverted=True)


def test_a_midline_has_no_handedness_though_animals_favour_a_bend():
    recordings = []
    for mouse, side in zip(MICE, [1, -1, 1, -1], strict=True):
        points = mouse.positions[:, [0, 3, 6]].copy()
        points[:, 1] += 0.15 * side * rotate(points[:, 0] - points[:, 2], np.pi / 2)
        recordings.append(points)
    body = learn(recordings, ["nose", "neck", "tail"])
    assert side_pairs(body.shape) == []
    assert np.abs(body.shape[:, 1]).max() < 0.03
    assert not any(orientation_of(each / 80, body).mirrored for each in recordings)
