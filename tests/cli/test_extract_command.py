"""`conjugax extract` and `conjugax simulate depth`."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

from conjugax import io, simulate
from conjugax.errors import FileError
from conjugax.io.video.crops import holds_crops, holds_video, read_crops
from conjugax.io.video.frames import open_video, video_writer, write_depth
from tests.behavior.filming import animal, film, lap
from tests.cli.running import run, succeed

FRAMES = np.uint8(film(list(map(animal, *lap([3] * 30)))))


@pytest.fixture(autouse=True)
def in_a_folder_with_a_video(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with video_writer("mouse.mp4", 20) as write:
        for frame in FRAMES:
            write(frame)


def refusal(line):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = run(f"extract {line}")
    assert outcome.status == 2
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    return outcome.err


def test_the_file_is_laid_out_as_documented_and_has_a_preview():
    assert "30 frames of grey, at 20 a second" in succeed("extract mouse.mp4 -o out/a.h5").out
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.h5", "a.preview.mp4"]
    assert holds_crops("out/a.h5")
    assert not holds_video("out/a.h5")
    crops = io.read_crops("out/a.h5")
    assert (crops.name, crops.fps, crops.video) == ("a", 20, Path("mouse.mp4").absolute())
    with h5py.File("out/a.h5") as file:
        assert set(file) == {
            "frames",
            "centroid",
            "heading",
            "missing",
            "hidden",
            "hand",
            "scalars",
            "background",
            "arena",
            "times",
        }
        assert set(file["scalars"]) == {"length", "width", "area", "speed"}
        assert (file.attrs["version"], file["frames"].shape) == (1, (30, 64, 64))
        assert np.abs(file["background"] - film(np.zeros((96, 128)), noise=0)).mean() < 2
        pictures = file["frames"][:]
    for index in (-1, slice(3, 9), [7, 2, 7], crops.heading > 0):
        np.testing.assert_array_equal(crops.pictures[index], pictures[index])
    np.testing.assert_array_equal(crops.pictures, pictures)

    preview = open_video("out/a.preview.mp4")
    red, _, blue = np.moveaxis(next(preview.frames(color=True)).astype(int), -1, 0)
    assert len(preview) == 15
    assert np.argwhere(red - blue > 50).mean(0)[::-1] == pytest.approx(crops.centroid[0], abs=4)

    with h5py.File("out/a.h5", "a") as file:
        file.attrs["version"] = 2
    with pytest.raises(FileError, match="Upgrade conjugax"):
        io.read_crops("out/a.h5")


def test_earlier_results_are_replaced_only_on_request():
    succeed("extract mouse.mp4 -o a.h5 --no-preview")
    assert "a.h5: it exists" in refusal("mouse.mp4 -o a.h5")
    assert "it holds crops already" in refusal("a.h5 -o b.h5")
    succeed("extract mouse.mp4 -o a.h5 --no-preview --overwrite")
    with h5py.File("video.h5", "w") as file:
        file["frames"] = FRAMES
    assert "would be lost" in refusal("video.h5 -o video.h5 --overwrite")
    assert "did not write it" in refusal("mouse.mp4 -o video.h5 --overwrite")
    Path("a.preview.mp4").write_text("mine")
    assert "a.preview.mp4: it exists, and" in refusal("mouse.mp4 -o a.h5 --overwrite")


def test_crops_find_their_video_from_where_they_are():
    for flag in "", "--overwrite":
        succeed(f"extract {Path('mouse.mp4').absolute()} -o out/a.h5 {flag}")
    assert Path.cwd().name.encode() not in Path("out/a.h5").read_bytes()
    Path("moved").mkdir()
    Path("out").rename("moved/out")
    assert read_crops("moved/out/a.h5").video == Path("moved/mouse.mp4").absolute()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.mp4 -o a.h5", "there is no such file"),
        ("mouse.mp4 -o a.csv", "End the name in .h5"),
        ("mouse.mp4 -o a.h5 --fps 0", "--fps must be a positive number"),
        ("mouse.mp4 -o a.h5 --fps 50", "its timestamps give 20 frames per second, but --fps says 50"),
        ("mouse.mp4 -o a.h5 --shape 64x48", "whole numbers joined by commas"),
        ("mouse.mp4 -o a.h5 --shape 48,64", "it states its own shape, 96,128"),
        ("mouse.mp4 -o a.h5 --field-of-view 200", "between 0 and 180"),
        ("mouse.mp4 -o a.h5 --variable depth", "Leave out --variable"),
    ],
)
def test_a_mistaken_flag_is_named(line, message):
    assert message in refusal(line)


@pytest.mark.parametrize(
    ("suffix", "message"),
    [(".mp4", "cut short"), (".avi", "cut short"), (".mkv", "cut short"), (".dat", "not a whole number")],
)
def test_a_file_that_is_cut_short_or_empty_is_refused(suffix, message):
    path = Path("mouse").with_suffix(suffix)
    if suffix != ".mp4":
        write_depth(path, FRAMES + np.uint16(500), 30)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 7 // 9])
    assert message in refusal(f"{path} -o a.h5 --shape 96,128")
    path.write_bytes(b"")
    assert "the file is empty" in refusal(f"{path} -o a.h5")


def test_a_table_is_refused():
    Path("poses.csv").write_text("x,y\n1,2\n")
    assert "this is no video" in refusal("poses.csv -o a.h5")


def test_a_raw_file_of_the_wrong_size_or_with_no_animal_is_refused():
    empty = next(simulate.depth_recording().frames())
    write_depth(Path("empty.dat"), [empty] * 3, 30)
    assert "its rows seem to be 512 pixels wide, not 424" in refusal("empty.dat -o a.h5 --shape 512,424")
    assert "no animal was found" in refusal("empty.dat -o a.h5")


def test_a_simulated_recording_comes_with_its_truth():
    succeed("simulate depth -o d.dat --seconds 1 --seed 3")
    truth, table = simulate.depth_recording(1, seed=3), pd.read_csv("d.truth.csv")
    frames = np.fromfile("d.dat", "<u2").reshape(30, 424, 512)
    np.testing.assert_array_equal(table["syllable"].notna(), truth.present)
    for row in table.dropna().itertuples():
        assert row.syllable == truth.syllable_names[truth.syllables[row.frame]]
        back = frames[row.frame, round(row.y) - 5 : round(row.y) + 6, round(row.x) - 5 : round(row.x) + 6]
        assert 670 - 80 < np.median(back[back > 0]) < 670 - 20
    assert np.median(frames[0, 190:230, 230:280]) == pytest.approx(670, abs=1)
    assert 0.001 < np.mean(frames[0, 150:200, 200:300] == 0) < 0.01


def test_a_simulated_mouse_stays_in_its_bucket():
    centroids = simulate.depth_recording(300).centroid
    assert 150 < 1.85 * np.hypot(*(centroids - (256, 212)).T).max() < 200
