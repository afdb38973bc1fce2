"""What a method of inference is."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import equinox as eqx

from conjugax.data.dataset import Dataset
from conjugax.inference.loop import Run


class Method(eqx.Module):
    """The settings of one way to fit a model, as `fit` takes them.

    Subclass `AbstractConjugateMethod` for one that sweeps over an energy, or `AbstractStochastic` for networks.
    """

    iterations: eqx.AbstractVar[int | None]

    def objection(self, subject: Any) -> str | None:
        """Why the method cannot fit this energy, or this model with networks, if it cannot."""
        return None

    def planned(self, model: Any, data: Dataset) -> Self:
        """The method with a value for every setting that was left to the model."""
        return self

    def recorded(self) -> Self:
        """The method as a model file can hold it."""
        return self

    @property
    def num_chains(self) -> int:
        """How many runs make one fit. The draws of all of them are kept."""
        return 1

    def draw_iterations(self) -> Sequence[int]:
        """The iterations, from 0, after which the parameters are kept as a draw."""
        return ()

    def converged(self, chains: Sequence[Run]) -> bool:
        """Whether a fit has converged, given the runs that make it."""
        return all(chain.converged for chain in chains)

    def concern(self, diagnostics: Mapping[str, float]) -> str | None:
        """What the user should be warned of, if anything."""
        return None
