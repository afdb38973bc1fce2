"""Moving to `conjugax.runtime.messages`."""

from conjugax.runtime.messages import keeping, note, some_of

__all__ = ["keeping", "note", "some_of"]
