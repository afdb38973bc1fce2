"""One sequence of frames, with what its file says about it."""

import dataclasses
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
