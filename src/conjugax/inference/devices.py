"""Dividing the rows of a batch among devices, and adding up what batches give over devices and processes."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.errors import ModelError
from conjugax.runtime import hosts, keys
from conjugax.runtime.compiling import jit

Batches = Dataset | Sequence[Batch]
_ROWS = PartitionSpec("rows")
_WHOLE = PartitionSpec()


def mesh_of(devices: Sequence[Any]) -> Mesh | None:
    return Mesh(devices, ("rows",)) if len(devices) > 1 else None


def over_rows(
    function: Callable[[Batch, PyTree, PRNGKeyArray | None], tuple[PyTree, PyTree]],
    batch: Batch,
    rows: PyTree,
    key: PRNGKeyArray | None,
) -> tuple[PyTree, PyTree]:
    """`function(batch, rows, key)`, which gives arrays that lead with the batch's rows and then sums over them.

    Each device of the batch's mesh runs it on its own rows, with its own key.
    """
    if batch.mesh is None:
        return function(batch, rows, key)

    def on_one(batch: Batch, rows: PyTree, key: PRNGKeyArray | None) -> tuple[PyTree, PyTree]:
        key = None if key is None else jax.random.fold_in(key, jax.lax.axis_index("rows"))
        rows, sums = function(dataclasses.replace(batch, mesh=None), rows, key)
        return rows, jax.lax.psum(sums, "rows")

    mapped = jax.shard_map(
        on_one, mesh=batch.mesh, in_specs=(_ROWS, _ROWS, _WHOLE), out_specs=(_ROWS, _WHOLE), check_vma=False
    )
    return mapped(batch, rows, key)


def divided(batch: Batch, mesh: Mesh | None) -> Batch:
    """Inside a compiled function, has XLA divide the work on the batch by its rows, and sum the gradients."""
    if mesh is None:
        return batch
    return dataclasses.replace(jax.lax.with_sharding_constraint(batch, NamedSharding(mesh, _ROWS)), mesh=mesh)


def undivided(tree: PyTree, mesh: Mesh | None) -> PyTree:
    """Inside a compiled function, keeps a whole copy on every device."""
    return tree if mesh is None else jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, _WHOLE))


def replicated(tree: PyTree, mesh: Mesh | None) -> PyTree:
    """Arrays that are the same in every process, as copies on every device of the mesh."""
    if mesh is None:
        return tree
    everywhere = NamedSharding(mesh, _WHOLE)

    def copies(array: Any) -> jax.Array:
        parts = [jax.device_put(array, device, may_alias=False) for device in mesh.local_devices]
        return jax.make_array_from_single_device_arrays(parts[0].shape, everywhere, parts)

    return jax.tree.map(copies, tree)


def summed(parts: Iterable[PyTree], batches: Batches) -> PyTree:
    """The sum of one part for each batch, over every process that has some. It stays on the devices."""
    total = None
    for part in parts:
        # Waiting for the part before this one keeps the loading of batches from running far ahead.
        total = part if total is None else _add(jax.block_until_ready(total), part)
    return batches.total(total) if isinstance(batches, Dataset) else total


def is_shared(batches: Batches) -> bool:
    """Whether other processes have more of them."""
    return isinstance(batches, Dataset) and batches.own is not None


def agreed(value: Any, batches: Batches) -> Any:
    """What the first of the processes that share the batches has found."""
    return batches.agreed(value) if isinstance(batches, Dataset) else value


def check_same_settings(settings: Any, batches: Batches) -> None:
    if is_shared(batches) and len(set(hosts.gather(repr(settings)))) > 1:
        raise ModelError("The processes were given different models or settings. Give them all the same.")


def own_key(key: PRNGKeyArray | None, batches: Batches) -> PRNGKeyArray | None:
    """For draws that belong to this process's frames."""
    return keys.fold_in(key, hosts.index()) if key is not None and is_shared(batches) else key


@jit
def _add(first: PyTree, second: PyTree) -> PyTree:
    return jax.tree.map(jnp.add, first, second)
