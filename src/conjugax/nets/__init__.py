"""Networks for the models that have them: `MLP`, `ConvNet`, or any Equinox module."""

from conjugax.nets.convolutional import ConvNet
from conjugax.nets.layers import MLP

__all__ = ["MLP", "ConvNet"]
