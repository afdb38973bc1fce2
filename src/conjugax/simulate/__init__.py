"""Data with a known truth."""

from conjugax.simulate._mice import Mouse, mice

__all__ = ["Mouse", "mice"]
