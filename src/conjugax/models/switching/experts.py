"""The mixture of experts (Jordan and Jacobs 1994)."""

from collections.abc import Sequence
from typing import final

from conjugax.models.switching.base import AbstractSwitching, Parts
from conjugax.models.switching.emissions.base import AbstractEmission
from conjugax.models.switching.names import as_emission
from conjugax.models.switching.transitions.gated import Gated
from conjugax.registry import register


@final
@register("mixture-of-experts")
class MixtureOfExperts(AbstractSwitching):
    """p(y | u) = Σ_k gate(u)[k] p(y | u, k), for independent rows with `inputs` u.

    `states` gives each row's most probable expert given both u and y; `predict` sees u alone.

    Args:
        num_states: the most experts that a fit may use.
        hidden: the widths of the gate's tanh layers. With none, the gate is a softmax regression.
        emission: the experts: as for `HMM`, but not autoregressive.
        precision: that of the Gaussian prior on each of the gate's weights, for standardised inputs.
    """

    num_states: int
    hidden: tuple[int, ...]
    emission: AbstractEmission
    precision: float

    def __init__(
        self,
        num_states: int,
        *,
        hidden: Sequence[int] = (),
        emission: AbstractEmission | str = "linear",
        precision: float = 0.1,
    ) -> None:
        self.num_states, self.emission, self.precision = num_states, as_emission(emission), precision
        self.hidden = tuple(hidden) if isinstance(hidden, list) else hidden  # type: ignore[assignment]

    @property
    def parts(self) -> Parts:
        return Parts(Gated(self.hidden, self.precision), self.emission)
