"""Hidden Markov models that depend on known inputs."""

from typing import final

from conjugax.models.switching.base import AbstractSwitching, Parts
from conjugax.models.switching.emissions.base import AbstractEmission
from conjugax.models.switching.names import as_emission, as_transition
from conjugax.models.switching.transitions.base import AbstractTransition
from conjugax.models.switching.transitions.driven import InputDriven
from conjugax.registry import register
from conjugax.runtime.settings import check_choice

_REGRESSIONS = {
    "binary": "logistic",
    "category": "categorical-regression",
    "count": "poisson-regression",
    "real": "linear",
}


@final
@register("iohmm")
class IOHMM(AbstractSwitching):
    """p(y, z | u) = p(z[0]) Π p(z[t] | z[t − 1], u[t]) Π p(y[t] | z[t], u[t]) (Bengio and Frasconi 1995).

    The transitions are `conjugax.transitions.InputDriven`. `states` gives the Viterbi path.

    Args:
        num_states: as for `HMM`.
        emission: as for `HMM`. It need not use the inputs.
    """

    num_states: int
    emission: AbstractEmission

    def __init__(self, num_states: int, *, emission: AbstractEmission | str = "linear") -> None:
        self.num_states, self.emission = num_states, as_emission(emission)

    @property
    def parts(self) -> Parts:
        return Parts(InputDriven(), self.emission)


@final
@register("glm-hmm")
class GLMHMM(AbstractSwitching):
    """An HMM in which each state is a regression of the frame on its `inputs`. `states` gives the Viterbi path.

    Args:
        num_states: as for `HMM`.
        observations: "binary", "category", "count" or "real", for logistic, softmax, Poisson or linear regression.
        transition: as for `HMM`. With "input-driven", the inputs steer the states too.
    """

    num_states: int
    observations: str
    transition: AbstractTransition

    def __init__(
        self, num_states: int, observations: str = "binary", *, transition: AbstractTransition | str = "plain"
    ) -> None:
        check_choice("observations", observations, _REGRESSIONS)
        self.num_states, self.observations = num_states, observations
        self.transition = as_transition(transition)

    @property
    def parts(self) -> Parts:
        return Parts(self.transition, as_emission(_REGRESSIONS[self.observations]))
