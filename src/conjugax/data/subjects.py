"""Whose each sequence is, and batches that each hold the sequences of one subject."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from conjugax.data.batching import BatchSpec, Piece
from conjugax.data.dataset import Dataset
from conjugax.errors import DataError

_FRAMES_A_CALL = 4096  # whose work takes about as long as calling a program at all
_Entry = TypeVar("_Entry")


class BySubject(Mapping[str, _Entry]):
    """Something for each subject. One that was named by a whole number is found by that too."""

    def __init__(self, entries: Mapping[str, _Entry]) -> None:
        self._entries = entries

    def __getitem__(self, name: str | int) -> _Entry:
        return self._entries[_digits(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(self._entries)


def with_subjects(data: Dataset, subjects: Any) -> Dataset:
    """The data, with the name of each sequence's subject. One name stands for every sequence."""
    if subjects is None:
        return data
    count = len(data.sequences.sources)
    if isinstance(subjects, Mapping | set | frozenset):
        raise DataError("subjects must be a list of names, in the order of the sequences.")
    if hasattr(subjects, "shape"):  # a data frame would give its headings
        subjects = np.asarray(subjects).tolist()
    one = isinstance(subjects, str | bytes) or not isinstance(subjects, Iterable)
    names = (subject_name(subjects),) * count if one else tuple(map(subject_name, subjects))
    if len(names) != count:
        raise DataError(
            f"subjects has {len(names):,} names, but there must be one for each sequence, and the data have "
            f"{count:,}. Give the data as a list, with each subject's frames in sequences of their own."
        )
    return dataclasses.replace(data, subjects=names)


def subject_name(name: Any) -> str:
    """Text as it is, and a whole number as its digits, so that 7, 7.0 and "7" are one subject."""
    name = name.decode() if isinstance(name, bytes) else _digits(name)
    if not isinstance(name, str) or not name.strip():
        raise DataError(f"Each of subjects must be a name or a whole number; got {name!r}.")
    return str(name)


def _digits(name: Any) -> Any:
    is_whole = isinstance(name, numbers.Real) and float(name).is_integer()
    return str(int(name)) if is_whole else name


def by_subject(data: Dataset) -> dict[str, Dataset]:
    """Each subject's sequences, in the order of first appearance. They share the memory budget and a few shapes."""
    assert data.subjects is not None
    specs: dict[str, list[BatchSpec]] = {name: [] for name in data.subjects}
    buckets: dict[BatchSpec, dict[str, list[Piece]]] = {}
    for spec in data.specs:
        for piece in spec.pieces:
            name = data.subjects[piece.sequence]
            if spec.linked:
                specs[name].append(spec)
            else:
                buckets.setdefault(spec._replace(pieces=()), {}).setdefault(name, []).append(piece)
    for form, members in buckets.items():
        most, time = form.shape
        rows = _best_rows(list(map(len, members.values())), most, time)
        for name, pieces in members.items():
            starts = range(0, len(pieces), rows)
            specs[name] += [form._replace(pieces=pieces[at : at + rows], shape=(rows, time)) for at in starts]
    return {name: _part(data, own, len(specs)) for name, own in specs.items()}


def joined(parts: Sequence[Dataset], whole: Dataset) -> Dataset:
    """The batches of these parts of the whole, one after another."""
    return _part(whole, [spec for part in parts for spec in part.specs], len(parts))


def in_order(answer: Callable[[Any, Dataset], list[Any]], parts: Iterable[tuple[Any, Dataset]]) -> list[Any]:
    """The answers for all the sequences, from `answer(values, part)`, which gives those of one part in their order."""
    found: dict[int, Any] = {}
    for values, part in parts:
        found.update(
            zip(sorted({piece.sequence for piece in part.pieces}), answer(values, part), strict=True)
        )
    return [found[index] for index in sorted(found)]


def _part(data: Dataset, specs: Sequence[BatchSpec], sharers: int) -> Dataset:
    pieces = [piece for spec in specs for piece in spec.pieces]
    plan = data.plan._replace(memory=data.plan.memory // sharers)
    return dataclasses.replace(data, selection=pieces, given_specs=specs, plan=plan)


def _best_rows(counts: Sequence[int], most: int, time: int) -> int:
    """The rows in a batch that cost least, in padding and in calls, when subjects have so many pieces."""

    def cost(rows: int) -> int:
        return sum(math.ceil(count / rows) for count in counts) * (rows * time + _FRAMES_A_CALL)

    return min(range(1, min(most, max(counts)) + 1), key=cost)
