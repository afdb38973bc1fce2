"""`conjugax name`: every output of a run follows."""

import dataclasses
import json
import shutil

import numpy as np
import pandas as pd
import pytest

from conjugax import report
from conjugax.behavior import Segmenter
from conjugax.behavior.quality.labels import Labels
from conjugax.errors import ConjugaxWarning
from conjugax.report.compare import folder as comparison_folder
from tests.cli.running import run, succeed
from tests.report import scene

NAMES = [f"m{number}" for number in range(4)]
MERGED = np.where(scene.SYLLABLES == scene.RUN, scene.WALK, scene.SYLLABLES)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    result = scene.segmentation(*map(scene.recording, NAMES))
    labels = Labels(("go", "turn", "stop"), dict.fromkeys(NAMES, MERGED), {})
    report.write_run(dataclasses.replace(result, labels=labels), folder)
    return folder


@pytest.fixture
def folder(original, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(original, tmp_path / "run")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_output_follows_names_and_merges(folder, tmp_path):
    (tmp_path / "groups.csv").write_text("recording,group\nm0,a\nm1,a\nm2,b\nm3,b\n")
    succeed("compare run --groups groups.csv")
    succeed("export run --format bouts")
    succeed("movies run")
    (folder / "compare/mine.txt").write_text("kept")
    assert json.loads((folder / "run.json").read_text())["labels"]["nmi"] < 0.9

    assert "0+3 <b>go" in succeed("name run 0,3=<b>go 2==1+1").out
    frames = pd.read_csv(folder / "syllables/m0.csv")
    np.testing.assert_array_equal(frames["syllable"], MERGED)
    assert set(frames["name"].dropna()) == {"<b>go", "'=1+1"}
    usage = pd.read_csv(folder / "compare/usage.csv").set_index("syllable")
    assert (sorted(usage.index), usage["name"][0]) == ([0, 1, 2], "<b>go")
    assert set(pd.read_csv(folder / "export/bouts.csv")["syllable"]) == {0, 1, 2}
    for page in ("report.html", "compare/report.html", "movies/index.html"):
        text = (folder / page).read_text("utf-8")
        assert "&lt;b&gt;go" in text
        assert "<b>go" not in text
    assert json.loads((folder / "run.json").read_text())["labels"]["nmi"] == pytest.approx(1)
    assert (folder / "compare/mine.txt").read_text() == "kept"

    with pytest.warns(ConjugaxWarning, match="Moved compare, export, movies"):
        report.write_run(report.read_run(folder), folder, overwrite=True)
    assert (folder / "outdated/1/compare/mine.txt").exists()
    assert not (folder / "compare").exists()


def test_results_follow_wherever_they_are_in_the_run_unless_they_are_of_other_labels(
    folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(comparison_folder, "figures", lambda _: [])
    (tmp_path / "mice.csv").write_text("clip,group,mouse\nm0,a,1\nm1,a,2\nm2,b,1\nm3,b,2\n")
    shutil.copytree(folder / "syllables", tmp_path / "theirs")
    table = "--groups mice.csv --recording-column clip"
    succeed(f"compare run {table} -o run/stats/sex")
    succeed(f"compare theirs {table} -o run/stats/theirs")
    succeed("export run --format bouts -o run/for-r")
    moved = folder.rename(tmp_path / "moved")
    theirs = contents(moved / "stats/theirs")

    succeed("name moved 0,3=go")
    assert pd.read_csv(moved / "stats/sex/usage.csv")["syllable"].tolist() == [0, 1, 2]
    assert "repeats" in (moved / "stats/sex/report.html").read_text("utf-8")
    assert set(pd.read_csv(moved / "for-r/bouts.csv")["syllable"]) == {0, 1, 2}
    with pytest.warns(ConjugaxWarning, match="Moved stats/sex, for-r to"):
        report.write_run(report.read_run(moved), moved, overwrite=True)
    assert (moved / "outdated/1/stats/sex/usage.csv").exists()
    assert contents(moved / "stats") == theirs


def test_new_recordings_get_the_merges_and_a_merge_can_be_undone(folder, tmp_path):
    before = (folder / "syllables/m0.csv").read_bytes()
    plain = Segmenter.load(folder / "model.cjx").apply(scene.recording("new")).syllables["new"]
    (tmp_path / "names.csv").write_bytes(b"\xef\xbb\xbfMy names\r\nName; Syllable\r\ngo; 2\r\ngo; 1\r\n;\r\n")
    succeed("name run names.csv")
    merged = Segmenter.load(folder / "model.cjx").apply(scene.recording("new")).syllables["new"]
    assert 2 in plain
    np.testing.assert_array_equal(merged, np.where(plain == 2, 1, plain))
    succeed("name run 1,2=")
    assert (folder / "syllables/m0.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("command", "table", "message"),
    [
        ("name run 4=jump", "", "There is no syllable 4"),
        ("name run jump", "", "neither a table nor a naming"),
        ("name run", "", "nothing to change"),
        ("name run --exclude rear", "", "takes syllables' numbers"),
        ("name elsewhere 0=a", "", "elsewhere is not a run"),
        ("name run absent.csv", "", "absent.csv: there is no such file"),
        ("name run names.csv", "number,word\n1,a\n", "headings syllable and name"),
        ("name run names.csv", "syllable,name\n1,a\n1,b\n", "line 3 names syllable 1 a second time"),
        ("name run names.csv", "syllable,name\none,a\n", "line 2 has 'one'"),
    ],
)
def test_a_mistake_changes_nothing(folder, tmp_path, command, table, message):
    (tmp_path / "names.csv").write_text(table)
    before, outcome = contents(folder), run(command)
    assert (outcome.status, contents(folder)) == (2, before)
    assert message in outcome.err


def test_if_one_output_cannot_follow_none_does(folder):
    (folder / "export").mkdir()
    (folder / "export/export.json").write_text("{")
    before = contents(folder)
    outcome = run("name run 0=walk")
    assert outcome.status == 2 and "run/export/export.json is damaged" in outcome.err
    assert contents(folder) == before


def test_syllables_are_excluded_and_included_and_a_comparison_follows_with_its_scale(
    folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(comparison_folder, "figures", lambda _: [])
    (tmp_path / "groups.csv").write_text("recording,group,pixels_per_cm\nm0,a,2\nm1,a,2\nm2,b,\nm3,b,\n")
    assert "in cm" in succeed("compare run --groups groups.csv --pixels-per-cm 4").out
    assert "1 (excluded by you); 2 (excluded" in succeed("name run --exclude 1,2").out
    assert pd.read_csv(folder / "compare/usage.csv")["syllable"].tolist() == [0, 3]
    succeed("name run --include 2")
    assert pd.read_csv(folder / "compare/usage.csv")["syllable"].tolist() == [0, 2, 3]
    speed = pd.read_csv(folder / "compare/summary.csv").set_index("measure").loc["speed"]
    assert speed["mean_a"] == pytest.approx(2 * speed["mean_b"], rel=0.01)
