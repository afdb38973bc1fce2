"""Files that stay on disk give what they give when they are loaded."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import conjugax as cx
from conjugax.io.sequences.read import read_chosen
from conjugax.io.sequences.sequence import Choice
from conjugax.io.video.frames import write_depth
from conjugax.runtime import storage
from conjugax.runtime.storage import LazyArray, SpillStore
from tests.cli.running import succeed

rng = np.random.default_rng(0)
Y = np.repeat(rng.choice([-3.0, 3], (60, 1)), 10, 0) + rng.normal(size=(600, 3))
TIMED = np.column_stack([np.arange(600), Y])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(storage, "_CHUNK_CELLS", 100)


def hdf5(name, **arrays):
    with h5py.File(name, "w") as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, compression="gzip")


FILES = {
    "single.npy": (lambda name: np.save(name, Y.astype(np.float32)), Choice()),
    "flat.npy": (lambda name: np.save(name, Y[:, 0]), Choice()),
    "fortran.npy": (
        lambda name: np.save(name, np.asfortranarray(TIMED)),
        Choice(covariates={"inputs": ("4",)}),
    ),
    "stacked.npy": (lambda name: np.save(name, Y.reshape(3, 200, 3)), Choice(columns=("3", "1"))),
    "pictures.npy": (lambda name: np.save(name, Y.reshape(300, 2, 3)), Choice(shape=(2, 3))),
    "parted.h5": (lambda name: hdf5(name, y=TIMED, lengths=[250, 350]), Choice()),
    "beside.h5": (lambda name: hdf5(name, y=Y, u=Y[:, 0]), Choice(covariates={"inputs": ("u",)})),
    "zipped.npz": (lambda name: np.savez_compressed(name, Y[:100], Y[100:]), Choice("*")),
    "table.csv": (
        lambda name: pd.DataFrame(TIMED, columns=["time", *"abc"]).to_csv(name, index=False),
        Choice(),
    ),
    "film.mkv": (
        lambda name: write_depth(Path(name), rng.integers(0, 2**16, (50, 16, 16), np.uint16), 30),
        Choice(),
    ),
}


@pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")
@pytest.mark.parametrize("name", FILES)
def test_every_format_stays_on_disk_and_reads_the_same(name):
    write, choice = FILES[name]
    write(name)
    for stored, loaded in zip(
        read_chosen(name, choice, SpillStore(0)), read_chosen(name, choice), strict=True
    ):
        assert isinstance(stored.values, LazyArray) and stored.values.shape == loaded.values.shape
        for rows in (slice(None), slice(7, 20), np.array([0, 5, 41])):
            np.testing.assert_array_equal(stored.values[rows], loaded.values[rows], strict=True)
        assert (stored.name, stored.columns, stored.numbers) == (loaded.name, loaded.columns, loaded.numbers)
        np.testing.assert_array_equal(stored.index, loaded.index)
        for role, covariate in loaded.covariates.items():
            np.testing.assert_array_equal(stored.covariates[role].values, covariate.values)


def test_the_commands_give_the_same_under_a_small_budget(monkeypatch):
    for number, part in enumerate(np.split(TIMED, 2)):
        np.save(f"day{number}.npy", part)
    for memory in ("1G", "64K"):
        succeed(f"fit gmm day0.npy day1.npy --states 2 --memory {memory} -o {memory}.cjx")
        for ending in ("csv.gz", "npz"):
            succeed(f"states 1G.cjx day0.npy day1.npy --posterior --memory {memory} -o {memory}.{ending}")
        monkeypatch.setattr("conjugax.io.tables.write._TABLE_CELLS", 400)

    for name, values in cx.load("1G.cjx").params.items():
        np.testing.assert_allclose(cx.load("64K.cjx").params[name], values, rtol=1e-9)
    pd.testing.assert_frame_equal(pd.read_csv("64K.csv.gz"), pd.read_csv("1G.csv.gz"))
    with np.load("64K.npz") as small, np.load("1G.npz") as large:
        assert small["states"].shape == (600,) and np.array_equal(small["states"], large["states"])
        np.testing.assert_allclose(small["probabilities"], large["probabilities"])
