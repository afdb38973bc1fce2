"""DeepLabCut, Anipose and plain tables, written by pandas."""

import os
import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from conjugax import io
from conjugax.errors import ConjugaxWarning, DataError, FileError

PARTS = ("snout", "left ear", "épaule/1")
DATA = np.random.default_rng(1).uniform(size=(2, 10, 3, 3)) * [500, 400, 1]  # animal, frame, point, field

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path),
    "fixed": lambda frame, path: frame.to_hdf(path, key="any_key"),
    "table": lambda frame, path: frame.to_hdf(path, key="df_with_missing", format="table"),
}


@pytest.fixture(params=WRITERS)
def save(request, tmp_path):
    def write(frame):
        path = tmp_path / "walk.dat"  # the format must come from the content
        WRITERS[request.param](frame, path)
        return path

    return write


def deeplabcut(data, fields=("x", "y", "likelihood"), individuals=None, parts=PARTS):
    levels = {"scorer": ["net"], "individuals": individuals, "bodyparts": parts, "coords": fields}
    levels = {name: values for name, values in levels.items() if values}
    columns = pd.MultiIndex.from_product(levels.values(), names=list(levels))
    return pd.DataFrame(data.reshape(len(data), -1), columns=columns)


def test_deeplabcut(save):
    data = DATA[0].copy()
    data[0] = np.nan  # pandas' own reader takes an empty first row for part of the header
    data[3, 1, 0] = np.nan
    data[4, 2] = 0
    path = save(deeplabcut(data))
    [recording] = io.read_poses(path)
    expected = data.copy()
    expected[0] = expected[3, 1] = expected[4, 2] = [np.nan, np.nan, 0]
    assert (recording.name, recording.keypoints, recording.source) == ("walk", PARTS, path)
    assert_allclose(recording.positions, expected[..., :2])
    assert_allclose(recording.confidence, expected[..., 2])


def test_deeplabcut_in_3d_with_mixed_types_and_a_named_index(save):
    frame = deeplabcut(DATA[0], fields=("x", "y", "z")).rename_axis("frame")
    frame = frame.astype({frame.columns[4]: "float32"})
    [recording] = io.read_poses(save(frame))
    assert recording.confidence is None
    assert_allclose(recording.positions, DATA[0], rtol=1e-6)


def test_several_animals_and_unique_body_parts(save):
    pair = deeplabcut(DATA.swapaxes(0, 1), individuals=["b", "../a"])
    arena = deeplabcut(DATA[0, :, :1], individuals=["single"], parts=["corner"])
    nobody = deeplabcut(DATA[0] * np.nan, individuals=["c"])
    path = save(pd.concat([pair, nobody, arena], axis=1))
    with pytest.warns(ConjugaxWarning) as notes:
        recordings = io.read_poses(path)
    assert "(corner)" in str(notes[0].message)
    assert "(c)" in str(notes[1].message)
    assert [recording.name for recording in recordings] == ["walk_b", "walk_.._a"]
    assert_allclose([recording.positions for recording in recordings], DATA[..., :2])


@pytest.mark.parametrize("writer", ["csv", "fixed"])
def test_training_labels_are_not_a_recording(tmp_path, writer):
    frame = deeplabcut(DATA[0, ..., :2], fields=("x", "y"))
    frame.index = pd.MultiIndex.from_tuples([("labeled-data", "walk", f"img{i}.png") for i in range(10)])
    WRITERS[writer](frame, tmp_path / "CollectedData")
    with pytest.raises(FileError, match="labelled for training"):
        io.read_poses(tmp_path / "CollectedData")


def test_pickles_in_an_h5_file_are_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    WRITERS["table"](deeplabcut(DATA[0]), tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["df_with_missing"].attrs["values_cols"] = np.bytes_(pickle.dumps(Payload(), protocol=0))
    with pytest.raises(FileError):
        io.read_poses(tmp_path / "a.h5")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("spelling", ["{p}_{f}", "{p}.{f}", "{f}_{p}", "{p} {F}", "{p}{F}", "{p}_{f} (px)"])
def test_plain_tables_in_any_spelling_and_order(save, spelling):
    columns = {"index": range(10)}
    for axis, field in reversed(list(enumerate(["x", "y", "score"]))):
        for point, part in enumerate(["nose", "body", "apex"]):
            columns[spelling.format(p=part, f=field, F=field.title())] = DATA[0, :, point, axis]
    [recording] = io.read_poses(save(pd.DataFrame(columns)))
    assert recording.keypoints == ("nose", "body", "apex")
    assert_allclose(recording.positions, DATA[0, ..., :2])
    assert_allclose(recording.confidence, DATA[0, ..., 2])


def test_anipose(save):
    fields = dict(zip("xyz", DATA[0, :, 0].T, strict=True)) | {"error": 2.5, "ncams": 2, "score": 0.9}
    columns = {f"l-paw_{field}": values for field, values in fields.items()}
    [recording] = io.read_poses(save(pd.DataFrame(columns | {"M_00": 1, "center_0": 0, "fnum": range(10)})))
    assert recording.keypoints == ("l-paw",)
    assert_allclose(recording.positions, DATA[0, :, :1])
    assert_array_equal(recording.confidence, np.full((10, 1), 0.9))


def read(tmp_path, text, **options):
    (tmp_path / "a.csv").write_text(text)
    return io.read_poses(tmp_path / "a.csv", **options)


def test_rows_are_put_at_their_frames(tmp_path):
    with pytest.warns(ConjugaxWarning, match="1 of its 4 frames have no row"):
        [recording] = read(tmp_path, "frame,x,y\n0,1,2\n1,3,4\n3,5,6\n")
    assert_array_equal(recording.positions[:, 0, 0], [1, 3, np.nan, 5])


def test_every_other_frame_is_not_padded(tmp_path):
    with pytest.warns(ConjugaxWarning, match="frames 10, 12, ... are counted as 0, 1"):
        [recording] = read(tmp_path, "frame,x,y\n10,1,2\n12,3,4\n14,5,6\n")
    assert_array_equal(recording.positions[:, 0, 0], [1, 3, 5])


def test_sleap_csv_export(tmp_path):
    text = "track,frame_idx,instance.score,n.x,n.y,n.score\nf,1,1,1,2,.5\nm,1,1,3,4,.6\nm,2,1,5,6,.7\n"
    with pytest.warns(ConjugaxWarning, match="1 of its 3 frames"):
        female, male = read(tmp_path, text)
    assert (female.name, male.name) == ("a_f", "a_m")
    assert_array_equal(female.positions[:, 0, 0], [np.nan, 1, np.nan])
    assert_array_equal(male.confidence[:, 0], [0, 0.6, 0.7])


def test_zeros_are_missing_except_at_the_centre_of_the_coordinates(tmp_path):
    with pytest.warns(ConjugaxWarning, match="exactly at zero"):
        [recording] = read(tmp_path, "c_x,c_y,a_x,a_y,b_x,b_y\n0,0,1,2,3,4\n0,0,0,0,3,4\n0,0,0,0,0,0\n")
    assert_array_equal(np.isnan(recording.positions[..., 0]), [[0, 0, 0], [0, 1, 0], [1, 1, 1]])


def test_other_columns_and_unused_names_are_reported(tmp_path):
    with pytest.warns(ConjugaxWarning) as notes:
        read(tmp_path, "a_x,a_y,speed\n1,2,9\n3,4,7\n", keypoints="nose")
    assert "(speed)" in str(notes[0].message)
    assert "keypoints is not" in str(notes[1].message)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a_x,a_y,b_x\n1,2,3\n", "'b' has no y column"),
        ("a_x,a_y,a_z,b_x,b_y\n1,2,3,4,5\n", "'b' has no z column"),
        ("a_x,a_y,A_X\n1,2,3\n", "two columns hold the x"),
        ("frame,x,y\n0,1,2\n1,1,2\n0,1,2\n", "goes from 1 to 0 at line 4"),
        ("frame,x,y\n0,1,2\n1,1,2\n99999999999,1,2\n", "line 4 lies far beyond"),
        ("frame,x,y\n0,,\n1,,\n", "no point is tracked"),
        ("animal,x,y\na,1,2\nb,3,4\n", "Add a `frame` column"),
        ("scorer,net,net\nbodyparts,nose,nose\ncoords,x,y\n", "a header but no rows"),
        ("scorer,net,net\nbodyparts,nose,nose\n", "has no rows"),
        ("scorer,net,net\n", "has no rows"),
        ("speed,angle\n1,2\n", "keypoints"),
        ("1,2,3,4,5,6\n", "3 points in 2-D or 2 in 3-D.*keypoints"),
        ("1,2,3,4,5\n", "do not divide"),
    ],
)
def test_tables_that_are_refused(tmp_path, text, cause):
    with pytest.raises(FileError, match=f"a.csv: .*{cause}"):
        read(tmp_path, text)


def test_the_number_of_names_settles_the_dimension(tmp_path):
    assert read(tmp_path, "1,2,3,4,5,6\n", keypoints="a, b")[0].positions.tolist() == [[[1, 2, 3], [4, 5, 6]]]
    assert read(tmp_path, "1,2,3,4,5,6\n", keypoints=["a", "b", "c"])[0].positions.shape == (1, 3, 2)
    with pytest.raises(FileError, match="6 columns, but the 4 names"):
        read(tmp_path, "1,2,3,4,5,6\n", keypoints="a,b,c,d")
    with pytest.raises(DataError, match="repeated"):
        read(tmp_path, "1,2,3,4,5,6\n", keypoints="a,a")


def test_a_headerless_table_with_a_counter_is_not_misread_as_2d(tmp_path):
    values = 100 * DATA[0].reshape(10, 9)
    np.savetxt(tmp_path / "a.csv", np.column_stack([np.arange(10), values]), delimiter=",")
    with pytest.warns(ConjugaxWarning, match="left out column1|read as 3 in 3-D"):
        [recording] = io.read_poses(tmp_path)
    assert recording.keypoints == ("point1", "point2", "point3")
    assert_allclose(recording.positions, 100 * DATA[0])


def test_a_third_number_between_0_and_1_among_pixels_is_a_confidence(tmp_path):
    np.savetxt(tmp_path / "a.csv", DATA[0].reshape(10, 9), delimiter=",")
    with pytest.warns(ConjugaxWarning, match="read as its confidence"):
        [recording] = io.read_poses(tmp_path, keypoints=PARTS)
    assert_allclose(recording.confidence, DATA[0, ..., 2])
    metres = DATA[0] / [500, 400, 1]
    np.savetxt(tmp_path / "a.csv", metres.reshape(10, 9), delimiter=",")
    assert_allclose(io.read_poses(tmp_path, keypoints=PARTS)[0].positions, metres)
