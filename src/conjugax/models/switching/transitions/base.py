"""What a transition is."""

import abc
from typing import ClassVar

from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from conjugax.energy.blocks.states import AbstractStateChain, Causal
from conjugax.energy.energy import Inferred
from conjugax.models.base import Values
from conjugax.models.switching.component import AbstractComponent


class AbstractTransition(AbstractComponent):
    """The law of the states. Its blocks include the local block `states`."""

    independent: ClassVar[bool] = False  # whether frames are rows, with no order

    def filter(self, inferred: Inferred, evidence: Float[Array, "batch time K"]) -> Causal:
        """The states' probabilities under this `evidence`, in place of that which was inferred from."""
        block = inferred.energy.locals["states"]
        assert isinstance(block, AbstractStateChain)
        return block.filter(inferred.beliefs["states"].natural._replace(states=evidence), inferred.batch)

    @abc.abstractmethod
    def begin(self, values: Values) -> PyTree:
        """What `step` carries before the first frame."""

    @abc.abstractmethod
    def resume(self, inferred: Inferred, key: PRNGKeyArray) -> PyTree:
        """A draw of what `step` carries after the last frame of each sequence."""

    @abc.abstractmethod
    def step(
        self, values: Values, carry: PyTree, inputs: Float[Array, " inputs"], key: PRNGKeyArray
    ) -> tuple[PyTree, Int[Array, ""]]:
        """Draws the next state."""

    def ahead(
        self, inferred: Inferred, inputs: Float[Array, "batch steps inputs"]
    ) -> Float[Array, "batch steps K"] | None:
        """The state probabilities of the coming frames, if they have a closed form."""
        return None
