"""Preparation, against rigid bodies whose position, heading and size are known exactly."""

import dataclasses

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from conjugax import simulate
from conjugax.behavior.prepare.preparation import learn_preparation
from conjugax.behavior.series import bridge_gaps, gaussian_mean, quantile
from conjugax.errors import ConjugaxWarning, DataError
from conjugax.io import Recording, Timeline
from conjugax.models.keypoints.placement import frozen

FPS = 30
MOUSE = {"a": (0, 2), "b": (-5, 0), "c": (5, 0), "d": (0, -2), "e": (3, 0)}  # c is the nose and b the tail.


def track_of(preparation, recording, fps):
    return preparation.track(recording, Timeline(len(recording.positions), fps))


def circling(shape=MOUSE, frames=600, name="one"):
    """A rigid body that walks head first round a circle, and its heading."""
    heading = np.arange(frames) / FPS
    body = np.array([complex(*point) for point in shape.values()])
    points = (body - 30j) * np.exp(1j * heading)[:, None] + (100 + 50j)
    return Recording(name, tuple(shape), np.stack([points.real, points.imag], -1)), heading


def prepared(*recordings, **options):
    preparation = learn_preparation(recordings, [FPS] * len(recordings), **options)
    return preparation, [track_of(preparation, each, FPS) for each in recordings]


def with_points(recording, **more):
    extra = [np.broadcast_to(point, (len(recording.positions), 2))[:, None] for point in more.values()]
    positions = np.concatenate([recording.positions, *extra], 1)
    return Recording(recording.name, recording.keypoints + tuple(more), positions)


def angle_between(one, other):
    return np.abs(np.angle(np.exp(1j * (one - other))))


@pytest.mark.parametrize(
    "shape",
    [MOUSE, {"tail": (-5, 0), "nose": (5, 0)}, {"wing": (0, 5), "other": (0, -5), "head": (2, 0)}],
    ids=["mouse", "tail listed first", "wider than long"],
)
def test_heading_and_length_need_no_names(shape):
    recording, heading = circling(shape)
    preparation, (track,) = prepared(recording)
    assert preparation.front_is_known
    assert angle_between(track.heading, heading).max() < 0.03
    assert track.body_length == pytest.approx(10)


def test_an_animal_that_never_travels_has_no_known_front():
    recording, _ = circling()
    still = recording.positions[:1] + np.random.default_rng(0).normal(0, 0.05, recording.positions.shape)
    preparation, _ = prepared(dataclasses.replace(recording, positions=still))
    assert not preparation.front_is_known


def test_each_recording_is_scaled_by_its_own_body():
    recording, _ = circling()
    _, (pixels, metres) = prepared(
        recording, Recording("two", recording.keypoints, recording.positions / 1e3)
    )
    assert metres.body_length == pytest.approx(0.01)
    np.testing.assert_allclose(metres.points, pixels.points)


def test_a_long_hidden_keypoint_travels_with_the_body():
    recording, _ = circling()
    truth = recording.positions.copy()
    recording.positions[100:400, 2] = np.nan
    _, (track,) = prepared(recording)
    np.testing.assert_allclose(track.points * track.body_length, truth, atol=1e-6)
    assert track.missing.sum() == 300


def test_doubted_leaping_and_straying_points_are_replaced():
    recording, _ = circling()
    truth = recording.positions.copy()
    confidence = np.full(truth.shape[:2], 0.95)
    recording.positions[50, 0] += 1
    confidence[50, 0] = 0.3
    recording.positions[100, 2] = truth[100, 1]  # The nose is mistaken for the tail.
    recording.positions[200:260, 1] += 50
    _, (track,) = prepared(dataclasses.replace(recording, confidence=confidence))
    np.testing.assert_allclose(track.points * track.body_length, truth, atol=0.03)
    assert (track.missing.sum(), track.outlying.sum()) == (1, 61)


def test_good_points_survive_a_majority_of_confident_mistakes():
    recording, _ = circling()
    truth = recording.positions.copy()
    recording.positions[200:212, [0, 3, 4]] = [[300, 0], [300, 4], [303, 2]]  # A look-alike on the wall.
    _, (track,) = prepared(recording)
    assert track.outlying.sum(0).tolist() == [12, 0, 0, 12, 12]
    np.testing.assert_allclose(track.points * track.body_length, truth, atol=0.03)


def test_confidence_may_be_on_any_scale_or_cut_by_the_user():
    recording, _ = circling()
    confidence = np.full(recording.positions.shape[:2], 90.0)
    confidence[7, 1], confidence[9, 1] = 20, 60
    recording.positions[7, 1] += 2
    recording = dataclasses.replace(recording, confidence=confidence)
    assert prepared(recording)[1][0].missing.sum() == 1
    assert prepared(recording, min_confidence=70)[1][0].missing.sum() == 2


def test_only_brief_absences_are_bridged():
    recording, _ = circling()
    for frames in (slice(0, 2), slice(100, 104), slice(200, 230)):
        recording.positions[frames] = np.nan
    _, (track,) = prepared(recording)
    assert np.flatnonzero(~track.present).tolist() == [0, 1, *range(200, 230)]


def test_landmarks_rare_points_and_ignored_points_are_left_out():
    recording, _ = circling()
    jitter = np.random.default_rng(0).normal(0, 0.1, (600, 2))
    rare = np.where(np.arange(600)[:, None] < 30, recording.positions[:, 0] + 1, np.nan)
    corners = {f"corner{number}": jitter + 40 * number for number in range(8)}
    preparation, _ = prepared(with_points(recording, rare=rare, **corners), ignore=["e"])
    assert preparation.keypoints == ("a", "b", "c", "d")
    assert preparation.ignored == {"e": "ignored on request", "rare": "rarely tracked"} | dict.fromkeys(
        corners, "fixed landmark"
    )


@pytest.mark.parametrize(("jitter", "mistaken", "away"), [(1.5, 0, 0), (0.1, 90, 0), (0.1, 0, 3000)])
def test_landmarks_may_jitter_be_mistaken_for_the_animal_or_outlast_it(jitter, mistaken, away):
    recording, _ = circling(frames=600 + away)
    recording.positions[600:] = np.nan
    noise = np.random.default_rng(0).normal(0, jitter, (3, 600 + away, 2))
    corners = noise + np.array([[60, 10], [140, 10], [60, 90]])[:, None]
    corners[0, :mistaken] = recording.positions[:mistaken, 0]
    preparation, _ = prepared(with_points(recording, **dict(zip("xyz", corners, strict=True))))
    assert preparation.ignored == dict.fromkeys("xyz", "fixed landmark")


def test_the_visible_parts_of_a_sleeping_animal_are_no_landmarks():
    awake = circling()[0].positions
    asleep = np.repeat(awake[-1:], 2200, 0)
    asleep[:, [2, 4]] = np.nan
    assert prepared(Recording("nest", tuple(MOUSE), np.concatenate([awake, asleep])))[0].ignored == {}


def test_one_number_in_every_cell_means_no_animal():
    recording, _ = circling()
    recording.positions[200:400] = -1
    _, (track,) = prepared(recording)
    assert np.flatnonzero(~track.present).tolist() == list(range(200, 400))
    assert track.body_length == pytest.approx(10)


def test_the_still_parts_of_a_resting_animal_are_no_landmarks():
    positions = np.repeat(circling()[0].positions[:1], 600, 0)
    positions[:, 1, 1] += np.sin(np.arange(600))
    positions[:, 2, 1] += np.cos(np.arange(600))
    assert prepared(Recording("resting", tuple(MOUSE), positions))[0].ignored == {}


def test_landmarks_are_found_around_an_animal_that_barely_travels():
    still = circling()[0].positions[:1]
    pacing = Recording("one", tuple(MOUSE), still + 4 * np.sin(np.arange(600) / 20)[:, None, None] * [1, 0])
    assert prepared(with_points(pacing, corner=(0, 0)))[0].ignored == {"corner": "fixed landmark"}


def test_keypoints_are_matched_by_name():
    recording, _ = circling()
    backwards = Recording("two", recording.keypoints[::-1], recording.positions[:, ::-1])
    with pytest.warns(ConjugaxWarning, match="only the keypoints that most recordings have"):
        preparation, (one, two) = prepared(recording, with_points(backwards, f=recording.positions[:, 0] + 1))
    assert preparation.ignored == {"f": "not in most recordings"}
    np.testing.assert_array_equal(one.points, two.points)


@pytest.mark.parametrize("vertical", [0, 1, 2])
def test_the_vertical_is_found_in_three_dimensions(vertical):
    recording, heading = circling()
    heights = np.broadcast_to(np.array([0, 1, 2, 0, 2.0])[:, None], (600, 5, 1))
    turn = Rotation.from_rotvec(np.ones(3) / 3**0.5 * (vertical + 1) * 2 * np.pi / 3).as_matrix()
    preparation, (track,) = prepared(
        Recording("one", tuple(MOUSE), np.dstack([recording.positions, heights]) @ turn.T)
    )
    assert preparation.axes[2] == vertical
    assert angle_between(track.heading, heading).max() < 0.03


def test_a_single_keypoint_faces_the_way_it_travels_and_cannot_check_its_units():
    recording, heading = circling({"centre": (0, 0)})
    preparation, (track,) = prepared(recording)
    assert angle_between(track.heading, heading)[10:-10].max() < 0.03
    with pytest.warns(ConjugaxWarning, match="same units"):
        track_of(preparation, Recording("metres", ("centre",), recording.positions / 1e3), FPS)


def test_simulated_tracking_mistakes_are_removed():
    mouse = simulate.mice(per_group=1, seconds=60)[0]
    _, (track,) = prepared(Recording("one", mouse.keypoints, mouse.positions, mouse.confidence))
    assert np.nanmax(np.linalg.norm(np.diff(mouse.positions / track.body_length, axis=0), axis=-1)) > 2
    assert np.linalg.norm(np.diff(track.points, axis=0), axis=-1).max() < 0.5


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (None, {"ignore": ["tail"]}, "Cannot ignore 'tail'.*a, b, c"),
        (None, {"ignore": list(MOUSE)}, "every keypoint"),
        (Recording("two", tuple("vwxyz"), np.ones((9, 5, 2))), {}, "share too few keypoints.*two has v"),
        (Recording("two", tuple(MOUSE), np.ones((9, 5, 3))), {}, "two is in 3-D"),
    ],
)
def test_mistakes_are_named(other, options, message):
    with pytest.raises(DataError, match=message):
        prepared(circling()[0], *[other] if other else [], **options)


@pytest.mark.parametrize("seed", range(5))
def test_quantiles_and_interpolation_agree_with_numpy(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=(40, 6, 2))
    values[random.random((40, 6)) < 0.3] = np.nan
    share = random.random()
    np.testing.assert_allclose(quantile(values, share), np.nanquantile(values, share, axis=0))
    series = values[:, 3, 1]
    known = np.flatnonzero(~np.isnan(series))
    np.testing.assert_allclose(bridge_gaps(values)[:, 3, 1], np.interp(np.arange(40), known, series[known]))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_quantiles_of_whole_partial_and_empty_slices(axis, order):
    values = np.random.default_rng(0).normal(size=(9, 6, 3)).copy(order)
    values[2], values[4, 1:3], values[:, 5, 0] = np.nan, np.nan, np.nan
    with pytest.warns(RuntimeWarning, match="All-NaN"):
        expected = np.nanquantile(values, 0.3, axis=axis)
    np.testing.assert_allclose(quantile(values, 0.3, axis), expected)


@pytest.mark.parametrize("shape, deviation", [((700,), 4), ((1024, 3), 17.3), ((513, 2, 3), 200)])
def test_wide_running_means_agree_with_scipy(shape, deviation):
    values = np.random.default_rng(0).normal(size=shape)
    for cell in (0, np.nan):
        values[300] = cell
        expected = ndimage.gaussian_filter1d(values, deviation, axis=0)
        np.testing.assert_allclose(gaussian_mean(values, deviation), expected, atol=1e-12)


def test_a_point_is_frozen_only_if_the_body_goes_on_without_it():
    travel = np.outer(np.clip(np.arange(100), 0, 50) * 0.02, [1, 0])
    points = travel[:, None] + [[0.5, 0], [0, 0.2], [0, -0.2], [-0.5, 0]]  # It rests from frame 50.
    points[10:40, 0], points[20:26, 3], points[15:30, 1] = points[10, 0], points[20, 3], np.nan
    assert np.argwhere(frozen(points)).tolist() == [[frame, 0] for frame in range(11, 40)]


def test_a_frozen_point_is_replaced_and_does_not_stretch_the_body():
    whole, _ = circling()
    spoiled = dataclasses.replace(whole, positions=whole.positions.copy())
    spoiled.positions[100:400, 0] = spoiled.positions[99, 0]
    expected, found = (track_of(learn_preparation([whole], [30]), each, 30) for each in (whole, spoiled))
    assert found.outlying[100:400, 0].all()
    assert found.body_length == pytest.approx(expected.body_length, rel=0.02)
    np.testing.assert_allclose(
        found.points * found.body_length, whole.positions, atol=0.05 * found.body_length
    )
