"""Data files for models, and the writers."""

import csv

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import tables
from numpy.testing import assert_allclose, assert_array_equal

from conjugax import io
from conjugax.errors import ConjugaxWarning, DataError, FileError
from conjugax.io.tables.write import write_arrays, write_table

RNG = np.random.default_rng(3)
A, B = RNG.normal(size=(30, 2)), RNG.normal(size=(7, 2))
FRAME = pd.DataFrame(A, columns=["Heart rate", "débit"])


def assert_values(sequences, expected):
    for sequence, values in zip(sequences, expected, strict=True):
        assert_allclose(sequence.values, values, strict=True)


def cells(*arrays):
    return np.fromiter(arrays, dtype=object)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("", np.arange(30)),
        ("frame", np.arange(30)),
        ("Time (s)", np.cumsum(RNG.uniform(0.9, 1.1, 30))),
        ("elapsed_ms", np.cumsum(np.arange(30) % 7 + 30)),
        ("level_0", np.arange(30) % 10),
        ("address_year", np.arange(1990, 2020)),
        ("month", np.arange(30) % 12 + 1),
        ("trial", np.arange(30) // 10),
        ("when", pd.date_range("2024-01-01", periods=30).strftime("%d.%m.%Y")),
        ("clock", (np.arange(30) / 30).round(2)),
    ],
)
def test_an_index_is_left_out_kept_and_can_be_asked_for(tmp_path, name, values):
    FRAME.set_axis(pd.Index(values, name=name or None)).to_csv(tmp_path / "a.csv")
    with pytest.warns(ConjugaxWarning, match="as an index or a time.*columns"):
        [sequence] = io.read_sequences(tmp_path)
    assert (sequence.name, sequence.columns) == ("a", ("Heart rate", "débit"))
    assert_allclose(sequence.values, A)
    assert list(sequence.index) == [name or "index"]
    assert list(sequence.index.iloc[:, 0]) == pytest.approx(list(values))
    if name != "when":
        [sequence] = io.read_sequences(tmp_path, columns=[name or "index", "débit"])
        assert_allclose(sequence.values, np.column_stack([values, A[:, 1]]))
        assert sequence.index is None


@pytest.mark.parametrize(("name", "label"), [("a.csv", "odometer"), ("a.npy", "column 3")])
def test_any_other_column_that_always_rises_is_modelled_with_a_note(tmp_path, name, label):
    frame = FRAME.assign(odometer=np.cumsum(np.arange(30) % 7 + 1.0))
    frame.to_csv(tmp_path / "a.csv", index=False)
    np.save(tmp_path / "a.npy", frame)
    with pytest.warns(ConjugaxWarning, match=f": {label} rises in every row"):
        assert_values(io.read_sequences(tmp_path / name), [frame.to_numpy()])
    assert_values(
        io.read_sequences(tmp_path / name, columns=frame if name == "a.csv" else "1,2,3"), [frame.to_numpy()]
    )


def test_a_column_called_time_is_data_if_it_is_not_in_order(tmp_path):
    pd.DataFrame(A, columns=["reaction_time", "b"]).to_csv(tmp_path / "a.csv", index=False)
    with pytest.warns(ConjugaxWarning, match="reaction_time is modelled"):
        assert_values(io.read_sequences(tmp_path), [A])


@pytest.mark.parametrize(
    ("times", "note"),
    [
        ([1, 2, 3, 9, 10], "jumps at line 5"),
        ([f"2024-01-0{d}" for d in (5, 4, 3, 2, 1)], "goes back at line 3"),
    ],
)
def test_uneven_or_reversed_time_is_reported(tmp_path, times, note):
    FRAME[:5].assign(time=times).to_csv(tmp_path / "a.csv", index=False)
    with pytest.warns(ConjugaxWarning, match=note):
        assert_values(io.read_sequences(tmp_path, columns=FRAME.columns), [A[:5]])


@pytest.mark.parametrize("layout", ["csv", "fixed", "table"])
def test_text_and_dates_are_left_out_of_a_data_frame(tmp_path, layout):
    frame = FRAME.assign(mood="calm", moving=A[:, 0] > 0).set_axis(pd.date_range("2024-03-01", periods=30))
    if layout == "csv":
        frame.to_csv(tmp_path / "a.csv")
    else:
        frame.to_hdf(tmp_path / "a.h5", key="df", format=layout)
    with pytest.warns(ConjugaxWarning, match="mood as text|index as an index"):
        [sequence] = io.read_sequences(tmp_path)
    assert_allclose(sequence.values, np.column_stack([A, A[:, 0] > 0]))
    assert sequence.index["index"][1].startswith("2024-03-02")


def test_a_sheet_of_notes_is_left_out_of_a_workbook(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        pd.DataFrame({"Read me": ["Rig 2, in 2024"]}).to_excel(workbook, sheet_name="Notes", index=False)
        FRAME.to_excel(workbook, sheet_name="Data", index=False)
    with pytest.warns(ConjugaxWarning, match="only the sheet 'Data'"):
        assert_values(io.read_sequences(tmp_path), [A])


def test_booleans_that_pytables_stored(tmp_path):
    with tables.open_file(tmp_path / "a.h5", "w") as file:
        file.create_array("/", "spikes", A > 0)
    assert_values(io.read_sequences(tmp_path), [(A > 0).astype(float)])


def test_columns_are_matched_by_name(tmp_path):
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    pd.DataFrame(B[:, ::-1], columns=["DE\u0301BIT", "heart_rate"]).to_csv(tmp_path / "b.csv", index=False)
    assert_values(io.read_sequences(tmp_path), [A, B])
    sequences = io.read_sequences(tmp_path, columns="débit, HeartRate")
    assert_values(sequences, [A[:, ::-1], B[:, ::-1]])
    assert {sequence.columns for sequence in sequences} == {("débit", "HeartRate")}


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        ("a,b\n1,2\n", "a,speed", "no column 'speed'. Its columns are a, b"),
        ("a b,A_B\n1,2\n", "ab", "could be any"),
        ("a,a\n1,2\n", None, "could be any"),
        ("a,b\n1,2\n", "a,A", "both mean"),
        ("a,b\n1,x\n2,y\n", "b", "line 2 has 'x'"),
        ("year,name\n2001,x\n2002,y\n", None, "none of its columns"),
        ("5,2,3\n", "a,b", "cannot be the 2 wanted"),
    ],
)
def test_columns_that_cannot_be_matched(tmp_path, text, columns, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(FileError, match=f"a.csv: .*{cause}"):
        io.read_sequences(tmp_path, columns=columns)


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.txt", np.savetxt)])
def test_unnamed_columns(tmp_path, name, save):
    values = np.column_stack([np.arange(30) / 4, A])
    save(tmp_path / name, values)
    with pytest.warns(ConjugaxWarning, match="as an index"):
        [sequence] = io.read_sequences(tmp_path)
    assert sequence.columns is None
    assert_allclose(np.column_stack([sequence.index, sequence.values]), values)
    assert_values(io.read_sequences(tmp_path, columns="3,1"), [values[:, [2, 0]]])
    with pytest.warns(ConjugaxWarning, match="taken in order as a, b"):
        assert_values(io.read_sequences(tmp_path, columns="a,b"), [A])


def test_files_of_different_widths_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", A), np.save(tmp_path / "b.npy", B[:, 0])
    with pytest.raises(FileError, match=r"b.npy: its frames have the shape \(1,\)"):
        io.read_sequences(tmp_path)


def test_a_3d_array_is_many_sequences(tmp_path):
    np.save(tmp_path / "a.npy", A.reshape(3, 10, 2))
    sequences = io.read_sequences(tmp_path)
    assert [sequence.name for sequence in sequences] == ["a_1", "a_2", "a_3"]
    assert_values(sequences, A.reshape(3, 10, 2))


def test_variables_of_an_npz_file(tmp_path):
    np.savez(tmp_path / "a.npz", train=A, test=B, rate=30, comment="hello")
    for variable in (None, "valid"):
        with pytest.raises(FileError, match=r"train \(30, 2\), test \(7, 2\). Choose one with variable"):
            io.read_sequences(tmp_path, variable=variable)
    assert_values(io.read_sequences(tmp_path, variable="Test"), [B])
    assert_values(io.read_sequences(tmp_path, variable="*"), [A, B])


def test_concatenated_sequences_are_split_by_lengths(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.concatenate([A, B]), lengths=[30, 7])
    with pytest.warns(ConjugaxWarning, match="split into 2"):
        assert_values(io.read_sequences(tmp_path), [A, B])


def test_an_hdf5_group_is_many_sequences(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["trials/one"], file["trials/two"], file["other"] = A, B, B.T
    sequences = io.read_sequences(tmp_path, variable="/trials")
    assert [sequence.name for sequence in sequences] == ["a_trials_one", "a_trials_two"]
    assert_values(sequences, [A, B])


def test_matlab_cells_structs_vectors_and_sparse_arrays(tmp_path):
    variables = {
        "cell": cells(A, B, A[:1]),
        "sideways": cells(A.T, B.T),
        "runs": np.array([(A, "walk"), (B, "run")], dtype=[("X", object), ("name", object)]),
        "row": A[:, 0],
        "sparse": scipy.sparse.csc_array(B),
        "ChannelNames": cells("hip", "knee"),
    }
    scipy.io.savemat(tmp_path / "a.mat", variables)
    assert_values(io.read_sequences(tmp_path, variable="cell"), [A, B, A[:1]])
    assert_values(io.read_sequences(tmp_path, variable="runs.X", columns="knee"), [A[:, 1:], B[:, 1:]])
    assert_values(io.read_sequences(tmp_path, variable="row"), [A[:, :1]])
    assert_array_equal(io.read_sequences(tmp_path, variable="sparse")[0].values.toarray(), B)
    with pytest.warns(ConjugaxWarning, match="second axis"):
        assert_values(io.read_sequences(tmp_path, variable="sideways"), [A, B])


def test_matlab_73(tmp_path):
    sparse = scipy.sparse.csc_array(B)
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:

        def references(name, arrays, kind):
            stored = [file.create_dataset(f"#refs#/{name}{i}", data=a.T) for i, a in enumerate(arrays)]
            for dataset in stored:
                dataset.attrs["MATLAB_class"] = np.bytes_(kind)
            file.create_dataset(name, data=[[dataset.ref for dataset in stored]], dtype=h5py.ref_dtype)

        references("runs/X", [A, B], "double")
        references("columns", [np.array([list(word)], "uint16") for word in (b"hip", b"knee")], "char")
        file["plain"] = A.T
        file["s/data"], file["s/ir"], file["s/jc"] = sparse.data, sparse.indices, sparse.indptr
        file["s"].attrs["MATLAB_sparse"] = 7
    with (tmp_path / "a.mat").open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")
    assert_values(io.read_sequences(tmp_path, variable="runs.X"), [A, B])
    [plain] = io.read_sequences(tmp_path, variable="plain")
    assert plain.columns == ("hip", "knee")
    assert_array_equal(plain.values, A)
    assert_array_equal(io.read_sequences(tmp_path, variable="s")[0].values.toarray(), B)


def test_ldac_files_share_one_width(tmp_path):
    (tmp_path / "a.ldac").write_text("1 1:4\n")
    (tmp_path / "b.dat").write_text("2 3:1 0:2\n0\n1 1:5\n")
    narrow, wide = io.read_sequences(tmp_path)
    assert narrow.values.toarray().tolist() == [[0, 4, 0, 0]]
    assert wide.values.toarray().tolist() == [[2, 0, 0, 1], [0, 0, 0, 0], [0, 5, 0, 0]]
    (tmp_path / "a.vocab").write_text("cat\ndog\nfish\n")
    assert io.read_sequences(tmp_path / "a.ldac")[0].columns == ("cat", "dog", "fish")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("1 0:-2", "not negative"), ("3 0:2 1:1", "announces 3"), ("1 999999999:1", "word id")],
)
def test_bad_ldac(tmp_path, text, cause):
    (tmp_path / "a.ldac").write_text(text)
    with pytest.raises(FileError, match=cause):
        io.read_sequences(tmp_path)


def test_written_text_stays_text(tmp_path):
    table = pd.DataFrame({"=name": ["=1+1", "@x", "-3", "é, ok", None], "n": [-1.5, 2, 3, 4, np.nan]})
    table["group"] = pd.Categorical(["+a", "b", "b", "b", "b"])
    table["state"] = pd.array([1, 2, None, 4, 5], dtype="Int64")
    before = table.copy()
    write_table(tmp_path / "new" / "a.csv", table)
    with (tmp_path / "new" / "a.csv").open(encoding="utf-8") as stream:
        assert list(csv.reader(stream)) == [
            ["'=name", "n", "group", "state"],
            ["'=1+1", "-1.5", "'+a", "1"],
            ["'@x", "2.0", "b", "2"],
            ["-3", "3.0", "b", ""],
            ["é, ok", "4.0", "b", "4"],
            ["", "", "b", "5"],
        ]
    pd.testing.assert_frame_equal(table, before)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz"])
@pytest.mark.parametrize("seed", range(5))
def test_written_tables_are_read_back(tmp_path, name, seed):
    rng = np.random.default_rng(seed)
    columns = tuple(rng.permutation(["=1+1", "a, b", 'say "x"', "<script>", "Größe"])[: 1 + seed].tolist())
    values = rng.normal(size=(50, len(columns))) * 10.0 ** rng.integers(-9, 9, len(columns))
    values[:-1][rng.random(values[:-1].shape) < 0.3] = np.nan
    write_table(tmp_path / name, pd.DataFrame(values, columns=columns))
    [sequence] = io.read_sequences(tmp_path)
    assert sequence.columns == columns
    assert_allclose(sequence.values, values, rtol=1e-11)


def test_arrays_are_written_whole_or_not_at_all(tmp_path):
    write_arrays(tmp_path / "a.npz", {"file": A, "day/1": cells("x", "yz")})
    with pytest.raises(DataError, match="Python objects"):
        write_arrays(tmp_path / "a.npz", {"file": B, "bad": cells({})})
    assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]
    with np.load(tmp_path / "a.npz") as archive:
        assert_array_equal(archive["file"], A)
        assert archive["day/1"].tolist() == ["x", "yz"]
