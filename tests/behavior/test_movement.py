"""The default kind's features and its division of them, against movements and clusters that are known."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

from conjugax import HMM, Fitted
from conjugax.behavior.features.moments import Moments
from conjugax.behavior.features.movement import learn_movement, movement
from conjugax.behavior.features.stretch import Clock, stretches_of
from conjugax.behavior.halving import divide
from conjugax.behavior.kinds.base import Training
from conjugax.behavior.kinds.kinematic import Kinematic
from conjugax.behavior.prepare.body import Body, rotate
from conjugax.behavior.prepare.track import Track
from conjugax.behavior.quality.scores import adjusted_rand
from conjugax.behavior.series import runs
from conjugax.io import Timeline
from conjugax.runtime.progress import no_progress

SHAPE = np.array([[0.5, 0], [0.3, 0.1], [0.3, -0.1], [0, 0], [-0.3, 0.15], [-0.3, -0.15], [-0.5, 0]])
BODY = Body(SHAPE, np.full(7, 1 / 7), np.linalg.norm(SHAPE[:, None] - SHAPE, axis=-1))
CLOCK = Clock(30, 0.4)


def circling(speed, turn, stretch=0.0, jitter=0.0, fps=30, seconds=60):
    """An animal that goes round at these rates a second, and whose length swings by the share `stretch`."""
    time = np.arange(seconds * fps) / fps
    heading = turn * time
    path = speed * np.exp(1j * heading) / (1j * turn)
    centre = np.stack([path.real, path.imag], 1)
    lengths = np.stack([1 + stretch * np.sin(time), np.ones_like(time)], 1)
    points = rotate(SHAPE * lengths[:, None], heading) + centre[:, None]
    points += np.random.default_rng(0).normal(0, jitter, points.shape)
    none = np.zeros(points.shape[:2], bool)
    return Track(Timeline(len(time), fps), 1.0, points, centre, heading, none, none, noise=np.full(7, jitter))


def features(track, learned_from=None, body=BODY):
    (own,), usual = (stretches_of(each, body, CLOCK, 2) for each in (track, learned_from or track))
    return movement(own, learn_movement(lambda: usual).norms)


def without(track, points, frames):
    """With those points lost in those frames, and filled in far from the truth."""
    missing = track.missing.copy()
    missing[frames, points] = True
    return dataclasses.replace(track, missing=missing, points=track.points + 0.3 * missing[..., None])


@pytest.mark.parametrize("fps", [30, 50, 120])
def test_travel_and_turning_are_those_of_the_path(fps):
    found = features(circling(2, -1.5, fps=fps))
    assert 0.2 * np.sinh(np.median(found["travel"])) / CLOCK.bout == pytest.approx(2, rel=0.03)
    assert 0.2 * np.sinh(np.median(found["turn"])) / CLOCK.bout == pytest.approx(-1.5, rel=0.03)


def test_a_skeleton_with_no_sides_turns_alike_both_ways():
    body = dataclasses.replace(BODY, is_handed=False)
    left, right = (features(circling(1, turn), body=body)["turn"] for turn in (1, -1))
    np.testing.assert_allclose(left, right, atol=1e-9)


@pytest.mark.parametrize("fps", [30, 45, 60])
@pytest.mark.parametrize("rate", [20, 30])
def test_the_gain_of_noise_is_that_of_drawn_noise(fps, rate):
    (stretch,) = stretches_of(circling(1, 1, fps=fps), BODY, Clock(rate, 0.4), 2)
    noise = np.random.default_rng(1).normal(size=(60 * fps, 50))
    drawn = stretch.clock.change(stretch.sample(noise, 1 / 8))[5:-5].var()
    assert stretch.noise_gain(1 / 8) == pytest.approx(drawn, rel=0.06)


def test_jitter_adds_no_motion_energy():
    clean, noisy = circling(0.15, 0.01), circling(0.15, 0.01, jitter=0.015)
    unmeasured = dataclasses.replace(noisy, noise=None)
    energies = [features(each, clean)["lasting_energy"].mean() for each in (clean, noisy, unmeasured)]
    assert abs(energies[1] - energies[0]) < 0.03 < 0.3 < energies[2] - energies[0]


def test_a_lost_point_changes_nothing_that_the_others_show():
    track = circling(1, 0.5, stretch=0.2)
    whole, partial = features(track), features(without(track, 0, slice(300, 900)), track)
    for name in whole:
        np.testing.assert_allclose(partial[name], whole[name], atol=0.1, err_msg=name)


def test_posture_is_unknown_where_only_the_ears_are_seen():
    track = circling(1, 0.5, stretch=0.2)
    for point in (0, 3, 4, 5, 6):
        track = without(track, point, slice(300, 900))
    found = features(track)
    assert np.isnan(found["posture"][300:900]).all() and np.isfinite(found["posture"][910:]).all()
    assert np.isfinite(found["travel"]).all()


def test_moments_in_pieces_are_those_of_pandas():
    random = np.random.default_rng(0)
    values = 1e8 + random.normal(size=(300, 4)) @ random.normal(size=(4, 4))
    values[random.random(values.shape) < 0.2] = np.nan
    moments = Moments()
    for piece in np.split(values, [20, 21, 200]):
        moments.add(piece)
    np.testing.assert_allclose(moments.mean - 1e8, np.nanmean(values - 1e8, 0), atol=1e-7)
    np.testing.assert_allclose(moments.covariance, pd.DataFrame(values - 1e8).cov(), atol=1e-9)


def test_halving_finds_separate_clusters_in_any_order():
    random = np.random.default_rng(0)
    centres = 10 * np.array([[0, 0, 0], [3, 0, 0], [0, 1, 0], [3, 0, 2]])
    points = np.repeat(centres, 200, 0) + random.normal(size=(800, 3))
    for order in (np.arange(800), random.permutation(800)):
        found = divide(points[order], 4)
        assert np.linalg.norm(found[:, None] - centres, axis=-1).min(0).max() < 0.3
    assert len(divide(np.ones((10, 2)), 4)) == 1


def test_a_movement_that_happens_once_is_no_syllable():
    random = np.random.default_rng(0)
    truth = np.repeat(np.cumsum(random.integers(1, 3, 300)) % 3, 12)
    steps = 4.0 * np.eye(3)[truth] + random.normal(0, 0.3, (len(truth), 3))
    steps[600:720] += 20
    fitted = Kinematic().train([steps], Training(4, CLOCK, 0, None), no_progress).fit
    states = fitted.states(steps)
    assert np.bincount(states[runs(states)[0]]).min() >= 5
    assert adjusted_rand(states[720:], truth[720:]) > 0.95


def test_the_kind_decodes_and_scores_as_its_model_does():
    random = np.random.default_rng(0)
    params = {
        "initial": [0.0, 0.3, 0.7],
        "transition": random.dirichlet(np.ones(3), 3),
        "means": random.normal(size=(3, 2)),
        "variances": random.uniform(0.3, 2, (3, 2)),
    }
    fitted = Fitted.from_params(HMM(3, emission="diagonal"), params)
    sequences = [random.normal(size=(length, 2)) for length in (1000, 1100)]
    for steps in sequences:
        steps[random.random(steps.shape) < 0.2] = np.nan
    for found, expected in zip(Kinematic().decode(fitted, sequences), fitted.states(sequences), strict=True):
        np.testing.assert_array_equal(found.states, expected)
    assert Kinematic().score(fitted, sequences) == pytest.approx(fitted.log_likelihood(sequences).per_frame)


def test_a_quick_exact_rhythm_is_not_cut_into_its_phases():
    random = np.random.default_rng(0)
    truth = np.repeat(np.cumsum(random.integers(1, 3, 300)) % 3, 12)
    beat = 0.5 * (-1.0) ** np.arange(len(truth))
    steps = np.column_stack([4.0 * np.eye(3)[truth], beat]) + random.normal(0, 0.01, (len(truth), 4))
    states = Kinematic().train([steps], Training(6, CLOCK, 0, None), no_progress).fit.states(steps)
    assert np.median(np.diff(runs(states)[0])) == 12
