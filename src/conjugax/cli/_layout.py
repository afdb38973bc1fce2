"""How a fit read its files. The model file keeps this, so that the queries read theirs in the same way."""

import dataclasses
from pathlib import Path
from typing import Self

from conjugax.errors import FileError
from conjugax.fitting import Fitted, Section

_SECTION, _VERSION = "files", 1

Names = tuple[str, ...] | None


@dataclasses.dataclass(frozen=True)
class Layout:
    """A model fitted in Python has the default layout.

    Attributes:
        numbers: the columns that were chosen, from 1, if they had no names.
        inputs, noise: the columns or variables that held them.
        state_names: the words of the labels, in the order of their states.
    """

    variable: str | None = None
    numbers: Names = None
    inputs: Names = None
    noise: Names = None
    state_names: Names = None

    def kept_in(self, fitted: Fitted) -> Fitted:
        return fitted.with_section(_SECTION, Section(_VERSION, dataclasses.asdict(self), {}))

    @classmethod
    def of(cls, fitted: Fitted, path: Path) -> Self:
        version, settings, _ = fitted.sections.get(_SECTION, Section(_VERSION, {}, {}))
        try:
            if version > _VERSION:
                raise FileError(f"{path}: a newer conjugax wrote it. Upgrade conjugax.")
            lists = {name: value for name, value in settings.items() if name != "variable" and value}
            variable = settings.get("variable")
            return cls(
                variable and str(variable), **{name: tuple(map(str, value)) for name, value in lists.items()}
            )
        except (TypeError, AttributeError) as error:
            raise FileError(f"{path}: the model file is damaged ({error}). Copy or fit it again.") from error
