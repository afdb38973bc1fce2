"""Expectation-maximisation."""

import math
from typing import NamedTuple, final

from jaxtyping import Array, PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.energy.energy import Energy
from conjugax.inference.conjugate.method import AbstractAscent
from conjugax.inference.conjugate.sweep import State, sweep
from conjugax.inference.devices import Batches
from conjugax.registry import register
from conjugax.runtime.compiling import light_jit


@final
@register("em")
class EM(AbstractAscent):
    """Point estimates of the parameters: the usual choice, and the quickest.

    The objective is the log likelihood plus the log prior, and never falls. Where the latent variables have no
    exact posterior, as in a switching LDS, this is variational EM, and the likelihood is a bound.

    Args:
        iterations: the most to run.
        tolerance: stop when an iteration gains less than this, in nats a frame.
    """

    iterations: int = 300
    tolerance: float = 1e-5

    def step(
        self, energy: Energy, state: State, data: Dataset, iteration: int, key: PRNGKeyArray
    ) -> tuple[State, Array]:
        return sweep(energy, state, data, "maximize")


class Ascent(NamedTuple):
    """Where a few iterations of EM led. The scores are from before the last update, with −inf for NaN."""

    state: State  # with the local statistics of each batch
    objective: float  # the log likelihood plus the log prior
    log_likelihood: float  # that alone, or its bound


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
    log_likelihood = float(objective) - float(_log_prior(energy, before.beliefs))
    if not math.isfinite(log_likelihood):
        return Ascent(state, -math.inf, -math.inf)
    return Ascent(state, float(objective), log_likelihood)


_log_prior = light_jit(Energy.global_bound)
