"""The memory, the disk and the processes that a segmentation may use. No other file here knows of hosts."""

import contextlib
import dataclasses
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from conjugax.behavior.series import run_lengths, smooth_median
from conjugax.data.dataset import Dataset, digest_of
from conjugax.data.prepare import for_query
from conjugax.errors import DataError
from conjugax.fitting import Fitted, queries
from conjugax.fitting.plan import Prepared, double_precision, prepare
from conjugax.inference.checkpoint import Checkpoint, Kept
from conjugax.models.base import AbstractModel
from conjugax.runtime import hosts
from conjugax.runtime.memory import Memory, budget
from conjugax.runtime.progress import Progress, no_progress
from conjugax.runtime.storage import AnyArray, SpillStore, loaded
from conjugax.runtime.threads import cores, in_threads

Item = TypeVar("Item")
Work = TypeVar("Work")
Result = TypeVar("Result")

# Shares of the memory budget: for arrays that wait to be used, and for a fit. The rest is for one recording's work.
_KEPT = 1 / 4
_FITTING = 1 / 2
_BYTES_PER_STEP = 2048  # while it is being labelled
_MOST_THREADS = 4  # More would only wait for Python's lock.


@dataclasses.dataclass(frozen=True)
class Resources:
    """What every stage of a segmentation works with.

    Attributes:
        store: Keeps the recordings and all that is computed from them. Every process can read its arrays.
        memory: The whole budget, in bytes.
        progress: Called with a stage's name, the work done and the total.
    """

    store: SpillStore
    memory: int
    progress: Progress

    @classmethod
    def of(cls, memory: Memory, scratch: str | os.PathLike[str] | None, progress: Progress) -> Self:
        """The resources that these arguments of `segment` allow."""
        size = budget(memory)
        folder = None if scratch is None else Path(scratch)
        return cls(hosts.shared_store(_KEPT * size, folder), size, progress)

    @property
    def fitting_memory(self) -> int:
        """The bytes that a fit may hold."""
        return max(int(_FITTING * self.memory), budget("64K"))

    def map(self, function: Callable[[Item], Result], items: Sequence[Item], stage: str = "") -> list[Result]:
        """Divides the items among the processes, and gives each all the results. A `stage` shows its progress."""
        return hosts.map_all(function, items, self.progress if stage else no_progress, stage)

    def map_in_threads(
        self,
        work: Callable[[Item], Work],
        keep: Callable[[Work], Result],
        items: Sequence[Item],
        stage: str,
        size: float,
    ) -> list[Result]:
        """`map` of `keep(work(item))`, on several cores if there is room for several works of `size` bytes.

        `work` gets its item with the arrays loaded. Only `keep` may use the store.
        """
        # No fit is under way, so its share of the memory is free. In a job, the processes have the cores.
        room = self.fitting_memory // size if hosts.count() == 1 else 1
        threads = int(max(1, min(room, cores(), _MOST_THREADS, len(items))))
        with contextlib.closing(in_threads(work, map(loaded, hosts.share(items)), threads)) as results:
            return self.map(lambda _: keep(next(results)), items, stage)

    def batches(self, items: Sequence[Item], steps: Sequence[int]) -> list[list[Item]]:
        """Consecutive items that have few enough `steps` to be labelled at once, and enough batches to share."""
        most = max(1, min(self.fitting_memory // _BYTES_PER_STEP, sum(steps) // hosts.count()))
        found: dict[int, list[Item]] = {}
        for item, start in zip(items, np.cumsum([0, *steps[:-1]]), strict=True):
            found.setdefault(start // most, []).append(item)
        return list(found.values())


@dataclasses.dataclass(frozen=True)
class Fitter:
    """Prepares a study's sequences for `fit_prepared`. Every process gives them all, and reads its own share."""

    resources: Resources
    checkpoint: Checkpoint

    def prepare(
        self,
        model: AbstractModel,
        sequences: Sequence[AnyArray],
        keep_outliers: bool = True,
        **covariates: Any,
    ) -> Prepared:
        """This process's share of the sequences, checked and batched for training."""
        if len(sequences) < hosts.count():
            raise DataError(f"There are too few recordings for {hosts.count()} processes. Start fewer.")
        own = list(hosts.share(sequences))
        known = {name: list(hosts.share(each)) for name, each in covariates.items()}
        memory = self.resources.fitting_memory
        return prepare(model, own, known, keep_outliers=keep_outliers, memory=memory, distributed=True)

    @double_precision()
    def prepare_decoding(
        self, model: AbstractModel, prepared: Prepared, sequences: Sequence[AnyArray]
    ) -> Dataset:
        """The same for `median_bout`, with any model that was fitted to `prepared`."""
        own = list(hosts.share(sequences))
        data = for_query(model.needs, prepared.training.schema, own, {}, self.resources.fitting_memory)
        return model.batched(data, "frames")

    @double_precision()
    def median_bout(self, fitted: Fitted, data: Dataset) -> float:
        """The median bout in steps, over the shares of all the processes."""
        own = run_lengths(queries.paths(fitted.model, fitted.values, data))
        shares = [Counter(dict(each)) for each in hosts.gather(list(own.items()))]
        return smooth_median(sum(shares, Counter()))


@contextlib.contextmanager
def open_fitter(resources: Resources, task: Any) -> Iterator[Fitter]:
    """A block whose fits carry on from an earlier attempt at the same `task`, if the store has a folder.

    The block must make the same fits in the same order every time, and `task` must hold all on which they depend.
    """
    path = None
    if resources.store.folder is not None:
        digest = digest_of([task, metadata.version("jax"), metadata.version("numpy")])
        path = Kept(resources.store.folder / f"fits-{digest[:16]}.checkpoint", overwrite=True)
    with Checkpoint.opened(path, hosts.count() > 1, task=task) as checkpoint:
        yield Fitter(resources, checkpoint)
