"""The files of DANNCE, MARS, SuperAnimal, Anipose, Facemap, JABS and sleap-io, as each tool lays them out."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import sleap_io
from numpy.testing import assert_allclose, assert_array_equal
from sleap_io.codecs import dataframe

from conjugax import io
from conjugax.behavior.prepare.cleaning import confident_points
from conjugax.behavior.prepare.selection import choose_keypoints
from conjugax.behavior.prepare.track import Coverage
from conjugax.behavior.quality.checks import check_tracking
from conjugax.errors import ConjugaxWarning, FileError

pytestmark = pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")

NODES = ("nose", "left ear", "tail.base")
RNG = np.random.default_rng(5)
POINTS = RNG.uniform(1, 500, size=(2, 60, 3, 2))  # animal, frame, point, coordinate
SCORES = RNG.uniform(0.6, 1, size=(2, 60, 3))
SKELETON = sleap_io.Skeleton(list(NODES))


def positions(recordings):
    return np.array([each.positions for each in recordings])


def kept(recording):
    """Which points the default threshold keeps."""
    return np.isfinite(confident_points(recording, recording.keypoints, None)[..., 0])


@pytest.mark.parametrize("shape", [(40, 2, 3, 23), (40, 1, 3, 23), (40, 3, 23), (10, 2, 3, 23), (40, 3, 3)])
def test_dannce(tmp_path, shape):
    pred = RNG.normal(size=shape)
    peaks = RNG.uniform(0.001, 0.05, size=(*shape[:-2], shape[-1]))  # of a softmax over a whole volume
    samples = np.arange(shape[0])
    scipy.io.savemat(
        tmp_path / "save_data_AVG.mat", {"pred": pred, "data": 0 * pred, "p_max": peaks, "sampleID": samples}
    )
    scipy.io.savemat(
        tmp_path / "com3d_used.mat", {"com": RNG.normal(size=(shape[0], 3)), "sampleID": samples}
    )
    recordings = io.read_poses(tmp_path)
    assert_array_equal(positions(recordings), pred.reshape(shape[0], -1, 3, shape[-1]).transpose(1, 0, 3, 2))
    assert_array_equal(np.stack([each.confidence for each in recordings], 1).reshape(peaks.shape), peaks)
    assert all(kept(each).all() for each in recordings)


def test_dannce_without_scores(tmp_path):
    pred = RNG.normal(size=(40, 3, 5))
    scipy.io.savemat(
        tmp_path / "a.mat", {"pred": pred, "p_max": np.zeros((40, 5)), "sampleID": np.arange(40)}
    )
    assert io.read_poses(tmp_path)[0].confidence is None


@pytest.mark.parametrize(("points", "scored"), [(7, True), (7, False), (3, True)])
def test_coordinates_before_points_as_in_calms21(tmp_path, points, scored):
    keypoints, scores = RNG.uniform(1, 500, size=(40, 2, 2, points)), RNG.uniform(size=(40, 2, points))
    np.savez(tmp_path / "a.npz", keypoints=keypoints, **({"scores": scores} if scored else {}))
    recordings = io.read_poses(tmp_path)
    assert_array_equal(positions(recordings), keypoints.transpose(1, 0, 3, 2))
    if scored:
        assert_array_equal([each.confidence for each in recordings], scores.swapaxes(0, 1))


def deeplabcut(cells, individuals=None):
    levels = {
        "scorer": ["net"],
        "individuals": individuals,
        "bodyparts": NODES,
        "coords": ["x", "y", "likelihood"],
    }
    levels = {name: values for name, values in levels.items() if values}
    columns = pd.MultiIndex.from_product(levels.values(), names=list(levels))
    return pd.DataFrame(cells.reshape(len(cells), -1), columns=columns)


@pytest.mark.parametrize("suffix", ["csv", "h5", "xlsx"])
def test_superanimal_pads_with_minus_one(tmp_path, suffix):
    cells = np.full((60, 3, 3, 3), -1.0)
    cells[:, 0] = np.dstack([POINTS[0], SCORES[0]])
    cells[7, 0] = -1
    cells[20:22, 1] = np.dstack([POINTS[1, :2], SCORES[1, :2]])
    frame, path = deeplabcut(cells, ["animal0", "animal1", "animal2"]), tmp_path / f"a.{suffix}"
    {"csv": frame.to_csv, "h5": lambda path: frame.to_hdf(path, key="df"), "xlsx": frame.to_excel}[suffix](
        path
    )
    [recording] = io.read_poses(tmp_path)
    assert_allclose(recording.positions, np.where(cells[:, 0, :, :2] < 0, np.nan, POINTS[0]))
    assert_allclose(recording.confidence, cells[:, 0, :, 2].clip(0))


def test_flickers_do_not_add_up_to_an_animal_but_a_short_visit_is_one(tmp_path):
    points = RNG.uniform(1, 500, size=(5000, 3, 4, 2))
    points[np.arange(5000) % 100 >= 3, 1] = np.nan
    points[150:, 2] = np.nan
    np.save(tmp_path / "a.npy", points)
    with pytest.warns(ConjugaxWarning, match=r"150 frames or fewer \(2\)"):
        assert [each.name for each in io.read_poses(tmp_path)] == ["a_1", "a_3"]


@pytest.mark.parametrize("individuals", [None, ["f", "m"]])
def test_deeplabcut_saved_again_with_row_numbers(tmp_path, individuals):
    animals = len(individuals or "f")
    cells = np.concatenate([POINTS, SCORES[..., None]], -1)[:animals].swapaxes(0, 1)
    deeplabcut(cells, individuals).drop(index=[8, 9]).to_csv(tmp_path / "a.csv")
    pd.read_csv(tmp_path / "a.csv").to_csv(tmp_path / "a.csv")
    recordings = io.read_poses(tmp_path)
    expected = POINTS[:animals].copy()
    expected[:, 8:10] = np.nan
    assert recordings[0].keypoints == NODES
    assert_allclose(positions(recordings), expected)


def test_each_sheet_of_a_workbook(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        pd.DataFrame({"mouse": ["f", "m"], "weight": [21, 25]}).to_excel(workbook, sheet_name="notes")
        for animal, title in enumerate("fm"):
            deeplabcut(np.dstack([POINTS[animal], SCORES[animal]])).to_excel(workbook, sheet_name=title)
    with pytest.warns(ConjugaxWarning, match="sheet 'notes' is passed over"):
        recordings = io.read_poses(tmp_path)
    assert [each.name for each in recordings] == ["a_f", "a_m"]
    assert_allclose(positions(recordings), POINTS)


@pytest.mark.parametrize(
    ("score", "expected"), [({"a_score": [0.8, np.nan, 0.7]}, [0.8, 0, 0.7]), ({}, [1, 0, 1])]
)
def test_anipose_guesses_a_point_that_no_camera_saw(tmp_path, score, expected):
    columns = {"a_x": [1, 2, 3], "a_y": 4, "a_z": 5, "a_error": [1, np.nan, 1], "a_ncams": [3, 0, 2]}
    pd.DataFrame(columns | score | {"fnum": range(3)}).to_csv(tmp_path / "a.csv", index=False)
    assert_array_equal(io.read_poses(tmp_path)[0].confidence[:, 0], expected)


def test_facemap(tmp_path):
    names = ("eye(back)", "nose(tip)", "paw")
    with h5py.File(tmp_path / "cam_FacemapPose.h5", "w") as file:
        for point, name in enumerate(names):
            file[f"Facemap/{name}/x"], file[f"Facemap/{name}/y"] = POINTS[0, :, point].T
            file[f"Facemap/{name}/likelihood"] = SCORES[0, :, point]
    [recording] = io.read_poses(tmp_path)
    assert recording.keypoints == names
    assert_array_equal(recording.positions, POINTS[0])
    assert_array_equal(recording.confidence, SCORES[0])


def save_jabs(path, **datasets):
    """Each point's x is its frame's number from 1, and its y is its slot's."""
    frames, slots = next(iter(datasets.values())).shape
    points = np.ones((frames, slots, 12, 2), "uint16")
    points[..., 0] += np.arange(slots, dtype="uint16")[:, None]
    points[..., 1] += np.arange(frames, dtype="uint16")[:, None, None]
    confidence = np.broadcast_to(np.linspace(1, 5.6, 12), points.shape[:3])
    with h5py.File(path, "w") as file:
        for name, values in (datasets | {"points": points, "confidence": confidence}).items():
            file[f"poseest/{name}"] = values
    return path


def slots_of(recordings):
    return np.nan_to_num(positions(recordings)[:, :, 0, 1]).tolist()


def test_a_jabs_tracklet_takes_the_lowest_free_identity(tmp_path):
    tracklets = np.array([[7, 3], [3, 7], [3, 0], [3, 9], [9, 1], [4, 0]])
    path = save_jabs(tmp_path / "a.h5", instance_track_id=tracklets, instance_count=[2, 2, 1, 2, 2, 1])
    with pytest.warns(ConjugaxWarning, match="joined as JABS joins them"):
        recordings = io.read_poses(path)
    assert slots_of(recordings) == [[1, 2, 0, 2, 1, 1], [2, 1, 1, 1, 2, 0]]
    assert all(kept(each)[0].all() for each in recordings)


def test_jabs_masks_identities(tmp_path):
    identities = np.array([[2, 1, 3], [1, 2, 3], [1, 1, 3]])
    mask = np.array([[0, 0, 1], [0, 0, 1], [1, 0, 1]], bool)
    with pytest.warns(ConjugaxWarning, match="left out 4 detections"):
        recordings = io.read_poses(save_jabs(tmp_path / "a.h5", instance_embed_id=identities, id_mask=mask))
    assert [each.name for each in recordings] == ["a_1", "a_2"]
    assert slots_of(recordings) == [[2, 1, 2], [1, 2, 0]]


def detection(animal, frame, track=None, strength=1.0):
    return sleap_io.PredictedInstance.from_numpy(
        POINTS[animal, frame],
        SKELETON,
        point_scores=strength * SCORES[animal, frame],
        score=strength,
        track=track,
    )


def frames_of(instances, name="walk.mp4"):
    video = sleap_io.Video(name, open_backend=False)
    return [sleap_io.LabeledFrame(video, frame, found) for frame, found in instances.items() if found]


def save_sleap(folder, frames, layout):
    project = sleap_io.Labels(frames)
    if layout == "slp":
        sleap_io.save_slp(project, str(folder / "a.slp"))
    elif layout == "frames by track":
        dataframe.to_dataframe(project, format="frames", instance_id="track").to_csv(
            folder / "a.csv", index=False
        )
    else:
        sleap_io.save_csv(project, str(folder / "a.csv"), format=layout)
    return folder


LAYOUTS = ["slp", "sleap", "instances", "frames", "points"]


@pytest.mark.parametrize("layout", [*LAYOUTS, "frames by track", "dlc"])
def test_a_pair_in_every_layout_of_sleap_io(tmp_path, layout):
    tracks = [sleap_io.Track("f"), sleap_io.Track("m")]
    present = np.ones((2, 60), bool)
    present[:, :3] = present[0, 20:25] = present[1, 3:9] = False
    instances = {
        t: [detection(a, t, tracks[a]) for a in (t % 2, 1 - t % 2) if present[a, t]] for t in range(60)
    }
    recordings = io.read_poses(save_sleap(tmp_path, frames_of(instances), layout))
    assert [(each.name, set(each.keypoints)) for each in recordings] == [
        ("a_f", set(NODES)),
        ("a_m", set(NODES)),
    ]
    order = [recordings[0].keypoints.index(name) for name in NODES]
    assert_allclose(positions(recordings)[:, :, order], np.where(present[..., None, None], POINTS, np.nan))
    if layout != "dlc":  # which leaves its likelihoods empty
        assert_allclose(
            [each.confidence[:, order] for each in recordings], present[..., None] * SCORES, rtol=1e-6
        )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("track", [None, sleap_io.Track("mouse")])
def test_a_rare_second_detection_is_left_out(tmp_path, layout, track):
    instances = {t: [detection(0, t, track if t != 50 else None)] for t in range(60)}
    instances[10].insert(0, detection(1, 10, strength=0.2))
    instances[30].append(detection(1, 30, strength=0.2))
    with pytest.warns(ConjugaxWarning, match="2 frames hold a second, weaker detection"):
        [recording] = io.read_poses(save_sleap(tmp_path, frames_of(instances), layout))
    assert recording.name == "a"
    assert_allclose(recording.positions[:, [recording.keypoints.index(name) for name in NODES]], POINTS[0])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_frequent_second_detection_needs_tracks(tmp_path, layout):
    instances = {t: [detection(a, t) for a in range(1 + (t >= 40))] for t in range(60)}
    with pytest.raises(FileError, match="frame 40 holds 2 animals"):
        io.read_poses(save_sleap(tmp_path, frames_of(instances), layout))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_correction_replaces_the_prediction(tmp_path, layout):
    track = sleap_io.Track("mouse")
    instances = {t: [detection(0, t, track)] for t in range(60)}
    for t in range(20):
        instances[t].append(sleap_io.Instance.from_numpy(POINTS[1, t], SKELETON, track=track))
    [recording] = io.read_poses(save_sleap(tmp_path, frames_of(instances), layout))
    assert_allclose(
        recording.positions[:, recording.keypoints.index("nose")], [*POINTS[1, :20, 0], *POINTS[0, 20:, 0]]
    )


@pytest.mark.parametrize("layout", ["instances", "frames", "points"])
def test_each_video_of_a_table_is_a_recording(tmp_path, layout):
    videos = [frames_of({t: [detection(a, t)] for t in range(60)}, f"day{a}.mp4") for a in (0, 1)]
    recordings = io.read_poses(save_sleap(tmp_path, videos[0] + videos[1], layout))
    assert [each.name for each in recordings] == ["a_day0", "a_day1"]
    assert_allclose(positions(recordings), POINTS)


def test_spaces_and_unicode_forms_make_no_new_point_or_animal(tmp_path):
    rows = ["0,f,é,1,2", "0,f,b,3,4", "0,m,é,5,6", "0,m,b,7,8", "1,f ,e\u0301,2,3", "1,f,b ,4,5"]
    (tmp_path / "a.csv").write_text("\n".join(["frame,track,node,x,y", *rows]), encoding="utf-8")
    female, _ = io.read_poses(tmp_path)
    assert female.keypoints == ("é", "b")
    assert female.positions.tolist() == [[[1, 2], [3, 4]], [[2, 3], [4, 5]]]


def test_a_column_of_event_markers_names_no_points(tmp_path):
    (tmp_path / "a.csv").write_text("frame,x,y,marker\n0,1,2,tone\n1,3,4,\n2,5,6,shock\n")
    assert io.read_poses(tmp_path)[0].positions.tolist() == [[[1, 2]], [[3, 4]], [[5, 6]]]


def test_a_keypoint_that_some_files_lack_is_noted_with_those_files(tmp_path):
    for name, count in {"whole": 3, "short1": 2, "short2": 2}.items():
        np.savez(tmp_path / name, positions=POINTS[0, :, :count], bodyparts=NODES[:count])
    recordings = io.read_poses(tmp_path)
    with pytest.warns(ConjugaxWarning, match=r"no tail.base in \S*short1.npz, \S*short2.npz\.$"):
        choose_keypoints(recordings, [(each, 30) for each in recordings], (), None)


def test_a_keypoint_that_is_mostly_filled_in_is_noted_with_its_recording():
    missing = {"good": [0, 0, 0], "poor": [0, 40, 0]}
    tracks = {
        name: Coverage(io.Timeline(60, 30), 1, 60, np.array(each), np.zeros(3))
        for name, each in missing.items()
    }
    with pytest.warns(ConjugaxWarning, match=r"most frames: left ear \(in poor\)\."):
        check_tracking(tracks, NODES)


def test_a_row_for_each_point_with_times(tmp_path):
    index = pd.MultiIndex.from_product(
        [["f", "m"], np.arange(60) / 25, NODES], names=["individual", "time", "keypoint"]
    )
    pd.DataFrame(POINTS.reshape(-1, 2), index, ["x", "y"]).reset_index().to_csv(tmp_path / "a.csv")
    recordings = io.read_poses(tmp_path)
    assert [(each.name, each.keypoints, each.fps) for each in recordings] == [
        ("a_f", NODES, 25),
        ("a_m", NODES, 25),
    ]
    assert_allclose(positions(recordings), POINTS)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("cases/sdannce_2.mat", [(600, 23, 3)] * 2),
        ("cases/calms21_layout.npz", [(600, 7, 2)] * 2),
        ("cases/superanimal", [(1800, 6, 2)]),
        ("cases/superanimal_adapt", [(1800, 6, 2)]),
        ("cases/pair_frames.csv", [(600, 6, 2)] * 2),
        ("cases/cam1_FacemapPose.h5", [(600, 6, 2)]),
        ("pose/sturman", [(1998, 18, 2)] * 2),
    ],
)
def test_files_in_each_tools_layout(shared_data, name, shapes):
    assert [each.positions.shape for each in io.read_poses(shared_data / name)] == shapes


@pytest.mark.parametrize(("version", "mice", "detections"), [(3, 4, 5902), (5, 3, 5329)])
def test_jabs_keeps_its_detections_and_its_points(shared_data, version, mice, detections):
    """Of version 3's 5,918 detections, 16 make a fifth identity, which is too brief for an animal."""
    recordings = io.read_poses(shared_data / f"formats/jabs/sample_pose_est_v{version}.h5")
    seen = np.isfinite(positions(recordings)[..., 0])
    assert (len(recordings), seen.any(-1).sum()) == (mice, detections)
    assert np.sum([kept(each) for each in recordings]) > 0.999 * seen.sum()
