"""From what a user passes to a `Dataset`: for training, which settles the schema, and for queries."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from conjugax import hosts
from conjugax.data.dataset import Dataset
from conjugax.data.layouts import Plan
from conjugax.data.repair import dither_constants, set_aside_outliers
from conjugax.data.schema import Scaling, Schema
from conjugax.data.sequences import Sequences, read
from conjugax.data.sharing import agreed, spread
from conjugax.data.sparse import compressed, matrices, sparse_survey, without_gaps
from conjugax.data.survey import Support, Survey, merged, survey
from conjugax.errors import DataError, ModelError
from conjugax.memory import Memory, budget
from conjugax.settings import MAX_CATEGORIES, check_columns


class Needs(NamedTuple):
    """What a model asks of its data.

    Attributes:
        support: the values that a cell may take.
        standardize: whether real values and inputs reach the model with zero mean and unit variance.
        independent: whether frames are independent rows rather than steps in time.
        accepts: which of `inputs`, `noise` and `confidence` it can use.
        requires: which of them it cannot do without.
        num_labels: how many states `labels` may name; zero if it takes none.
        categories: how many there are, if the model says so rather than the data.
        sparse: whether counts reach the model as their non-zero cells, in `Batch.cells`.
        one_scale: whether standardising divides all columns by one number, so that their mean variance is 1.
        compact: whether batches are float32 and small, as networks want them, whatever the data's type.
        images: whether a frame may be a picture, (height, width) or (height, width, channels). Pixels share one
            scale, and none is repaired, since a still background and a rare bright spot are both usual.
        conditional: whether the frames are given and the labels are modelled, so that the frames have no density.
    """

    support: Support = "real"
    standardize: bool = False
    independent: bool = False
    accepts: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    num_labels: int = 0
    categories: int | None = None
    sparse: bool = False
    one_scale: bool = False
    compact: bool = False
    images: bool = False
    conditional: bool = False


def for_training(
    needs: Needs,
    data: Any,
    covariates: Mapping[str, Any],
    keep_outliers: bool = False,
    memory: Memory = None,
    distributed: bool = False,
) -> Dataset:
    """If `distributed`, every process gives its own sequences, and the result stands for them all."""
    plan, sequences = Plan(budget(memory)), Sequences.of(data, images=needs.images)
    check_columns(sequences.width)
    everywhere = hosts.gather if distributed else lambda own: [own]
    sequences, found = _surveyed(needs, agreed(sequences) if distributed else sequences, distributed)
    if not found.counts.all():
        column = sequences.column(int(np.argmin(found.counts)))
        raise DataError(f"Column {column} of the data has no values at all; leave it out.")
    schema = Schema.unscaled(sequences.width)
    if needs.support == "real" and needs.standardize:
        outliers = functools.partial(set_aside_outliers, independent=needs.independent)
        repairs: list[Callable[..., Sequences]] = [] if keep_outliers else [outliers]
        repairs += [] if needs.conditional else [dither_constants]
        for repair in () if sequences.image else repairs:
            repaired = repair(sequences, found)
            if any(everywhere(repaired is not sequences)):
                sequences, found = repaired, survey(repaired, distributed=distributed)
        scaling = _scaling(found)
        if needs.one_scale or sequences.image:
            scale = np.sqrt(np.mean(scaling.scale**2 * (found.high > found.low))) or 1.0
            scaling = scaling._replace(scale=np.full(sequences.width, scale))
        variance = (
            schema.local_variance if needs.independent else _local_variance(found.steps / scaling.scale)
        )
        schema = dataclasses.replace(schema, scaling=scaling, local_variance=variance)
    elif needs.support == "category":
        _check_categories(found, needs.categories or MAX_CATEGORIES)
        schema = dataclasses.replace(schema, categories=needs.categories or int(found.high.max()) + 1)
    elif needs.support == "unit":
        mean = (np.nansum(found.sample, 0) + 0.5) / (np.sum(~np.isnan(found.sample), 0) + 1)
        grey = bool(np.any((found.sample > 0) & (found.sample < 1)))
        schema = dataclasses.replace(schema, mean_count=mean, grey=grey)
    elif needs.support == "count":
        sample = without_gaps(matrices(sequences)) if needs.sparse else np.nan_to_num(found.sample)
        totals, sums, seen = sample.sum(1), sample.sum(0), np.sum(~np.isnan(found.sample), 0)
        if needs.sparse:
            totals, sums, seen = np.concatenate(everywhere(totals)), sum(everywhere(sums)), found.counts
        trials = round(float(np.median(totals[totals > 0]))) if totals.any() else 0
        schema = dataclasses.replace(schema, trials=trials, mean_count=(sums + 1) / (seen + 1))

    known = _covariates(needs, sequences, covariates, None)
    if inputs := known.get("inputs"):
        scaling = Scaling.identity(inputs.width)
        if needs.standardize:
            scaling = _scaling(survey(inputs, distributed=distributed))
        schema = dataclasses.replace(schema, input_scaling=scaling, input_columns=inputs.columns)
    schema = dataclasses.replace(
        schema,
        columns=sequences.columns,
        flat=sequences.flat,
        image=sequences.image,
        gaps=bool(found.gaps.any()),
        noise="noise" in known,
    )
    dataset = _dataset(needs, sequences, known, schema, found, plan)
    if not distributed:
        return dataset
    sequences, own = spread(sequences, needs.sparse)
    known = {name: spread(agreed(known[name]))[0] for name in sorted(known)}
    return dataclasses.replace(dataset, sequences=sequences, covariates=known, own=own)


def for_query(
    needs: Needs, schema: Schema, data: Any, covariates: Mapping[str, Any], memory: Memory = None
) -> Dataset:
    plan, sequences = (
        Plan(budget(memory)),
        Sequences.of(data, columns=schema.columns, images=bool(schema.image)),
    )
    if sequences.image not in ((), schema.image):
        raise DataError(f"The frames have the shape {sequences.image}, but the model's have {schema.image}.")
    if sequences.width != schema.features:
        raise DataError(f"The data have {sequences.width} columns, but the model has {schema.features}.")
    sequences, found = _surveyed(needs, sequences)
    if needs.support == "category":
        _check_categories(found, schema.categories)
    known = _covariates(needs, sequences, covariates, schema.input_columns)
    _check_width(schema, known.get("inputs"), "inputs")
    schema = dataclasses.replace(schema, gaps=bool(found.gaps.any()), noise="noise" in known)
    return _dataset(needs, sequences, known, schema, found, plan)


def future_inputs_of(schema: Schema, inputs: Any, lengths: list[int], name: str) -> list[np.ndarray]:
    """The standardised inputs of frames that are yet to be drawn."""
    given = None if inputs is None else Sequences.of(inputs, name, schema.input_columns)
    _check_width(schema, given, name)
    if given is None:
        return [np.zeros((length, 0)) for length in lengths]
    if given.lengths != lengths:
        raise DataError(
            f"The {name} need one row for each step of each sequence: {lengths}, not {given.lengths}."
        )
    _check_complete(given)
    return [schema.input_scaling.apply(read(source, slice(0, lengths[0]))) for source in given.sources]


def _dataset(
    needs: Needs,
    sequences: Sequences,
    known: Mapping[str, Sequences],
    schema: Schema,
    found: Survey,
    plan: Plan,
) -> Dataset:
    manner = needs.sparse, needs.compact, needs.conditional
    return Dataset(sequences, known, schema, found, needs.independent, None, *manner, plan)


def _surveyed(needs: Needs, sequences: Sequences, distributed: bool = False) -> tuple[Sequences, Survey]:
    if not needs.sparse:
        return sequences, survey(sequences, needs.support, distributed)
    sequences = compressed(sequences)
    found = sparse_survey(sequences, needs.support)
    return sequences, merged(found) if distributed else found


def _check_width(schema: Schema, inputs: Sequences | None, name: str) -> None:
    if (width := inputs.width if inputs else 0) != schema.inputs:
        raise DataError(
            f"The model needs {schema.inputs or 'no'} columns of {name}, but was given {width or 'none'}."
        )


def _check_categories(found: Survey, count: int) -> None:
    if found.high.max() >= count:
        raise DataError(
            f"The data hold category {found.high.max():.0f}, but the model knows only 0 to {count - 1}. "
            "Number the categories from 0, and fit on data that reach the largest or, in Python, give num_categories."
        )


def _check_complete(sequences: Sequences) -> None:
    if survey(sequences).gaps.any():
        raise DataError(f"The {sequences.name} have missing cells; only the data may. Fill them in first.")


def _covariates(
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


def _scaling(found: Survey) -> Scaling:
    # The extremes stand in for a column so sparse that the sample missed all its values.
    sample = np.where(np.isnan(found.sample).all(0), (found.low + found.high) / 2, found.sample)
    deviation = np.nanstd(sample, axis=0)
    spread = found.high - found.low
    scale = np.where(deviation > 1e-6 * spread, deviation, spread)
    return Scaling(np.nanmean(sample, axis=0), np.where(spread > 0, scale, 1.0))


def _local_variance(steps: np.ndarray) -> np.ndarray:
    # The upper quartile passes over switches of state, yet is not zero for coarsely rounded data.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a column may have no steps
        quartile = np.nanquantile(steps**2, 0.75, axis=0) / 2.65  # 2.65 for a pair of unit normal draws
    return np.broadcast_to(np.where(quartile > 0, np.clip(quartile, 1e-8, 1), 1.0), steps.shape[1:]).copy()
