"""Giving a query's answers back in the form of the data: their units, type, shape and names."""

from collections.abc import Callable
from typing import Any

import numpy as np

from conjugax.data.dataset import Dataset
from conjugax.data.schema import Schema
from conjugax.data.sequences import Sequences, read
from conjugax.fitting.export import Names
from conjugax.fitting.queries import finite


def as_given(
    data: Any, dataset: Dataset, results: list[Any], label: Callable[[Names, Any], Any], keep_names: bool
) -> Any:
    """One result for one sequence, and a list for a list. With `keep_names`, `label` puts the data's names on each."""
    many = dataset.sequences.many
    if keep_names:
        each = zip(data if many else [data], dataset.sequences.lengths, results, strict=True)
        results = [label(Names.of(given, length, dataset.schema), result) for given, length, result in each]
    return results if many else results[0]


def frames_as_given(data: Any, dataset: Dataset, standardised: list[np.ndarray], keep_names: bool) -> Any:
    """`as_given`, for answers that are standardised frames."""
    frames = [in_users_units(each, dataset) for each in standardised]
    return as_given(data, dataset, frames, Names.frames, keep_names)


def in_users_units(standardised: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Frames in the units, type and shape of the data."""
    frames = finite(dataset.schema.scaling.undo(standardised).astype(dataset.sequences.dtype))
    return shaped(frames, dataset.sequences)


def filled(dataset: Dataset, parts: list[np.ndarray]) -> list[np.ndarray]:
    """The data, with its missing cells taken from standardised frames, (..., T, D)."""
    results = []
    for source, part in zip(dataset.sequences.sources, parts, strict=True):
        guessed = in_users_units(part, dataset)
        given = shaped(read(source, slice(0, part.shape[-2])), dataset.sequences)
        results.append(np.where(np.isnan(given), guessed, given).astype(guessed.dtype))
    return results


def shaped(frames: np.ndarray, like: Schema | Sequences) -> np.ndarray:
    """From a vector a frame to the user's own shape of one."""
    if like.flat:
        return frames[..., 0]
    return frames.reshape(frames.shape[:-1] + (like.image or frames.shape[-1:]))
