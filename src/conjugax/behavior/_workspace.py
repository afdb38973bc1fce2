"""Where a study's arrays are kept, within a memory budget, while it is being labelled."""

import itertools
import pickle
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar, cast

import numpy as np

from conjugax.behavior._disk import Lazy, Rows, loaded, map_arrays
from conjugax.behavior._progress import Report
from conjugax.behavior._sharing import own_share, together
from conjugax.data.scratch import Scratch, Stored
from conjugax.errors import ModelError
from conjugax.runtime import hosts
from conjugax.runtime.memory import Memory, budget

Item = TypeVar("Item")
Result = TypeVar("Result")

# The shares of the budget that go to arrays that are merely kept, and to a fit.
_KEPT, _FITTING = 1 / 4, 1 / 2
_BYTES_PER_STEP = 2048  # While it is being labelled.
# Results outlive their workspace, so a later one in the same folder must not write over its file.
_NUMBERS = itertools.count()


class Workspace:
    """Keeps arrays in memory until their share of the budget is spent, and from then on in one file.

    The processes of a job read each other's files, so they need a `folder` that all of them see.
    """

    def __init__(self, memory: Memory = None, folder: Path | None = None) -> None:
        self.memory, self.folder = budget(memory), folder
        if hosts.count() == 1:
            self._scratch = Scratch(_KEPT * self.memory, folder)
        elif folder is None:
            raise ModelError("With several processes, give `scratch`: a folder that all of them can reach.")
        else:
            self._scratch = Scratch(0, folder, f"arrays-{next(_NUMBERS)}-{hosts.index()}")

    @property
    def for_fitting(self) -> int:
        """The bytes that a fit may hold."""
        return max(int(_FITTING * self.memory), budget("64K"))

    def keep(self, value: Item) -> Item:
        """`value`, with any arrays for which there is no room replaced by `Stored` ones."""
        return map_arrays(self._keep, value)

    def results(self, kept: Mapping[str, Item]) -> Mapping[str, Item]:
        """A mapping that gives what was kept, loaded."""
        return Lazy(loaded, kept) if self._scratch.on_disk else kept

    def each(
        self, function: Callable[[Item], Result], items: Sequence[Item], report: Report | None = None
    ) -> list[Result]:
        """`function` of every item, each computed by one process. It must `keep` any large array that it returns."""
        results = own_share(function, items, report)
        if hosts.count() == 1:
            return results
        with together():
            parcel = self._scratch.write(np.frombuffer(pickle.dumps(results), np.uint8))
            self._scratch.publish()
        places = hosts.gather([cast(Path, parcel.place).name, parcel.offset, len(parcel)])
        assert self.folder is not None
        parcels = (Stored(self.folder / name, at, (size,), parcel.dtype) for name, at, size in places)
        return [result for each in parcels for result in pickle.loads(each[:].data)]

    def in_groups(
        self,
        function: Callable[[Sequence[Item]], Result],
        items: Sequence[Item],
        steps: Sequence[int],
        report: Report | None = None,
    ) -> list[Result]:
        """`each`, of runs of items that have few enough `steps` to be labelled at once."""
        most = max(1, min(self.for_fitting // _BYTES_PER_STEP, sum(steps) // hosts.count()))
        starts = np.cumsum([0, *steps]) // most
        groups = itertools.groupby(range(len(items)), starts.__getitem__)
        return self.each(function, [[items[index] for index in group] for _, group in groups], report)

    def _keep(self, array: Rows) -> Rows:
        held = isinstance(array, Stored) or self._scratch.takes(array.nbytes)
        return array if held else self._scratch.write(np.asarray(array))
