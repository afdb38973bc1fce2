"""Inputs, labels and noise, read beside the data from columns or from variables."""

import numpy as np
import pandas as pd
import pytest
import scipy.io

from conjugax.errors import FileError
from conjugax.io.sequences.read import read_chosen
from conjugax.io.sequences.sequence import Choice
from conjugax.io.tables.write import Field, Results

VALUES = np.random.default_rng(0).normal(size=(2, 8, 4)).round(3)


def test_named_columns_leave_the_data_and_labels_may_be_words(tmp_path):
    table = pd.DataFrame(VALUES[0], columns=["a", "Push", "b", "var"]).assign(
        act=["run", None, "NA", "sit "] * 2
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    roles = {"inputs": ("push",), "noise": ("var",), "labels": ("act",)}
    (read,) = read_chosen(tmp_path / "t.csv", Choice(covariates=roles))
    assert (read.columns, read.numbers, read.covariates["inputs"].columns) == (("a", "b"), (1, 3), ("Push",))
    np.testing.assert_array_equal(read.covariates["noise"].values, VALUES[0, :, 3:])
    assert list(read.covariates["labels"].values[:, 0]) == ["run", None, None, "sit"] * 2


@pytest.mark.parametrize("name", ["t.npy", "t.csv"])
def test_unnamed_columns_go_by_number(tmp_path, name):
    np.save(tmp_path / "t.npy", VALUES[0])
    np.savetxt(tmp_path / "t.csv", VALUES[0], "%.3f", ",")
    (read,) = read_chosen(tmp_path / name, Choice(covariates={"inputs": ("4", "1")}))
    assert (read.columns, read.numbers) == (None, (2, 3))
    np.testing.assert_array_equal(
        np.c_[read.values, read.covariates["inputs"].values], VALUES[0][:, [1, 2, 3, 0]]
    )
    for choice, cause in [
        (Choice(covariates={"inputs": ("5",)}), "from 1 to 4"),
        (Choice(covariates={"inputs": ("push",)}), "no column or variable 'push'"),
        (Choice(covariates={"inputs": ("1",), "noise": ("1",)}), "both --inputs and --noise"),
    ]:
        with pytest.raises(FileError, match=cause):
            read_chosen(tmp_path / name, choice)


def test_labels_that_start_with_digits_or_differ_in_unicode_form_are_words(tmp_path):
    (tmp_path / "t.csv").write_text(
        "x,act\n.3,10Hz\n.1,2nd\n.4,10Hz\n.1,\u00e9\n.9,e\u0301\n", encoding="utf-8"
    )
    (read,) = read_chosen(tmp_path / "t.csv", Choice(covariates={"labels": ("act",)}))
    assert list(read.covariates["labels"].values[:, 0]) == ["10Hz", "2nd", "10Hz", "\u00e9", "\u00e9"]


def test_variables_are_split_like_the_data(tmp_path):
    np.savez(tmp_path / "t.npz", y=VALUES[..., :2], u=VALUES[..., 2:3], v=VALUES[..., 3])
    trials = np.array(
        [(each[:, :2], each[:, 2], each[:, 3]) for each in VALUES], [(key, object) for key in "yuv"]
    )
    scipy.io.savemat(tmp_path / "t.mat", {"trials": trials})
    for name in ("t.npz", "t.mat"):
        read = read_chosen(tmp_path / name, Choice(covariates={"inputs": ("u", "v")}))
        np.testing.assert_array_equal(
            [np.c_[each.values, each.covariates["inputs"].values] for each in read], VALUES
        )


def test_a_variable_of_another_length_is_refused(tmp_path):
    np.savez(tmp_path / "t.npz", y=VALUES[0], u=VALUES[1, 1:])
    with pytest.raises(FileError, match=r"t.npz: u is shaped \(7, 4\), but the data have 8 frames"):
        read_chosen(tmp_path / "t.npz", Choice(covariates={"inputs": ("u",)}))


def test_results_lose_no_column_when_names_clash():
    index = [pd.DataFrame({"frame": [7, 8]}), pd.DataFrame({"frame": [0], "day": ["Mon"]})]
    field = Field([np.array([[1.5], [2.5]]), np.array([[3.5]])], ["sequence"])
    table = Results(["a", "b"], index, {"values": field}).table()
    assert table.fillna("").to_dict("list") == {
        "frame": [0, 1, 0],
        "sequence_2": ["a", "a", "b"],
        "frame_2": [7, 8, 0],
        "day": ["", "", "Mon"],
        "sequence": [1.5, 2.5, 3.5],
    }
