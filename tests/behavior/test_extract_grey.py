"""Extraction from ordinary video, against a drawn course and against a tracker's pose."""

import numpy as np
import pytest

from conjugax import behavior, io
from conjugax.errors import ConjugaxWarning, FileError
from conjugax.io.video.frames import video_writer
from tests.behavior.filming import PLACES, animal, errors, film, lap, save

RUNNING = lap(np.full(80, 2.0))
COVERS = np.array(list(map(animal, *RUNNING)))


def extract(folder, frames):
    return behavior.extract(save(folder / "video.h5", frames), folder / "crops.h5", preview=False)


def check(crops, course=RUNNING, present=True):
    np.testing.assert_array_equal(crops.present, present)
    distances, turns = errors(crops, *course)
    assert distances.max() < 2.5
    assert turns.max() < 12


@pytest.mark.parametrize(
    "looks", [{}, {"floor": 40, "coat": 220}, {"floor": 120, "coat": 90, "noise": 2}, {"noise": 25}], ids=str
)
def test_an_animal_is_followed_whatever_its_contrast(tmp_path, looks):
    crops = extract(tmp_path, film(COVERS, **looks))
    check(crops)
    assert not crops.depth
    medians = [np.median(crops.scalars[name]) for name in ("length", "width", "area", "speed")]
    np.testing.assert_allclose(medians, [24, 10, np.pi * 12 * 5, 2], rtol=0.12)


def test_crops_are_centred_face_right_and_do_not_depend_on_size_or_colour(tmp_path):
    small = extract(tmp_path, film(COVERS)).pictures[:].mean(0)
    assert np.average(np.indices(small.shape), (1, 2), small) == pytest.approx([31.5, 31.5], abs=0.5)
    widths = (small > 100).sum(0)
    assert widths[20] > widths[43] > 0
    assert small[:15].max() == small[:, :5].max() == 0

    with video_writer(tmp_path / "large.mp4", 25) as write:
        for frame in film(COVERS[::2], floor=40, coat=220):
            write(np.uint8(frame.clip(0, 255)[..., None] * (1, 0.8, 0.5)).repeat(4, 0).repeat(4, 1))
    large = behavior.extract(tmp_path / "large.mp4", tmp_path / "large.h5", preview=False)
    assert large.fps == 25
    assert np.corrcoef(small.ravel(), large.pictures[:].mean(0).ravel())[0, 1] > 0.98
    assert errors(large, 4 * RUNNING[0][::2] + 1.5 + 1.5j, 0)[0].max() < 4 * 1.5
    assert np.median(large.scalars["area"]) == pytest.approx(16 * np.pi * 12 * 5, rel=0.12)


def test_light_that_drifts_unevenly_and_a_reflection_do_not_mislead(tmp_path):
    places, headings = RUNNING
    mirrored = np.array(list(map(animal, places.conj() + 28j, -headings)))
    assert mirrored.sum((1, 2)).max() > 0.8 * COVERS[0].sum()
    times = np.linspace(-1, 1, 80)[:, None, None]
    light = 0.75 + 0.2 * times + 0.2 * np.sin(3 * times) * (PLACES.real / 64 - 1)
    check(extract(tmp_path, film(np.maximum(COVERS, 0.4 * mirrored)) * light))


@pytest.mark.parametrize("looks", [{}, {"floor": 40, "coat": 220}], ids=str)
@pytest.mark.parametrize("steps", [[0] * 90 + [3] * 15, [0] * 30 + [0.8] * 10], ids=["leaves", "shuffles"])
def test_an_animal_that_mostly_sits_is_not_taken_for_background(tmp_path, steps, looks):
    course = lap(steps)
    check(extract(tmp_path, film(list(map(animal, *course)), **looks)), course)


@pytest.mark.parametrize("taper", [0.3, -0.3])
def test_the_head_is_learned_from_travel_and_kept_while_backing_away(tmp_path, taper):
    course = lap([2] * 150 + [0] * 20 + [-1.5] * 60)
    check(extract(tmp_path, film([animal(*each, taper) for each in zip(*course, strict=True)])), course)


def test_an_about_turn_too_quick_to_see_is_followed(tmp_path):
    places, headings = (np.concatenate([each[:40], each[38::-1]]) for each in RUNNING)
    headings[40:] += np.pi
    crops = extract(tmp_path, film(list(map(animal, places, headings))))
    assert np.count_nonzero(errors(crops, places, headings)[1] > 12) <= 1


def test_a_light_animal_is_preferred_to_its_shadow(tmp_path):
    shadows = np.roll(COVERS, (5, 4), (1, 2))
    check(extract(tmp_path, film(COVERS - shadows * (1 - COVERS), floor=130, coat=190)))


def test_a_cable_that_leaves_the_picture_is_no_hand(tmp_path):
    heads = (RUNNING[0] + 8 * np.exp(1j * RUNNING[1]))[:, None, None]
    cables = (np.abs(PLACES.real - heads.real) < 1.3) & (PLACES.imag < heads.imag)
    crops = extract(tmp_path, film(np.maximum(COVERS, cables)))
    assert crops.present.all()
    assert errors(crops, *RUNNING)[0].max() < 2.5


@pytest.mark.parametrize("skin", [30, 110])
def test_empty_frames_and_a_hand_are_missing(tmp_path, skin):
    frames = film(COVERS * (np.arange(80) >= 12)[:, None, None])
    frames[40:50, 35:65, 70:] = skin
    with pytest.warns(ConjugaxWarning, match="28% of its frames are missing, and a hand .* in 12%"):
        crops = extract(tmp_path, frames)
    present = ~np.isin(np.arange(80), np.r_[:12, 40:50])
    check(crops, present=present)
    assert not crops.pictures[~present].any()
    for values in (crops.heading, *crops.centroid.T, *crops.scalars.values()):
        np.testing.assert_array_equal(np.isfinite(values), present)


@pytest.mark.parametrize("roof", [200, 120, None], ids=["like the floor", "grey", "off the picture"])
def test_a_partly_hidden_animal_is_missing(tmp_path, roof):
    covers = np.array(list(map(animal, *lap(np.full(180, 1.0)))))
    frames = film(covers)
    if roof is None:
        frames = frames[:, :, :84]
    else:
        frames[:, :, 84:] = roof
    with pytest.warns(ConjugaxWarning, match="frames are missing"):
        crops = extract(tmp_path, frames)
    shown = np.sum(covers[:, :, :84] > 0.7, (1, 2)) / np.sum(covers > 0.7, (1, 2))
    assert not crops.present[shown < 0.75].any()
    assert crops.present[shown > 0.95].all()


def test_an_animal_that_rears_is_small_but_not_hidden(tmp_path):
    place = RUNNING[0][39]
    rearing = np.clip(6.2 - np.abs(PLACES - place), 0, 1)
    assert rearing.sum() < 0.6 * np.sum(COVERS[0] > 0.7)
    assert extract(tmp_path, film([*COVERS[:40], *[rearing] * 15, *COVERS[40:]])).present.all()


@pytest.mark.parametrize("noise", [0, 5])
def test_a_video_with_no_animal_is_refused(tmp_path, noise):
    frames = film(0 * COVERS[:20], noise=noise)
    frames[5:9, 35:65, 70:] = 30
    with pytest.raises(FileError, match=r"video\.h5: no animal was found"):
        extract(tmp_path, frames)
    assert [path.name for path in tmp_path.iterdir()] == ["video.h5"]


@pytest.mark.slow
def test_the_open_field_video_agrees_with_its_tracked_pose(shared_data, tmp_path):
    folder = shared_data / "video/openfield"
    (pose,) = io.read_poses(folder / "*.h5")
    snout, tail = (pose.positions[:, pose.keypoints.index(name)] @ [1, 1j] for name in ("snout", "tailbase"))
    crops = behavior.extract(folder / "m3v1mp4.mp4", tmp_path / "crops.h5", preview=False)
    distances, turns = errors(crops, (snout + tail) / 2, np.angle(snout - tail))
    assert crops.present.all()
    assert distances.max() < 0.3 * np.median(np.abs(snout - tail))
    assert np.mean(turns < 45) > 0.98
