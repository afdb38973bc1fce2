"""The state of an unfinished fit, in a file, from which the same call carries on."""

import contextlib
import dataclasses
import glob
import json
import os
import time
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import PyTree

from conjugax.data.dataset import digest_of
from conjugax.errors import ConjugaxWarning, FileError, FitError
from conjugax.runtime import hosts
from conjugax.runtime.atomic import locked, remove_unfinished, replacing
from conjugax.runtime.messages import called

_VERSION = 1
_CURE = "Name another file, or delete this one to start again."
_LEAST_SECONDS = 1.0  # between writes
_WORK_PER_WRITE = 30  # so that writing takes about 3% of the time at most


@dataclasses.dataclass(frozen=True)
class Kept(os.PathLike[str]):
    """A checkpoint that outlives its fit, for a caller with more to do, who then calls `discard`.

    Args:
        overwrite: whether to start again, with a warning, if it is that of another fit.
        announce: whether to warn that the fit resumes, if it does.
    """

    path: Path
    overwrite: bool = False
    announce: bool = False

    def __fspath__(self) -> str:
        return os.fspath(self.path)


def discard(path: str | os.PathLike[str]) -> None:
    """Removes a checkpoint, with the files beside it. Only the first process of a job needs to."""
    path = Path(path)
    name, hidden = glob.escape(path.name), glob.escape(f".{path.name[:50]}")
    for pattern in (f"{name}.*.local", f"{name}.fold[0-9]*", f"{hidden}*.local", f"{hidden}*.fold[0-9]*"):
        for file in path.parent.glob(pattern):
            file.unlink(missing_ok=True)
    path.unlink(missing_ok=True)
    remove_unfinished(path)


class Checkpoint:
    """Named lists of pytrees, which `write` puts on disk all at once.

    The first process holds the file. Local statistics, which grow with the data, go beside it in one file for each
    process. Those are written first and under a new name, so the file always names a whole set of them.

    Args:
        identity: a digest of each thing that a fit must share with the one that wrote the file.
        distributed: whether every process of the job takes part, in every call.
    """

    def __init__(self, path: Path, identity: Mapping[str, str], distributed: bool) -> None:
        self._path, self._distributed = path, distributed
        self._identity = {"version": str(_VERSION), **identity}
        self._writes = not distributed or hosts.is_first()
        self._arrays: dict[str, np.ndarray] = {}
        self._tag, self._next = "", 0.0

    @classmethod
    @contextlib.contextmanager
    def opened(cls, path: str | os.PathLike[str], distributed: bool, **parts: Any) -> Iterator["Checkpoint"]:
        """Locks and reads the file. If the block succeeds, it is removed, unless it is `Kept`."""
        checkpoint = cls(Path(path), {name: digest_of(part) for name, part in parts.items()}, distributed)
        with locked(path) if checkpoint._writes else contextlib.nullcontext():
            checkpoint._read(path.overwrite if isinstance(path, Kept) else None)
            if checkpoint._writes and checkpoint._arrays and isinstance(path, Kept) and path.announce:
                warnings.warn(f"resuming from {checkpoint._path}.", ConjugaxWarning, stacklevel=2)
            try:
                yield checkpoint
            except FitError:  # resuming would only repeat it
                if checkpoint._writes:
                    discard(path)
                raise
            if checkpoint._writes and not isinstance(path, Kept):
                discard(path)

    def keep(self, name: str, trees: Sequence[PyTree]) -> None:
        """In place of what had this name, or a name under it."""
        self._arrays = {key: array for key, array in self._arrays.items() if not key.startswith(f"{name}/")}
        for number, tree in enumerate(trees):
            self._arrays[f"{name}/{number}"] = np.zeros(0)
            for index, leaf in enumerate(jax.tree.leaves(tree)):
                self._arrays[f"{name}/{number}/{index}"] = np.array(leaf, order="C")

    def recall(self, name: str, like: PyTree) -> list[PyTree]:
        """What was kept, if anything, each with the structure of `like`."""
        (leaves, structure), trees = jax.tree.flatten(like), list[PyTree]()
        while (key := f"{name}/{len(trees)}") in self._arrays:
            if f"{key}/{len(leaves)}" in self._arrays:
                raise self._damaged()
            with self._reading():
                trees.append(
                    jax.tree.unflatten(structure, [self._arrays[f"{key}/{i}"] for i in range(len(leaves))])
                )
        return trees

    @property
    def has_statistics(self) -> bool:
        return bool(self._tag)

    def statistics(self, like: PyTree, count: int) -> Iterator[PyTree]:
        """Those that were last written, for each of `count` batches."""
        with self._reading(), self._statistics_file(self._tag).open("rb") as file:
            for _ in range(count):
                yield jax.tree.map(lambda _: np.load(file), like)

    def due(self) -> bool:
        """Whether enough work has been done since the last write to be worth another."""
        return self._agreed(time.monotonic() >= self._next)

    def write(self, statistics: Sequence[PyTree] | None = None) -> None:
        began, tag = time.monotonic(), ""
        if statistics is not None:
            tag = self._agreed(uuid.uuid4().hex[:8])
            with replacing(self._statistics_file(tag)) as temporary, temporary.open("wb") as file:
                for leaf in (leaf for tree in statistics for leaf in jax.tree.leaves(tree)):
                    np.save(file, np.asarray(leaf))
            self._wait()
        if self._writes:
            metadata = {"checkpoint": json.dumps(self._identity), "statistics": tag}
            with replacing(self._path) as temporary:
                temporary.write_bytes(safetensors.numpy.save(self._arrays, metadata))
        if self._tag:
            self._wait()
            self._statistics_file(self._tag).unlink(missing_ok=True)
        self._tag, now = tag, time.monotonic()
        self._next = now + max(_LEAST_SECONDS, _WORK_PER_WRITE * (now - began))

    def hasten(self) -> None:
        """Makes the next write due at once."""
        self._next = 0.0

    def _read(self, overwrite: bool | None) -> None:
        if self._writes and self._path.exists():
            with self._reading(), safetensors.safe_open(self._path, "numpy") as file:
                metadata = file.metadata() or {}
                identity = json.loads(metadata["checkpoint"])
                changed = [name for name, digest in self._identity.items() if identity.get(name) != digest]
                if not changed:
                    self._arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (no dict)
                    self._tag = metadata["statistics"]
            if changed:
                other = f"{self._path}: it is the checkpoint of a fit whose {changed[0]} differed."
                if not overwrite:
                    cure = f"Delete it, or add {called('overwrite')}, to start again."
                    raise FileError(f"{other} {_CURE if overwrite is None else cure}")
                warnings.warn(f"{other} Starting again.", ConjugaxWarning, stacklevel=2)
                discard(self._path)
        self._arrays, self._tag = self._agreed((self._arrays, self._tag))

    def _agreed(self, value: Any) -> Any:
        return hosts.from_first(value) if self._distributed else value

    def _wait(self) -> None:
        if self._distributed:
            hosts.barrier()

    def _statistics_file(self, tag: str) -> Path:
        return self._path.with_name(f"{self._path.name}.{tag}.{hosts.index() * self._distributed}.local")

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
            raise self._damaged() from error

    def _damaged(self) -> FileError:
        return FileError(f"{self._path}: this is not a checkpoint, or it is damaged. {_CURE}")
