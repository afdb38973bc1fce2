"""Datasets laid out as the movement package's are, built and saved by xarray."""

import numpy as np
import pytest
import xarray as xr

from conjugax.errors import ConjugaxWarning, FileError
from conjugax.io import read_poses
from conjugax.io.poses.movement import is_dataset, recordings_from

RANDOM = np.random.default_rng(0)
POSITION, CONFIDENCE = RANDOM.uniform(1, 99, (40, 2, 3, 2)), RANDOM.random((40, 3, 2))


def dataset(plural="", fps=25.0, **attributes):
    keypoint, individual = f"keypoint{plural}", f"individual{plural}"
    return xr.Dataset(
        {
            "position": (("time", "space", keypoint, individual), POSITION),
            "confidence": (("time", keypoint, individual), CONFIDENCE),
        },
        {
            "time": np.arange(40) / fps if fps else np.arange(40),
            "space": ["x", "y"],
            keypoint: ["nose", "öhr", "tail"],
            individual: ["ann", "bob"],
        },
        attributes | ({"fps": fps, "time_unit": "seconds"} if fps else {"time_unit": "frames"}),
    )


@pytest.fixture(params=["in memory", "saved"])
def read(request, tmp_path):
    def saved(data):
        data.to_netcdf(tmp_path / "pair.nc", engine="h5netcdf")
        return read_poses(tmp_path)

    return saved if request.param == "saved" else lambda data: recordings_from(data, "pair")


@pytest.mark.parametrize("fps", [25.0, 29.97, None])
@pytest.mark.parametrize("plural", ["", "s"])
def test_each_individual_is_a_recording_in_any_order_of_axes(read, plural, fps):
    data = dataset(plural, fps)
    for recordings in (read(data), read(data.transpose().sel(space=["y", "x"]))):
        assert [each.name for each in recordings] == ["pair_ann", "pair_bob"]
        for number, each in enumerate(recordings):
            assert (each.keypoints, each.fps) == (("nose", "öhr", "tail"), fps)
            np.testing.assert_array_equal(each.positions, POSITION[..., number].swapaxes(1, 2))
            np.testing.assert_array_equal(each.confidence, CONFIDENCE[..., number])


def test_selections_keep_their_names_rate_and_gaps(read):
    with pytest.warns(ConjugaxWarning, match="skip 2 frames"):
        (bob,) = read(dataset().sel(individual="bob", keypoint="tail").isel(time=[4, 6, 8, 14, 16]))
    assert (bob.name, bob.keypoints, bob.fps) == ("pair_bob", ("tail",), 12.5)
    expected = POSITION[4:17:2, :, 2, 1].copy()
    expected[3:5] = np.nan
    np.testing.assert_array_equal(bob.positions[:, 0], expected)


def test_packed_integers_are_unpacked(tmp_path):
    data = dataset().where(lambda each: each.time > 0)
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 50, "_FillValue": -30000}
    data.to_netcdf(tmp_path / "a.nc", engine="h5netcdf", encoding={"position": packing})
    found = read_poses(tmp_path / "a.nc")[0].positions
    np.testing.assert_allclose(found, data.position[..., 0].values.swapaxes(1, 2), atol=0.006)


def test_a_dataset_is_named_after_its_file_and_an_array_is_enough(tmp_path):
    (tmp_path / "m1.h5").touch()
    (one,) = recordings_from(dataset(source_file=str(tmp_path / "m1.h5")).isel(individual=[0]), "unused")
    assert (one.name, one.source) == ("m1", tmp_path / "m1.h5")
    first, _ = recordings_from(dataset().position, "v1.2")
    assert (first.name, first.fps, first.confidence, first.source) == ("v1.2_ann", 25, None, None)
    assert [is_dataset(each) for each in (dataset(), dataset().position, POSITION)] == [True, True, False]


def test_uneven_times_are_kept(read):
    times = 100 + np.arange(40) / 25 + np.random.default_rng(0).uniform(-0.01, 0.01, 40)
    first, _ = read(dataset().assign_coords(time=times))
    np.testing.assert_array_equal(first.times, times)
    assert first.fps == 25


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.expand_dims(view=["top", "side"]), r"dimension view.*isel\(view=0\)"),
        (lambda data: data.isel(space=0), "no `position` over `time` and `space`"),
        (lambda data: xr.concat([data, data], "time"), "goes back from 1.56 s to 0 s at frame 40"),
    ],
)
def test_mistakes_are_named(read, change, message):
    with pytest.raises(FileError, match=message):
        read(change(dataset()))
