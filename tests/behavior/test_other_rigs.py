"""The same movement from another rig must give the same track, and a record of what was corrected."""

import dataclasses

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from conjugax import report, simulate
from conjugax.behavior import Segmenter, segment
from conjugax.behavior.prepare.body import rotate
from conjugax.behavior.prepare.preparation import learn_preparation
from conjugax.behavior.prepare.study import own_order
from conjugax.errors import ConjugaxWarning, DataError, ModelError
from conjugax.io import Recording, Timeline, read_poses
from conjugax.io.video.frames import video_writer

pytestmark = pytest.mark.filterwarnings(
    "ignore:The animal is tracked for only", "ignore:Some syllables mostly"
)

FPS = 30
MOUSE = {"nose": 5, "left": 3 + 1.2j, "right": 3 - 1.2j, "neck": 2, "back": -1, "tail_base": -5}
TAIL = {"tail_1": -8, "tail_2": -12}


def walking(shape=MOUSE, seconds=40, name="one", speed=15.0):
    """A rigid body, 10 long, that walks a winding path at `speed` for half of the time and rests for the other half."""
    time = np.arange(seconds * FPS) / FPS
    moving = np.clip(3 * np.sin(time), 0, 1)
    heading = np.exp(1j * np.cumsum(moving * np.sin(0.7 * time)) / FPS)
    points = np.cumsum(speed * moving * heading)[:, None] / FPS + heading[:, None] * list(shape.values())
    return Recording(name, tuple(shape), np.stack([points.real, points.imag], -1), fps=FPS)


def moved(recording, positions, **fields):
    return dataclasses.replace(recording, positions=positions, **fields)


def subset(recording, names):
    columns = [recording.keypoints.index(name) for name in names]
    scores = None if recording.confidence is None else recording.confidence[:, columns]
    return moved(recording, recording.positions[:, columns], keypoints=tuple(names), confidence=scores)


def learned(*recordings, **options):
    return learn_preparation(recordings, [FPS] * len(recordings), **options)


def track_of(preparation, recording):
    return preparation.track(recording, Timeline(len(recording.positions), FPS))


def notes_of(run, recordings, **options):
    with pytest.warns(ConjugaxWarning):
        return " ".join(run.segmenter.apply(recordings, **options).notes)


@pytest.fixture(scope="module")
def mice():
    found = simulate.mice(per_group=2, seconds=60)
    return [Recording(each.name, each.keypoints, each.positions, each.confidence, fps=FPS) for each in found]


@pytest.fixture(scope="module")
def run(mice):
    return segment(mice, num_states=10, check=False)


@pytest.mark.parametrize("shifts", [{"left": 1.2, "right": 1.2}, {"tail_base": 1.5}, {"nose": -1.2}])
def test_moved_markers_are_put_back(shifts):
    original = walking()
    other = walking({name: place + shifts.get(name, 0) for name, place in MOUSE.items()})
    track = track_of(learned(original), moved(other, 0.6 * other.positions))
    assert track.body_length == pytest.approx(6, rel=0.01)
    np.testing.assert_allclose(track.points * 10, original.positions, atol=0.05)
    expected = [(-shifts.get(name, 0) / 10, 0) for name in MOUSE]
    np.testing.assert_allclose(track.corrections.offsets, expected, atol=0.005)


@pytest.mark.parametrize("shifts", [{"left": -1.2, "right": -1.2}, {"tail_base": 1.5}, {"nose": 1}])
def test_four_keypoints_tell_a_moved_marker_from_another_size(shifts):
    """Half of the study has the other markers, so neither half is the usual one."""
    shape = {"nose": 5, "left": 2.6 + 1j, "right": 2.6 - 1j, "tail_base": -5}
    halves = [walking(shape), walking({name: place + shifts.get(name, 0) for name, place in shape.items()})]
    preparation = learned(*(dataclasses.replace(halves[at % 2], name=f"{at}") for at in range(4)))
    one, other = (track_of(preparation, each) for each in halves)
    assert other.body_length == pytest.approx(one.body_length, rel=0.02)
    np.testing.assert_allclose(np.diff(other.points, axis=1), np.diff(one.points, axis=1), atol=0.015)


def test_a_posture_at_rest_is_not_taken_for_a_marker():
    original = walking()
    hunched = walking(MOUSE | {"nose": 3.5, "left": 1.5 + 1.2j, "right": 1.5 - 1.2j})
    resting = np.sin(np.arange(len(original.positions)) / FPS) < 0.1
    positions = np.where(resting[:, None, None], hunched.positions, original.positions)
    track = track_of(learned(original), moved(original, positions))
    assert np.abs(track.corrections.offsets).max() < 1e-3
    np.testing.assert_allclose(track.points * track.body_length, positions, atol=0.02)


def test_each_keypoints_jitter_is_measured():
    original = walking(seconds=120)
    deviations = np.linspace(0.05, 0.2, len(MOUSE))
    noise = np.random.default_rng(0).normal(size=original.positions.shape) * deviations[:, None]
    track = track_of(learned(original), moved(original, original.positions + noise))
    np.testing.assert_allclose(track.noise, deviations / 10, rtol=0.08)


@pytest.mark.parametrize("names", [("tail_1", "tail_2"), ("midtail", "tip")])
def test_the_tail_is_drawn_and_decides_nothing(names):
    still = walking(MOUSE | dict(zip(names, TAIL.values(), strict=True)))
    base = still.positions[:, [5]]
    waving = still.positions.copy()
    waving[:, 6:] = base + rotate(waving[:, 6:] - base, 0.6 * np.sin(np.arange(len(base)) / 4))
    waving += np.random.default_rng(0).normal(0, 0.05, waving.shape)
    preparation = learned(moved(still, waving))
    assert preparation.body.trunk.tolist() == [True] * 6 + [False] * 2
    with_tail = track_of(preparation, moved(still, waving))
    trunk = subset(moved(still, waving), list(MOUSE))
    without = track_of(learned(trunk), trunk)
    assert with_tail.body_length == pytest.approx(10, rel=0.01)
    np.testing.assert_allclose(with_tail.heading, without.heading, atol=1e-9)
    np.testing.assert_allclose(with_tail.points * with_tail.body_length, waving, atol=1e-3)


def test_a_loose_point_at_the_rear_is_a_tail_whatever_its_name():
    recording = walking(MOUSE | {"p": -9})
    deviations = np.array([0.1] * 6 + [1])[:, None]
    noise = np.random.default_rng(0).normal(size=recording.positions.shape) * deviations
    assert learned(moved(recording, recording.positions + noise)).body.trunk.tolist() == [True] * 6 + [False]


@pytest.mark.parametrize(("swing", "is_tail"), [(1.1, True), (0.3, False)])
def test_a_long_point_that_waves_is_a_tail_in_a_skeleton_of_numbers(swing, is_tail):
    places = [5, 3 + 1.2j, 3 - 1.2j, 0, -5, -12]
    recording = walking({f"p{at}": place for at, place in enumerate(places)})
    points = recording.positions
    points[:, 5] = points[:, 4] + rotate(
        points[:, 5] - points[:, 4], swing * np.sin(np.arange(len(points)) / 4)
    )
    points += np.random.default_rng(0).normal(0, 0.9, points.shape)
    assert learned(recording).body.trunk.tolist() == [True] * 5 + [not is_tail]


def test_any_point_behind_the_tails_base_is_on_the_tail():
    assert learned(walking(MOUSE | {"Spitze": -11})).body.trunk.tolist() == [True] * 6 + [False]


def test_a_fish_keeps_its_tail():
    fish = {"eye": 5 + 0.5j, "other eye": 5 - 0.5j, "bladder": 4} | {
        f"tail{at}": 3 - 2 * at for at in range(5)
    }
    assert learned(walking(fish)).body.trunk.all()


def test_the_heading_does_not_jump_when_points_are_lost():
    straight = walking()
    bent = walking(MOUSE | {"nose": 4.8 + 1.2j, "tail_base": -4.6 + 2j}, speed=2)
    bent.positions[200:260, 0] = bent.positions[230:300, 1] = bent.positions[500:560, 5] = np.nan
    track = track_of(learned(straight), bent)
    truth = np.unwrap(np.angle((straight.positions[:, 0] - straight.positions[:, 5]) @ [1, 1j]))
    assert np.abs(np.diff(track.heading - truth)).max() < 0.02  # Laying the shape on what is seen gives 0.19.


def test_a_mirrored_track_keeps_its_cameras_axes():
    original = walking()
    preparation = learned(original)
    track = track_of(preparation, moved(original, original.positions * [1, -1]))
    assert track.corrections.mirrored
    np.testing.assert_allclose(track.points * 10, original.positions * [1, -1], atol=1e-6)
    np.testing.assert_allclose(track.reflected().heading, track_of(preparation, original).heading, atol=1e-6)


def test_swaps_are_undone_and_counted():
    one = walking()
    other = moved(one, rotate(one.positions, 2) + 40, name="other")
    first, second = one.positions.copy(), other.positions.copy()
    first[100:112], second[100:112] = other.positions[100:112], one.positions[100:112]
    first[400:412, [0, 5]] = first[400:412, [5, 0]]
    tracks = learned(one).tracks([moved(one, first), moved(other, second)], [Timeline(len(first), FPS)] * 2)
    assert [(each.corrections.identity, each.corrections.head_tail) for each in tracks] == [(12, 12), (12, 0)]
    np.testing.assert_allclose(tracks[0].points * 10, one.positions, atol=1e-6)


@pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")
@pytest.mark.parametrize("names", [("nose", "eye", "ear", "jaw"), tuple("abcd")])
def test_a_licking_face_is_head_fixed(names):
    random = np.random.default_rng(0)
    time = np.arange(120 * FPS) / FPS
    licking = np.sin(time) > 0.5
    face = np.array([[0, 0], [60, -40], [120, -60], [20, 30.0]]) + random.normal(0, 0.3, (len(time), 4, 2))
    face[:, 3, 1] += 25 * licking * (1 + np.sin(2 * np.pi * 7 * time))
    scores = np.ones(face.shape[:2])
    scores[(time % 10 < 2) & ~licking, 3] = 0.05
    result = segment(Recording("face", names, face, scores, fps=FPS), num_states=4, check=False)
    assert result.segmenter.preparation.body.is_fixed
    assert result.keypoints == names
    assert "shuffled" not in " ".join(result.notes)
    assert np.ptp(result.tracks["face"].heading) == 0
    assert result.tracks["face"].outlying.sum() == 0
    syllables = result.syllables["face"]
    assert (syllables >= 0).all()
    is_lick = np.bincount(syllables, licking) > np.bincount(syllables) / 2
    assert np.mean(is_lick[syllables] == licking) > 0.9


@pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")
def test_a_tongue_that_shows_only_in_licks_gives_their_syllable():
    random = np.random.default_rng(0)
    time = np.arange(120 * FPS) / FPS

    def face(name, licking):
        points = np.array([[0, 0], [60, -40], [120, -60], [5, 40.0]]) + random.normal(
            0, 0.3, (len(time), 4, 2)
        )
        is_out = licking & (np.sin(2 * np.pi * 7 * time) > 0)
        points[~is_out, 3] = random.uniform(0, 300, (np.sum(~is_out), 2))
        scores = np.ones(points.shape[:2])
        scores[~is_out, 3] = 0.01
        return Recording(name, ("nose", "eye", "ear", "Tongue_tip"), points, scores, fps=FPS)

    licking = np.sin(time) > 0.7
    result = segment([face("thirsty", licking), face("sated", time < 0.1)], num_states=4, check=False)
    assert "Tongue_tip" in result.keypoints and not result.excluded
    assert "filled in" not in " ".join(result.notes)
    syllables = result.syllables["thirsty"]
    is_lick = np.bincount(syllables, licking, 4) > np.bincount(syllables, minlength=4) / 2
    assert np.mean(is_lick[syllables] == licking) > 0.9
    assert not is_lick[result.syllables["sated"][FPS:]].any()

    later = face("later", licking)
    live = result.segmenter.stream(like=later)
    labels = list(map(live.update, later.positions[: 3 * FPS], later.confidence))[live.lag :]
    assert np.mean([is_lick[each.syllable] == licking[each.frame] for each in labels]) > 0.8


def test_one_roaming_point_is_still_told_from_its_arena():
    angle = np.arange(1200) / 40
    animal = 30 * np.stack([np.cos(angle), np.sin(2 * angle)], -1)[:, None]
    corners = np.broadcast_to([[-40, -40], [40, -40], [40, 40.0]], (1200, 3, 2))
    preparation = learned(Recording("one", tuple("mabc"), np.concatenate([animal, corners], 1)))
    assert preparation.keypoints == ("m",)
    assert not preparation.body.is_fixed


def test_from_the_side_an_animal_is_the_same_facing_either_way():
    shape = np.array([[5, -1], [3, -2], [-5, 0], [2, 2], [-3, 2.0]])
    time = np.arange(1200) / FPS
    tilt = -0.5 * np.clip(np.sin(2 * time), 0, 1)
    rightward = rotate(np.broadcast_to(shape, (1200, 5, 2)), tilt) + (10 * time)[:, None, None] * [1, 0]
    right = Recording("right", ("nose", "ear", "rump", "hand", "foot"), rightward)
    left = moved(right, rightward * [-1, 1], name="left")
    preparation = learned(right, left, view="side")
    one, other = (track_of(preparation, each) for each in (right, left))
    assert not other.corrections.mirrored
    assert (np.cos(other.heading) < 0).all()
    np.testing.assert_allclose(np.sin(other.heading), np.sin(one.heading), atol=1e-9)
    np.testing.assert_allclose(one.heading - one.heading[0], tilt, atol=1e-9)
    with pytest.raises(ModelError, match="above, side, head-fixed"):
        learned(right, view="below")


def test_a_side_view_is_told_from_a_corridor_seen_from_above():
    time = np.arange(1200) / FPS
    way = np.sign(np.cos(time / 2))[:, None, None]
    path = 40 * np.sin(time / 2)[:, None, None] * [1, 0]
    shape = np.array([[5, 0], [3, -1.2], [0, -2], [-5, 0], [2, 2.0]])
    names = ("nose", "ear", "back", "rump", "hand")
    from_the_side = path + shape * np.where([True, False], way, 1)
    assert learned(Recording("side", names, from_the_side)).view == "side"
    assert learned(Recording("side", names, from_the_side), view="above").view == "above"
    assert learned(Recording("corridor", names, path + shape * way)).view == "above"


def test_order_names_zoom_and_rotation_change_nothing(mice, run):
    others = [subset(each, each.keypoints[3:] + each.keypoints[2::-1]) for each in mice[::-1]]
    others = [
        moved(each, 0.6 * rotate(each.positions, 1 + at), name=f"{at}") for at, each in enumerate(others)
    ]
    assert own_order(others) == [len(mice) - 1 - index for index in own_order(mice)]
    again = segment(others, num_states=10, check=False)
    found = np.concatenate(list(again.syllables.values())[::-1])
    assert adjusted_rand_score(np.concatenate(list(run.syllables.values())), found) > 0.99


def test_renaming_is_checked_and_kept(mice, run, tmp_path):
    one = mice[0]
    theirs = dataclasses.replace(one, keypoints=("snout", *one.keypoints[1:]))
    labelled = run.segmenter.apply(theirs, rename="snout = nose")
    np.testing.assert_array_equal(labelled.syllables[one.name], run.syllables[one.name])
    assert "If any of snout is the same point" in notes_of(run, theirs)
    for rename, message in [
        ("nose=snout", "Cannot rename 'nose'"),
        ("snout", "cannot use"),
        ("snout=neck", "two"),
    ]:
        with pytest.raises(DataError, match=message):
            run.segmenter.apply(theirs, rename=rename)
    mixed = segment([theirs, *mice[1:]], rename={"snout": "nose"}, num_states=10, check=False)
    mixed.segmenter.save(tmp_path / "model.cjx")
    again = Segmenter.load(tmp_path / "model.cjx").apply(theirs)
    np.testing.assert_array_equal(again.syllables[one.name], run.syllables[one.name])


def test_a_keypoint_that_one_recording_lacks_is_lost_there_alone(mice, run):
    names = [name for name in mice[0].keypoints if name != "left_ear"]
    lacking = subset(mice[0], names)
    assert learned(lacking, *mice[1:]).ignored == {}
    with pytest.warns(ConjugaxWarning) as caught:
        labelled = run.segmenter.apply(lacking)
    assert [str(each.message)[:20] for each in caught] == ["There is no left_ear"]
    assert np.mean(labelled.syllables[lacking.name] == run.syllables[lacking.name]) > 0.85


def test_apply_says_what_it_cannot_correct(mice, run):
    one = mice[0]
    assert not run.segmenter.apply(mice).notes
    unstated = [dataclasses.replace(each, fps=None) for each in mice]
    assert "frame rate were too high" in notes_of(run, unstated, fps=60)
    assert "frame rate were too low" in notes_of(run, unstated, fps=15)
    noise = np.random.default_rng(0).normal(0, 0.05 * run.coverage[one.name].body_length, one.positions.shape)
    assert "jitters far more" in notes_of(run, moved(one, one.positions + noise))
    asleep = np.nanmedian(one.positions[:3], 0) + noise / 10
    assert "too little straight travel" in notes_of(run, moved(one, asleep))


def test_a_rate_that_the_video_contradicts_is_noted(mice, run, tmp_path):
    one = dataclasses.replace(mice[0], fps=None, source=tmp_path / "m1DLC_resnet50.h5")
    for name, fps, frames in [("m", 100, 10), ("m1", 25, len(one.positions))]:
        with video_writer(tmp_path / f"{name}.mp4", fps) as write:
            for _ in range(frames):
                write(np.zeros((16, 16), np.uint8))
    (tmp_path / "m1.avi").write_bytes(b"no video")
    assert "at 30 frames per second, but its video, m1.mp4, has 25" in notes_of(run, one, fps=30)
    assert "its video" not in notes_of(run, one, fps=25)


def test_a_run_folder_keeps_the_corrections(mice, run, tmp_path):
    labelled = run.segmenter.apply(moved(mice[0], mice[0].positions * [-1, 1]))
    report.write_run(labelled, tmp_path / "run")
    before, after = (each.coverage[mice[0].name] for each in (labelled, report.read_run(tmp_path / "run")))
    assert after.corrections.mirrored is True
    np.testing.assert_equal(vars(after.corrections), vars(before.corrections))
    np.testing.assert_array_equal(after.noise, before.noise)


def test_another_laboratorys_mouse_runs(shared_data):
    run = segment(shared_data / "pose/topview/openfield_demo6_tracking.csv", fps=FPS, check=False)
    theirs = read_poses(next((shared_data / "video/openfield").glob("*.h5")))
    rename = "snout=Nose,leftear=LeftEar,rightear=RightEar,tailbase=Tailbase"
    labelled = run.segmenter.apply(theirs, rename=rename)
    doubled = notes_of(run, theirs, rename=rename, fps=60)
    assert "m3v1mp4.mp4, has 30" in doubled and "frame rate were too high" in doubled

    def speeds(result):
        ((name, track),) = result.tracks.items()
        return result.syllables[name][3:-3], np.linalg.norm(
            track.centre[6:] - track.centre[:-6], axis=1
        ) * FPS / 6

    syllables, speed = speeds(run)
    running = [
        each for each in np.unique(syllables[syllables >= 0]) if np.nanmean(speed[syllables == each]) > 1
    ]
    syllables, speed = speeds(labelled)
    assert np.isin(syllables[speed > 1], running).mean() >= 0.8
    assert not labelled.notes
