"""Expectation-maximisation."""

import math
from typing import NamedTuple, final

from jaxtyping import Array, PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.energy.energy import Energy
from conjugax.inference.conjugate.acceleration import accelerated_sweep
from conjugax.inference.conjugate.method import AbstractAscent, climb, has_levelled
from conjugax.inference.conjugate.sweep import State, global_bound, sweep
from conjugax.inference.devices import Batches
from conjugax.registry import register


@final
@register("em")
class EM(AbstractAscent):
    """Point estimates of the parameters: the usual choice, and the quickest.

    The objective is the log likelihood plus the log prior, and never falls. Where the latent variables have no
    exact posterior, as in a switching LDS, this is variational EM, and the likelihood is a bound. After ten
    iterations it is accelerated by quasi-Newton leaps, each of which is kept only if the objective rises.

    Args:
        iterations: the most to run.
        tolerance: stop when an iteration gains less than this, in nats a frame.
    """

    iterations: int = 1000
    tolerance: float = 1e-5

    def step(
        self, energy: Energy, state: State, data: Dataset, iteration: int, key: PRNGKeyArray
    ) -> tuple[State, Array | float]:
        return climb(energy, state, data, "maximize", iteration)


class Ascent(NamedTuple):
    """Where a few iterations of EM led. The scores are from before the last update, with −inf for NaN."""

    state: State  # with the local statistics of each batch
    objective: float  # the log likelihood plus the log prior
    log_likelihood: float  # that alone, or its bound
    levelled: bool = False  # whether more iterations would gain next to nothing


def run_em(energy: Energy, state: State, batches: Batches, iterations: int, warm: bool = True) -> Ascent:
    """A fixed number of iterations, for an initialisation that compares several guesses and may discard this one.

    Args:
        energy: the model.
        state: where to start.
        batches: the data, or a sample of them.
        iterations: how many to run; at least one.
        warm: whether mean field carries on from the last local statistics, or starts from the energy's guess.
    """
    for _ in range(iterations):
        before = state if warm else state._replace(locals=None)
        state, objective = sweep(energy, before, batches, "maximize", keep_locals=True)
    log_likelihood = float(objective) - float(global_bound(energy, before.beliefs))
    if not math.isfinite(log_likelihood):
        return Ascent(state, -math.inf, -math.inf)
    return Ascent(state, float(objective), log_likelihood)


def converge_em(energy: Energy, state: State, sample: Dataset, iterations: int) -> Ascent:
    """As `run_em`, but accelerated, and for at most this many iterations: it stops where `EM()` would."""
    history: list[float] = []
    least_gain = EM().tolerance * sample.total_weight
    while len(history) < iterations - 1 and not has_levelled(history, least_gain):
        state, objective = accelerated_sweep(energy, state, sample, "maximize", keep_locals=True)
        if not math.isfinite(objective):
            return Ascent(state, -math.inf, -math.inf, levelled=True)
        history.append(objective)
    last = run_em(energy, state._replace(trail=None), sample, 1)
    return last._replace(levelled=has_levelled(history, least_gain))
