"""Preparing a model's data: checked, standardised, and divided into batches that suit the memory budget."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax

from conjugax.data.dataset import Dataset
from conjugax.data.prepare import for_training, for_validation, with_categories
from conjugax.data.schema import Schema
from conjugax.data.subjects import with_subjects
from conjugax.errors import ModelError
from conjugax.models.base import AbstractModel
from conjugax.runtime.memory import Memory
from conjugax.runtime.messages import called
from conjugax.runtime.settings import check_columns, check_parameters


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
    validation: Any = None,
    keep_outliers: bool = False,
    memory: Memory = None,
    distributed: bool = False,
    categories: int = 0,
    subjects: Any = None,
) -> Prepared:
    """The first half of `fit`, whose arguments these are. A model of categories gets room for at least `categories`."""
    needs = model.needs
    training = for_training(needs, data, covariates, keep_outliers, memory, distributed)
    if subjects is not None and (validation is not None or training.own is not None):
        other = "several processes" if validation is None else called("validation")
        raise ModelError(f"{called('subjects')} does not go with {other}. Leave one out.")
    training = with_subjects(with_categories(needs, training, categories), subjects)
    held_out = None
    if validation is not None:
        known = dict(validation) if isinstance(validation, dict) else {"data": validation}
        if "data" not in known:
            raise ModelError("A dict given as validation needs the key 'data'.")
        held_out = for_validation(needs, training.schema, known.pop("data"), known, memory)
        training = with_categories(needs, training, held_out.schema.categories)
    check_size(model, training.schema)
    training = model.batched(training, "training")
    return Prepared(training, None if held_out is None else model.batched(held_out, "sums"))


def check_size(model: AbstractModel, schema: Schema) -> None:
    """Refuses a model that would be too large on these data. It goes by shapes, before anything is allocated."""
    check_columns(max(schema.features, schema.inputs))
    sizes = {**schema.sizes, **model.sizes()}
    count = 0
    for axes, *_ in (model.parameters() or {}).values():
        paired = [axis for axis in model.paired_axes if axis in axes]
        count += math.prod(int(sizes.get(axis, 1)) for axis in (*axes, *paired))
    check_parameters(count)
