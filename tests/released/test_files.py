"""Every model file and run folder that a release wrote opens, whole, and means what it meant."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors

import conjugax as cx
from conjugax.errors import FileError
from conjugax.fitting.model_file import FORMAT_VERSION
from conjugax.report.run.folder import derived_folders
from conjugax.report.run.record import RUN_FORMAT
from tests.models.catalogue import CASES

HERE = Path(__file__).absolute().parent
MODELS, RUNS = sorted(HERE.glob("models-*/*.cjx")), sorted(HERE.glob("runs-*"))
STUDIED = sorted(path.parent for path in HERE.glob("runs-*/run/teach"))


def contents(path):
    with safetensors.safe_open(path, "numpy") as file:
        described = {name: json.loads(text) for name, text in file.metadata().items() if text.startswith("{")}
        return described, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)


def assert_holds(new, old):
    """A later release may add fields, and then raises the version so that earlier ones do not misread them."""
    if isinstance(old, dict):
        for name, part in old.items():
            if name == "version":
                assert new[name] >= part
            else:
                assert_holds(new[name], part)
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair)
    else:
        np.testing.assert_equal(new, old)


def test_the_current_formats_have_files():
    assert {path.stem for path in HERE.glob(f"models-{FORMAT_VERSION}/*.cjx")} >= CASES.keys()
    assert HERE / f"runs-{RUN_FORMAT}" in RUNS


@pytest.mark.parametrize("path", [*MODELS, *sorted(HERE.glob("runs-*/**/*.cjx"))], ids=lambda path: path.stem)
def test_a_model_file_loses_nothing_on_its_way_through(path, tmp_path):
    (cx.load if path in MODELS else cx.behavior.Segmenter.load)(path).save(tmp_path / "again.cjx")
    for new, old in zip(contents(tmp_path / "again.cjx"), contents(path), strict=True):
        assert old
        assert_holds(new, old)


def test_every_model_is_saved_here_and_gives_its_recorded_likelihood_in_a_new_process(tmp_path):
    copies = [tmp_path / f"{number}.cjx" for number in range(len(MODELS))]
    for path, copy in zip(MODELS, copies, strict=True):
        cx.load(path).save(copy)
        shutil.copy(path.with_suffix(".npz"), copy.with_suffix(".npz"))
    line = [sys.executable, "-m", "tests.released.scoring", *copies]
    scores = json.loads(subprocess.run(line, cwd=HERE.parents[1], stdout=subprocess.PIPE, check=True).stdout)
    for path, score in zip(MODELS, scores, strict=True):
        recorded = json.loads(path.with_suffix(".json").read_text())
        # Bounds depend a little on their draws, and on when mean field stops.
        total = pytest.approx(recorded["total"], rel=1e-5 if recorded["kind"] == "exact" else 5e-3)
        assert score == recorded | {"total": total}, path


@pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")
@pytest.mark.parametrize("folder", RUNS, ids=lambda path: path.name)
def test_a_run_opens_whole_and_labels_its_recordings_as_it_did(folder):
    run, record = cx.report.read_run(folder / "run"), json.loads((folder / "run/run.json").read_text())
    assert run.names == ("", "move", "", "move")
    assert run.scores.accuracy == pytest.approx(record["labels"]["accuracy"])
    with np.load(folder / "recordings.npz") as file:
        parts = zip(file["names"].tolist(), file["positions"], file["confidence"], strict=True)
        recordings = [
            cx.io.Recording(name, tuple(file["keypoints"].tolist()), *arrays) for name, *arrays in parts
        ]
    again = run.segmenter.apply(recordings)
    for name in record["recordings"]:
        written = pd.read_csv(folder / f"run/syllables/{name}.csv").drop(columns="name")
        for result in run, again:
            found = result.frames(name)
            for heading, column in written.items():
                if pd.api.types.is_numeric_dtype(column):
                    np.testing.assert_allclose(found[heading].astype(float), column, 1e-4, 1e-4)
                else:
                    assert found[heading].tolist() == column.tolist()


@pytest.mark.parametrize("run", STUDIED, ids=lambda path: path.parent.name)
def test_a_studied_run_knows_what_was_made_from_it(run):
    assert {command for command, _ in derived_folders(run)} == {"compare", "measure", "structure", "teach"}
    written = pd.read_csv(run / "syllables/control_1.csv")
    assert {"behavior", "behavior_probability", "family", "slow_state"} <= set(written)


def test_a_run_of_a_later_format_is_refused(tmp_path):
    record = json.loads((RUNS[0] / "run/run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record | {"format_version": RUN_FORMAT + 1}))
    with pytest.raises(FileError, match="Upgrade conjugax"):
        cx.report.read_run(tmp_path)
