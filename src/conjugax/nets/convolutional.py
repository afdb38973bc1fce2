"""Convolutional networks, from images to vectors and back."""

import itertools
import math
from collections.abc import Sequence
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.errors import ModelError
from conjugax.nets.layers import ACTIVATIONS, MLP, Layers, as_widths, gaussian_weights
from conjugax.nets.network import AbstractNetwork, AbstractWeights, Shape
from conjugax.registry import register
from conjugax.runtime.settings import check_choice

Images = Float[Array, "batch height width channels"]


@final
class Convolution(eqx.Module):
    weight: Float[Array, "rows columns inputs outputs"]
    bias: Float[Array, " outputs"]

    def __call__(self, images: Images, stride: int) -> Images:
        # One product with the patches, since XLA's own convolution has a slow gradient inside a loop on a CPU.
        *window, _, outputs = self.weight.shape
        pads = jax.lax.padtype_to_pads(images.shape[1:3], window, (stride, stride), "SAME")
        padded = jnp.pad(images, [(0, 0), *pads, (0, 0)])
        last = [side - size + 1 for side, size in zip(padded.shape[1:3], window, strict=True)]
        patches = jnp.concatenate(
            [
                padded[:, row : row + last[0] : stride, column : column + last[1] : stride]
                for row, column in itertools.product(*map(range, window))
            ],
            -1,
        )
        rows = patches.reshape(-1, patches.shape[-1]) @ self.weight.reshape(-1, outputs) + self.bias
        return rows.reshape(*patches.shape[:3], outputs)


@final
class Shrinking(AbstractWeights):
    """From an image to a vector."""

    convolutions: tuple[Convolution, ...]
    dense: Layers
    image: Shape = eqx.field(static=True)

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        images = x.reshape(-1, *self.image)
        for convolution in self.convolutions:
            images = ACTIVATIONS[self.dense.activation](convolution(images, stride=2))
        return self.dense(images.reshape(*x.shape[:-1], -1))


@final
class Growing(AbstractWeights):
    """From a vector to an image.

    Each layer writes four channels for each that it keeps, and lays them out as 2 × 2 pixels. That is a transposed
    convolution without the products with zero.
    """

    dense: Layers
    convolutions: tuple[Convolution, ...]
    image: Shape = eqx.field(static=True)

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        coarse = _halved(self.image, len(self.convolutions))
        images = self.dense(x).reshape(math.prod(x.shape[:-1]), *coarse, -1)
        for convolution in self.convolutions:
            count, height, width, _ = images.shape
            images = convolution(ACTIVATIONS[self.dense.activation](images), stride=1)
            images = images.reshape(count, height, width, 2, 2, -1).swapaxes(2, 3)
            images = images.reshape(count, 2 * height, 2 * width, -1)
        return images[:, : self.image[0], : self.image[1]].reshape(*x.shape[:-1], -1)


@final
@register("conv-net")
class ConvNet(AbstractNetwork):
    """Convolutions that each halve an image's height and width, and then dense layers.

    Where the model wants an image from a vector, as of a decoder, the same layers run in reverse. Images are
    (height, width) or (height, width, channels), of any size.

    Args:
        channels: the number of channels of each convolution, starting at the image.
        hidden: the width of each dense hidden layer.
        activation: "gelu", "relu", "silu" or "tanh".
    """

    channels: tuple[int, ...]
    hidden: tuple[int, ...]
    activation: str

    def __init__(
        self,
        channels: Sequence[int] | int = (16, 32),
        hidden: Sequence[int] | int = (128,),
        activation: str = "gelu",
    ) -> None:
        self.channels = as_widths("channels", channels)
        self.hidden = as_widths("hidden", hidden)
        self.activation = activation
        check_choice("activation", activation, ACTIVATIONS)
        if not self.channels:
            raise ModelError("A ConvNet needs at least one number of channels; for none, use an MLP.")

    def build(self, key: PRNGKeyArray, inputs: Shape, outputs: Shape, gain: float = 1.0) -> AbstractWeights:
        if sorted(map(len, (inputs, outputs))) not in ([1, 2], [1, 3]):
            raise ModelError(
                f"A ConvNet maps between images and vectors, not from shape {inputs} to {outputs}. "
                "Give the frames the shape (height, width), or use an MLP."
            )
        image = (*max(inputs, outputs, key=len), 1)[:3]
        dense_key, *keys = jax.random.split(key, 1 + len(self.channels))
        steps = zip(keys, itertools.pairwise((image[2], *self.channels)), strict=True)
        coarse = (*_halved(image, len(keys)), self.channels[-1])
        dense = MLP(self.hidden, self.activation)
        if len(outputs) == 1:
            layers = tuple(_convolution(key, (4, 4, fine, deep), 1.0) for key, (fine, deep) in steps)
            return Shrinking(layers, dense.build(dense_key, coarse, outputs, gain), image)
        layers = tuple(
            _convolution(key, (3, 3, deep, 4 * fine), 1.0 if index else gain)
            for index, (key, (fine, deep)) in enumerate(steps)
        )
        return Growing(dense.build(dense_key, inputs, coarse), layers[::-1], image)


def _convolution(key: PRNGKeyArray, shape: Shape, gain: float) -> Convolution:
    return Convolution(gaussian_weights(key, shape, gain), jnp.zeros(shape[-1], jnp.float32))


def _halved(image: Shape, times: int) -> Shape:
    return tuple(math.ceil(size / 2**times) for size in image[:2])
