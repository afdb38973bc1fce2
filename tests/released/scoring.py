"""A model file's likelihood of the data beside it. `python -m tests.released.scoring FILE...` prints each."""

import json
import sys
from pathlib import Path

import numpy as np

import conjugax as cx
from conjugax.models.neural_model import AbstractNeuralModel


def save_case(path, data, covariates):
    arrays = {name: parts[0] for name, parts in ({"data": data} | covariates).items()}
    np.savez(path.with_suffix(".npz"), **arrays)


def score(path):
    fitted = cx.load(path)
    with np.load(path.with_suffix(".npz")) as file:
        arguments = dict(file)
    if isinstance(fitted.model, AbstractNeuralModel):
        arguments["samples"] = 200
    if fitted.subjects:  # The data are scored as those of their own subject, and again as those of a new one.
        arguments = {name: [array, array] for name, array in arguments.items()}
        arguments["subjects"] = [arguments["subjects"][0].item(), "new"]
    found = fitted.log_likelihood(**arguments)
    return {"total": found.total, "kind": found.kind, "frames": found.frames}


if __name__ == "__main__":
    print(json.dumps([score(Path(name)) for name in sys.argv[1:]]))
