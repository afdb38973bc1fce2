"""How a segmentation divides its memory budget."""

import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from conjugax.runtime import hosts
from conjugax.runtime.memory import budget
from conjugax.runtime.progress import Progress
from conjugax.runtime.storage import SpillStore

Item = TypeVar("Item")
Result = TypeVar("Result")

_KEPT = 1 / 4  # the share for arrays that are merely kept
_FITTING = 1 / 2
_BYTES_PER_STEP = 2048  # while it is being labelled


def recordings_store(memory: int, scratch: str | os.PathLike[str] | None = None) -> SpillStore:
    """The store for the recordings and all that is computed from them. Every process can read its arrays."""
    return hosts.shared_store(_KEPT * memory, None if scratch is None else Path(scratch))


def fitting_memory(memory: int) -> int:
    """The bytes that a fit may hold."""
    return max(int(_FITTING * memory), budget("64K"))


def map_groups(
    function: Callable[[Sequence[Item]], Result],
    items: Sequence[Item],
    steps: Sequence[int],
    memory: int,
    progress: Progress,
    stage: str,
) -> list[Result]:
    """`hosts.map_all`, over runs of items that have few enough `steps` to be labelled at once."""
    most = max(1, min(fitting_memory(memory) // _BYTES_PER_STEP, sum(steps) // hosts.count()))
    starts = np.cumsum([0, *steps]) // most
    groups = itertools.groupby(range(len(items)), starts.__getitem__)
    return hosts.map_all(
        function, [[items[index] for index in group] for _, group in groups], progress, stage
    )
