"""The form in which data reach blocks and factors."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Bool, Float, Int, PyTree

_Result = TypeVar("_Result")


class Gaps(NamedTuple):
    """Upper bounds on what any one sequence lacks. They are static, so complete data pay nothing for gaps."""

    frames: int = 0  # frames that lack at least one cell
    partial: int = 0  # frames that lack some cells but not all
    width: int = 0  # cells that one partial frame lacks


class Cells(NamedTuple):
    """The cells of a batch that are not zero, and then padding: cells of value zero."""

    frames: Int[Array, " cells"]  # numbered through the batch, as row × time + step
    columns: Int[Array, " cells"]
    values: Float[Array, " cells"]  # zero where missing
    missing: Bool[Array, " cells"]


class Link(NamedTuple):
    """What joins a batch of one row, which is a piece of a long sequence, to the rest of that sequence.

    The piece's chain runs from the last frame of the piece before, which it does not count, to its own last frame.
    A batch of a discrete chain's windows has a link for each row, along a leading axis.
    """

    start: Int[Array, ""]  # the frame at which the chain starts
    length: Int[Array, ""]  # of the chain
    opens: Bool[Array, ""]  # whether this is the first piece, so that `before` is not used
    before: PyTree  # in place of the potential on the chain's first frame
    after: PyTree  # added to that on its last
    bound: Float[Array, ""]  # the piece's term in the log likelihood


class Batch(eqx.Module):
    """Sequences padded to one length.

    Attributes:
        values: the frames, with zero in missing cells and in the padding.
        observed: false in missing cells and in the padding.
        lengths: the frames in each sequence; zero for a row that only fills the batch.
        weights: how much each frame counts towards the global blocks; zero in the padding.
        inputs: known covariates, if any.
        labels: known states, with -1 for unknown, if any.
        noise: known variances of the cells, if any.
        cells: the frames, for a model that takes them sparse. `values` and `observed` then have no columns.
        windowed: whether weights vary along a sequence, as they do in buffered windows.
        gaps: upper bounds on what any one sequence lacks.
        confidence: a tracker's score for each point of a frame, if any; zero in the padding.
        link: what the rest of the sequence says, if this is one piece of a long one.
        mesh: the devices among which the rows are divided, if there are several.
    """

    values: Float[Array, "batch time features"]
    observed: Bool[Array, "batch time features"]
    lengths: Int[Array, " batch"]
    weights: Float[Array, "batch time"]
    inputs: Float[Array, "batch time inputs"] | None = None
    labels: Int[Array, "batch time"] | None = None
    noise: Float[Array, "batch time features"] | None = None
    gaps: Gaps = eqx.field(static=True, default=Gaps())
    windowed: bool = eqx.field(static=True, default=False)
    cells: Cells | None = None
    confidence: Float[Array, "batch time points"] | None = None
    link: Link | None = None
    mesh: Mesh | None = eqx.field(static=True, default=None)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    @property
    def dtype(self) -> jnp.dtype:
        return self.values.dtype

    @property
    def mask(self) -> Bool[Array, "batch time"]:
        """False in the padding."""
        return jnp.arange(self.shape[1]) < self.lengths[:, None]

    def vmap(self, function: Callable[..., _Result]) -> Callable[..., _Result]:
        """`jax.vmap` over the rows, in which each device takes its own. XLA cannot divide a call of a kernel."""
        if self.mesh is None or self.shape[0] % self.mesh.size:
            return jax.vmap(function)
        rows = PartitionSpec(self.mesh.axis_names)
        return jax.shard_map(
            jax.vmap(function), mesh=self.mesh, in_specs=rows, out_specs=rows, check_vma=False
        )

    def unweighted(self) -> "Batch":
        """The same batch, in which every frame but the padding counts once."""
        return dataclasses.replace(self, weights=self.mask.astype(self.dtype))

    def total(self, terms: Float[Array, "batch *time"]) -> Float[Array, ""]:
        """The weighted sum of one term a frame, or of one a sequence, which has its first frame's weight."""
        weights = self.weights if terms.ndim == 2 else self.weights[:, 0]
        return jnp.sum(weights * jnp.where(weights > 0, terms, 0), dtype=float)
