"""What a network is: a description that goes in the model file, and the weights that are built from it."""

import abc

import equinox as eqx
from jaxtyping import Array, Float, PRNGKeyArray

Shape = tuple[int, ...]


class AbstractWeights(eqx.Module):
    """A network with its weights. Its leaves are arrays alone, so it can be one of a model's values.

    The paths to those leaves name the params in a model file, so fields must keep their names.
    """

    @abc.abstractmethod
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        """Maps each item on its own. Items go in and come out flat, whatever shapes the network was built for."""


class AbstractNetwork(eqx.Module):
    """The layout of a network, whose first and last sizes the model supplies."""

    @abc.abstractmethod
    def build(self, key: PRNGKeyArray, inputs: Shape, outputs: Shape, gain: float = 1.0) -> AbstractWeights:
        """Starting weights in float32, for items of these shapes.

        Args:
            gain: scales the last layer, where the network has one of its own, so that it can start near zero.
        """
