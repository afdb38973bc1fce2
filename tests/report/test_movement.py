"""Typical movements and their drawings, against a rigid body whose path is known."""

import types

import numpy as np
import pytest

from conjugax.behavior.measures.bouts import BoutCounts
from conjugax.behavior.prepare.body import Body, rotate
from conjugax.behavior.prepare.track import Track
from conjugax.io import Timeline
from conjugax.report.run.movement import Movement, typical_movements, views

SHAPE = np.array([[0.5, 0], [0.25, 0.15], [0.25, -0.15], [-0.5, 0]])
BODY = Body(SHAPE, np.full(4, 0.25), np.linalg.norm(SHAPE[:, None] - SHAPE, axis=-1))


def test_movements_are_seen_from_where_each_bout_began():
    # Bouts of 11 frames at 10 a second: two lengths a second straight ahead, then a quarter turn on the spot.
    turning = np.arange(88) // 11 % 2 == 1
    heading = 1 + np.cumsum(turning) * np.pi / 20
    centre = np.cumsum(rotate(np.outer(~turning, [0.2, 0]), heading), 0)
    points = rotate(np.broadcast_to(SHAPE, (88, 4, 2)), heading) + centre[:, None]
    track = Track(Timeline(88, 10), 1, points, centre, heading, *np.zeros((2, 88, 4), bool))
    syllables = {"one": turning.astype(int)}
    bout_counts = BoutCounts.of({"one": track.coverage()}, syllables, 2)

    found = types.SimpleNamespace(bout_counts=bout_counts, syllables=syllables, tracks={"one": track})
    found.segmenter = types.SimpleNamespace(
        preparation=types.SimpleNamespace(body=types.SimpleNamespace(is_side=False))
    )
    run, turn = typical_movements(found).values()
    assert (run.speed, run.turning, turn.speed, turn.turning) == pytest.approx((2, 0, 0, 90))
    np.testing.assert_allclose(run.poses[[0, -1]], [SHAPE, SHAPE + np.array([2, 0])], atol=1e-12)
    np.testing.assert_allclose(turn.poses[-1], SHAPE[:, ::-1] * [-1, 1], atol=1e-12)


def test_a_rare_wild_syllable_does_not_shrink_the_others():
    usual, wild = (Movement(np.stack([SHAPE, SHAPE + shift]), 0, 0) for shift in (0.1, 30))
    common = np.array([True, False])
    assert views({0: usual, 1: wild}, BODY, common)[0] == views({0: usual}, BODY, common)[0]
