"""Moving to `conjugax.data.validate`."""

from conjugax.data.validate import future_inputs_of

__all__ = ["future_inputs_of"]
