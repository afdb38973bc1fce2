"""States that ignore each other: the labels of a mixture."""

from collections.abc import Mapping
from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.data.schema import Schema
from conjugax.energy.belief import Beliefs
from conjugax.energy.blocks.states import Causal, IndependentStates
from conjugax.energy.energy import Inferred
from conjugax.energy.factors.base import AbstractEvidence
from conjugax.models.base import Values
from conjugax.models.parameters import Parameter, Params
from conjugax.models.switching.component import Blocks, Factors
from conjugax.models.switching.transitions.base import AbstractTransition
from conjugax.models.switching.transitions.markov import dirichlet
from conjugax.runtime.settings import check_positive


@final
class MixingWeights(AbstractEvidence):
    """log p(state), the same in every frame. The blocks are the states and a Dirichlet (K,)."""

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "proportions"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        (log_proportions,) = beliefs[self.blocks[1]].statistics
        return jnp.broadcast_to(log_proportions.astype(batch.dtype), batch.shape + log_proportions.shape)

    def parameter_message(
        self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None
    ) -> tuple[Array]:
        return (self.responsibilities(beliefs, batch).sum((0, 1), dtype=float),)


@final
class Independent(AbstractTransition):
    """Params: `proportions` (K,), whose prior has `concentration` imaginary rows spread evenly over it."""

    concentration: float = 1.0
    independent: ClassVar[bool] = True

    def __check_init__(self) -> None:
        check_positive("concentration", self.concentration)

    def blocks(self, num_states: int, schema: Schema) -> Blocks:
        proportions = dirichlet(np.full(num_states, self.concentration / num_states))
        return {"proportions": proportions, "states": IndependentStates(num_states)}

    def factors(self, schema: Schema) -> Factors:
        return (MixingWeights(),)

    def parameters(self) -> Mapping[str, Parameter]:
        return {"proportions": Parameter(("states",), "simplex")}

    def to_params(self, values: Values, schema: Schema) -> Params:
        return {"proportions": values["proportions"]}

    def from_params(self, params: Params, schema: Schema) -> Values:
        return {"proportions": params["proportions"]}

    def filter(self, inferred: Inferred, evidence: Float[Array, "batch time K"]) -> Causal:
        return Causal.of_rows(MixingWeights().evidence(inferred.beliefs, inferred.batch), evidence)

    def begin(self, values: Values) -> None:
        return None

    def resume(self, inferred: Inferred, key: PRNGKeyArray) -> None:
        return None

    def step(self, values: Values, carry: None, inputs: Array, key: PRNGKeyArray) -> tuple[None, Array]:
        return None, jax.random.categorical(key, jnp.log(values["proportions"]))
