"""Settling a `Schema` from a survey of the training data: their units, and what the priors are scaled by."""

import dataclasses
import warnings

import numpy as np

from conjugax.data.needs import Needs
from conjugax.data.schema import Scaling, Schema
from conjugax.data.sequences import Sequences
from conjugax.data.sparse import matrices, without_gaps
from conjugax.data.survey import Survey
from conjugax.errors import DataError
from conjugax.runtime import hosts
from conjugax.runtime.settings import MAX_CATEGORIES


def schema_of(needs: Needs, sequences: Sequences, found: Survey, distributed: bool) -> Schema:
    """That of the frames alone."""
    schema = dataclasses.replace(
        Schema.unscaled(sequences.width),
        columns=sequences.columns,
        flat=sequences.flat,
        image=sequences.image,
    )
    match needs.support:
        case "real" if needs.standardize:
            return _of_reals(schema, needs, found)
        case "category":
            check_categories(found, needs.categories or MAX_CATEGORIES)
            return dataclasses.replace(schema, categories=needs.categories or int(found.high.max()) + 1)
        case "unit":
            mean = (np.nansum(found.sample, 0) + 0.5) / (np.sum(~np.isnan(found.sample), 0) + 1)
            grey = bool(np.any((found.sample > 0) & (found.sample < 1)))
            return dataclasses.replace(schema, mean_count=mean, grey=grey)
        case "count" if needs.sparse:
            counts = without_gaps(matrices(sequences))
            own = counts.sum(1), counts.sum(0)
            totals, sums = zip(*(hosts.gather(own) if distributed else [own]), strict=True)
            return _of_counts(schema, np.concatenate(totals), np.sum(sums, 0), found.counts)
        case "count":
            seen = np.sum(~np.isnan(found.sample), 0)
            return _of_counts(schema, np.nansum(found.sample, 1), np.nansum(found.sample, 0), seen)
    return schema


def check_categories(found: Survey, count: int) -> None:
    if found.high.max() >= count:
        raise DataError(
            f"The data hold category {found.high.max():.0f}, but the model knows only 0 to {count - 1}. "
            "Number the categories from 0, and fit on data that reach the largest or, in Python, give num_categories."
        )


def scaling_of(found: Survey) -> Scaling:
    # The extremes stand in for a column so sparse that the sample missed all its values.
    sample = np.where(np.isnan(found.sample).all(0), (found.low + found.high) / 2, found.sample)
    deviation = np.nanstd(sample, axis=0)
    spread = found.high - found.low
    scale = np.where(deviation > 1e-6 * spread, deviation, spread)
    return Scaling(np.nanmean(sample, axis=0), np.where(spread > 0, scale, 1.0))


def _of_reals(schema: Schema, needs: Needs, found: Survey) -> Schema:
    scaling = scaling_of(found)
    if needs.one_scale or schema.image:
        scale = np.sqrt(np.mean(scaling.scale**2 * (found.high > found.low))) or 1.0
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
