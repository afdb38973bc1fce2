"""Writing results as tables and arrays. A file appears whole or not at all."""

import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from conjugax.atomic import replacing
from conjugax.errors import DataError

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def write_table(path: str | os.PathLike[str], table: pd.DataFrame) -> None:
    """Writes a data frame as UTF-8 CSV, or with tabs if the name ends in .tsv.

    Missing cells are left empty, and the index is written only if it has a name. Text that a spreadsheet
    would run as a formula, such as `=1+1`, gets a leading apostrophe.
    """
    separator = "\t" if Path(path).name.lower().endswith((".tsv", ".tsv.gz")) else ","
    with replacing(path) as temporary:
        write_csv(temporary, table, separator)


def write_csv(target: Path | TextIO, table: pd.DataFrame, separator: str = ",") -> None:
    table = table.reset_index(allow_duplicates=True) if any(table.index.names) else table.copy()
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind not in "biufcmM":
            cells = [_as_text(cell) for cell in table.iloc[:, position]]
            table.isetitem(position, np.fromiter(cells, dtype=object, count=len(cells)))
    table.rename(columns=_as_text).to_csv(
        target, sep=separator, index=False, lineterminator="\n", errors="backslashreplace"
    )


def write_arrays(path: str | os.PathLike[str], arrays: Mapping[str, ArrayLike]) -> None:
    """Writes named arrays as a .npz file that loads without unpickling."""
    # numpy.savez takes the names as keywords, so it would refuse a sequence called "file".
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, value in arrays.items():
            array = np.asarray(value)
            if array.dtype.kind == "O":
                if not all(isinstance(item, str) for item in array.flat):
                    raise DataError(f"{name} holds Python objects. Give an array of numbers or of text.")
                array = array.astype(str)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)


def _as_text(cell: Any) -> Any:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
