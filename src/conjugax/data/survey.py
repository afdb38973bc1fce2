"""Moving to `conjugax.data.validate`."""

from conjugax.data.schema import Support
from conjugax.data.validate import check_values

__all__ = ["Support", "check_values"]
