"""A damaged file is read, or refused by name for a stated cause. CONJUGAX_FUZZ=100 runs a hundred times longer."""

import functools
import json
import os
import random
import shutil
from pathlib import Path

import h5py
import jax
import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy

import conjugax as cx
from conjugax.behavior import Segmenter
from conjugax.data.schema import Schema
from conjugax.errors import DataError, FileError
from conjugax.io import Timeline, read_poses, read_sequences
from tests.fitting.test_model_file import MODEL, PARAMS
from tests.io.forms import KINDS, Form
from tests.io.test_annotations import boris, caltech, read_labels

pytestmark = pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")

SCALE = int(os.environ.get("CONJUGAX_FUZZ", "1"))
PIECES = [*',;\t "\n#.-:e0x', "", "nan", "inf", "\n\n", "é", "frame", "1e999", "1e18", "9" * 30, "٣", "²"]
VALUES = [None, True, 0, -1, 0.5, 3, 10**7, 10**30, float("nan"), "", "hmm", [], [0], [10**7] * 2, {}, [[1]]]


def annotation(path):
    return read_labels(path, {"m1": Timeline(200, 20)})


TEXTS = {
    **{name: (Form().text(kind), kind.read) for name, kind in KINDS.items()},
    "no header": (
        Form().text(KINDS["data"]).partition("\n")[2],
        lambda path: read_poses(path, keypoints="a,b"),
    ),
    "one column": ("speed\n1.5\n2\n\n0.25\n7\n", read_sequences),
    "boris": (boris(), annotation),
    "caltech": (caltech(), annotation),
    "ldac": ("2 0:1 3:2\n1 4:1\n0\n3 1:7 2:1 9:12\n" * 3, read_sequences),
}


def outcome(read, path):
    try:
        read(path)
    except (FileError, DataError) as error:
        assert path.name in str(error)
        return str(error)
    return "read"


@pytest.mark.parametrize("name", TEXTS)
def test_text(name, tmp_path):
    (whole, read), rng, path, outcomes = TEXTS[name], random.Random(0), tmp_path / "m1.csv", set()
    for _ in range(30 * SCALE):
        text = whole
        for _ in range(rng.choice([1, 1, 1, 2, 4])):
            start = rng.randrange(len(text) + 1)
            text = text[:start] + rng.choice(PIECES) + text[start + rng.choice([0, 1, 5, 80]) :]
        path.write_bytes(text.encode())
        outcomes.add(message := outcome(read, path))
        assert "is damaged" not in message, (text, message)  # what an unforeseen exception becomes
    assert "read" in outcomes and len(outcomes) > 2


@pytest.mark.parametrize("layout", ["fixed", "table"])
def test_the_parts_of_a_stored_data_frame(layout, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 2)), columns=["a", "b"]).assign(word="w")
    rng, path, outcomes = random.Random(0), tmp_path / "frame.h5", set()
    frame.to_hdf(path, key="frame", format=layout)
    whole = path.read_bytes()
    for _ in range(30 * SCALE):
        path.write_bytes(whole)
        with h5py.File(path, "r+") as file:
            names = []
            file.visit(names.append)
            ours = [(file[name].attrs, key) for name in names for key in file[name].attrs if key.islower()]
            attributes, key = rng.choice(ours)  # Those in capitals are PyTables' own.
            if rng.random() < 0.3:
                del file[rng.choice(names)]
            elif (
                attributes.get_id(key).dtype.kind == "S"
                and isinstance(value := attributes[key], bytes)
                and value
            ):
                at = rng.randrange(len(value))
                attributes[key] = np.bytes_(value[:at] + rng.randbytes(1) + value[at + 1 :])
            else:
                attributes[key] = rng.choice([-1, 0, 7, 10**12])
        outcomes.add(outcome(read_sequences, path))
    assert "read" in outcomes and len(outcomes) > 1


def changed(value, rng):
    """JSON, with one part replaced or gone."""
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return rng.choice(VALUES)
    key, value = rng.choice(list(value) if isinstance(value, dict) else range(len(value))), value.copy()
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = changed(value[key], rng)
    return value


def other_array(array, rng):
    fill = rng.choice([0, -1, np.nan, np.inf, 1e300])
    others = [array.ravel()[1:], array[None], np.zeros(()), np.full(array.shape, fill), array > 0]
    return np.array(rng.choice(others), order="C")


def load(path):
    fitted = cx.load(path)
    assert repr(fitted) and all(np.isfinite(array).all() for array in fitted.params.values())
    if "preparation" in fitted.sections:
        Segmenter.load(path)


def blank_file(model, path):
    """With every parameter a half, which costs no fit."""
    schema = Schema.unscaled(2)
    values = jax.tree.map(lambda like: np.full(like.shape, 0.5, like.dtype), model.blank(schema))
    cx.Fitted(model, model.to_params(values, schema), schema).save(path)


SOURCES = {
    "hmm": lambda path: cx.Fitted.from_params(MODEL, PARAMS).save(path),
    "vae": lambda path: blank_file(cx.VAE(2, encoder=cx.nets.MLP(3), decoder=cx.nets.MLP(3)), path),
}
if SCALE > 1:
    for released in sorted(Path(__file__).parents[1].glob("released/**/*.cjx")):
        SOURCES[f"{released.parent.name}/{released.stem}"] = functools.partial(shutil.copy, released)


@pytest.mark.parametrize("model", SOURCES)
def test_a_model_file_with_no_checksum_to_guard_it(model, tmp_path):
    SOURCES[model](source := tmp_path / "whole.cjx")
    load(source)
    with safetensors.safe_open(source, "numpy") as file:
        whole = {key: text for key, text in file.metadata().items() if key != "checksum"}
    rng, path, outcomes = random.Random(0), tmp_path / "model.cjx", set()
    for _ in range(30 * SCALE):
        metadata, arrays = dict(whole), safetensors.numpy.load_file(source)
        part, name = (
            rng.choice(["model", "model", "data", "fit", "sections", "", ""]),
            rng.choice(sorted(arrays)),
        )
        if part:
            metadata[part] = json.dumps(changed(json.loads(metadata[part]), rng))
        elif (array := arrays.pop(name)) is not None and rng.random() < 0.8:
            arrays[name] = other_array(array, rng)
        safetensors.numpy.save_file(arrays, path, metadata)
        outcomes.add(outcome(load, path))
    assert len(outcomes) > 3
