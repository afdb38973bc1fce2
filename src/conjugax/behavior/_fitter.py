"""The fits that make up one segmentation, kept so that an interrupted one can carry on."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Sequence
from importlib import metadata
from typing import Any

from conjugax.behavior.budget import fitting_memory
from conjugax.errors import DataError
from conjugax.fitting import Fitted, Section, fit, load
from conjugax.models.base import AbstractModel
from conjugax.runtime import hosts
from conjugax.runtime.messages import Note, keeping, note
from conjugax.runtime.storage import AnyArray, SpillStore

_NOTES = "notes"
_LAYOUT = 2  # of the saved fits. Those in another layout are made again.


class Fitter:
    """Calls `fit`, unless an earlier attempt at the same `task` got that far.

    A segmentation makes the same calls in the same order every time, so each is known by its number. `task` is
    JSON that holds all on which they depend, so fits to other data or settings are never used.
    """

    def __init__(self, store: SpillStore, memory: int, task: Any = None) -> None:
        self.store = store
        self.memory = memory
        self._numbers = itertools.count()
        versions = [metadata.version(name) for name in ("conjugax", "jax", "numpy")]
        digest = hashlib.sha256(json.dumps([versions, _LAYOUT, task]).encode()).hexdigest()[:16]
        self._folder = store.folder and store.folder / f"fits-{digest}"

    @property
    def resumes(self) -> bool:
        return bool(self._folder and any(self._folder.glob("[0-9]*")))

    def __call__(self, model: AbstractModel, sequences: Sequence[AnyArray], **options: Any) -> Fitted:
        """Every process gives all the sequences, and any `labels`, and reads its own share."""
        if len(sequences) < hosts.count():
            raise DataError(f"There are too few recordings for {hosts.count()} processes. Start fewer.")
        sequences = hosts.share(sequences)
        memory = fitting_memory(self.memory)
        options |= {"memory": memory, "distributed": True}
        if "labels" in options:
            options["labels"] = hosts.share(options["labels"])
        if self._folder is None:
            return fit(model, list(sequences), **options)
        path = self._folder / f"{next(self._numbers)}.cjx"
        if hosts.from_first(path.exists()):
            fitted = load(path)
            for text, type_name in fitted.sections[_NOTES].settings["notes"]:
                note(text, Note.restored(text, type_name).category)
            return dataclasses.replace(fitted, sections={})
        # The progress within a fit holds for one way of dividing the data, and a whole fit for any.
        checkpoint = path.with_suffix(f".{memory}-{hosts.count()}.checkpoint")
        notes: list[Note] = []
        with keeping(notes):
            fitted = fit(model, list(sequences), checkpoint=checkpoint, **options)
        section = Section(1, {"notes": [[each, each.type_name] for each in notes]}, {})
        hosts.on_first(lambda: fitted.with_section(_NOTES, section).save(path))
        return fitted
