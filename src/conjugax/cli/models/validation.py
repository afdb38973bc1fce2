"""The held-out data of `conjugax fit`."""

import dataclasses
import hashlib
import warnings
from typing import Any

import scipy.sparse

from conjugax.cli.models.data import Data
from conjugax.data.prepare import for_training, for_validation
from conjugax.data.schema import Needs
from conjugax.errors import ConjugaxWarning, DataError
from conjugax.io.sequences.sequence import Choice, Chosen
from conjugax.io.source import listing
from conjugax.runtime import hosts
from conjugax.runtime.messages import calling
from conjugax.runtime.storage import row_chunks


def read_validation(
    files: list[str], variable: str | None, training: Data, choice: Choice, needs: Needs
) -> Data:
    """Reads the files as a query would. Every process reads them all."""
    first = training.sequences[0]
    numbers = tuple(map(str, first.numbers)) if choice.columns or choice.covariates else None
    choice = dataclasses.replace(
        choice,
        variable=variable,
        columns=training.columns or numbers,
        covariates={
            role: names for role, names in choice.covariates.items() if role != "labels" or needs.conditional
        },
        usual_variable=choice.variable,
        shape=training.picture,
    )
    with calling({"variable": "--validation-variable"}):
        held_out = Data.read(files, choice, training.columns, training.memory)
    if (width := held_out.sequences[0].values.shape[1]) != first.values.shape[1]:
        raise DataError(
            f"{listing(held_out.files)}: it gives {width} columns, and the training data have "
            f"{first.values.shape[1]}. Validate on data with the same columns."
        )
    if needs.conditional:
        held_out = held_out.labelled_as(training.state_names)
    trained_on = set(training.across_job(_identity))
    if all(_identity(each) in trained_on for each in held_out.sequences):
        raise DataError(
            f"{listing(held_out.files)}: these validation data are among the training data. "
            "Name other files with --validation, or another variable with --validation-variable."
        )
    # `fit` makes these checks too, but its messages could not say which files are at fault.
    with training.naming_files(), warnings.catch_warnings(action="ignore", category=ConjugaxWarning):
        schema = for_training(needs, *_data_and_covariates(training), distributed=hosts.count() > 1).schema
    with held_out.naming_files():
        for_validation(needs, schema, *_data_and_covariates(held_out))
    return held_out


def _identity(sequence: Chosen) -> str:
    values = sequence.values
    digest = hashlib.sha256()
    for block in [values.data] if scipy.sparse.issparse(values) else row_chunks(values):
        digest.update(block.tobytes())
    return digest.hexdigest()


def _data_and_covariates(data: Data) -> tuple[Any, dict[str, Any]]:
    arguments = data.arguments()
    return arguments.pop("data"), arguments
