"""From what a user passes to a `Dataset`: for training, which settles the schema, and for queries."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from conjugax.data.batching import Plan
from conjugax.data.covariates import check_inputs, covariates_of
from conjugax.data.dataset import Dataset
from conjugax.data.needs import Needs
from conjugax.data.repair import dither_constants, set_aside_outliers
from conjugax.data.schema import Scaling, Schema
from conjugax.data.sequences import Sequences
from conjugax.data.sharing import agreed, spread
from conjugax.data.sparse import compressed, sparse_survey
from conjugax.data.survey import Survey, merged, survey
from conjugax.data.units import check_categories, scaling_of, schema_of
from conjugax.errors import DataError
from conjugax.runtime import hosts
from conjugax.runtime.memory import Memory, budget
from conjugax.runtime.settings import check_columns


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
    sequences, found = _surveyed(needs, agreed(sequences) if distributed else sequences, distributed)
    if not found.counts.all():
        column = sequences.column(int(np.argmin(found.counts)))
        raise DataError(f"Column {column} of the data has no values at all; leave it out.")
    if needs.support == "real" and needs.standardize and not sequences.image:
        outliers = functools.partial(set_aside_outliers, independent=needs.independent)
        repairs: list[Callable[..., Sequences]] = [] if keep_outliers else [outliers]
        repairs += [] if needs.conditional else [dither_constants]
        for repair in repairs:
            repaired = repair(sequences, found)
            changed = repaired is not sequences
            if any(hosts.gather(changed)) if distributed else changed:
                sequences, found = repaired, survey(repaired, distributed=distributed)
    schema = schema_of(needs, sequences, found, distributed)

    known = covariates_of(needs, sequences, covariates, None)
    if inputs := known.get("inputs"):
        scaling = Scaling.identity(inputs.width)
        if needs.standardize:
            scaling = scaling_of(survey(inputs, distributed=distributed))
        schema = dataclasses.replace(schema, input_scaling=scaling, input_columns=inputs.columns)
    dataset = _dataset(needs, sequences, known, schema, found, plan)
    if not distributed:
        return dataset
    sequences, own = spread(sequences, needs.sparse)
    known = {name: spread(agreed(known[name]))[0] for name in sorted(known)}
    return dataclasses.replace(dataset, sequences=sequences, covariates=known, own=own)


def for_query(
    needs: Needs, schema: Schema, data: Any, covariates: Mapping[str, Any], memory: Memory = None
) -> Dataset:
    plan = Plan(budget(memory))
    sequences = Sequences.of(data, columns=schema.columns, images=bool(schema.image))
    if sequences.image not in ((), schema.image):
        raise DataError(f"The frames have the shape {sequences.image}, but the model's have {schema.image}.")
    if sequences.width != schema.features:
        raise DataError(f"The data have {sequences.width} columns, but the model has {schema.features}.")
    sequences, found = _surveyed(needs, sequences)
    if needs.support == "category":
        check_categories(found, schema.categories)
    known = covariates_of(needs, sequences, covariates, schema.input_columns)
    check_inputs(schema, known.get("inputs"), "inputs")
    return _dataset(needs, sequences, known, schema, found, plan)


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


def _surveyed(needs: Needs, sequences: Sequences, distributed: bool = False) -> tuple[Sequences, Survey]:
    if not needs.sparse:
        return sequences, survey(sequences, needs.support, distributed)
    sequences = compressed(sequences)
    found = sparse_survey(sequences, needs.support)
    return sequences, merged(found) if distributed else found
