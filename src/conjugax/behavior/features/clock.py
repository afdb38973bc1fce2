"""The model's own time steps, which let recordings at any frame rate share one model."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from conjugax.errors import DataError

_STEPS_PER_BOUT = 10
_LONGEST_BOUT = 10_000  # frames


@dataclasses.dataclass(frozen=True)
class Clock:
    """Steps per second, and the median bout in seconds, which is the features' unit of time."""

    rate: float
    bout: float

    @classmethod
    def suiting(cls, rates: Sequence[float], bout: float) -> "Clock":
        """Takes every nth frame of the slowest recording, so that a bout has about ten steps.

        More steps would only repeat the same evidence, and take longer.
        """
        if min(rates) * bout < 2:
            raise DataError(
                f"At {min(rates):g} frames per second, a bout of {bout:g} s has fewer than two frames. "
                "Check --fps, or give a longer --median-duration."
            )
        if max(rates) * bout > _LONGEST_BOUT:
            raise DataError(
                f"At {max(rates):g} frames per second, a bout of {bout:g} s has over {_LONGEST_BOUT:,} frames. "
                "Check --fps, or give a shorter --median-duration."
            )
        return cls(min(rates) / max(1, round(min(rates) * bout / _STEPS_PER_BOUT)), bout)

    def change(self, values: np.ndarray) -> np.ndarray:
        """The rate of change, per bout, of values at each step."""
        return np.gradient(values, axis=0) * self.rate * self.bout

    def average(self, values: np.ndarray, bouts: float) -> np.ndarray:
        """A Gaussian running mean of values at each step, with a deviation of so many bouts."""
        return ndimage.gaussian_filter1d(values, bouts * self.bout * self.rate, axis=0, mode="reflect")
