"""`--subjects`, as a column and as a table."""

import numpy as np
import pandas as pd
import pytest

import conjugax as cx
from tests.cli.running import run, succeed
from tests.fitting.test_subjects import HELD_OUT, MODEL, NAMES, TRAINING

COLUMNS = ["x", "y"]


def long_table(sequences, names):
    """Sorted by time, so that the subjects take turns."""
    parts = [
        pd.DataFrame(y, columns=COLUMNS).assign(mouse=name) for y, name in zip(sequences, names, strict=True)
    ]
    return pd.concat(parts).rename_axis("frame").sort_index(kind="stable")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("subjects")
    long_table(TRAINING, NAMES).to_csv(folder / "long.csv")
    summary = succeed(f"fit hmm {folder}/long.csv --states 2 --subjects mouse -o {folder}/model.cjx").out
    assert "mouse 0, mouse 1" in summary
    return folder


def test_a_column_divides_a_file_and_is_remembered(folder):
    saved, direct = cx.load(folder / "model.cjx"), cx.fit(MODEL, TRAINING, subjects=NAMES)
    np.testing.assert_allclose(
        saved.subjects["mouse 3"].params["means"], direct.subjects["mouse 3"].params["means"]
    )

    names = ["stranger", *NAMES[1:]]
    long_table(HELD_OUT, names).to_csv(folder / "later.csv")
    outcome = run(f"evaluate {folder}/model.cjx {folder}/later.csv --json")
    assert outcome.json["log_likelihood"] == pytest.approx(
        direct.log_likelihood(HELD_OUT, subjects=names).total
    )
    assert "has not seen stranger" in outcome.err


def test_a_table_names_the_subject_of_each_file(folder):
    pd.DataFrame(HELD_OUT[3], columns=COLUMNS).to_csv(folder / "day2.csv", index=False)
    table = folder / "animals.csv"
    line = f"reconstruct {folder}/model.cjx {folder}/day2.csv --subjects {table}"
    table.write_text("File;Animal\nday1;mouse 0\nDay2.csv;mouse 3\n")
    own = cx.load(folder / "model.cjx").subjects["mouse 3"]
    np.testing.assert_allclose(run(line).table[COLUMNS], own.reconstruct(HELD_OUT[3]), atol=1e-4)
    assert run(f"{line} -o {table}").status
    assert table.read_text().startswith("File;Animal")

    table.write_text("recording,subject\nday1,mouse 0\n")
    assert "gives day2 no subject" in run(line).err


def test_params_lists_each_entry_under_its_names(folder):
    fitted = cx.load(folder / "model.cjx")
    table = run(f"params {folder}/model.cjx").table
    assert len(table) == (1 + len(NAMES)) * sum(array.size for array in fitted.params.values())
    row = table.query("subject == 'mouse 3' and param == 'means' and states == 1 and features == 'x'")
    assert row["value"].item() == pytest.approx(fitted.subjects["mouse 3"].params["means"][1, 0])
    assert table["spread"].notna().equals(table["subject"].isna())
    assert "Name the files" in run(f"params {folder}/model.cjx --subjects mouse").err
    assert (
        "--varying goes with --subjects"
        in run(f"fit hmm {folder}/long.csv --varying means -o {folder}/m.cjx").err
    )


def test_a_row_without_a_subject_and_an_unknown_subject_are_refused(folder):
    long_table(TRAINING[:2], ["a", None]).to_csv(folder / "blank.csv")
    assert "line 3 has no subject" in run(f"states {folder}/model.cjx {folder}/blank.csv").err
    assert "no subject 'rat'" in run(f"sample {folder}/model.cjx --subject rat").err
