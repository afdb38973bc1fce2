"""The search for the stickiness that gives bouts a chosen median length.

Stickiness κ is a penalty of about log κ on each change of state, not a duration, so the search moves log κ.
It runs during the fit: each round continues from the last, and then corrects κ.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Generic, TypeVar

Fit = TypeVar("Fit")

# Powers of ten. The lowest is no stickiness to speak of; the highest is well inside the range of float32.
LOWEST, HIGHEST = -1.0, 24.0
_START = 5.0
_CLOSE = 0.04
_SETTLING_ROUNDS, _MOST_ROUNDS = 6, 14


@dataclasses.dataclass(frozen=True)
class Round:
    """A stickiness that was tried, the median bout in seconds, and the log likelihood per step."""

    stickiness: float
    median: float
    log_likelihood: float


@dataclasses.dataclass(frozen=True)
class Search(Generic[Fit]):
    """Every round, and the fit from the settled one that came closest."""

    rounds: list[Round]
    chosen: int
    fit: Fit


def search_stickiness(
    advance: Callable[[float, Fit | None], tuple[Fit, Round]],
    target: float,
    progress: Callable[[int, int], None],
) -> Search[Fit]:
    """Calls `advance(stickiness, previous_fit)` until the fit has settled at a median near `target`."""
    exponent, gain, last_miss = _START, 6.0, 0.0
    fit, rounds, settled = None, [], []
    for number in range(1, _MOST_ROUNDS + 1):
        progress(number - 1, max(_SETTLING_ROUNDS, number))
        fit, outcome = advance(10**exponent, fit)
        rounds.append(outcome)
        miss = math.log(target / outcome.median)
        if number >= _SETTLING_ROUNDS:
            settled.append((abs(miss), number - 1, fit))
            if abs(miss) < _CLOSE or exponent == (HIGHEST if miss > 0 else LOWEST):
                break
        if abs(miss) >= _CLOSE:
            # An overshoot halves the steps, and falling short lengthens them.
            gain *= 0.5 if miss * last_miss < 0 else 1.3 if last_miss else 1
            # Whole eighths, so that the path of the search does not turn on rounding error in the data.
            step = math.copysign(math.ceil(8 * min(gain * abs(miss), 6)) / 8, miss)
            exponent, last_miss = min(max(exponent + step, LOWEST), HIGHEST), miss
    progress(len(rounds), len(rounds))
    _, chosen, best = min(settled, key=lambda each: each[:2])
    return Search(rounds, chosen, best)
