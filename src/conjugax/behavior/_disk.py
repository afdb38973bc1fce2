"""Recordings and results whose arrays wait on disk until they are needed."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from conjugax.data.scratch import Stored

Value = TypeVar("Value")
Result = TypeVar("Result")
Rows = np.ndarray | Stored


def part(rows: Rows, start: int, stop: int) -> Rows:
    """`rows[start:stop]`, without reading them."""
    return rows.rows(start, stop) if isinstance(rows, Stored) else rows[start:stop]


def map_arrays(function: Callable[[Any], Rows], value: Value) -> Value:
    """Applies `function` to each array in nested data classes, named tuples, lists and dicts."""
    inner = functools.partial(map_arrays, function)
    found: Any = value
    if isinstance(value, Rows):
        found = function(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        found = dataclasses.replace(value, **inner(vars(value)))
    elif isinstance(value, dict):
        found = {key: inner(item) for key, item in value.items()}
    elif isinstance(value, list) or hasattr(value, "_make"):
        found = getattr(value, "_make", list)(map(inner, found))
    return found


def loaded(value: Value) -> Value:
    """`value` with all its arrays in memory."""
    return map_arrays(np.asarray, value)


class Lazy(Mapping[str, Result]):
    """`function` of each value of `source`, computed when it is asked for. The last two are remembered."""

    def __init__(self, function: Callable[[Any], Result], source: Mapping[str, Any]) -> None:
        self._source, self._find = source, functools.lru_cache(2)(lambda name: function(source[name]))

    def __getitem__(self, name: str) -> Result:
        return self._find(name)

    def __contains__(self, name: object) -> bool:
        return name in self._source

    def __iter__(self) -> Iterator[str]:
        return iter(self._source)

    def __len__(self) -> int:
        return len(self._source)

    def __repr__(self) -> str:
        return f"<{len(self)} recordings, on disk>"


def mapped(function: Callable[[Value], Result], source: Mapping[str, Value]) -> Mapping[str, Result]:
    """`function` of each value: a dict, unless `source` is lazy."""
    if isinstance(source, Lazy):
        return Lazy(function, source)
    return {name: function(value) for name, value in source.items()}
