"""Structured mean field."""

from collections.abc import Mapping
from typing import final

from jaxtyping import Array, PRNGKeyArray, PyTree

from conjugax.data.dataset import Dataset
from conjugax.energy.energy import Energy
from conjugax.inference.conjugate.sweep import State, sweep
from conjugax.inference.method import AbstractAscent, sharp_distributions
from conjugax.registry import register
from conjugax.runtime.settings import check_count, check_positive


@final
@register("mean-field")
class MeanField(AbstractAscent):
    """A distribution over every block, parameters included, by coordinate ascent.

    The objective is a lower bound on the log evidence, and never falls. It charges for each parameter, so use
    it to empty surplus states or to compare sizes without held-out data.

    Args:
        iterations: the most to run.
        tolerance: stop when an iteration gains less than this, in nats a frame.
    """

    iterations: int = 300
    tolerance: float = 1e-5

    def __check_init__(self) -> None:
        check_count("iterations", self.iterations)
        check_positive("tolerance", self.tolerance, or_zero=True)

    def init(self, energy: Energy, values: Mapping[str, PyTree]) -> State:
        return State(sharp_distributions(energy, values))

    def step(
        self, energy: Energy, state: State, data: Dataset, iteration: int, key: PRNGKeyArray
    ) -> tuple[State, Array]:
        if iteration == 0:  # the starting point is no distribution, so it has no bound to report
            state, _ = sweep(energy, state, data, "expect")
        return sweep(energy, state, data, "expect")
