"""How a fit read its files. The model file keeps this, so that the queries read theirs in the same way."""

import dataclasses
from pathlib import Path
from typing import Any, Self

from conjugax.errors import FileError
from conjugax.fitting import Fitted, Section

_SECTION = "files"
_VERSION = 1
_SINGLE: dict[str, Any] = {
    "variable": str,
    "steps_per_beat": int,
    "bpm": float,
    "picture": lambda sides: tuple(map(int, sides)),
}

Names = tuple[str, ...] | None


@dataclasses.dataclass(frozen=True)
class Layout:
    """A model fitted in Python has the default layout.

    Attributes:
        numbers: the columns that were chosen, from 1, if they had no names.
        inputs, noise, labels: the columns or variables that held them.
        state_names: the words of the labels, in the order of their states.
        steps_per_beat, bpm: for music, the frames in a beat and the tunes' median tempo.
        picture: the shape of a frame, if it was one.
    """

    variable: str | None = None
    numbers: Names = None
    inputs: Names = None
    noise: Names = None
    state_names: Names = None
    steps_per_beat: int | None = None
    bpm: float | None = None
    labels: Names = None
    picture: tuple[int, ...] | None = None

    def kept_in(self, fitted: Fitted) -> Fitted:
        return fitted.with_section(_SECTION, Section(_VERSION, dataclasses.asdict(self), {}))

    @classmethod
    def of(cls, fitted: Fitted, path: Path) -> Self:
        version, settings, _ = fitted.sections.get(_SECTION, Section(_VERSION, {}, {}))
        try:
            if version > _VERSION:
                raise FileError(f"{path}: a newer conjugax wrote it. Upgrade conjugax.")
            given = {name: value for name, value in settings.items() if value}
            return cls(**{name: _SINGLE.get(name, _names)(value) for name, value in given.items()})
        except (TypeError, ValueError, AttributeError) as error:
            raise FileError(f"{path}: the model file is damaged ({error}). Copy or fit it again.") from error


def _names(names: list[Any]) -> Names:
    return tuple(map(str, names))
