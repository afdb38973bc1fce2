"""One sequence of frames, with what its file says about it."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

Columns = tuple[str, ...] | None


@dataclasses.dataclass(frozen=True, eq=False)
class Sequence:
    """One sequence read from a file.

    Attributes:
        name: Unique among the sequences read together, and safe as a relative file name.
        values: (T, D) float64 with NaN for missing cells, or (T, ...) where frames have more axes. A SciPy
            `csr_array` if the file is sparse.
        columns: The names of the D columns, or None if the file has none.
        index: The T rows of the index and time columns that were left out of `values`, or None.
        source: The file that it was read from.
        bpm: For a MIDI file, its usual tempo in beats a minute.
    """

    name: str
    values: Any
    columns: Columns = None
    index: pd.DataFrame | None = None
    source: Path | None = None
    bpm: float | None = None

    def __repr__(self) -> str:
        return f"<Sequence {self.name}: values {self.values.shape}>"


@dataclasses.dataclass(frozen=True)
class Choice:
    """What to read from each file.

    Attributes:
        covariates: For each role, the columns or the variables that play it, and so are not data. Only
            "labels" and "subjects" may be words, which are read as strings, with None where one is missing.
        usual_variable: Stands in for `variable` in the files that have it.
        steps_per_beat: The frames that a beat of a MIDI file becomes, if not the default.
        shape: The height and width of a frame that is a picture. A video is resized to it.
        index: Whether to keep the files' index and time columns.
    """

    variable: str | None = None
    columns: Columns = None
    covariates: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    usual_variable: str | None = None
    steps_per_beat: int | None = None
    shape: tuple[int, ...] | None = None
    index: bool = True


@dataclasses.dataclass(frozen=True, eq=False)
class Chosen(Sequence):
    """A sequence that was read by a `Choice`. Its values are a `LazyArray` if they found no room in memory.

    Attributes:
        numbers: Where each of its columns stands in the file, counting from 1.
        covariates: What was read beside the values, by its role, such as "inputs".
    """

    numbers: tuple[int, ...] = dataclasses.field(default=(), repr=False)
    covariates: Mapping[str, "Chosen"] = dataclasses.field(default_factory=dict, repr=False)
