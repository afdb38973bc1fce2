"""Moving to `conjugax.data.sequences`."""

from conjugax.data.sequences import column_index, in_order, is_xarray, time_first

__all__ = ["column_index", "in_order", "is_xarray", "time_first"]
