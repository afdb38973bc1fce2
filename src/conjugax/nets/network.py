"""What a network is: a description that goes in the model file, and the weights that are built from it.

A user's own Equinox module is wrapped to look the same.
"""

import abc
import math
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.errors import ModelError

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
        """Starting weights in float32.

        Args:
            key: for the random weights.
            inputs: the shape of one item that goes in.
            outputs: the shape of one that comes out.
            gain: scales the last layer, where the network has one of its own, so that it can start near zero.
        """


@final
class Wrapped(AbstractWeights):
    """A module's floating-point arrays. All else in it, such as its activation, comes back when it is called."""

    module: PyTree
    rest: "_Rest" = eqx.field(static=True)
    inputs: Shape = eqx.field(static=True)

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        module = eqx.combine(self.module, self.rest.tree)
        return jax.vmap(module)(x.reshape(-1, *self.inputs)).reshape(*x.shape[:-1], -1).astype(x.dtype)


class _Rest:
    """A pytree that compares by value, so that it can be static even if it holds arrays, such as indices."""

    def __init__(self, tree: PyTree) -> None:
        self.tree = tree

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Rest):
            return NotImplemented
        with jax.ensure_compile_time_eval():
            return bool(eqx.tree_equal(self.tree, other.tree))

    def __hash__(self) -> int:
        return len(jax.tree.leaves(self.tree))


@final
class Custom(AbstractNetwork):
    """Any Equinox module that maps one item to one array. A fit starts from a float32 copy of its weights."""

    module: Any

    def build(self, key: PRNGKeyArray, inputs: Shape, outputs: Shape, gain: float = 1.0) -> Wrapped:
        arrays, rest = eqx.partition(self.module, eqx.is_inexact_array)
        arrays = jax.tree.map(lambda array: jnp.array(array, jnp.float32), arrays)
        weights = Wrapped(arrays, _Rest(rest), inputs)
        name = type(self.module).__name__
        item = jax.ShapeDtypeStruct((1, math.prod(inputs)), jnp.float32)
        try:
            size = jax.eval_shape(Wrapped.__call__, weights, item).size
        except (TypeError, ValueError, RuntimeError, AttributeError) as error:
            raise ModelError(
                f"The network {name} must take one array of shape {inputs}, with no key or state, and return one "
                f"of shape {outputs}. Calling it so failed: {error}"
            ) from error
        if size != math.prod(outputs):
            raise ModelError(
                f"The network {name} returns {size} numbers, but the model needs shape {outputs}."
            )
        return weights


def as_network(name: str, network: Any) -> AbstractNetwork:
    """What a model stores for its argument `name`."""
    if isinstance(network, AbstractNetwork):
        return network
    if not (isinstance(network, eqx.Module) and callable(network)):
        raise ModelError(
            f"{name} must be one of conjugax.nets, such as MLP((64, 64)), or an Equinox module that can be "
            f"called; got {network!r}."
        )
    return Custom(network)
