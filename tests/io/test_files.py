"""Finding files, naming recordings, and what really lies in a folder."""

import itertools
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest

from conjugax import io
from conjugax.errors import ConjugaxWarning, FileError, ReadingWarning
from conjugax.io.files import find_sources

RUN = '{"format_version": 1, "command": "segment", "recordings": {}}'


def find_files(inputs):
    return [source.path for source in find_sources(inputs)]


@pytest.fixture
def put(tmp_path):
    seeds = itertools.count()

    def write(name, text=None, seed=None):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        points = np.random.default_rng(next(seeds) if seed is None else seed).uniform(1, 99, size=(6, 2))
        frame = pd.DataFrame(points, columns=["a_x", "a_y"])
        if text is not None:
            path.write_text(text)
        elif path.suffix == ".h5":
            frame.to_hdf(path, key="df")
        else:
            frame.to_csv(path, index=False, float_format="%.4f")
        return path

    return write


def names(inputs):
    return [recording.name for recording in io.read_poses(inputs)]


def test_a_folder_gives_its_data_files_in_order(tmp_path, put):
    wanted = [put("B.CSV"), put("a.csv"), put("day [2]/c.tsv"), put("z.txt", "1.5 2\n3 nan\n")]
    for other in ["a.mp4", "a_meta.pickle", "._a.csv", ".cache/x.csv", "run/syllables/a.csv"]:
        put(other)
    put("run/run.json", RUN)
    put("LICENSE.txt", "Copyright 2024\n")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert find_files(tmp_path) == wanted
    assert find_files(tmp_path / "day [2]") == wanted[2:3]
    assert find_files([wanted[3], tmp_path / "*.csv"]) == [wanted[3], wanted[1]]
    assert find_files(tmp_path / "a*") == wanted[1:2]


@pytest.mark.parametrize("read", [io.read_poses, io.read_sequences])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_text_file_of_numbers_is_found_in_any_encoding(tmp_path, read, encoding):
    (tmp_path / "a.txt").write_text("é_x\té_y\r\n" + "1.5\t2\r\n" * 200_000, encoding=encoding)
    assert [each.name for each in read(tmp_path)] == ["a"]


@pytest.mark.parametrize("read", [io.read_poses, io.read_sequences])
@pytest.mark.parametrize(
    "name", ["b.parquet", "b.pkl", "a2.json", "b.xls", "b.csv.zip", "b.c3d", "b", "b.txt"]
)
def test_a_file_that_could_be_an_animal_is_not_passed_over_in_silence(tmp_path, put, read, name):
    put(name, "a_x,a_y,mood\n1.5,2.5,calm\n3.5,4.5,calm\n")
    with pytest.raises(FileError, match=f"save them as CSV: {name}"):
        read(tmp_path)
    put("a.csv")
    for given in (tmp_path, tmp_path / "*"):
        with pytest.warns(ConjugaxWarning, match=f"{name}: left out, as its format") as caught:
            assert [each.name for each in read(given)] == ["a"]
        assert [each.category for each in caught] == [ConjugaxWarning]  # so that it heads a report


def test_what_trackers_leave_beside_a_pose_file_needs_no_note(tmp_path, put):
    for name in ["v_el.h5", "v_el.pickle", "v_full.pickle", "v_meta.pickle", "w.csv", "w_after_adapt.json"]:
        put(name)
    put("README", "Recorded in 2024.\nAsk in room 3 for the videos and for the cages' cards.\n")
    assert names(tmp_path) == ["v_el", "w"]


def test_a_pickled_array_does_not_stop_its_folder(tmp_path, put):
    put("a.csv")
    np.save(tmp_path / "a_proc.npy", {"motion": 1})
    with pytest.warns(ConjugaxWarning, match="a_proc.npy: left out"):
        assert names(tmp_path) == ["a"]


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("m_superanimal_topviewmouse_hrnet_w32", "m_superanimal_topviewmouse_snapshot-hrnet_w32-004"),
        ("init_save_data_AVG", "save_data_AVG0"),
    ],
)
def test_a_trackers_later_pass_replaces_its_earlier_one(tmp_path, put, earlier, later):
    both = [put(f"{earlier}.csv"), put(f"{later}.csv")]
    put(f"other/{earlier}.csv")
    with pytest.warns(ConjugaxWarning, match=f"{earlier}.csv: left out, as its tracker's later result"):
        assert {each.source for each in io.read_poses(tmp_path)} == {
            both[1],
            tmp_path / f"other/{earlier}.csv",
        }
    with pytest.warns(ConjugaxWarning, match="same video"):
        assert names(both) == [earlier, later]


@pytest.mark.parametrize(
    ("shift", "expected"), [(2, ["m_pose_est_v6"]), (90, ["m_pose_est_v2", "m_pose_est_v6"])]
)
def test_a_later_jabs_version_replaces_an_earlier_one_of_the_same_mouse(tmp_path, shift, expected):
    body = np.random.default_rng(0).integers(10, 40, size=(30, 12, 2))
    for version, points in [(2, body), (6, body + shift)]:
        with h5py.File(tmp_path / f"m_pose_est_v{version}.h5", "w") as file:
            file["poseest/points"], file["poseest/confidence"] = points, np.ones((30, 12))
    with pytest.warns(ConjugaxWarning, match="later result|the points differ"):
        assert names(tmp_path) == expected


def test_a_file_given_twice_is_read_once(tmp_path, put):
    path = put("day/a.csv")
    (tmp_path / "link.csv").symlink_to(path)
    assert names([path, str(tmp_path / "day/../day/a.csv"), tmp_path]) == ["a"]


@pytest.mark.parametrize(
    ("name", "cause"), [("b.csv", "no such"), ("*.h5", "no such"), ("videos", "holds no")]
)
def test_inputs_that_match_nothing(tmp_path, put, name, cause):
    put("videos/a.mp4")
    with pytest.raises(FileError, match=cause):
        find_files([put("a.csv"), tmp_path / name])


def test_names_take_only_the_folders_that_they_need(put):
    files = ["x/day1/m.csv", "y/day1/m.csv", "x/day2/m.csv", "x/day2/other.v2.csv"]
    assert names([put(file) for file in files]) == ["x/day1/m", "y/day1/m", "day2/m", "other.v2"]


def test_names_never_collide(put):
    pair = put("a.csv", "track,frame,x,y\nm/1,0,1,2\nM:1,0,3,4\n")
    with pytest.warns(ConjugaxWarning, match="is taken"):
        assert names([pair, put("a_m_1.csv")]) == ["a_m_1", "a_M_1_2", "a_m_1_3"]


def test_two_exports_of_one_recording_count_once(tmp_path, put):
    put("a.csv", seed=0), put("a.h5", seed=0)
    with pytest.warns(ReadingWarning, match="a.csv: left out, as the .h5 file"):
        assert names(tmp_path) == ["a"]


def test_different_recordings_with_one_name_are_both_kept(tmp_path, put):
    put("a.csv"), put("a.h5")
    with pytest.warns(ConjugaxWarning, match="the points differ"):
        assert names(tmp_path) == ["a_csv", "a_h5"]


def test_the_filtered_version_is_preferred_unless_both_are_named(tmp_path, put):
    stem = "vDLC_resnet50_xshuffle1_100"
    raw, filtered = put(f"{stem}.h5", seed=0), put(f"{stem}_filtered.h5", seed=1)
    put(f"{stem}.csv", seed=0), put(f"{stem}_filtered.csv", seed=1)
    with pytest.warns(ConjugaxWarning, match="left out"):
        assert names(tmp_path) == [f"{stem}_filtered"]
    with pytest.warns(ConjugaxWarning, match="same video"):
        assert names([raw, filtered]) == [stem, f"{stem}_filtered"]


def test_a_copy_under_another_name_is_reported(tmp_path, put):
    put("a.csv", seed=0), put("backup/b.csv", seed=0)
    with pytest.warns(ConjugaxWarning, match="b.csv: it has the same points as .*a.csv"):
        assert names(tmp_path) == ["a", "b"]


def test_other_tables_are_passed_over_in_a_folder_but_not_by_name(tmp_path, put):
    put("a.csv"), put("labels.csv", "frame,freezing\n0,1\n1,0\n"), put("times.csv", "0.1\n0.2\n")
    groups = put("groups.csv", "recording,group\na,control\n")
    with pytest.warns(ConjugaxWarning, match=r"groups.csv \(and labels.csv, times.csv\): left out") as caught:
        assert names(tmp_path) == ["a"]
    assert [each.category for each in caught] == [ConjugaxWarning]
    with pytest.raises(FileError, match="do not name points"):
        names([tmp_path, groups])
    with pytest.raises(FileError, match="None of the files"):
        names(tmp_path / "g*")


@pytest.mark.parametrize("text", ["", "a_x,a_y\n", "a_x,a_y\n1,2\n3", "1,2,3,4,5,6\n"])
def test_a_bad_pose_file_in_a_folder_is_an_error(tmp_path, put, text):
    put("a.csv"), put("b.csv", text)
    with pytest.raises(FileError, match=r"b\.csv"):
        names(tmp_path)


def test_reading_a_table_loads_no_heavy_library(put):
    script = "import sys, conjugax.io as io; io.read_poses(sys.argv[1]); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, put("a.h5")], text=True)
    assert not {"jax", "sleap_io", "tables"} & set(output.split())


@pytest.mark.parametrize("given", ["", "*", "**/*.csv"])
def test_a_users_folder_is_read_whatever_it_is_called(tmp_path, put, given):
    put("run.json", RUN)
    put("report.html")
    put("syllables/a.csv")
    put("b/report.html")
    wanted = [put(f"{folder}/a.csv") for folder in ("b/prepared", "compare", "export", "movies")]
    assert find_files(tmp_path / given) == wanted


def test_an_export_is_an_input_only_if_its_folder_is_named(tmp_path, put):
    put("results/export.json", '{"formats": ["poses"], "entries": ["poses"]}')
    exported = put("results/poses/a.csv")
    wanted = [put("a.csv"), put("results/b.csv")]
    assert find_files(tmp_path) == find_files(tmp_path / "**/*.csv") == wanted
    assert exported in find_files(tmp_path / "results")
    assert find_files(tmp_path / "results/poses") == find_files(tmp_path / "results/*/*.csv") == [exported]
