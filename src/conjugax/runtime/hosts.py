"""The processes of a job, and what they exchange. With one process, all of it is trivial.

`total`, `gather`, `from_first` and `barrier` are collective: every process must make the same calls in one order.
"""

import contextlib
import functools
import io
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from conjugax.errors import JobError, ModelError

Item = TypeVar("Item")

_SILENT_SECONDS = 60  # after which a process counts as lost


def find_job(
    coordinator: str | None, num_processes: int | None, process_id: int | None
) -> dict[str, Any] | None:
    """JAX's settings for the job that the arguments describe or, without them, for that of `srun`.

    The way to find the job is always named, or JAX would ask cloud services.

    Returns:
        None, if this process is alone or has joined its job already.
    """
    if num_processes == 1 or jax.distributed.is_initialized():
        return None
    if (coordinator, num_processes, process_id) != (None, None, None):
        return _named_job(coordinator, num_processes, process_id)
    return _slurm_job()


def join(job: dict[str, Any]) -> None:
    """Waits for the other processes of what `find_job` found. It must come before any computation."""
    jax.distributed.initialize(**job, heartbeat_timeout_seconds=_SILENT_SECONDS)
    barrier()  # the first exchange opens the connections, and waits only briefly for a late process


def _slurm_job() -> dict[str, Any] | None:
    # SLURM_NTASKS counts the tasks that were reserved, and this those that `srun` has started.
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    # `srun --pty bash` starts a shell for each task, but a command typed there runs in the first alone.
    typed_in_shell = "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_TASK_PID") != str(os.getpid())
    if tasks == 1 or typed_in_shell:
        return None
    job: dict[str, Any] = {"cluster_detection_method": "slurm", "num_processes": tasks}
    # JAX gives each task one GPU of its node. An empty list lifts that, for a task that shares its GPUs with no other.
    owns_its_gpus = (
        tasks == int(os.environ.get("SLURM_STEP_NUM_NODES", 0)) or "SLURM_GPUS_PER_TASK" in os.environ
    )
    if owns_its_gpus and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        job["local_device_ids"] = []
    return job


def _named_job(coordinator: str | None, num_processes: int | None, process_id: int | None) -> dict[str, Any]:
    if coordinator is None or num_processes is None or process_id is None:
        raise ModelError("Give --coordinator, --num-processes and --process-id together, or none of them.")
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ModelError(f"--coordinator takes HOST:PORT, such as node1:7000, and not {coordinator!r}.")
    if not 0 <= process_id < num_processes:
        raise ModelError(f"--process-id must be from 0 to {num_processes - 1}, not {process_id}.")
    return {
        "coordinator_address": coordinator,
        "num_processes": num_processes,
        "process_id": process_id,
        "cluster_detection_method": "deactivate",
        # A job on one machine should not listen to the network.
        "coordinator_bind_address": coordinator if host in ("127.0.0.1", "localhost") else None,
    }


def count() -> int:
    return jax.process_count()


def index() -> int:
    return jax.process_index()


def is_first() -> bool:
    """Whether this is the process that writes what all of them know."""
    return index() == 0


def share(items: Sequence[Item], sizes: Sequence[float] | None = None) -> Sequence[Item]:
    """This process's items. The shares are consecutive, so joining them in order gives the items back.

    Args:
        sizes: to balance the shares by, in place of their numbers. No share is empty while there are enough items.
    """
    ends = np.cumsum(np.ones(len(items)) if sizes is None else sizes)
    middles, edges = ends - np.diff(ends, prepend=0) / 2, [0]
    for process in range(1, count()):
        even = int(np.sum(middles * count() < process * ends[-1:].sum()))
        edges.append(max(0, min(max(even, edges[-1] + 1), len(items) - count() + process)))
    return items[edges[index()] : [*edges, len(items)][index() + 1]]


def total(tree: PyTree) -> PyTree:
    """The sum of a pytree over the processes, taken in float64 on their devices. All get the same bits.

    JAX arrays keep their types; NumPy arrays and numbers come back as NumPy.
    """
    leaves, structure = jax.tree.flatten(tree)
    if count() == 1 or not leaves:
        return tree
    with jax.enable_x64(True):
        sums = _unpacked(_summed(_packed(leaves)), leaves)
    own = (
        part if isinstance(leaf, jax.Array) else np.asarray(part, np.result_type(leaf))[()]
        for part, leaf in zip(sums, leaves, strict=True)
    )
    return jax.tree.unflatten(structure, own)


def gather(value: Any) -> list[Any]:
    """Each process's value, in their order: JSON, whose leaves may also be arrays. Tuples arrive as lists."""
    if count() == 1:
        return [value]
    own = _encoded(value)
    edges = np.cumsum([0, *total(len(own) * (np.arange(count()) == index()))])
    # Few sizes, so that few programs are compiled. Each byte comes from one process, so the sum carries nothing.
    joined = np.zeros(max(2**12, 2 ** int(edges[-1]).bit_length()), np.uint8)
    joined[edges[index()] : edges[index() + 1]] = np.frombuffer(own, np.uint8)
    joined = np.asarray(_summed(jnp.asarray(joined.view(np.int32)))).view(np.uint8)
    return [_decoded(part.tobytes()) for part in np.split(joined, edges[1:])[:-1]]


def from_first(value: Any) -> Any:
    """The first process's value, of the kind that `gather` takes."""
    return gather(value if is_first() else None)[0]


def barrier() -> None:
    """Returns once every process has called it."""
    total(0)


@contextlib.contextmanager
def exchanging() -> Iterator[None]:
    """A block that waits for other processes, in which the loss of one is a `JobError`."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if count() == 1 or not any(word in str(error).lower() for word in ("gloo", "nccl", "unavailable")):
            raise
        raise JobError(
            f"Process {index()} of {count()} lost contact with another, which has failed or was killed; see that "
            "one's messages. Start the whole job again, and it carries on from its checkpoint."
        ) from error


def _summed(vector: Array) -> Array:
    """One all-reduce, between the first devices of the processes."""
    rows = NamedSharding(_leaders(), PartitionSpec("hosts"))
    own = jax.device_put(vector[None], jax.local_devices()[0])
    stacked = jax.make_array_from_single_device_arrays((count(), len(vector)), rows, [own])
    with exchanging():
        summed = _sum_rows(stacked).block_until_ready().addressable_data(0)
    return jax.device_put(summed, vector.sharding) if len(vector.devices()) > 1 else summed


@functools.cache
def _leaders() -> Mesh:
    return Mesh([jax.local_devices(process)[0] for process in range(count())], ("hosts",))


@jax.jit
def _sum_rows(stacked: Array) -> Array:
    everywhere = NamedSharding(_leaders(), PartitionSpec())
    return jax.lax.with_sharding_constraint(stacked.sum(0, dtype=stacked.dtype), everywhere)


@jax.jit
def _packed(leaves: list[Array]) -> Array:
    return jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in leaves])


@jax.jit
def _unpacked(vector: Array, like: list[Array]) -> list[Array]:
    parts = jnp.split(vector, np.cumsum([leaf.size for leaf in like])[:-1])
    return [part.reshape(leaf.shape).astype(leaf.dtype) for part, leaf in zip(parts, like, strict=True)]


def _encoded(value: Any) -> bytes:
    """A line of JSON, then its arrays in NumPy's format."""
    arrays = io.BytesIO()

    def set_aside(array: Any) -> dict[str, None]:
        np.save(arrays, np.asarray(array), allow_pickle=False)
        return {"__array__": None}

    return json.dumps(value, default=set_aside).encode() + b"\n" + arrays.getvalue()


def _decoded(encoded: bytes) -> Any:
    stream = io.BytesIO(encoded)
    return json.loads(
        stream.readline(), object_hook=lambda found: np.load(stream) if "__array__" in found else found
    )
