"""Preparing a model's data: checked, standardised, and divided into batches that suit the memory budget."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax

from conjugax.data.dataset import Dataset
from conjugax.data.prepare import for_query, for_training
from conjugax.data.schema import Needs, Schema
from conjugax.errors import DataError, ModelError
from conjugax.inference.devices import in_job
from conjugax.models.base import AbstractModel
from conjugax.runtime.memory import Memory
from conjugax.runtime.settings import MAX_CATEGORIES, check_columns, check_parameters


@contextlib.contextmanager
def double_precision() -> Iterator[None]:
    """Global blocks are float64 and frames keep their type. It must not be entered inside a JAX transformation."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


class Prepared(NamedTuple):
    """Data that are ready for any number of fits, of models that differ in their priors alone."""

    training: Dataset
    validation: Dataset | None


@double_precision()
def prepare(
    model: AbstractModel,
    data: Any,
    covariates: Mapping[str, Any],
    *,
    validation: Any = None,
    keep_outliers: bool = False,
    memory: Memory = None,
    distributed: bool = False,
    categories: int = 0,
) -> Prepared:
    """The first half of `fit`, whose arguments these are. A model of categories gets room for at least `categories`."""
    needs = model.needs
    training = for_training(needs, data, covariates, keep_outliers, memory, distributed and in_job())
    training = _with_categories(needs, training, categories)
    held_out = None
    if validation is not None:
        known = dict(validation) if isinstance(validation, dict) else {"data": validation}
        if "data" not in known:
            raise ModelError("A dict given as validation needs the key 'data'.")
        held_out = for_validation(needs, training.schema, known.pop("data"), known, memory)
        training = _with_categories(needs, training, held_out.schema.categories)
    check_size(model, training.schema)
    training = model.batched(training, "training")
    return Prepared(training, None if held_out is None else model.batched(held_out, "sums"))


def for_validation(
    needs: Needs, schema: Schema, data: Any, covariates: Mapping[str, Any], memory: Memory = None
) -> Dataset:
    """Checks held-out data against the schema of the training data, except that they may hold higher categories."""
    widest = dataclasses.replace(schema, categories=MAX_CATEGORIES) if _counts_categories(needs) else schema
    held_out = for_query(needs, widest, data, covariates, memory)
    if not held_out.survey.frames:
        raise DataError("Every cell of the validation data is missing, so there is nothing to score.")
    held_out = dataclasses.replace(
        held_out, schema=dataclasses.replace(held_out.schema, categories=schema.categories)
    )
    return _with_categories(needs, held_out, count_categories(held_out))


def count_categories(data: Dataset) -> int:
    """One more than the highest value in the data."""
    return int(data.survey.high.max(initial=0)) + 1


def check_size(model: AbstractModel, schema: Schema) -> None:
    """Refuses a model that would be too large on these data. It goes by shapes, before anything is allocated."""
    check_columns(max(schema.features, schema.inputs))
    sizes = {**schema.sizes, **model.sizes()}
    count = 0
    for axes, *_ in (model.parameters() or {}).values():
        paired = [axis for axis in model.paired_axes if axis in axes]
        count += math.prod(int(sizes.get(axis, 1)) for axis in (*axes, *paired))
    check_parameters(count)


def _counts_categories(needs: Needs) -> bool:
    """Whether the model leaves the number of its categories to the data."""
    return needs.support == "category" and needs.categories is None


def _with_categories(needs: Needs, data: Dataset, least: int) -> Dataset:
    if not _counts_categories(needs) or least <= data.schema.categories:
        return data
    return dataclasses.replace(data, schema=dataclasses.replace(data.schema, categories=least))
