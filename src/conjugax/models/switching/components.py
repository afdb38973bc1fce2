"""The two parts of a switching model: a transition is the law of the states, and an emission that of a frame."""

import abc
from collections.abc import Mapping
from typing import ClassVar, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.schema import Schema, Support
from conjugax.energy.belief import Beliefs
from conjugax.energy.blocks.states import AbstractStateChain, Causal
from conjugax.energy.energy import Inferred
from conjugax.energy.factors.quadratic import Design
from conjugax.energy.terms import AbstractEvidence, flatten, map_chunks
from conjugax.errors import ModelError
from conjugax.inference.loop import Values
from conjugax.models.base import Frames
from conjugax.models.parameters import Parameter, Params
from conjugax.models.priors import Blocks, Factors

Probabilities = Float[Array, "batch time K"]


class AbstractComponent(eqx.Module):
    """Part of an energy, with parameters of its own. The methods are those of a model, for this part's blocks."""

    inputs: ClassVar[Literal["unused", "optional", "required"]] = "unused"

    @abc.abstractmethod
    def blocks(self, num_states: int, schema: Schema) -> Blocks: ...

    @abc.abstractmethod
    def factors(self, schema: Schema) -> Factors: ...

    @abc.abstractmethod
    def parameters(self) -> Mapping[str, Parameter]: ...

    def leanings(self, num_states: int) -> Params:
        """What the prior expects of some params, if it tells the `num_states` states apart."""
        return {}

    def sizes(self) -> Mapping[str, int]:
        return {}

    @abc.abstractmethod
    def to_params(self, values: Values, schema: Schema) -> Params: ...

    @abc.abstractmethod
    def from_params(self, params: Params, schema: Schema) -> Values: ...

    def begin(self, values: Values) -> PyTree:
        """What `step` carries before the first frame."""
        return None

    def resume(self, inferred: Inferred, key: PRNGKeyArray) -> PyTree:
        """A draw of what `step` carries after the last frame of each sequence."""
        return None


class AbstractTransition(AbstractComponent):
    """The law of the states. Its blocks include the local block `states`."""

    independent: ClassVar[bool] = False  # whether frames are rows, with no order

    def filter(self, inferred: Inferred, evidence: Float[Array, "batch time K"]) -> Causal:
        """The states' probabilities under this `evidence`, in place of that which was inferred from."""
        block = inferred.energy.locals["states"]
        assert isinstance(block, AbstractStateChain)
        return block.filter(inferred.beliefs["states"].natural._replace(states=evidence), inferred.batch)

    @abc.abstractmethod
    def step(
        self, values: Values, carry: PyTree, inputs: Float[Array, " inputs"], key: PRNGKeyArray
    ) -> tuple[PyTree, Int[Array, ""]]:
        """Draws the next state."""

    def forecast_states(
        self, inferred: Inferred, inputs: Float[Array, "batch steps inputs"]
    ) -> Float[Array, "batch steps K"] | None:
        """The state probabilities of the coming frames, if they have a closed form."""
        return None


class AbstractEmission(AbstractComponent):
    """The law of a frame given its state and its regressors. Its parameters are the block `emission`."""

    support: ClassVar[Support]

    @property
    def supports(self) -> Support | tuple[Support, ...]:
        """What the model's `Needs` have as their support."""
        return self.support

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of the data's columns, if it names them."""
        return None

    @property
    def design(self) -> Design:
        """The regressors that a frame depends on: earlier frames, inputs, and a constant."""
        return Design(0, self.inputs != "unused")

    @property
    @abc.abstractmethod
    def factor(self) -> AbstractEvidence: ...

    def factors(self, schema: Schema) -> Factors:
        return (self.factor,)

    @abc.abstractmethod
    def moments(
        self, values: Values, regressors: Float[Array, " p"]
    ) -> tuple[Float[Array, "K D"], Float[Array, "K D"]]:
        """Each state's mean and variance of one frame."""

    def mixed(
        self, values: Values, regressors: Float[Array, " p"], probabilities: Float[Array, " K"]
    ) -> tuple[Float[Array, " D"], Float[Array, " D"]]:
        """The mean and variance of one frame whose state has these probabilities."""
        return mix(probabilities, *self.moments(values, regressors))

    @abc.abstractmethod
    def sample(
        self, values: Values, state: Int[Array, ""], regressors: Float[Array, " p"], key: PRNGKeyArray
    ) -> Float[Array, " D"]:
        """Draws one frame."""

    def embed(self, frames: np.ndarray, schema: Schema) -> np.ndarray:
        """Complete frames as vectors between which Euclidean distance makes sense, for initialisation."""
        return frames

    def expected(self, values: Values, batch: Batch, probabilities: Probabilities) -> Frames:
        """Each frame's mean when its state has these probabilities."""
        mean = jax.vmap(lambda states, regressors: self.mixed(values, regressors, states)[0])
        cells = probabilities.shape[-1] * batch.values.shape[-1]
        rows = flatten(probabilities), flatten(self.design.regressors(batch))
        return map_chunks(mean, *rows, cells=cells).reshape(batch.values.shape)

    def causal_evidence(self, inferred: Inferred) -> Probabilities:
        """log p(frame | its state, the frames before it)."""
        return self.factor.evidence(inferred.beliefs, inferred.batch)

    def before_evidence(self, values: Values) -> PyTree:
        """What `next_evidence` remembers before the first frame."""
        if self.design.lags:
            raise ModelError(
                f"{type(self).__name__} has lags, and does not define how a stream remembers them."
            )
        return None

    def next_evidence(
        self, beliefs: Beliefs, memory: PyTree, frame: Batch
    ) -> tuple[PyTree, Float[Array, " K"]]:
        """`causal_evidence` for a batch of one frame, and what to remember of that frame."""
        return memory, self.factor.evidence(beliefs, frame)[0, 0]

    def predict(self, inferred: Inferred, probabilities: Probabilities) -> Frames:
        """Each frame's mean given those before it, and its state's `probabilities` given the same."""
        return self.expected(inferred.values, inferred.batch, probabilities)

    def reconstruct(self, inferred: Inferred) -> Frames:
        return self.expected(inferred.values, inferred.batch, inferred.statistics["states"].states)

    def impute(self, inferred: Inferred) -> Frames:
        return self.factor.fill(inferred.beliefs, inferred.batch, self.reconstruct(inferred))

    def step(
        self, values: Values, carry: PyTree, state: Array, inputs: Array, key: PRNGKeyArray
    ) -> tuple[PyTree, Array]:
        """Draws the next frame."""
        return carry, self.sample(values, state, self.design.of_frame(inputs), key)


def mix(probabilities: Float[Array, " K"], means: Array, variances: Array) -> tuple[Array, Array]:
    """The mean and variance of a mixture, from those of its K parts."""
    mean = probabilities @ means
    return mean, probabilities @ (variances + (means - mean) ** 2)


def affine(weights: Float[Array, "*outputs U+1"], inputs: Float[Array, "*frames U"]) -> Float[Array, "..."]:
    """W (u, 1) for every frame, (*frames, *outputs)."""
    return jnp.inner(inputs, weights[..., :-1]) + weights[..., -1]
