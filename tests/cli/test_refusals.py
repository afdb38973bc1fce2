"""Bad files and sizes past the limits exit with status 2 and one message, before any work is done."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import conjugax as cx
from conjugax.fitting.model_file import MAX_HEADER
from tests.cli.running import run
from tests.fitting.test_model_file import rewrite

_RANDOM = np.random.default_rng(0)


def poses(*points):
    names = [f"{point}_{axis}" for point in points for axis in "xy"]
    return pd.DataFrame(_RANDOM.normal(size=(300, len(names))).cumsum(0) + 50, columns=names)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("refusals")
    texts = {
        "empty.csv": "",
        "header.csv": "nose_x,nose_y\n",
        "word.csv": "nose_x,nose_y\n1.5,2\n3,oops\n5,1\n",
        "infinite.csv": "nose_x,nose_y\n1.5,2\n3,inf\n5,1\n",
        "lacking.csv": "nose_x,nose_y,tail_x\n1.5,2,3\n3,4,1\n5,1,2\n",
        "negative.csv": "a,b\n1,2\n3,-4\n5,1\n",
        "groups.csv": "recording,group\nm1,a\nm2,a\nm3,b\nm4,b\nm55,b\n",
        **{f"labels/m{number}.csv": "frame,syllable\n0,1\n1,1\n2,0\n" for number in range(1, 5)},
    }
    (folder / "labels").mkdir()
    for name, text in texts.items():
        (folder / name).write_text(text)
    mouse = poses("nose", "neck", "tail")
    mouse.to_csv(folder / "mouse.csv", index=False)
    mouse.to_hdf(folder / "cut.h5", key="poses")
    poses("beak", "wing", "foot", "tail").to_csv(folder / "bird.csv", index=False)
    np.save(folder / "wide.npy", _RANDOM.random((4, 12_000)))
    np.lib.format.open_memmap(folder / "widest.npy", "w+", np.uint8, (2, 2_000_001))

    params = {"initial": [0.5, 0.5], "transition": np.eye(2), "rates": [[1.0, 2.0], [5.0, 1.0]]}
    for name in "model", "cut", "newer", "huge":
        cx.Fitted.from_params(cx.HMM(2, emission="poisson"), params).save(folder / f"{name}.cjx")
    for path in folder.glob("cut.*"):
        path.write_bytes(path.read_bytes()[:-40] if path.suffix == ".cjx" else path.read_bytes()[:5000])
    rewrite(folder / "newer.cjx", format_version="2")
    rewrite(folder / "huge.cjx", model=json.dumps({"name": "hmm", "fields": {"num_states": 10**7}}))
    with (folder / "wordy.cjx").open("wb") as file:
        file.write((2 * MAX_HEADER).to_bytes(8, "little"))
        file.truncate(2 * MAX_HEADER + 8)
    return folder


TABLES = {
    "empty.csv": "the file is empty",
    "header.csv": "no rows",
    "word.csv": "line 3 has 'oops'",
    "infinite.csv": "line 3 has an infinite value",
    "cut.h5": "cut short",
}
MODELS = {
    "cut.cjx": "cut short",
    "newer.cjx": "format version 2.*Upgrade",
    "huge.cjx": "from 1 to 2048",
    "wordy.cjx": "the limit is 64 MiB",
}
BAD_FILES = {
    **{
        command.format(name): (name, cause)
        for command in ("fit hmm {} -o out.cjx", "evaluate model.cjx {}", "segment {} -o out --fps 30")
        for name, cause in TABLES.items()
    },
    **{
        command.format(name): (name, cause)
        for command in ("states {} mouse.csv", "apply {} mouse.csv -o out")
        for name, cause in MODELS.items()
    },
    "segment lacking.csv -o out --fps 30": ("lacking.csv", "'tail' has no y column"),
    "fit hmm mouse.csv lacking.csv -o out.cjx": ("lacking.csv", "no column 'neck_x'"),
    "fit hmm negative.csv --observations count -o out.cjx": ("negative.csv", "frame 1, column 'b' is -4"),
    "fit lda negative.csv -o out.cjx": ("negative.csv", "is -4"),
    "evaluate model.cjx negative.csv": ("negative.csv", "is -4"),
    "segment mouse.csv bird.csv -o out --fps 30": ("bird.csv", "beak"),
    "segment mouse.csv -o out --fps 30 --labels empty.csv": ("empty.csv", "the file is empty"),
    "compare labels --groups groups.csv -o out": ("groups.csv", "m55"),
    "compare labels --groups empty.csv -o out": ("empty.csv", "the file is empty"),
    "compare labels --groups word.csv -o out": ("word.csv", "no column 'recording'"),
}
TOO_LARGE = {
    "fit hmm mouse.csv --states 1000000": "--states must be a whole number from 1 to 2048",
    "fit lds mouse.csv --latent-dim 100000": "--latent-dim must be a whole number from 1 to 1000",
    "fit arhmm mouse.csv --lags 100000": "--lags must be a whole number from 1 to 1000",
    "fit tsbn mouse.csv --hidden 1000000000": "--hidden must be a whole number from 1 to 16384",
    "fit vae mouse.csv --hidden 100000,100000": "the limit is 268,435,456",
    "fit hmm wide.npy --states 2": "the limit is 268,435,456",
    "fit lds wide.npy --restarts 100000": "--restarts must be a whole number from 1 to 10000",
    "fit hmm widest.npy --states 2": "2,000,001 columns, and the limit is 2,000,000",
    "fit vae mouse.csv --shape 100000,100000": "--shape must be a whole number from 1 to 8192",
    "segment mouse.csv --fps 30 --states 100000": "--states must be a whole number from 2 to 200",
    "segment mouse.csv --fps 1e9": "--fps must be a number from",
    "sample model.cjx --steps 1000000000": "Ask for fewer --steps",
}


def refusal(line):
    before, outcome = set(Path().rglob("*")), run(line)
    assert (outcome.status, outcome.out, f"\n{outcome.err}".count("\nError:")) == (2, "", 1), outcome.err
    assert set(Path().rglob("*")) == before
    return outcome.err.splitlines()[-1]


@pytest.mark.parametrize("line", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause_and_a_cure(line, folder, monkeypatch):
    monkeypatch.chdir(folder)
    (name, cause), message = BAD_FILES[line], refusal(line)
    assert name in message and re.search(cause, message) and re.search(r"\. [A-Z].+\.$", message)


@pytest.mark.parametrize("line", TOO_LARGE)
def test_a_size_past_a_limit_is_refused(line, folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert TOO_LARGE[line] in refusal(line + (" -o out.npz" if line.startswith("sample") else " -o out.cjx"))


def test_too_many_columns_are_refused_before_they_are_read():
    with pytest.raises(cx.errors.DataError, match="3,000,000 columns"):
        cx.fit(cx.HMM(2), np.broadcast_to(0.0, (10**6, 3 * 10**6)))
