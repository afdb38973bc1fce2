"""Data frames and xarray objects, matched by the names of their columns. Neither library is imported for arrays."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from conjugax.errors import DataError


def is_xarray(item: Any) -> bool:
    xarray = sys.modules.get("xarray")  # whoever has one has imported it
    return xarray is not None and isinstance(item, xarray.DataArray | xarray.Dataset)


def time_first(item: Any, place: str) -> Any:
    """A pandas object or a DataArray with time down its first axis, for any table. All else is left as it is."""
    if is_xarray(item) and hasattr(item, "data_vars"):
        if len(item.sizes) != 1:
            raise DataError(
                f"{place} is a Dataset with the dimensions {', '.join(map(str, item.sizes))}. Its variables are "
                'columns only if they share a single one; otherwise pick a variable, as in dataset["name"].'
            )
        return item.to_pandas()[list(item.data_vars)]
    if is_xarray(item):
        return item.transpose("time", ...) if "time" in item.dims else item
    # Such as a Polars frame. A lazy array may name its columns too, but it has one type for them all.
    if hasattr(item, "columns") and not hasattr(item, "iloc") and not hasattr(item, "dtype"):
        import pandas as pd

        return pd.DataFrame({name: np.asarray(item[name]) for name in item.columns})
    return item


def column_index(item: Any) -> Any:
    """The labels of the columns of something from `time_first`, as a pandas Index, or None if it has none."""
    if is_xarray(item):
        return item.indexes.get(item.dims[1]) if item.ndim == 2 else None
    return getattr(item, "columns", None)


def column_names(item: Any) -> list[str] | None:
    return None if (index := column_index(item)) is None else [str(label) for label in index]


def in_order(item: Any, place: str, columns: Sequence[str] | None) -> Any:
    """Just those columns, in that order, if it names its own."""
    if columns is None or (names := column_names(item)) is None or names == list(columns):
        return item
    if absent := [column for column in columns if names.count(column) != 1]:
        raise DataError(f"{place} needs one column named {absent[0]!r}; it has {', '.join(names)}.")
    return getattr(item, "iloc", item)[:, [names.index(column) for column in columns]]


def from_pandas(table: Any, place: str) -> np.ndarray:
    kinds = list(table.dtypes.items()) if table.ndim == 2 else [(table.name, table.dtype)]
    for column, dtype in kinds:
        if dtype.kind not in "biuf":
            raise DataError(f"Column {column!r} of {place} holds {dtype}, not numbers; drop or convert it.")
    single = all(dtype == np.float32 for _, dtype in kinds)
    return table.to_numpy(dtype=np.float32 if single else np.float64, na_value=np.nan)
