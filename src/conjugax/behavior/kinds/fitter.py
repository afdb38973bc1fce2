"""What the fits of one segmentation share: a memory budget, the processes of a job, and one checkpoint."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import Any

from conjugax.behavior.budget import fitting_memory
from conjugax.behavior.measures.bouts import smooth_median, tally
from conjugax.data.dataset import Dataset, digest_of
from conjugax.data.prepare import for_query
from conjugax.errors import DataError
from conjugax.fitting import Fitted, queries
from conjugax.fitting.plan import Prepared, double_precision, prepare
from conjugax.inference.checkpoint import Checkpoint, Kept
from conjugax.models.base import AbstractModel
from conjugax.runtime import hosts
from conjugax.runtime.storage import AnyArray, SpillStore


@dataclasses.dataclass(frozen=True)
class Fitter:
    """Prepares a study's sequences for `fit_prepared`. Every process gives them all, and reads its own share."""

    store: SpillStore
    memory: int  # the bytes that a fit may hold
    checkpoint: Checkpoint

    def prepare(
        self,
        model: AbstractModel,
        sequences: Sequence[AnyArray],
        keep_outliers: bool = True,
        **covariates: Any,
    ) -> Prepared:
        """For training."""
        if len(sequences) < hosts.count():
            raise DataError(f"There are too few recordings for {hosts.count()} processes. Start fewer.")
        own = list(hosts.share(sequences))
        known = {name: list(hosts.share(each)) for name, each in covariates.items()}
        return prepare(model, own, known, keep_outliers=keep_outliers, memory=self.memory, distributed=True)

    @double_precision()
    def prepare_decoding(
        self, model: AbstractModel, prepared: Prepared, sequences: Sequence[AnyArray]
    ) -> Dataset:
        """For `median_bout`, with any fit to `prepared`."""
        own = list(hosts.share(sequences))
        data = for_query(model.needs, prepared.training.schema, own, {}, self.memory)
        return model.batched(data, "frames")

    @double_precision()
    def median_bout(self, fitted: Fitted, data: Dataset) -> float:
        """In steps, over the shares of all the processes."""
        own = tally(queries.paths(fitted.model, fitted.values, data))
        return smooth_median(
            sum((Counter(dict(each)) for each in hosts.gather(list(own.items()))), Counter())
        )


@contextlib.contextmanager
def open_fitter(store: SpillStore, memory: int, task: Any) -> Iterator[Fitter]:
    """A block whose fits carry on from an earlier attempt at the same `task`, if the store has a folder.

    The block must make the same fits in the same order every time, and `task` must hold all on which they depend.
    """
    path = None
    if store.folder is not None:
        digest = digest_of([task, metadata.version("jax"), metadata.version("numpy")])
        path = Kept(store.folder / f"fits-{digest[:16]}.checkpoint", overwrite=True)
    with Checkpoint.opened(path, hosts.count() > 1, task=task) as checkpoint:
        yield Fitter(store, fitting_memory(memory), checkpoint)
