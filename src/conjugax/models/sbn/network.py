"""The weights of a sigmoid belief network, and how it sees a frame."""

from typing import NamedTuple

import jax
from jaxtyping import Array, Float

from conjugax.models.sbn.layer import Layer, Units
from conjugax.models.sbn.observations import AbstractObservations


class Reading(NamedTuple):
    """Constants of the training data. Centring inputs changes no distribution, but training needs it.

    Attributes:
        center, scale: a frame enters a layer as (frame − center) / scale.
        half: a binary unit enters one less this.
        total: the sum of a typical frame of counts.
        grey: whether the frames had values between 0 and 1, so that a probability stands for a drawn bit.
        surprise: the typical deviation of a standardised real value from what its last one suggests.
    """

    center: Float[Array, " features"]
    scale: Float[Array, " features"]
    half: Float[Array, ""]
    total: Float[Array, ""]
    grey: Float[Array, ""]
    surprise: Float[Array, ""] | float = 1.0

    def __call__(self, frames: Units) -> Units:
        return (frames - self.center) / self.scale


class Network(NamedTuple):
    """Hidden layers are listed from the bottom up. The top one is binary, and so are the others unless `rectified`."""

    prior: tuple[Layer, ...]
    recognition: tuple[Layer, ...]
    observations: AbstractObservations
    reading: Reading
    lags: int
    rectified: bool

    def binary(self, level: int) -> bool:
        return not self.rectified or level == len(self.prior) - 1

    def fire(self, level: int, activations: Units, noise: Units | None) -> Units:
        """A layer's centred output. With logistic noise, a binary unit is on with probability σ(activation)."""
        if not self.binary(level):
            return jax.nn.relu(activations)
        assert noise is not None
        return (activations + noise > 0).astype(activations.dtype) - self.reading.half

    def noise(self, key: jax.Array, rows: tuple[int, ...]) -> list[Units | None]:
        """What `fire` needs, for each layer."""
        return [
            jax.random.logistic(jax.random.fold_in(key, level), rows + layer.bias.shape, layer.bias.dtype)
            if self.binary(level)
            else None
            for level, layer in enumerate(self.prior)
        ]
