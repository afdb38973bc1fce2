"""Mixture models."""

from typing import ClassVar, final

from conjugax.inference.conjugate.mean_field import MeanField
from conjugax.inference.method import AbstractMethod
from conjugax.models.switching.base import AbstractSwitching, Parts
from conjugax.models.switching.emissions.base import AbstractEmission
from conjugax.models.switching.names import as_emission
from conjugax.models.switching.transitions.independent import Independent
from conjugax.registry import register


@final
@register("gmm")
class GMM(AbstractSwitching):
    """p(y) = Σ_k proportions[k] p(y | k), for independent rows. `states` gives each row's most probable component.

    The default method is mean field, whose bound charges for each component in use. So components that the data
    do not need end up empty, and `Fitted.unused_states` lists them.

    Args:
        num_states: the most components that a fit may use.
        emission: as for `HMM`, but not autoregressive.
        concentration: the imaginary rows in the prior on the proportions. Fewer favour fewer components.
    """

    num_states: int
    emission: AbstractEmission
    concentration: float
    warns_of_unused_states: ClassVar[bool] = False

    def __init__(
        self, num_states: int, *, emission: AbstractEmission | str = "gaussian", concentration: float = 1.0
    ) -> None:
        self.num_states, self.emission, self.concentration = num_states, as_emission(emission), concentration

    @property
    def parts(self) -> Parts:
        return Parts(Independent(self.concentration), self.emission)

    @property
    def default_method(self) -> AbstractMethod:
        return MeanField()
