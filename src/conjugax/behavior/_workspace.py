"""Where a study's arrays are kept, within a memory budget, while it is being labelled."""

import contextlib
import itertools
import pickle
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TypeVar

import numpy as np

from conjugax import hosts
from conjugax.behavior._disk import Lazy, OnDisk, Rows, loaded, map_arrays
from conjugax.behavior._progress import Report
from conjugax.behavior._sharing import own_share, together
from conjugax.errors import FileError, ModelError
from conjugax.memory import Memory, budget

Item = TypeVar("Item")
Result = TypeVar("Result")

# The shares of the budget that go to arrays that are merely kept, and to a fit.
_KEPT, _FITTING = 1 / 4, 1 / 2
_BYTES_PER_STEP = 2048  # While it is being labelled.


class Workspace:
    """Keeps arrays in memory until their share of the budget is spent, and from then on in one file.

    With one process that file has no name, so it goes with the last array that needs it, even after a kill.
    The processes of a job read each other's files, so they need a `folder` that all of them see.
    """

    def __init__(self, memory: Memory = None, folder: Path | None = None) -> None:
        self.memory, self.folder = budget(memory), folder
        self._room = _KEPT * self.memory if hosts.count() == 1 else 0
        self._file: IO[bytes] | None = None
        if hosts.count() > 1 and folder is None:
            raise ModelError("With several processes, give `scratch`: a folder that all of them can reach.")

    @property
    def for_fitting(self) -> int:
        """The bytes that a fit may hold."""
        return max(int(_FITTING * self.memory), budget("64K"))

    def keep(self, value: Item) -> Item:
        """`value`, with any arrays for which there is no room replaced by `OnDisk` ones."""
        return map_arrays(self._keep, value)

    def results(self, kept: Mapping[str, Item]) -> Mapping[str, Item]:
        """A mapping that gives what was kept, loaded."""
        return kept if self._file is None and hosts.count() == 1 else Lazy(loaded, kept)

    def each(
        self, function: Callable[[Item], Result], items: Sequence[Item], report: Report | None = None
    ) -> list[Result]:
        """`function` of every item, each computed by one process. It must `keep` any large array that it returns."""
        results = own_share(function, items, report)
        if hosts.count() == 1:
            return results
        with together():
            parcel = self._write(np.frombuffer(pickle.dumps(results), np.uint8))
        parcels = [
            OnDisk(self._path(process), offset, (size,), parcel.dtype)
            for process, (offset, size) in enumerate(hosts.gather([parcel.offset, len(parcel)]))
        ]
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
        if isinstance(array, OnDisk) or array.size == 0:
            return array
        if array.nbytes <= self._room:
            self._room -= array.nbytes
            return array
        return self._write(array)

    def _write(self, array: np.ndarray) -> OnDisk:
        with self._writing():
            file = self._file = self._file or self._open()
            offset = file.seek(0, 2)
            file.write(np.ascontiguousarray(array).data)
            file.flush()
        place = file if hosts.count() == 1 else self._path(hosts.index())
        return OnDisk(place, offset, array.shape, array.dtype)

    def _open(self) -> IO[bytes]:
        if self.folder is not None:
            self.folder.mkdir(parents=True, exist_ok=True)
        if hosts.count() > 1:
            return self._path(hosts.index()).open("w+b")
        return tempfile.TemporaryFile(dir=self.folder)

    def _path(self, process: int) -> Path:
        assert self.folder is not None
        return self.folder / f"arrays-{process}"

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FileError(
                f"{self.folder or tempfile.gettempdir()}: cannot keep the recordings there "
                f"({error.strerror or error}). Make room on that disk, or allow more --memory."
            ) from error
