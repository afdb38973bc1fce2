"""What a run has learned, as its model file holds it, with the names and exclusions of its syllables."""

import dataclasses
import os
from collections.abc import Collection, Iterable, Mapping
from typing import Self

import numpy as np

from conjugax.behavior.columns import AbstractLabeller
from conjugax.behavior.features.projection import Projection
from conjugax.behavior.features.stretch import Clock
from conjugax.behavior.kinds.stickiness import Round
from conjugax.behavior.measures.bouts import NO_ANIMAL
from conjugax.behavior.prepare.preparation import Preparation
from conjugax.behavior.prepare.study import Reading
from conjugax.behavior.quality.second_fit import SecondFit
from conjugax.behavior.storage import from_section, to_section
from conjugax.behavior.structure.labeller import StructureLabeller
from conjugax.behavior.taught.behaviors import Behaviors
from conjugax.errors import DataError, FileError
from conjugax.fitting import Fitted, load
from conjugax.runtime.messages import some_of

_SECTION = "preparation"
BY_USER = "excluded by you"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SyllableModel:
    """The fields of a `Segmenter`, which describes them, and all that it does without a recording."""

    kind: str
    fitted: Fitted
    numbering: np.ndarray
    names: tuple[str, ...]
    seed: int
    reading: Reading
    preparation: Preparation
    clock: Clock
    projection: Projection | None
    rounds: tuple[Round, ...]
    chosen: int
    timescale: float | None
    second_fit: SecondFit | None = None
    exclusions: tuple[str, ...] = ()
    structure: StructureLabeller | None = None
    behaviors: Behaviors | None = None

    @property
    def uses_seed(self) -> bool:
        """Whether its fit drew random numbers. The default kind's does not, except in runs of format 1."""
        return self.kind != "kinematic" or self.projection is None or self.projection.norms is None

    @property
    def stickiness(self) -> float:
        """The stickiness that the search settled on."""
        return self.rounds[self.chosen].stickiness

    @property
    def labellers(self) -> list[AbstractLabeller]:
        """Those of its fields that give recordings further columns of labels."""
        return [each for each in vars(self).values() if isinstance(each, AbstractLabeller)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a model file to `path`, which `conjugax.load` also reads."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        fields.pop("fitted").with_section(_SECTION, to_section(fields)).save(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads the model file at `path`, such as a run's `model.cjx`."""
        fitted = load(path)
        if _SECTION not in fitted.sections:
            raise FileError(
                f"{path} holds a model, but not one of syllables. Make one with `conjugax segment`."
            )
        return from_section(cls, fitted.sections[_SECTION], path, fitted=fitted)

    def named(self, names: Mapping[int, str]) -> Self:
        """A copy in which syllables have these names. See `Segmentation.named`."""
        self._require(names)
        given = (names.get(number, name) for number, name in enumerate(self.names))
        return dataclasses.replace(self, names=tuple(" ".join(str(name or "").split()) for name in given))

    def excluding(self, exclude: Collection[int] = (), include: Collection[int] = ()) -> Self:
        """A copy that leaves `exclude` out of statistics, and counts `include` again. See `Segmentation.excluding`."""
        self._require([*exclude, *include])
        merged = self.merge(np.arange(len(self.names)))
        to_exclude = np.isin(merged, merged[list(exclude)])
        to_include = np.isin(merged, merged[list(include)])
        if (both := to_exclude & to_include).any():
            raise DataError(f"Syllable {both.argmax()} cannot be both excluded and included. Choose one.")
        reasons = np.array(self._reasons, object)
        reasons[to_exclude & (reasons == "")] = BY_USER
        reasons[to_include] = ""
        if reasons.all():
            raise DataError("That would exclude every syllable. Leave at least one.")
        return dataclasses.replace(self, exclusions=tuple(reasons) if reasons.any() else ())

    def merge(self, syllables: np.ndarray) -> np.ndarray:
        """Replaces each of the numbers in `syllables` by the first one that has its name.

        A syllable that is left out of statistics is never merged with one that counts.
        """
        keys = [(name, bool(reason)) for name, reason in zip(self.names, self._reasons, strict=True)]
        firsts = [keys.index(key) if key[0] else number for number, key in enumerate(keys)]
        return np.array([*firsts, NO_ANIMAL])[syllables]

    @property
    def _reasons(self) -> tuple[str, ...]:
        return self.exclusions or ("",) * len(self.names)

    def _require(self, syllables: Iterable[int]) -> None:
        count = len(self.numbering)
        if unknown := [str(number) for number in syllables if number not in range(count)]:
            raise DataError(f"There is no syllable {some_of(unknown)}: the run's are 0 to {count - 1}.")
