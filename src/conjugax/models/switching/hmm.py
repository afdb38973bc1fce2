"""Hidden Markov models."""

from typing import final

from conjugax.models.switching.base import AbstractSwitching, Parts
from conjugax.models.switching.emissions import Autoregressive
from conjugax.models.switching.emissions.base import AbstractEmission
from conjugax.models.switching.names import as_emission, as_transition
from conjugax.models.switching.transitions.base import AbstractTransition
from conjugax.registry import register


@final
@register("hmm")
class HMM(AbstractSwitching):
    """p(y, z) = p(z[0]) Π p(z[t + 1] | z[t]) Π p(y[t] | z[t]). `states` gives the Viterbi path.

    Args:
        num_states: the most that a fit may use. It leaves states empty that the data do not support.
        transition: one of `conjugax.transitions`, or a name such as "plain", "sticky" or "sticky-hdp".
        emission: one of `conjugax.emissions`, or a name such as "gaussian", "diagonal", "student-t",
            "autoregressive", "bernoulli", "categorical", "multinomial" or "poisson".
    """

    num_states: int
    transition: AbstractTransition
    emission: AbstractEmission

    def __init__(
        self,
        num_states: int,
        *,
        transition: AbstractTransition | str = "plain",
        emission: AbstractEmission | str = "gaussian",
    ) -> None:
        self.num_states, self.transition, self.emission = (
            num_states,
            as_transition(transition),
            as_emission(emission),
        )

    @property
    def parts(self) -> Parts:
        return Parts(self.transition, self.emission)


@final
@register("arhmm")
class ARHMM(AbstractSwitching):
    """An HMM in which each state is a linear autoregression: see `conjugax.emissions.Autoregressive`.

    Args:
        num_states: as for `HMM`.
        lags: how many earlier frames each frame depends on.
        transition: as for `HMM`.
        dof: degrees of freedom, for Student-t noise in place of Gaussian.
    """

    num_states: int
    lags: int
    transition: AbstractTransition
    dof: float | None

    def __init__(
        self,
        num_states: int,
        lags: int = 1,
        *,
        transition: AbstractTransition | str = "plain",
        dof: float | None = None,
    ) -> None:
        self.num_states, self.lags, self.transition, self.dof = (
            num_states,
            lags,
            as_transition(transition),
            dof,
        )

    @property
    def parts(self) -> Parts:
        return Parts(self.transition, Autoregressive(self.lags, self.dof))
