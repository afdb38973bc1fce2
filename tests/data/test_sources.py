"""Whatever form the data come in, a model sees the same frames; bad ones are refused by name."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from conjugax.data import sequences
from conjugax.data.prepare import for_query, for_training
from conjugax.data.schema import Needs
from conjugax.errors import ConjugaxWarning, DataError, ModelError

REAL = Needs(standardize=True, accepts=("inputs", "noise"), num_labels=3)
Y = np.random.default_rng(0).normal([0, 100, -5], [1, 20, 0.01], (50, 3))
Y[7, 1] = np.nan


def frames_of(data):
    return data.schema.scaling.undo(np.concatenate([data.frames(piece) for piece in data.pieces]))


def memory_map(folder):
    np.save(folder / "y.npy", Y)
    return np.load(folder / "y.npy", mmap_mode="r")


@pytest.mark.parametrize(
    "form",
    [
        memory_map,
        lambda folder: h5py.File(folder / "y.h5", "w").create_dataset("y", data=Y),
        lambda _: pd.DataFrame(Y).astype("Float64"),
        lambda _: np.ma.masked_equal(np.nan_to_num(Y, nan=-999), -999),
        lambda _: scipy.sparse.coo_matrix(Y),
        lambda _: [Y[:20].tolist(), Y[20:]],
    ],
)
def test_every_form_gives_the_same_standardised_frames(form, tmp_path):
    data = for_training(REAL, form(tmp_path), {})
    np.testing.assert_allclose(frames_of(data), Y)
    np.testing.assert_allclose(data.schema.scaling, [np.nanmean(Y, 0), np.nanstd(Y, 0)])
    assert data.log_jacobian == pytest.approx(-np.log(np.nanstd(Y, 0)) @ [50, 49, 50])


def test_a_lazy_source_is_surveyed_in_bounded_pieces(monkeypatch):
    sizes = []

    class Lazy:
        def __len__(self):
            return len(Y)

        def __getitem__(self, rows):
            sizes.append(Y[rows].size)
            return Y[rows]

    monkeypatch.setattr(sequences, "_CELLS_PER_READ", 18)
    found = for_training(REAL, Lazy(), {}).survey
    assert max(sizes) == 18
    np.testing.assert_array_equal([found.low, found.high], [np.nanmin(Y, 0), np.nanmax(Y, 0)])
    assert found.gaps.tolist() == [[1, 1, 1]]


def test_nested_lists_that_could_be_rows_are_read_as_sequences_with_a_warning():
    with pytest.warns(ConjugaxWarning, match=r"50 sequences of 3 frames.*np.array\(data\)"):
        assert sequences.Sequences.of(Y.tolist()).lengths == [3] * 50
    assert sequences.Sequences.of([[1.0, 2.0], [3.0]]).lengths == [2, 1]


def test_one_scale_keeps_the_columns_proportions():
    data = for_training(Needs(standardize=True, one_scale=True), Y, {})
    variances = np.nanvar(data.frames(data.pieces[0]), 0)
    np.testing.assert_allclose(variances, np.nanvar(Y, 0) / np.nanvar(Y, 0).mean())


def test_data_frames_are_matched_by_name():
    table = pd.DataFrame(Y, columns=["a", "b", "c"])
    schema = for_training(REAL, table, {}).schema
    shuffled = table[["c", "a", "b"]].assign(note="text")
    np.testing.assert_allclose(frames_of(for_query(REAL, schema, shuffled, {})), Y)
    with pytest.raises(DataError, match="needs one column named 'b'"):
        for_query(REAL, schema, table[["a", "c"]], {})
    with pytest.raises(DataError, match="have 2 columns, but the model has 3"):
        for_query(REAL, schema, Y[:, :2], {})


def test_float32_is_kept_only_if_every_sequence_has_it():
    single = Y.astype(np.float32)
    assert for_training(REAL, [single, single], {}).sequences.dtype == np.float32
    assert for_training(REAL, [single, Y], {}).sequences.dtype == np.float64


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "list of data is empty"),
        ("y.csv", "data is a str"),
        ([Y, Y[:0]], r"data\[1\] has no frames"),
        ([Y, Y[:, :2]], r"data\[1\] has 2 columns but data\[0\] has 3"),
        (np.zeros((4, 5, 6)), r"list\(array\)"),
        (Y.astype(complex), "not real numbers"),
        (pd.DataFrame({"x": [1.0], "who": ["me"]}), "Column 'who'"),
        ([Y, np.where(Y[9, 2] == Y, np.inf, Y)], r"data\[1\], frame 9, column 2 is inf"),
        (Y * [1, np.nan, 1], "Column 1 of the data has no values"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(DataError, match=message):
        for_training(REAL, data, {})


@pytest.mark.parametrize(
    ("support", "value"), [("binary", 2), ("count", -1), ("count", 1.5), ("category", -2), ("positive", 0)]
)
def test_a_value_outside_the_support(support, value):
    with pytest.raises(DataError, match=f"frame 2, column 0 is {value}, but"):
        for_training(Needs(support), [1, np.nan, value], {})


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        ({"inputs": np.ones(49)}, "49 rows of them, and 50 of data"),
        ({"inputs": Y}, "inputs have missing cells"),
        ({"labels": np.arange(50)}, "frame 3, column 0 is 3"),
        ({"weights": [1, 2]}, "one weight for each of the 1 sequences"),
        ({"weights": [-1]}, "must not be negative"),
        ({"noise": np.ones((50, 2))}, "2 columns, but should have 3"),
        ({"noise": np.where(np.arange(50) == 4, np.nan, 1)}, "noise is missing for data, frame 4"),
    ],
)
def test_bad_covariates(covariates, message):
    with pytest.raises(DataError, match=message):
        for_training(REAL, Y, covariates)


def test_covariates_that_the_model_cannot_use_or_do_without():
    with pytest.raises(ModelError, match="takes no inputs"):
        for_training(Needs(), Y, {"inputs": np.ones(50)})
    with pytest.raises(ModelError, match="needs inputs"):
        for_training(Needs(requires=("inputs",)), Y, {})
