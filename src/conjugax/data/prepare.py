"""From what a user passes to a `Dataset`: for training, which settles the schema, and for queries.

In a distributed fit each process gives its own sequences. They exchange their surveys and lengths here, so that all
settle the same schema, and each then reads only its own frames.
"""

import dataclasses
import itertools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from conjugax.data.batching import Plan
from conjugax.data.dataset import Dataset
from conjugax.data.schema import Needs, Scaling, Schema
from conjugax.data.sequences import Elsewhere, Matrix, Sequences, Source, compressed, matrices, without_gaps
from conjugax.data.validate import (
    Supports,
    Survey,
    check_categories,
    check_inputs,
    count_categories,
    covariates_of,
    dither_constants,
    set_aside_outliers,
    sparse_survey,
    survey,
)
from conjugax.errors import DataError
from conjugax.runtime import hosts
from conjugax.runtime.memory import Memory, budget
from conjugax.runtime.settings import MAX_CATEGORIES, check_columns

_EXAMPLE_CELLS = 2**14
_INPUT_EXAMPLES = 62


def for_training(
    needs: Needs,
    data: Any,
    covariates: Mapping[str, Any],
    keep_outliers: bool = False,
    memory: Memory = None,
    distributed: bool = False,
) -> Dataset:
    """Checks and repairs the data, and settles their schema. The arguments are those of `fit`."""
    distributed = distributed and hosts.count() > 1
    plan = Plan(budget(memory), is_default=memory is None)
    sequences = Sequences.of(data, columns=needs.columns, images=needs.images)
    check_columns(sequences.width)
    if needs.num_columns not in (None, sequences.width):
        raise DataError(
            f"The data have {sequences.width} columns, but the model has a family for each of {needs.num_columns}."
        )
    if distributed:
        sequences = _matched_to_other_processes(sequences)
    if needs.sparse:
        sequences = compressed(sequences)
    found = _survey(sequences, distributed, needs.support, needs.sparse)
    if not found.counts.all():
        column = sequences.column(int(np.argmin(found.counts)))
        raise DataError(f"Column {column} of the data has no values at all; leave it out.")
    if needs.support == "real" and needs.standardize and not sequences.image:
        if not keep_outliers:
            repaired = set_aside_outliers(sequences, found, needs.independent)
            if any(_from_all(repaired is not sequences, distributed)):
                sequences = repaired
                found = _survey(sequences, distributed)
        if not needs.conditional and np.any(found.low == found.high):
            sequences = dither_constants(sequences, found)
            found = _survey(sequences, distributed)
    schema = _schema(needs, sequences, found, distributed)

    known = covariates_of(needs, sequences, covariates, None)
    if inputs := known.get("inputs"):
        seen = _survey(inputs, distributed)
        schema = dataclasses.replace(
            schema,
            input_scaling=_scaling(seen) if needs.standardize else Scaling.identity(inputs.width),
            input_columns=inputs.columns,
            input_examples=np.vstack([_spaced(seen.sample, _INPUT_EXAMPLES), seen.low, seen.high]),
        )
    dataset = _dataset(needs, sequences, known, schema, found, plan)
    if not distributed:
        return dataset
    sequences, own = _with_other_processes(sequences, needs.sparse)
    known = {
        name: _with_other_processes(_matched_to_other_processes(known[name]))[0] for name in sorted(known)
    }
    return dataclasses.replace(dataset, sequences=sequences, covariates=known, own=own)


def for_query(
    needs: Needs, schema: Schema, data: Any, covariates: Mapping[str, Any], memory: Memory = None
) -> Dataset:
    """Checks data against the schema of a fitted model. Nothing is repaired."""
    plan = Plan(budget(memory))
    sequences = Sequences.of(data, columns=schema.columns, images=bool(schema.image))
    if sequences.image not in ((), schema.image):
        raise DataError(f"The frames have the shape {sequences.image}, but the model's have {schema.image}.")
    if sequences.width != schema.features:
        raise DataError(f"The data have {sequences.width} columns, but the model has {schema.features}.")
    if needs.sparse:
        sequences = compressed(sequences)
    found = _survey(sequences, False, needs.support, needs.sparse)
    if needs.has("category").any():
        check_categories(needs, found.high, schema.categories)
    known = covariates_of(needs, sequences, covariates, schema.input_columns)
    check_inputs(schema, known.get("inputs"), "inputs")
    return _dataset(needs, sequences, known, schema, found, plan)


def for_validation(
    needs: Needs, schema: Schema, data: Any, covariates: Mapping[str, Any], memory: Memory = None
) -> Dataset:
    """`for_query` of held-out data, which may hold higher categories than the training data do."""
    widest = dataclasses.replace(schema, categories=needs.categories or MAX_CATEGORIES)
    held_out = for_query(needs, widest, data, covariates, memory)
    if not held_out.survey.frames:
        raise DataError("Every cell of the validation data is missing, so there is nothing to score.")
    narrowest = dataclasses.replace(held_out.schema, categories=schema.categories)
    least = count_categories(needs, held_out.survey.high)
    return with_categories(needs, dataclasses.replace(held_out, schema=narrowest), least)


def with_categories(needs: Needs, data: Dataset, least: int) -> Dataset:
    """The data, with room for at least so many categories if the model leaves their number to the data."""
    if not needs.has("category").any() or needs.categories or least <= data.schema.categories:
        return data
    return dataclasses.replace(data, schema=dataclasses.replace(data.schema, categories=least))


def _dataset(
    needs: Needs,
    sequences: Sequences,
    known: Mapping[str, Sequences],
    schema: Schema,
    found: Survey,
    plan: Plan,
) -> Dataset:
    return Dataset(
        sequences,
        known,
        dataclasses.replace(schema, gaps=bool(found.gaps.any()), noise="noise" in known),
        found,
        independent=needs.independent,
        sparse=needs.sparse,
        compact=needs.compact,
        conditional=needs.conditional,
        plan=plan,
    )


def _schema(needs: Needs, sequences: Sequences, found: Survey, distributed: bool) -> Schema:
    """The units of the frames, and the sizes that priors are scaled by."""
    schema = dataclasses.replace(
        Schema.unscaled(sequences.width),
        columns=sequences.columns,
        flat=sequences.flat,
        image=sequences.image,
    )
    if needs.has("category").any():
        check_categories(needs, found.high, needs.categories or MAX_CATEGORIES)
        schema = dataclasses.replace(
            schema, categories=needs.categories or count_categories(needs, found.high)
        )
    match needs.support:
        case tuple():
            rows = int(np.clip(_EXAMPLE_CELLS // sequences.width, 64, 1024))
            seen = found.sample[~np.isnan(found.sample).all(1)]
            return dataclasses.replace(schema, examples=_spaced(seen if len(seen) else found.sample, rows))
        case "real" if needs.standardize:
            return _of_reals(schema, needs, found)
        case "unit":
            mean = (np.nansum(found.sample, 0) + 0.5) / (np.sum(~np.isnan(found.sample), 0) + 1)
            grey = bool(np.any((found.sample > 0) & (found.sample < 1)))
            return dataclasses.replace(schema, mean_count=mean, grey=grey)
        case "count" if needs.sparse:
            counts = without_gaps(matrices(sequences))
            own = counts.sum(1), counts.sum(0)
            totals, sums = zip(*_from_all(own, distributed), strict=True)
            return _of_counts(schema, np.concatenate(totals), np.sum(sums, 0), found.counts)
        case "count":
            seen = np.sum(~np.isnan(found.sample), 0)
            return _of_counts(schema, np.nansum(found.sample, 1), np.nansum(found.sample, 0), seen)
    return schema


def _spaced(rows: np.ndarray, count: int) -> np.ndarray:
    """So many of the rows, evenly. They repeat if they are few, so that all data give one shape to compile for."""
    return rows[np.arange(count) * len(rows) // count].astype(float)


def _scaling(found: Survey) -> Scaling:
    # The extremes stand in for a column so sparse that the sample missed all its values.
    sample = np.where(np.isnan(found.sample).all(0), (found.low + found.high) / 2, found.sample)
    deviation = np.nanstd(sample, axis=0)
    spread = found.high - found.low
    scale = np.where(deviation > 1e-6 * spread, deviation, spread)
    return Scaling(np.nanmean(sample, axis=0), np.where(spread > 0, scale, 1.0))


def _of_reals(schema: Schema, needs: Needs, found: Survey) -> Schema:
    scaling = _scaling(found)
    if needs.one_scale or schema.image:
        scale = np.sqrt(np.mean(np.where(found.high > found.low, scaling.scale**2, 0))) or 1.0
        scaling = scaling._replace(scale=np.full(schema.features, scale))
    variance = schema.local_variance if needs.independent else _local_variance(found.steps / scaling.scale)
    return dataclasses.replace(schema, scaling=scaling, local_variance=variance)


def _of_counts(schema: Schema, totals: np.ndarray, sums: np.ndarray, seen: np.ndarray) -> Schema:
    """From each frame's total, and each column's sum and number of cells."""
    trials = round(float(np.median(totals[totals > 0]))) if totals.any() else 0
    return dataclasses.replace(schema, trials=trials, mean_count=(sums + 1) / (seen + 1))


def _local_variance(steps: np.ndarray) -> np.ndarray:
    # The upper quartile passes over switches of state, yet is not zero for coarsely rounded data.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a column may have no steps
        quartile = np.nanquantile(steps**2, 0.75, axis=0) / 2.65  # 2.65 for a pair of unit normal draws
    return np.broadcast_to(np.where(quartile > 0, np.clip(quartile, 1e-8, 1), 1.0), steps.shape[1:]).copy()


def _from_all(value: Any, distributed: bool) -> list[Any]:
    """The value of each process that takes part in the fit."""
    return hosts.gather(value) if distributed else [value]


def _survey(
    sequences: Sequences, distributed: bool, support: Supports = "real", sparse: bool = False
) -> Survey:
    """The survey of the sequences of every process that takes part."""
    if sparse:
        own = sparse_survey(sequences, support)
    else:
        own = survey(sequences, support, sum(_from_all(sum(sequences.lengths), distributed)))
    if not distributed:
        return own
    lows, highs, counts, frames, *rows = zip(*hosts.gather(own), strict=True)
    extremes = np.fmin.reduce(lows), np.fmax.reduce(highs)
    return Survey(*extremes, np.sum(counts, 0), sum(frames), *map(np.concatenate, rows))


def _matched_to_other_processes(own: Sequences) -> Sequences:
    """This process's sequences, checked against the others' columns and given the widest of their types."""
    forms = hosts.gather((own.width, own.image, own.columns, own.dtype))
    for process, (width, image, columns, _) in enumerate(forms):
        if (width, image, columns) != forms[0][:3]:
            raise DataError(
                f"The {own.name} of process {process} have the columns {columns or image or width}, and those of "
                f"process 0 have {forms[0][2] or forms[0][1] or forms[0][0]}. Give them all the same, in one order."
            )
    return dataclasses.replace(own, dtype=np.result_type(*(form[-1] for form in forms)))


def _with_other_processes(own: Sequences, sparse: bool = False) -> tuple[Sequences, range]:
    """Every process's sequences, in their order, and which of them are this one's.

    Sparse data are held in memory in any case, so every process gets a copy, and only the work is divided.
    """
    sources: list[list[Source]]
    if sparse:
        parts = hosts.gather([((each.data, each.indices, each.indptr), each.shape) for each in matrices(own)])
        sources = [[Matrix(*each) for each in part] for part in parts]
    else:
        sources = [list(map(Elsewhere, lengths)) for lengths in hosts.gather(own.lengths)]
    sources[hosts.index()] = list(own.sources)
    first = sum(map(len, sources[: hosts.index()]))
    everything = dataclasses.replace(own, sources=tuple(itertools.chain(*sources)), many=True)
    return everything, range(first, first + len(own.sources))
