"""Delimited text as people save it gives the clean file's result, or an error that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from conjugax import io
from conjugax.errors import ConjugaxWarning, FileError
from conjugax.io.source import Source
from conjugax.io.tables.sheets import read_text

notes_allowed = pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")

VALUES = np.random.default_rng(0).normal(size=(8, 4)).round(4) * 100
VALUES[2, 2:] = np.nan
ROWS = [",".join("" if np.isnan(v) else f"{v:.2f}" for v in row) for row in VALUES]
TABLES = {
    "plain": ["nose_x,nose_y,tail_x,tail_y", *ROWS],
    "headerless": ROWS,
    "deeplabcut": [
        "scorer,net,net,net,net",
        "bodyparts,nose,nose,tail,tail",
        "coords,x,y,x,y",
        *(f"{frame},{row}" for frame, row in enumerate(ROWS)),
    ],
}


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def fill_blanks(filler):
    return each_line(lambda line: ",".join(cell or filler for cell in line.split(",")))


SAVED = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "tabs and decimal commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": each_line(lambda s: ",".join(f'"{c}"' for c in s.split(",")).replace(".", ",")),
    "spaces": lambda text: fill_blanks("nan")(text).replace(",", "  "),
    "byte-order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "title": lambda text: "Experiment 12\n" + text,
    "title with a comma": lambda text: "Mouse 3, day 2\n" + text,
    "padded title": lambda text: "Experiment 12,,,\n,,,\n" + text,
    "comments": lambda text: "# rig 2\n# fps: 30\n" + text,
    "blank lines": lambda text: text.replace("\n", "\n\n"),
    "empty rows at the end": lambda text: text + ",,,\n,,,\n",
    "trailing separator": each_line(lambda line: line + ","),
    "spaces around cells": lambda text: text.replace(",", " , "),
    "NA": fill_blanks("NA"),
    "minus sign": lambda text: text.replace("-", "−"),
}


@pytest.fixture
def save(tmp_path):
    def write(text, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@notes_allowed
@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("saved", SAVED)
def test_both_readers_give_the_clean_result(save, table, saved):
    path = save(SAVED[saved]("\n".join(TABLES[table]) + "\n"))
    assert_allclose(io.read_sequences(path)[0].values, VALUES)
    [recording] = io.read_poses(path, keypoints="nose,tail")
    assert recording.keypoints == ("nose", "tail")
    assert_allclose(recording.positions, VALUES.reshape(8, 2, 2))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (" \n\n", "is empty"),
        ("a_x,a_y\n", "no rows"),
        ("a_x,a_y\n1.5,2\n3,oops\n5,1\n", "line 3 has 'oops' in the number column 'a_y'"),
        ("a_x,a_y\n1.5,oops\n3,4\n5,1\n", "line 2 has 'oops'"),
        ("a_x,a_y\nmm,mm\n3,4\n5,1\n2,7\n", "line 2 has 'mm'"),
        ("#DIV/0!,2,3\n4,5,6\n1,8,2\n", "line 1 has '#DIV/0!'"),
        ("a_x,a_y\n1,2\n\n3,-inf\n", "line 4 has an infinite value"),
        ("a_x,a_y\n1,2\n3,4\n5", "line 4 .* has 1 cells"),
        ("a_x,a_y\n1,2\n3,4,9\n5,6\n", "line 3 .* has 3 cells"),
        ('a_x,a_y\n1,2\n3,"4\n5,6\n', "line 3 opens a quote"),
        ('a_x,a_y\n"1,234.5",2\n"2,000.1",4\n', "'1,234.5'"),
        ("a_x\ta_y\n1,234\t2\n12,000\t4\n", "decimals or thousands"),
        ("a_x;a_y\n980;2\n1.250;4\n12.000;1\n", "the point in '1.250' could mark decimals or thousands"),
        ("a_x;a_y\n1,5;2,5\n1.250;4,5\n3,5;1,5\n", "line 3 has '1.250'"),
        ("a_x,a_y,day\n1,2,mon\n3,4,tue\n4,6,Total\n", "line 4 is a 'Total' row"),
        ("a_x,a_y\n1,5,2,25\n3,5,4,5\n", "decimal commas"),
        ("a_x,a_y\n1.5,2,3\n4.5,5,6\n", "line 2 .* has 3 cells where the table has 2"),
        ("speed\n1,5\n2,25\n0,5\n", "decimal commas"),
        (b"\x81\x8d\x8f,\x90\n1,2\n", "not text.*CSV UTF-8"),
        (b"\x01\0\0\0\x02\0\0\0", "not text.*CSV UTF-8"),
    ],
)
@pytest.mark.parametrize("read", [io.read_sequences, io.read_poses])
def test_bad_text_names_the_file_and_the_cause(save, read, content, cause):
    with pytest.raises(FileError, match=f"table.csv: .*{cause}"):
        read(save(content))


def test_a_title_is_reported(save):
    with pytest.warns(ConjugaxWarning, match="'fps,30', to line 1"):
        [sequence] = io.read_sequences(save("fps,30,,\na,b,c,d\n" + "\n".join(ROWS)))
    assert_allclose(sequence.values, VALUES)


@pytest.mark.parametrize("header", ["", "a,b\n"])
def test_a_row_of_empty_cells_is_a_frame(save, header):
    [sequence] = io.read_sequences(save(header + ",\n1,7\n,\n3,2\n"))
    assert_array_equal(sequence.values, [[np.nan] * 2, [1, 7], [np.nan] * 2, [3, 2]])


@pytest.mark.parametrize("blank", ["", '""', "NA"])
def test_a_blank_line_in_a_single_column_is_a_missing_value(save, blank):
    [sequence] = io.read_sequences(save(f"heart rate\n61\n{blank}\n58\n\n"))
    assert sequence.columns == ("heart rate",)
    assert_array_equal(sequence.values, [[61], [np.nan], [58]])


@notes_allowed
@pytest.mark.parametrize(
    "write",
    [
        lambda path, values: pd.DataFrame(values).to_csv(path),
        lambda path, values: pd.DataFrame(values).to_csv(path, index=False),
        lambda path, values: pd.DataFrame(values).rename_axis("time").to_csv(path),
        lambda path, values: np.savetxt(path, values),
        lambda path, values: np.savetxt(path, values, delimiter=",", header="a,b,c,d"),
    ],
)
def test_default_output_of_pandas_and_numpy(tmp_path, write):
    write(tmp_path / "a.csv", VALUES)
    assert_allclose(io.read_sequences(tmp_path)[0].values, VALUES)
    assert_allclose(io.read_poses(tmp_path, keypoints="a,b")[0].positions, VALUES.reshape(8, 2, 2))


def test_a_first_row_that_may_be_a_header_of_numbers_is_reported(save):
    with pytest.warns(ConjugaxWarning, match=r"first row \(400, 450, 500, 550\) is read as data"):
        [sequence] = io.read_sequences(save("400,450,500,550\n" + "\n".join(ROWS)))
    assert_allclose(sequence.values[1:], VALUES)


def test_row_names_as_r_writes_them(save):
    with pytest.warns(ConjugaxWarning, match="left out index"):
        [sequence] = io.read_sequences(save('"a","b"\n"1",0.5,7\n"2",0.1,3\n"3",0.9,4\n'))
    assert sequence.columns == ("a", "b")
    assert_array_equal(sequence.values, [[0.5, 7], [0.1, 3], [0.9, 4]])


def test_lines_are_counted_through_quoted_line_breaks(save):
    with pytest.raises(FileError, match="line 5 has 'x'"):
        io.read_sequences(save('a,remark\n1,"two\nlines, here"\n7,ok\nx,ok\n3,ok\n'))


@pytest.mark.parametrize("name", ["µ", "Δ", "É", "½", "€", "°C", "−1", "♀", "+/+ é", "理毛", "груминг"])
def test_a_table_of_symbols_keeps_them_in_every_encoding(save, name):
    for text in f"{name};b\nm0;{name}\n", f"m0\t{name}\n" * 500, "1,2\n" * 5000 + f"{name},3\n":
        for encoding in "utf-8", "utf-8-sig", "utf-16", "cp1252":
            if (content := text.encode(encoding, "ignore")).decode(encoding) == text:
                assert read_text(Source(save(content))) == text


@notes_allowed
@pytest.mark.parametrize("cell", ["30.000;30.000", '"a;b;c"', "a\tb"])
def test_a_separator_within_the_cells_of_a_csv_does_not_split_them(save, cell):
    [sequence] = io.read_sequences(save(f"Day 1\nrates,a\n{cell},7.5\n{cell},1\n{cell},3\n"), columns="a")
    assert_array_equal(sequence.values[:, 0], [7.5, 1, 3])


def test_compressed_text(save):
    path = save(gzip.compress("\n".join(TABLES["plain"]).encode()), "table.csv.gz")
    assert_allclose(io.read_sequences(path)[0].values, VALUES)


def test_points_that_might_mark_thousands_are_decimal_points_with_a_note(save):
    with pytest.warns(ConjugaxWarning, match="read as decimal points"):
        [sequence] = io.read_sequences(save("a;b\n101.250;7\n0;3\n99.125;4\n"))
    assert_array_equal(sequence.values[:, 0], [101.25, 0, 99.125])
