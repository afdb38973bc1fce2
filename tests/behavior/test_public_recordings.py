"""Real recordings, with their trackers' real mistakes."""

import numpy as np
import pytest

from benchmarks import syllables as benchmark
from conjugax.behavior import segment
from conjugax.behavior.prepare.preparation import learn_preparation
from conjugax.io import Timeline, read_poses


@pytest.mark.filterwarnings("ignore:Some syllables mostly identify one recording")
@pytest.mark.slow
def test_syllables_agree_with_human_annotators(shared_data):
    result = segment(benchmark.read_subtle(shared_data), fps=benchmark.FPS, seed=11, check=False)
    scores = benchmark.score_subtle(shared_data, result.syllables)
    assert scores["accuracy"] >= 0.78
    assert scores["nmi"] >= 0.36
    assert np.count_nonzero(result.usage() >= 0.005) >= 15
    assert 0.3 <= result.bouts()["duration"].median() <= 0.5


@pytest.mark.parametrize(
    ("path", "back", "front", "landmarks"),
    [
        ("pose/topview/openfield_demo6_tracking.csv", "Tailbase", "Nose", 0),
        ("pose/topview/SLEAP_single-mouse_EPM.analysis.h5", "tail_end", "snout", 0),
        ("formats/dlc/EPM_15*.csv", "tailtip", "nose", 12),
        ("formats/dlc/raw_clip1*.h5", "Butt/Proximal Tail", "Snout", 0),
    ],
)
def test_the_body_is_found_and_stays_in_one_piece(shared_data, path, back, front, landmarks):
    (recording,) = read_poses(shared_data / path)
    preparation = learn_preparation([recording], [30])
    assert preparation.ignored == dict.fromkeys(recording.keypoints[:landmarks], "fixed landmark")
    along = preparation.body.shape[:, 0]
    assert (preparation.keypoints[along.argmin()], preparation.keypoints[along.argmax()]) == (back, front)
    track = preparation.track(recording, Timeline(len(recording.positions), 30))
    assert track.present.mean() > 0.9
    reach = np.nanmax(np.linalg.norm(track.points - track.centre[:, None], axis=-1))
    assert reach < 2 * preparation.body.distances.max()  # The whole length, with the tail.


@pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")
@pytest.mark.parametrize("name", ["testDLC_h5_table_madlc.h5", "keypoints_3d_short.h5"])
def test_a_body_beside_straying_points_is_no_landmark(shared_data, name):
    recordings = read_poses(shared_data / "formats/dlc" / name)
    assert "fixed landmark" not in learn_preparation(recordings, [30] * len(recordings)).ignored.values()
