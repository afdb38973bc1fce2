"""The hidden semi-Markov model."""

from typing import final

from jaxtyping import PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.errors import ModelError
from conjugax.models.base import Values
from conjugax.models.switching.base import AbstractSwitching, Parts
from conjugax.models.switching.emissions.base import AbstractEmission
from conjugax.models.switching.hmm import HMM
from conjugax.models.switching.names import as_emission
from conjugax.models.switching.transitions.semi_markov import SemiMarkov
from conjugax.registry import register
from conjugax.runtime.messages import called


@final
@register("hsmm")
class HSMM(AbstractSwitching):
    """An HMM in which each state has its own law of how long a visit lasts. `states` gives the Viterbi path.

    The law is a gamma density at whole numbers of frames, so it ranges from an HMM's geometric one to a nearly
    fixed duration. A sequence starts and ends in the middle of a visit.

    Args:
        num_states: as for `HMM`, but at least 2.
        emission: as for `HMM`.
        duration_cap: the frames up to which the law's shape is followed; the work is in proportion to it. It cuts
            no visit short: longer ones keep their probability and their mean, with a geometric law.
    """

    num_states: int
    emission: AbstractEmission
    duration_cap: int

    def __init__(
        self, num_states: int, *, emission: AbstractEmission | str = "gaussian", duration_cap: int = 256
    ) -> None:
        if num_states == 1:
            raise ModelError(
                f"A visit ends with a change of state, so an HSMM needs at least 2; use {called('HMM(1)')}."
            )
        self.num_states, self.emission, self.duration_cap = num_states, as_emission(emission), duration_cap

    @property
    def parts(self) -> Parts:
        return Parts(SemiMarkov(self.duration_cap), self.emission)

    def initialize(self, data: Dataset, key: PRNGKeyArray) -> Values:
        # Geometric durations commit to nothing, whereas a narrow law from noisy labels would confirm itself.
        markov = HMM(self.num_states, emission=self.emission).initialize(data, key)
        return SemiMarkov(self.duration_cap).from_markov(markov)
