"""Holding as much as the memory budget allows, and making the rest again or keeping it on disk."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

from conjugax.data.scratch import Scratch

Item = TypeVar("Item")


class Cache(Generic[Item]):
    """A cache of pytrees that keeps the first `room` bytes. Evicting would gain nothing in passes over them all."""

    def __init__(self, room: int) -> None:
        self._room, self._items = room, dict[int, Item]()

    def get(self, key: int, make: Callable[[], Item]) -> Item:
        if key in self._items:
            return self._items[key]
        item = make()
        if (size := size_of(item)) <= self._room:
            self._room, self._items[key] = self._room - size, item
        return item


class Shelf(Sequence[PyTree]):
    """A list of pytrees of arrays. The first `room` bytes stay where they are, and the rest wait on disk."""

    def __init__(self, room: float, trees: Iterable[PyTree] = ()) -> None:
        self._scratch, self._trees = Scratch(room), list[PyTree]()
        for tree in trees:
            self.append(tree)

    def append(self, tree: PyTree) -> None:
        if not self._scratch.takes(size_of(tree)):
            tree = jax.tree.map(functools.partial(_Shelved, self._scratch), tree)
        self._trees.append(tree)

    def __len__(self) -> int:
        return len(self._trees)

    def __getitem__(self, index: Any) -> PyTree:
        return jax.tree.map(
            lambda leaf: leaf.fetch() if isinstance(leaf, _Shelved) else leaf, self._trees[index]
        )


def size_of(tree: PyTree) -> int:
    """In bytes. The leaves need only a shape and a type."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


class _Shelved:
    def __init__(self, scratch: Scratch, array: Any) -> None:
        self._stored = scratch.write(np.asarray(array))
        self._sharding = array.sharding if getattr(array, "committed", False) else None

    def fetch(self) -> jax.Array:
        return jax.device_put(self._stored[...], self._sharding)
