"""Writing results as tables and arrays. A file appears whole or not at all."""

import os
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from conjugax.errors import DataError
from conjugax.runtime.atomic import replacing
from conjugax.runtime.storage import row_chunks

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def write_table(path: str | os.PathLike[str], table: pd.DataFrame) -> None:
    """Writes a data frame as UTF-8 CSV, or with tabs if the name ends in .tsv.

    Missing cells are left empty, and the index is written only if it has a name. Text that a spreadsheet
    would run as a formula, such as `=1+1`, gets a leading apostrophe.
    """
    write_tables(path, [table])


def write_tables(path: str | os.PathLike[str], parts: Iterable[pd.DataFrame]) -> None:
    """`write_table`, for a table that comes some rows at a time."""
    name = Path(path).name.lower()
    with replacing(path) as temporary:
        for number, part in enumerate(parts):
            write_csv(
                temporary, part, "\t" if name.endswith((".tsv", ".tsv.gz")) else ",", continued=number > 0
            )


def write_csv(
    target: Path | TextIO, table: pd.DataFrame, separator: str = ",", continued: bool = False
) -> None:
    table = table.reset_index(allow_duplicates=True) if any(table.index.names) else table.copy()
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind not in "biufcmM":
            cells = [_as_text(cell) for cell in table.iloc[:, position]]
            table.isetitem(position, np.fromiter(cells, dtype=object, count=len(cells)))
    table.rename(columns=_as_text).to_csv(
        target,
        sep=separator,
        index=False,
        lineterminator="\n",
        errors="backslashreplace",
        header=not continued,
        mode="a" if continued else "w",
    )


class Joined(NamedTuple):
    """Arrays that are written as one, end to end, without being held at once."""

    parts: Sequence[Any]


def write_arrays(path: str | os.PathLike[str], arrays: Mapping[str, ArrayLike | Joined]) -> None:
    """Writes named arrays as a .npz file that loads without unpickling."""
    # numpy.savez takes the names as keywords, so it would refuse a sequence called "file".
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, value in arrays.items():
            if isinstance(value, Joined):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                    _write_joined(stream, value.parts)
                continue
            array = np.asarray(value)
            if array.dtype.kind == "O":
                if not all(isinstance(item, str) for item in array.flat):
                    raise DataError(f"{name} holds Python objects. Give an array of numbers or of text.")
                array = array.astype(str)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)


def _write_joined(stream: Any, parts: Sequence[Any]) -> None:
    dtype = np.result_type(*{part.dtype for part in parts})
    shape = sum(map(len, parts)), *parts[0].shape[1:]
    np.lib.format.write_array_header_1_0(stream, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    for block in (block for part in parts for block in row_chunks(part)):
        stream.write(block.astype(dtype).tobytes())


def _as_text(cell: Any) -> Any:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
