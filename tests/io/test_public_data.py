"""Every public recording and data set, against other readers and against its other exports."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
import sleap_io
from numpy.testing import assert_allclose, assert_array_equal

from conjugax import io

pytestmark = pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")

RAT_FRAMES = (12987, 14734, 13384, 14397, 14303, 14881, 13534, 14758, 14883, 13991, 13500, 15249)
SHAPES = {
    "formats/anipose": [(246, 6, 3), (120, 15, 3)],
    "formats/dlc": [(962, 25, 2), (1000, 30, 3), (7200, 6, 2), *[(97, 14, 2)] * 2, *[(100, 14, 2)] * 3],
    "formats/jabs": [(1800, 12, 2)] * (1 + 4 + 3),
    "formats/lightning_pose": [(2000, 8, 2), (11, 12, 2)],
    "formats/nwb": [(10, 2, 2), (2330, 4, 2)],
    "formats/sleap": [*[(601, 1, 2)] * 3, *[(1100, 24, 2)] * 2, (120, 15, 2), (101, 14, 2)],
    "pose/freezing": [(6000, 8, 2)],
    "pose/mouse_pair": [(5700, 7, 2)] * 2,
    "pose/rat_pairs": [(frames, 5, 2) for frames in RAT_FRAMES for _ in "ab"],
    "pose/topview": [(18485, 6, 2), (17918, 4, 2)],
    "video/openfield": [(2330, 4, 2)],
}


@pytest.mark.parametrize("folder", SHAPES)
def test_every_folder_of_poses(shared_data, folder):
    recordings = io.read_poses(shared_data / folder)
    assert [recording.positions.shape for recording in recordings] == SHAPES[folder]
    for recording in recordings:
        missing = np.isnan(recording.positions)
        assert_array_equal(missing.any(axis=-1), missing.all(axis=-1))
        assert (recording.positions == 0).all(axis=-1).sum() <= 1
        if recording.confidence is not None:
            assert np.isfinite(recording.confidence).all()
            assert not recording.confidence[missing[..., 0]].any()


def test_subtle(shared_data):
    index = pd.read_csv(shared_data / "pose/subtle/index.csv")
    recordings = io.read_poses(shared_data / "pose/subtle")
    assert [(r.name, len(r.positions)) for r in recordings] == list(
        zip(index.recording, index.frames, strict=True)
    )
    assert_allclose(
        recordings[0].positions, np.loadtxt(recordings[0].source, delimiter=",").reshape(-1, 9, 3)
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("formats/dlc/raw_clip1*.csv", "formats/dlc/raw_clip1*.h5"),
        ("formats/sleap/testDLC_sleap.slp", "formats/sleap/testDLC_sleap.analysis.h5"),
        ("formats/sleap/minimal*.slp", "formats/sleap/minimal*.h5"),
        ("formats/nwb/m3v1*", "video/openfield/*.h5"),
    ],
)
def test_two_exports_agree(shared_data, first, second):
    [one], [other] = io.read_poses(shared_data / first), io.read_poses(shared_data / second)
    assert (one.keypoints, one.fps) == (other.keypoints, other.fps)
    assert_allclose(one.positions, other.positions, rtol=1e-6)
    assert_allclose(one.confidence, other.confidence, rtol=1e-6)


@pytest.mark.parametrize("pattern", ["formats/dlc/*3d*", "formats/dlc/*h5_table*", "video/openfield/*.h5"])
def test_deeplabcut_h5_agrees_with_pandas(shared_data, pattern):
    for path in shared_data.glob(pattern):
        frame = pd.read_hdf(path).drop(columns="likelihood", level="coords", errors="ignore")
        positions = np.concatenate([recording.positions for recording in io.read_poses(path)], axis=1)
        assert_array_equal(np.nan_to_num(positions).reshape(frame.shape), frame)


def test_an_empty_first_row_stays(shared_data):
    [path] = shared_data.glob("pose/rat_pairs/1DLC*")
    cells = np.genfromtxt(path, delimiter=",", skip_header=4)[:, 1:].reshape(-1, 2, 5, 3)
    positions = np.stack([recording.positions for recording in io.read_poses(path)], axis=1)
    assert np.isnan(positions[0]).all()
    assert_allclose(np.nan_to_num(positions), np.nan_to_num(cells[..., :2]))


def test_jabs_and_fragmented_tracks_agree_with_sleap_io(shared_data):
    path = shared_data / "formats/jabs/sample_pose_est_v2.h5"
    expected = [frame[0].numpy() for frame in sleap_io.load_jabs(str(path))]
    assert_array_equal(io.read_poses(path)[0].positions, expected)
    path = shared_data / "formats/sleap/centered_pair_predictions.slp"
    positions = np.stack([recording.positions for recording in io.read_poses(path)], axis=1)
    assert_allclose(positions, sleap_io.load_slp(str(path), open_videos=False).numpy()[:, :2], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "variable", "count", "width"),
    [
        ("music/JSB_Chorales.mat", "traindata", 229, 88),
        ("music/MuseData.mat", "testdata", 124, 88),
        ("music/Nottingham.mat", "validdata", 173, 88),
        ("music/Piano_midi.mat", "testdata", 25, 88),
        ("mocap/mit/mit_mocap.mat", "train_data", 35, 49),
        ("mocap/cmu35/mocap35.npz", "train", 16, 50),
        ("series/bees", "Y", 4, 3),
        ("series/spikes_linear_track.npz", "counts", 1, 31),
        ("series/nile.csv", None, 1, 1),
        ("text/sotu_counts.csv", None, 1, 2375),
        ("text/reuters.ldac", None, 1, 4258),
        ("tagging/ocr_letters.npz", "pixels", 5512, 128),
    ],
)
def test_every_data_set(shared_data, name, variable, count, width):
    sequences = io.read_sequences(shared_data / name, variable=variable)
    assert [sequence.values.shape[1:] for sequence in sequences] == [(width,)] * count


def test_mocap6(shared_data):
    path = shared_data / "mocap/mocap6.mat"
    stored = scipy.io.loadmat(path, simplify_cells=True)
    for sequence, run in zip(
        io.read_sequences(path, variable="DataBySeq.X"), stored["DataBySeq"], strict=True
    ):
        assert sequence.columns == tuple(stored["ChannelNames"])
        assert_array_equal(sequence.values, run["X"])
