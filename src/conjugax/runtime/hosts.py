"""The processes of a job, and what they exchange. With one process, all of it is trivial.

Whatever exchanges values or waits for the others is collective: every process must make the same calls in one order.
"""

import contextlib
import dataclasses
import functools
import importlib
import io
import itertools
import json
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from conjugax import errors
from conjugax.errors import ConjugaxError, ConjugaxWarning, JobError, ModelError
from conjugax.runtime.messages import called, note
from conjugax.runtime.progress import Progress, no_progress
from conjugax.runtime.storage import SpillStore

Item = TypeVar("Item")
Result = TypeVar("Result")

_SILENT_SECONDS = 60  # after which a process counts as lost
_FEWEST_BYTES = 2**12  # of an exchange of values
_STORES = itertools.count()  # Arrays outlive their store, so a later one must not write over its file.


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
        raise ModelError(
            f"Give {called('coordinator')}, {called('num_processes')} and {called('process_id')} together, "
            "or none of them."
        )
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ModelError(
            f"{called('coordinator')} takes HOST:PORT, such as node1:7000, and not {coordinator!r}."
        )
    if not 0 <= process_id < num_processes:
        raise ModelError(f"{called('process_id')} must be from 0 to {num_processes - 1}, not {process_id}.")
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
    middles = ends - np.diff(ends, prepend=0) / 2
    edges = [0]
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
    """Each process's value, in their order.

    A value is made of numbers, strings, paths and arrays, in lists, tuples, dicts and this package's data classes
    and named tuples. A lazy array of a `shared_store` travels as its place in the file.
    """
    if count() == 1:
        return [value]
    own = _encoded(value)
    edges = np.cumsum([0, *total(np.where(np.arange(count()) == index(), len(own), 0))])
    # Few sizes, so that few programs are compiled.
    joined = np.zeros(max(_FEWEST_BYTES, 2 ** int(edges[-1]).bit_length()), np.uint8)
    joined[edges[index()] : edges[index() + 1]] = np.frombuffer(own, np.uint8)
    return [_decoded(part.tobytes()) for part in np.split(_joined(joined), edges[1:])[:-1]]


def from_first(value: Any) -> Any:
    """The first process's value, of the kind that `gather` takes."""
    if count() == 1:
        return value
    # An iteration agrees on several small values, so each of those takes one exchange, where `gather` takes two.
    message = np.zeros(_FEWEST_BYTES, np.uint8)
    if is_first() and len(own := _encoded(value)) <= len(message):
        message[: len(own)] = np.frombuffer(own, np.uint8)
    message = _joined(message)
    return _decoded(message.tobytes()) if message.any() else gather(value if is_first() else None)[0]


def barrier() -> None:
    """Returns once every process has called it."""
    total(0)


def map_own(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    progress: Progress = no_progress,
    stage: str = "",
) -> list[Result]:
    """`function` of this process's `share` of the items, computed `together` with the others."""
    own = share(items)
    results: list[Result] = []
    with together():
        for item in own:
            progress(stage, len(results), len(own))
            results.append(function(item))
    progress(stage, 1, 1)
    return results


def map_all(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    progress: Progress = no_progress,
    stage: str = "",
) -> list[Result]:
    """`function` of every item, in every process. Each is computed by one, and sent to the rest by `gather`."""
    return list(itertools.chain(*gather(map_own(function, items, progress, stage))))


@contextlib.contextmanager
def together() -> Iterator[None]:
    """A block that each process runs alone. When all are done, each gives the notes of all, and any error."""
    if count() == 1:
        yield
        return
    failure = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConjugaxWarning)
        try:
            yield
        except ConjugaxError as error:
            failure = _public_type(type(error)), str(error)
    ours = [each for each in caught if issubclass(each.category, ConjugaxWarning)]
    notes = [(_public_type(each.category), str(each.message)) for each in ours]
    all_notes, failures = zip(*gather((notes, failure)), strict=True)
    for name, text in dict.fromkeys(itertools.chain(*all_notes)):
        note(text, getattr(errors, name))
    for name, text in filter(None, failures):
        raise getattr(errors, name)(text)


def _public_type(kind: type) -> str:
    """The name of its nearest class in `conjugax.errors`."""
    return next(each.__name__ for each in kind.__mro__ if each.__module__ == errors.__name__)


def shared_store(room: float, folder: Path | None) -> SpillStore:
    """A store whose arrays every process can read. In a job they all go to disk, in a folder that all can reach."""
    if count() == 1:
        return SpillStore(room, folder)
    if folder is None:
        raise ModelError("With several processes, give `scratch`: a folder that all of them can reach.")
    return SpillStore(0, folder, f"arrays-{next(_STORES)}-{index()}")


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


def _joined(own: np.ndarray) -> np.ndarray:
    """The bytes of all processes. Each is zero in all but one of them, so their sum carries nothing."""
    return np.asarray(_summed(jnp.asarray(own.view(np.int32)))).view(np.uint8)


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
    """A line of JSON, in which all but plain values and lists are tagged by type, then the arrays in NumPy's format."""
    arrays = io.BytesIO()

    def tagged(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            np.save(arrays, np.asarray(value), allow_pickle=False)
            return {"scalar" if isinstance(value, np.generic) else "array": None}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list):
            return list(map(tagged, value))
        if isinstance(value, Path | np.dtype):
            return {"path" if isinstance(value, Path) else "dtype": str(value)}
        if isinstance(value, dict):
            pairs = [[tagged(key), tagged(item)] for key, item in value.items()]
            return {"counter" if isinstance(value, Counter) else "dict": pairs}
        if names := _field_names(type(value)):
            fields = [[name, tagged(getattr(value, name))] for name in names]
            return {"record": [type(value).__module__, type(value).__name__, fields]}
        if isinstance(value, tuple):
            return {"tuple": list(map(tagged, value))}
        raise TypeError(f"A {type(value).__name__} cannot be sent to other processes.")

    return json.dumps(tagged(value)).encode() + b"\n" + arrays.getvalue()


def _decoded(encoded: bytes) -> Any:
    stream = io.BytesIO(encoded)
    builders: dict[str, Callable[[Any], Any]] = {
        "array": lambda _: np.load(stream),
        "scalar": lambda _: np.load(stream)[()],
        "path": Path,
        "dtype": np.dtype,
        "tuple": tuple,
        "dict": dict,
        "counter": lambda pairs: Counter(dict(pairs)),
        "record": lambda parts: _record(*parts),
    }

    def built(tagged: dict[str, Any]) -> Any:
        [(tag, content)] = tagged.items()
        return builders[tag](content)

    return json.loads(stream.readline(), object_hook=built)


def _field_names(kind: Any) -> Sequence[str]:
    """Those of a data class or named tuple of this package. No other class is ever built from a message."""
    if not getattr(kind, "__module__", "").startswith("conjugax."):
        return ()
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return getattr(kind, "_fields", ())


def _record(module: str, name: str, fields: list[tuple[str, Any]]) -> Any:
    kind: Any = getattr(importlib.import_module(module), name) if module.startswith("conjugax.") else None
    if not _field_names(kind):
        raise JobError(
            f"Another process sent a {module}.{name}. Run the same version of conjugax on every host."
        )
    return kind(**dict(fields))
