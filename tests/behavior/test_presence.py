"""Absence and lost keypoints, against planted ones."""

import numpy as np
import pytest

from conjugax import io, simulate
from conjugax.behavior.prepare.presence import infer_presence

FRAMES, LENGTH = 1800, 80
MOUSE = simulate.mice(per_group=1, seconds=60)[0]
SCORES = np.where(MOUSE.confidence > 0.5, 0.998, MOUSE.confidence)
SOUND = SCORES > 0.5


def ghost(kind, random):
    shape = MOUSE.positions.shape
    jitter = random.normal(0, 1, shape)
    return {
        "scattered": random.uniform(0, 900, shape),
        "heaped": 50 + 3 * jitter,
        "stuck": random.uniform(0, 900, shape[1:]) + jitter,
        "lifelike": MOUSE.positions[SOUND.all(1)][0] + 500 + jitter,
    }[kind]


@pytest.mark.parametrize("kind", ["scattered", "heaped", "stuck", "lifelike"])
@pytest.mark.parametrize(("low", "high"), [(0, 0.3), (0.85, 0.95)])
@pytest.mark.parametrize("share", [0.1, 0.92])
def test_ghosts_are_no_animal(kind, low, high, share):
    random = np.random.default_rng(0)
    hidden = np.roll(np.arange(FRAMES) < share * FRAMES, 70)
    points = np.where(hidden[:, None, None], ghost(kind, random), MOUSE.positions)
    scores = np.where(hidden[:, None], random.uniform(low, high, SCORES.shape), SCORES)
    absent, lost = infer_presence(points, scores, 30)
    assert np.mean(absent == hidden) > 0.995
    assert lost[absent].all()
    assert not lost[SOUND & ~hidden[:, None]].any()


@pytest.mark.parametrize("kind", ["scattered", "heaped", "stuck"])
def test_an_empty_arena_has_no_animal(kind):
    random = np.random.default_rng(0)
    assert infer_presence(ghost(kind, random), random.uniform(0, 0.3, SCORES.shape), 30).absent.mean() > 0.99


@pytest.mark.parametrize("scale", [0.4, 1, 5])
def test_only_mistakes_are_lost_whatever_the_scale_of_the_scores(scale):
    absent, lost = infer_presence(MOUSE.positions, scale * MOUSE.confidence, 30)
    assert not absent.any()
    np.testing.assert_array_equal(lost, ~SOUND)


@pytest.mark.parametrize("syllable", ["rear", "groom", "pause"])
def test_a_posture_that_scores_lower_is_no_absence(syllable):
    during = MOUSE.syllables == MOUSE.syllable_names.index(syllable)
    absent, lost = infer_presence(MOUSE.positions, SCORES * np.where(during, 0.85, 1)[:, None], 30)
    assert not absent.any()
    assert lost[SOUND].mean() < 0.002


def test_the_same_low_scores_are_believed_for_a_sound_keypoint_and_not_for_a_stray_one():
    random = np.random.default_rng(0)
    doubted = np.repeat(random.random(FRAMES // 10) < 0.4, 10)
    points = MOUSE.positions.copy()
    scores = SCORES.copy()
    scores[doubted, 4:6] *= random.uniform(0.2, 0.5, (doubted.sum(), 2))
    points[doubted, 5] += random.normal(0, 0.4 * LENGTH, (doubted.sum(), 2))
    lost = infer_presence(points, scores, 30).lost
    assert lost[doubted & SOUND[:, 4], 4].mean() < 0.02
    assert lost[doubted, 5].mean() > 0.98

    order = random.permutation(7)
    moved = points[:, order] @ np.array([[3, 4], [-4, 3]])
    np.testing.assert_array_equal(infer_presence(moved, scores[:, order], 30).lost, lost[:, order])


def test_one_keypoint_is_judged_by_its_scores():
    scores = np.repeat([0.2, 0.99], [1700, 100])[:, None]
    np.testing.assert_array_equal(infer_presence(np.ones((FRAMES, 1, 2)), scores, 30).lost, scores < 0.5)


@pytest.mark.parametrize(
    ("path", "fps"), [("pose/freezing/demo1_tracking.csv", 50), ("formats/dlc/raw_clip1*.csv", 60)]
)
def test_real_freezing_and_grooming_are_no_absence(shared_data, path, fps):
    (recording,) = io.read_poses(shared_data / path)
    absent, lost = infer_presence(recording.positions, recording.confidence, fps)
    assert not absent.any()
    assert lost.mean() < np.mean(recording.confidence < 0.5)
