"""The search for the stickiness that gives bouts a chosen median length.

Stickiness κ is a count of imaginary transitions from each state to itself. Beside a state's n real steps it
adds a penalty of log(1 + κ/n) to each change of state, and the search moves that penalty. Smooth features can
give long bouts with no stickiness at all, so the scale continues below zero: there, −κ imaginary transitions
are spread evenly over the states, until changing is as cheap as staying.

The search runs during the fit: each round continues from the last, and then corrects κ.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Generic, TypeVar

from conjugax.models.switching.transitions import Sticky
from conjugax.runtime.progress import Progress, as_part

Fit = TypeVar("Fit")

# Penalties, as powers of ten. At the lowest, the real transitions are 1% of all.
_LOWEST = -2.0
_START = 1.0
_HIGHEST = 24.0
_FIRST_GAIN = 6.0  # the step in the penalty, for each unit of the logarithm of the miss
_CLOSE = 0.04  # a miss, as a logarithm, that is left uncorrected
_SETTLING_ROUNDS = 6  # Before these have run, the fit itself is still changing.
_MOST_ROUNDS = 14


@dataclasses.dataclass(frozen=True)
class Round:
    """A stickiness that was tried, the median bout in seconds, and the log likelihood per step."""

    stickiness: float
    median: float
    log_likelihood: float


Advance = Callable[[float, Fit | None, Progress], tuple[Fit, Round]]


@dataclasses.dataclass(frozen=True)
class Search(Generic[Fit]):
    """Every round, and the fit from the settled one that came closest.

    Attributes:
        limit: -1 or 1 if that round had the least or the greatest stickiness there is, and otherwise 0.
    """

    rounds: list[Round]
    chosen: int
    fit: Fit
    limit: int


def sticky(stickiness: float) -> Sticky:
    """The prior on transitions for a stickiness of either sign."""
    return Sticky(stickiness=max(stickiness, 0), concentration=1 + max(-stickiness, 0))


def search_stickiness(
    advance: Advance[Fit],
    target: float,
    steps_per_state: float,
    progress: Progress,
) -> Search[Fit]:
    """Calls `advance(stickiness, previous_fit, progress)` until the fit has settled at a median near `target`."""
    penalty = _START
    gain = _FIRST_GAIN
    last_miss = 0.0
    fit = None
    rounds = []
    settled = []
    for number in range(1, _MOST_ROUNDS + 1):
        stickiness = math.copysign(steps_per_state * (10 ** abs(penalty) - 1), penalty)
        fit, outcome = advance(stickiness, fit, as_part(progress, number - 1, max(_SETTLING_ROUNDS, number)))
        rounds.append(outcome)
        miss = math.log(target / outcome.median)
        if number >= _SETTLING_ROUNDS:
            is_stuck = (penalty == _HIGHEST and miss > 0) or (penalty == _LOWEST and miss < 0)
            limit = int(math.copysign(1, miss)) if is_stuck else 0
            settled.append((abs(miss), Search(rounds, number - 1, fit, limit)))
            if abs(miss) < _CLOSE or limit:
                break
        if abs(miss) >= _CLOSE:
            # An overshoot halves the steps, and falling short lengthens them.
            if last_miss:
                gain *= 0.5 if miss * last_miss < 0 else 1.3
            # Whole eighths, so that the path of the search does not turn on rounding error in the data.
            step = math.copysign(math.ceil(8 * min(gain * abs(miss), 6)) / 8, miss)
            penalty = min(max(penalty + step, _LOWEST), _HIGHEST)
            last_miss = miss
    return min(reversed(settled), key=lambda each: each[0])[1]
