"""Expectation-maximisation."""

from typing import final

from jaxtyping import Array, PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.energy.energy import Energy
from conjugax.inference.conjugate.sweep import State, sweep
from conjugax.inference.method import AbstractAscent
from conjugax.registry import register
from conjugax.runtime.settings import check_count, check_positive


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

    def __check_init__(self) -> None:
        check_count("iterations", self.iterations)
        check_positive("tolerance", self.tolerance, or_zero=True)

    def step(
        self, energy: Energy, state: State, data: Dataset, iteration: int, key: PRNGKeyArray
    ) -> tuple[State, Array]:
        return sweep(energy, state, data, "maximize")
