"""The messages that join the pieces of a chain which is too long to hold, so that inference on it stays exact.

A forward pass gives each piece the message from all before it, and a backward pass that from all after it. With
those two in its `Link`, a piece is a batch like any other. For a path, the backward pass fixes the states at which
the pieces meet, and each piece then finds the rest of its own.
"""

import abc
from typing import Literal

import jax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.blocks.local import AbstractLocal

Wanted = Literal["moments", "mode", "sample"]


class AbstractLinked(AbstractLocal):
    """A block that heeds `Batch.link`. The batch then has one row."""

    @abc.abstractmethod
    def silence(self, batch: Batch) -> PyTree:
        """The message that says nothing."""

    @abc.abstractmethod
    def forward(self, natural: PyTree, batch: Batch, wanted: Wanted) -> tuple[PyTree, Float[Array, ""]]:
        """The next piece's `before`, and what this piece adds to the log normaliser."""

    @abc.abstractmethod
    def backward(self, natural: PyTree, batch: Batch, wanted: Wanted, key: PRNGKeyArray | None) -> PyTree:
        """The previous piece's `after`. Unless moments are wanted, it is a point, and this piece's `before` too."""


def single(chains: PyTree) -> PyTree:
    """The chain of a batch that has one row."""
    return jax.tree.map(lambda part: part[0], chains)
