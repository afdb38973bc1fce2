"""The search for the stickiness that gives bouts a chosen median length.

Stickiness κ is a count of imaginary transitions from each state to itself. Beside a state's n real steps it
adds a penalty of log(1 + κ/n) to each change of state, and the search moves that penalty. Smooth features can
give long bouts with no stickiness at all, so the scale continues below zero: there, −κ imaginary transitions
are spread evenly over the states, until changing is as cheap as staying.

The search runs during the fit: each round continues from the last, and then corrects κ.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Generic, TypeVar

from conjugax.behavior._progress import Report
from conjugax.models.switching.transitions import Sticky

Fit = TypeVar("Fit")

# Penalties, as powers of ten. At the lowest, the real transitions are 1% of all.
_LOWEST, _START, _HIGHEST = -2.0, 1.0, 24.0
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
    advance: Callable[[float, Fit | None, Report], tuple[Fit, Round]],
    target: float,
    steps_per_state: float,
    progress: Report,
) -> Search[Fit]:
    """Calls `advance(stickiness, previous_fit, report)` until the fit has settled at a median near `target`."""
    penalty, gain, last_miss = _START, 6.0, 0.0
    fit, rounds, settled = None, [], []
    for number in range(1, _MOST_ROUNDS + 1):
        stickiness = math.copysign(steps_per_state * (10 ** abs(penalty) - 1), penalty)
        fit, outcome = advance(stickiness, fit, functools.partial(_report, progress, number))
        rounds.append(outcome)
        miss = math.log(target / outcome.median)
        if number >= _SETTLING_ROUNDS:
            limit = (penalty == _HIGHEST and miss > 0) - (penalty == _LOWEST and miss < 0)
            settled.append((abs(miss), Search(rounds, number - 1, fit, limit)))
            if abs(miss) < _CLOSE or limit:
                break
        if abs(miss) >= _CLOSE:
            # An overshoot halves the steps, and falling short lengthens them.
            gain *= 0.5 if miss * last_miss < 0 else 1.3 if last_miss else 1
            # Whole eighths, so that the path of the search does not turn on rounding error in the data.
            step = math.copysign(math.ceil(8 * min(gain * abs(miss), 6)) / 8, miss)
            penalty, last_miss = min(max(penalty + step, _LOWEST), _HIGHEST), miss
    return min(reversed(settled), key=lambda each: each[0])[1]


def _report(progress: Report, number: int, done: int, total: int) -> None:
    """Turns the progress of one round into that of all the rounds that are known to be needed."""
    progress((number - 1) * total + done, max(_SETTLING_ROUNDS, number) * total)
