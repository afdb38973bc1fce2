"""Syllables from crops and from video."""

import dataclasses

import h5py
import numpy as np
import pytest
from sklearn.decomposition import PCA

from benchmarks.cohorts import crops_of
from benchmarks.video_syllables import filmed
from conjugax import report, simulate
from conjugax.behavior import Segmenter, agreement, extract, segment
from conjugax.behavior.prepare.appearance import learn_appearance
from conjugax.behavior.prepare.study import Reading, open_study
from conjugax.behavior.resources import Resources
from conjugax.errors import ConjugaxWarning, DataError
from conjugax.io.video.frames import open_video
from conjugax.runtime.storage import SpillStore
from tests.behavior import filming
from tests.behavior.test_segment import cohort, recordings_of
from tests.io.recorders import GREYS, azure_kinect
from tests.report import browser

pytestmark = pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")
REAR = simulate.Mouse.syllable_names.index("rear")


@pytest.fixture(scope="module")
def rendered():
    videos, truth = simulate.depth_video(4, 900, 20)
    crops = crops_of(videos)
    crops[0].present[400:420] = False
    return crops, truth, segment(crops, kind="arhmm", num_states=8, median_duration=0.45, check=False)


def test_a_rendered_animals_syllables_are_found(rendered):
    crops, truth, result = rendered
    assert agreement(list(result.syllables.values()), truth)["accuracy"] > 0.75
    assert np.flatnonzero(result.syllables["v0"] < 0).tolist() == list(range(400, 420))
    np.testing.assert_allclose(result.frames("v1")["centroid_x"], crops[1].centroid[:, 0], rtol=1e-6)


def test_a_run_of_video_opens_again_and_labels_alike(rendered, tmp_path):
    crops, _, result = rendered
    report.write_run(result, tmp_path)
    restored = report.read_run(tmp_path)
    assert restored.frames("v0").equals(result.frames("v0"))
    np.testing.assert_array_equal(restored.segmenter.apply(crops).syllables["v0"], result.syllables["v0"])
    assert (tmp_path / "report.html").read_text("utf-8").count("Mean pictures") == np.count_nonzero(
        result.usage()
    )


def test_its_report_reads_well_in_a_browser(rendered, tmp_path):
    report.write_run(rendered[2], tmp_path)
    assert browser.faults(tmp_path / "report.html") == []


def test_a_run_of_video_cuts_its_movies_from_its_own_videos(rendered, tmp_path, monkeypatch):
    """The video shows a bright spot ahead of where the crops say the animal is, and is not named like them."""
    monkeypatch.setattr("conjugax.report.movie.folder.write_skeletons", lambda *_: None)
    monkeypatch.setattr("conjugax.report.movie.folder._write_figures", lambda *_: None)
    crops, _, result = rendered
    frames = np.full((900, 48, 480), 700, np.uint16)
    for frame, x in zip(frames, crops[1].centroid[:, 0].astype(int), strict=True):
        frame[:3, x + 8 : x + 12] = 600
    with h5py.File(tmp_path / "camera.h5", "w") as file:
        file["depth"] = frames
    report.write_run(dataclasses.replace(result, videos={"v1": tmp_path / "camera.h5"}), tmp_path / "run")

    with pytest.warns(ConjugaxWarning, match="No video was found for v0, v2"):
        report.movies(tmp_path / "run", examples=1, overlay=0.1)
    assert len(open_video(tmp_path / "run/movies/overlays/v1.mp4")) == 3
    grids = sorted((tmp_path / "run/movies/grids").iterdir())
    assert [int(each.stem) for each in grids] == np.unique(result.syllables["v1"]).tolist()
    (onset,) = open_video(grids[0]).frames([14])
    _, across = np.nonzero(onset[-120:-2, 2:-2] > 200)
    assert across.mean() == pytest.approx(
        80 + 9.5 * 160 / 60, abs=4
    )  # A clip is 160 pixels, or 3 bodies of 20.

    with h5py.File(tmp_path / "camera.h5", "w") as file:
        file["depth"] = frames[5:]
    with pytest.warns(ConjugaxWarning, match="has 895 frames, but the recording v1 has 900"):
        report.movies(tmp_path / "run")
    assert not (tmp_path / "run/movies/grids").exists()


def test_components_keep_the_picture_and_drop_the_lighting(rendered):
    steady = rendered[0][1]
    light = np.random.default_rng(0).uniform(0.3, 1, (900, 1, 1))
    flickering = dataclasses.replace(steady, pictures=light * steady.pictures)
    appearance, _ = learn_appearance([steady])
    amounts = appearance.track(steady, 30).appearance
    np.testing.assert_allclose(appearance.track(flickering, 30).appearance, amounts, atol=1e-3)
    pictures = steady.pictures / steady.pictures.mean((1, 2), keepdims=True)
    peer = PCA(amounts.shape[1], svd_solver="full")
    best = peer.inverse_transform(peer.fit_transform(pictures.reshape(900, -1))).reshape(pictures.shape)
    np.testing.assert_allclose(appearance.pictures(amounts), best, atol=0.05)


def test_an_animals_build_is_removed_and_its_habits_are_not():
    crops, truth = filmed(animals=3, seconds=30, variety=0.1)
    appearance, _ = learn_appearance(crops)

    def amounts(crops, appearance=appearance):
        return appearance.track(crops, 30).appearance

    def spread_of_rears(found):
        return np.linalg.norm(
            np.std([each[own == REAR].mean(0) for each, own in zip(found, truth, strict=True)], 0)
        )

    unmatched = dataclasses.replace(appearance, postures=None)
    lit = [
        dataclasses.replace(each, pictures=each.pictures / each.pictures.mean((1, 2), keepdims=True))
        for each in crops
    ]
    assert (
        spread_of_rears(map(amounts, crops)) < spread_of_rears(amounts(each, unmatched) for each in lit) / 2
    )

    # The same animal, had it spent half of its time rearing. Subtracting its mean would shift every frame.
    usual = amounts(crops[0])
    frames = np.resize(np.flatnonzero((truth[0] == REAR) | (np.arange(900) % 6 == 0)), 900)
    shift = amounts(dataclasses.replace(crops[0], pictures=crops[0].pictures[frames])) - usual[frames]
    assert np.linalg.norm(shift.mean(0)) < np.linalg.norm(usual[frames].mean(0) - usual.mean(0)) / 3


def test_crops_of_different_spans_are_refused(rendered, tmp_path):
    crops, _, unmeasured = rendered
    usual, wide = (dataclasses.replace(crops[1], name=f"v{span}", span=span) for span in (160, 240))
    with pytest.raises(DataError, match="v240: its crops span 240 mm, and those of v160 span 160 mm"):
        segment([crops[0], usual, wide])
    appearance, _ = learn_appearance([crops[0], usual])
    preparation = dataclasses.replace(unmeasured.segmenter.preparation, appearance=appearance)
    dataclasses.replace(unmeasured.segmenter, preparation=preparation).save(tmp_path / "model.cjx")
    with pytest.raises(DataError, match="Extract it again with span 160"):
        Segmenter.load(tmp_path / "model.cjx").apply(wide)

    # A run of format 1 has no span, and goes by the animal's size in the crops.
    unmeasured.segmenter.apply(usual)
    halved = np.pad(usual.pictures[:, ::2, ::2], [(0, 0), (5, 5), (5, 5)])
    with pytest.raises(DataError, match=r"seem to differ in span.*about 1[56]\d"):
        unmeasured.segmenter.apply(dataclasses.replace(usual, pictures=halved, span=320))


def test_a_depth_video_is_cropped_at_the_runs_span_and_by_its_own_lens(tmp_path):
    frames = np.array(
        [frame[::2, ::2] for frame in simulate.depth_recording(1, interruptions=False).frames()]
    )
    depths = np.pad(frames, [(0, 0), (38, 38), (32, 32)])
    path = azure_kinect(tmp_path / "a.mkv", {"COLOR": GREYS[:30], "DEPTH": depths, "IR": depths[::-1]})
    with open_study(
        path, Reading(None, None, False), Resources(SpillStore(), 2**30, lambda *_: None), None, span=200
    ) as study:
        (crops,) = study.recordings
        assert (crops.depth, crops.span, crops.fps, crops.present.all()) == (True, 200, 30, True)
        with h5py.File(
            crops.pictures.path
        ) as file:  # The floor is 670 mm away, and the focal length 252 pixels.
            assert file.attrs["mm_per_pixel"] == pytest.approx(670 / 252, rel=0.01)


def test_poses_and_pictures_do_not_mix(rendered):
    crops, _, result = rendered
    poses = recordings_of(cohort())[0]
    for call, message in [
        (lambda: segment([crops[0], poses], fps=30), "Segment the two sorts separately"),
        (lambda: result.segmenter.apply(poses, fps=30), "holds poses, but the run was fitted to video"),
        (
            lambda: result.segmenter.apply(dataclasses.replace(crops[0], depth=False)),
            r"\(grey, 20 × 20\) are unlike",
        ),
        (lambda: segment(crops, ignore="nose"), "ignore is for keypoints"),
        (lambda: segment(crops, kind="keypoint-slds"), "kind keypoint-slds is for keypoints"),
    ]:
        with pytest.raises(DataError, match=message):
            call()


def test_a_folder_gives_its_poses_or_else_its_crops_or_else_its_videos(tmp_path):
    def found(inputs):
        with open_study(
            inputs, Reading(None, 30, False), Resources(SpillStore(), 2**30, lambda *_: None), None
        ) as study:
            return [(each.name, each.source.name) for each in study.recordings]

    video = filming.save(
        tmp_path / "film.h5", filming.film(list(map(filming.animal, *filming.lap([3] * 60))))
    )
    (tmp_path / "groups.csv").write_text("recording,group\nfilm,a\n")
    assert found(tmp_path) == [("film", "film.h5")]
    extract(video, tmp_path / "cut.h5", fps=30)
    (tmp_path / "film.truth.csv").write_text("frame,x,y\n0,1,2\n1,3,4\n")
    assert found(tmp_path) == found(sorted(tmp_path.glob("cut.*"))) == [("cut", "cut.h5")]
    (tmp_path / "pose.csv").write_text("nose_x,nose_y\n1,2\n3,4\n")
    for name in ("pose.mp4", "pose_labeled.mp4", "untracked.MTS"):
        (tmp_path / name).touch()
    with pytest.warns(ConjugaxWarning) as notes:
        assert found(tmp_path) == [("pose", "pose.csv")]
    (left_out,) = (str(each.message) for each in notes if "takes pose files" in str(each.message))
    assert "cut.h5 (and film.h5, untracked.MTS): left out" in left_out
    with pytest.raises(DataError, match="either pose files or videos"):
        found([video, tmp_path / "pose.csv"])


def test_a_missing_frame_rate_is_named_before_anything_is_extracted(tmp_path):
    (tmp_path / "depth.dat").write_bytes(bytes(2 * 512 * 424 * 3))  # Extraction would find no animal.
    with pytest.raises(DataError, match=r"depth\.dat does not state its frame rate"):
        segment(tmp_path / "depth.dat")
