"""Every kind of table gives its known content however it is saved, and each kind of fault is refused by name."""

import random
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest

from conjugax.errors import FileError
from tests.io.forms import HABITS, KINDS, Form, form_of

pytestmark = pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_each_habit_and_mixtures_of_them_give_the_truth(kind, tmp_path):
    rng, path = random.Random(0), tmp_path / "m1.csv"
    mixable = [habit for habit in HABITS if habit != "title with separators"]
    for habits in [[], *([habit] for habit in HABITS), *(rng.sample(mixable, 7) for _ in range(8))]:
        path.write_bytes(form_of(habits).text(kind).encode())
        np.testing.assert_equal(kind.read(path), kind.truth, str(habits))


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize(
    ("encoding", "habit"), [("cp1252", "semicolons and decimal commas"), ("utf-16", "tabs")]
)
def test_the_encodings_of_excel_give_the_truth(kind, encoding, habit, tmp_path):
    (tmp_path / "m1.csv").write_bytes(form_of([habit, "crlf"]).text(kind).encode(encoding))
    np.testing.assert_equal(kind.read(tmp_path / "m1.csv"), kind.truth)


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell in (cell for row in book.active for cell in row if cell.data_type == "f"):
        cell.data_type = "s"  # as when '=1+1 is typed
    book.active["XFD5000"].number_format = "0.0"  # A padded sheet would have 82 million cells.
    book.save(path)
    return path


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_a_workbook_gives_the_truth(kind, tmp_path):
    untidy = form_of(["padded title", "empty rows", "index", "reordered", "upper case"])
    inset = [[], [], *([None, *row] for row in form_of(["title"]).grid(kind))]
    for rows in Form().grid(kind), untidy.grid(kind), inset:
        np.testing.assert_equal(kind.read(workbook(tmp_path / "m1.xlsx", rows)), kind.truth)


def test_a_pose_table_that_pandas_saved_with_merged_headings(tmp_path):
    kind = KINDS["deeplabcut"]
    (tmp_path / "m1.csv").write_text(Form().text(kind), "utf-8")
    pd.read_csv(tmp_path / "m1.csv", header=[0, 1, 2], index_col=0).to_excel(tmp_path / "m1.xlsx")
    np.testing.assert_equal(kind.read(tmp_path / "m1.xlsx"), kind.truth)


def test_headings_merged_above_the_header_are_titles(tmp_path):
    kind = KINDS["data"]
    book = openpyxl.load_workbook(
        workbook(tmp_path / "m1.xlsx", [["Left", None, "Right"], *Form().grid(kind)])
    )
    book.active.merge_cells("A1:B1")
    book.active.merge_cells("C1:E1")
    book.save(tmp_path / "m1.xlsx")
    np.testing.assert_equal(kind.read(tmp_path / "m1.xlsx"), kind.truth)


def test_no_sheet_of_data_is_chosen_unasked(tmp_path):
    book = openpyxl.load_workbook(workbook(tmp_path / "m1.xlsx", Form().grid(KINDS["data"])))
    book.create_sheet("Empty")
    book.create_sheet("Day 2").append([1, 2])
    book.save(tmp_path / "m1.xlsx")
    with pytest.raises(FileError, match=r"several sheets \(Sheet, Day 2\)"):
        KINDS["data"].read(tmp_path / "m1.xlsx")


def test_an_empty_workbook_is_called_empty(tmp_path):
    (tmp_path / "m1.xlsx").touch()
    with pytest.raises(FileError, match="the file is empty"):
        KINDS["groups"].read(tmp_path / "m1.xlsx")


def with_cell(kind, column, cell):
    row = [*kind.rows[1][:column], cell, *kind.rows[1][column + 1 :]]
    return kind._replace(rows=[kind.rows[0], row, *kind.rows[2:]])


def without_column(kind, column):
    header, rows = ([row[:column] + row[column + 1 :] for row in part] for part in kind[:2])
    return kind._replace(header=header, rows=rows)


NUMBERS = {
    "data": 1,
    "poses": 1,
    "deeplabcut": 2,
    "names": 0,
    "frames": 0,
    "bouts": 1,
    "marks": 2,
    "syllables": 2,
}
NEEDED = {"poses": 2, "deeplabcut": 2, "groups": 1, "names": 1, "frames": 1, "bouts": 1}
FAULTS = {
    **{f"{name}, empty": (kind._replace(header=[], rows=[[]]), "empty") for name, kind in KINDS.items()},
    **{f"{name}, header": (kind._replace(rows=[]), "no rows|lists no") for name, kind in KINDS.items()},
    **{
        f"{name}, {cell}": (with_cell(KINDS[name], column, cell), f"line [35] has ('{cell}'|an inf)")
        for name, column in NUMBERS.items()
        for cell in ("oops", "inf")
    },
    **{
        f"{name}, lacking": (without_column(KINDS[name], column), "no .*(column|stop|heading)")
        for name, column in NEEDED.items()
    },
    "an infinite syllable": (with_cell(KINDS["syllables"], 1, "inf"), "line 3 has an inf"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_refused_with_the_file_the_cause_and_a_cure(fault, tmp_path):
    (table, cause), path = FAULTS[fault], tmp_path / "m1.csv"
    path.write_bytes(Form().text(table).encode())
    with pytest.raises(FileError, match=cause) as refusal:
        table.read(path)
    assert re.fullmatch(rf"{re.escape(str(path))}: .+\. [A-Z].+\.", str(refusal.value))
