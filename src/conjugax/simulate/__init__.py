"""Data with a known truth."""

from conjugax.simulate._balls import bouncing_balls
from conjugax.simulate._mice import Mouse, mice

__all__ = ["Mouse", "bouncing_balls", "mice"]
