"""What is known beside the frames: inputs, labels, weights, noise and confidence, checked against them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from conjugax.data.needs import Needs
from conjugax.data.schema import Schema
from conjugax.data.sequences import Sequences, read
from conjugax.data.survey import survey
from conjugax.errors import DataError, ModelError


def covariates_of(
    needs: Needs, data: Sequences, given: Mapping[str, Any], input_columns: tuple[str, ...] | None
) -> dict[str, Sequences]:
    given = {name: value for name, value in given.items() if value is not None}
    usable = {"weights", *needs.accepts, *needs.requires, *["labels"] * bool(needs.num_labels)}
    if unusable := sorted(given.keys() - usable):
        raise ModelError(f"This model takes no {unusable[0]}.")
    if absent := sorted(set(needs.requires) - given.keys()):
        raise ModelError(f"This model needs {absent[0]}, one row for each frame.")
    if "weights" in given and not needs.independent:
        given["weights"] = _sequence_weights(given["weights"], data)
    known = {
        name: Sequences.of(value, name, {"inputs": input_columns, "noise": data.columns}.get(name))
        for name, value in given.items()
    }
    for name, values in known.items():
        if values.lengths != data.lengths:
            raise DataError(f"The {name} must match the data frame for frame: {_mismatch(values, data)}.")
        points = (data.image or (data.width,))[0]
        widths = {"inputs": [values.width], "noise": [1, data.width], "confidence": [points]}.get(name, [1])
        if values.width not in widths:
            raise DataError(f"The {name} have {values.width} columns, but should have {widths[-1]}.")
        if name in ("inputs", "weights"):
            _check_complete(values)
    if "weights" in known and not 0 <= (found := survey(known["weights"])).low[0] <= found.high[0] != 0:
        raise DataError("The weights must not be negative, nor all zero.")
    if "labels" in known:
        _check_labels(known["labels"], needs.num_labels)
    if "noise" in known:
        _check_noise(known["noise"], data)
    if "confidence" in known:
        _check_confidence(known["confidence"], data)
    return known


def future_inputs_of(schema: Schema, inputs: Any, lengths: list[int], name: str) -> list[np.ndarray]:
    """The standardised inputs of frames that are yet to be drawn."""
    given = None if inputs is None else Sequences.of(inputs, name, schema.input_columns)
    check_inputs(schema, given, name)
    if given is None:
        return [np.zeros((length, 0)) for length in lengths]
    if given.lengths != lengths:
        raise DataError(
            f"The {name} need one row for each step of each sequence: {lengths}, not {given.lengths}."
        )
    _check_complete(given)
    return [schema.input_scaling.apply(read(source, slice(0, lengths[0]))) for source in given.sources]


def check_inputs(schema: Schema, inputs: Sequences | None, name: str) -> None:
    if (width := inputs.width if inputs else 0) != schema.inputs:
        raise DataError(
            f"The model needs {schema.inputs or 'no'} columns of {name}, but was given {width or 'none'}."
        )


def _check_complete(sequences: Sequences) -> None:
    if survey(sequences).gaps.any():
        raise DataError(f"The {sequences.name} have missing cells; only the data may. Fill them in first.")


def _mismatch(values: Sequences, data: Sequences) -> str:
    if len(values.sources) != len(data.sources):
        return f"there are {len(values.sources)} sequences of them, and {len(data.sources)} of data"
    index = int(np.argmax(np.not_equal(values.lengths, data.lengths)))
    return f"sequence {index} has {values.lengths[index]} rows of them, and {data.lengths[index]} of data"


def _sequence_weights(weights: Any, data: Sequences) -> list[np.ndarray]:
    weights = list(weights) if np.iterable(weights) else [weights]
    if len(weights) != len(data.sources) or any(np.ndim(weight) for weight in weights):
        raise DataError(
            f"Frames of a sequence depend on each other, so give one weight for each of the "
            f"{len(data.sources)} sequences."
        )
    return [np.broadcast_to(weight, length) for weight, length in zip(weights, data.lengths, strict=True)]


def _check_labels(labels: Sequences, num_labels: int) -> None:
    for index, start, values in labels.pieces():
        if (wrong := ~(np.isin(values, np.arange(-1, num_labels)) | np.isnan(values))).any():
            frame = int(np.argmax(wrong))
            raise DataError(
                f"{labels.place(index, start + frame, 0)} is {values[frame, 0]:g}, but a label is a state "
                f"from 0 to {num_labels - 1}, or -1 or NaN for unknown."
            )


def _check_noise(noise: Sequences, data: Sequences) -> None:
    survey(noise, "positive")
    for index, start, values in data.pieces():
        variances = np.reshape(noise.sources[index][start : start + len(values)], (len(values), -1))
        if (unknown := np.isnan(variances) & ~np.isnan(values)).any():
            frame, column = np.argwhere(unknown)[0]
            raise DataError(f"The noise is missing for {data.place(index, start + frame, column)}.")


def _check_confidence(confidence: Sequences, data: Sequences) -> None:
    for index, start, values in data.pieces():
        scores = read(confidence.sources[index], slice(start, start + len(values)))
        seen = ~np.isnan(values).reshape(*scores.shape, -1).any(-1)
        if (wrong := (scores < 0) | np.isinf(scores) | (np.isnan(scores) & seen)).any():
            frame, point = np.argwhere(wrong)[0]
            raise DataError(
                f"{confidence.place(index, start + frame, point)} is {scores[frame, point]:g}, but a point that "
                "has a position needs a finite confidence of zero or more."
            )
