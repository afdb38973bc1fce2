"""What a method of inference is."""

import abc
from collections.abc import Mapping, Sequence

import equinox as eqx
from jaxtyping import Array, PRNGKeyArray, PyTree

from conjugax.data.dataset import Dataset
from conjugax.energy.belief import Belief
from conjugax.energy.blocks.parameters import AbstractConjugate
from conjugax.energy.energy import Energy
from conjugax.inference.conjugate.sweep import State, points
from conjugax.inference.conjugate.sweep import estimates as estimates
from conjugax.runtime.compiling import light_jit


class Method(eqx.Module):
    """What `fit` takes as `method`: an `AbstractMethod` for an energy, or an `AbstractStochastic` for networks."""

    iterations: eqx.AbstractVar[int | None]


class AbstractMethod(Method):
    """An `init` and a `step` over a `State`, and a rule for when to stop."""

    iterations: eqx.AbstractVar[int]

    def objection(self, energy: Energy) -> str | None:
        """Why the method cannot fit this energy, if it cannot."""
        return None

    def init(self, energy: Energy, values: Mapping[str, PyTree]) -> State:
        return State(points(energy, values))

    @abc.abstractmethod
    def step(
        self, energy: Energy, state: State, data: Dataset, iteration: int, key: PRNGKeyArray
    ) -> tuple[State, Array]:
        """One iteration, and the objective at the parameters that it started from."""

    @abc.abstractmethod
    def finished(self, history: Sequence[float], frames: float) -> bool:
        """Whether to stop before `iterations`."""

    def kept(self) -> Sequence[int]:
        """The iterations after which the parameters are kept as a draw."""
        return ()


class AbstractAscent(AbstractMethod):
    """A method that climbs a bound, until an iteration changes it by less than `tolerance` nats a frame."""

    tolerance: eqx.AbstractVar[float]

    def finished(self, history: Sequence[float], frames: float) -> bool:
        return len(history) > 2 and abs(history[-1] - history[-2]) < self.tolerance * frames


@light_jit
def sharp_distributions(energy: Energy, values: Mapping[str, PyTree]) -> dict[str, Belief]:
    """Points in the form of distributions, so that the first variational sweep compiles like the rest."""
    return {
        name: Belief(belief.statistics, None, belief.natural, belief.bound)
        if isinstance(energy.globals[name], AbstractConjugate)
        else belief
        for name, belief in energy.points(values).items()
    }
