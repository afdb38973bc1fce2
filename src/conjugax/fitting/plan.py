"""Preparing a model's data: checked, standardised, and divided into batches that suit the memory budget."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from conjugax.data.dataset import Dataset
from conjugax.data.prepare import for_query
from conjugax.data.schema import Needs, Schema
from conjugax.runtime.memory import Memory
from conjugax.runtime.settings import MAX_CATEGORIES


def for_validation(
    needs: Needs, schema: Schema, data: Any, covariates: Mapping[str, Any], memory: Memory = None
) -> Dataset:
    """Checks held-out data against the schema of the training data, except that they may hold higher categories."""
    if not _counts_categories(needs):
        return for_query(needs, schema, data, covariates, memory)
    held_out = for_query(
        needs, dataclasses.replace(schema, categories=MAX_CATEGORIES), data, covariates, memory
    )
    return _with_schema(held_out, categories=max(schema.categories, count_categories(held_out)))


def count_categories(data: Dataset) -> int:
    """One more than the highest value in the data."""
    return int(data.survey.high.max(initial=0)) + 1


def with_categories(needs: Needs, data: Dataset, count: int) -> Dataset:
    """The data, with room for at least `count` categories if the model leaves their number to the data."""
    if not _counts_categories(needs) or count <= data.schema.categories:
        return data
    return _with_schema(data, categories=count)


def _counts_categories(needs: Needs) -> bool:
    return needs.support == "category" and needs.categories is None


def _with_schema(data: Dataset, **changes: Any) -> Dataset:
    return dataclasses.replace(data, schema=dataclasses.replace(data.schema, **changes))
