"""The file from which interrupted work carries on.

The work is a series of runs, made in the same order every time: the restarts or chains of a fit, the folds of a
cross-validation, the rounds of a search. The file holds the arrays of run n under `run{n}/`. Local statistics grow
with the data, so each process keeps those of the unfinished run in a file of its own, beside the checkpoint.
"""

import contextlib
import dataclasses
import functools
import glob
import importlib.metadata
import json
import os
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import PyTree

from conjugax.data.dataset import digest_of
from conjugax.errors import FileError, FitError
from conjugax.runtime import hosts
from conjugax.runtime.atomic import locked, remove_unfinished, replacing
from conjugax.runtime.messages import called, note

_LAYOUT = 2
_CURE = "Name another file, or delete this one to start again."
_LEAST_SECONDS = 1.0  # between writes
_WORK_PER_WRITE = 30  # so that writing takes about 3% of the time at most
_key = functools.partial(jax.tree_util.keystr, simple=True, separator="/")


@dataclasses.dataclass(frozen=True)
class Kept(os.PathLike[str]):
    """The path of a checkpoint that outlives its fit, for a caller with more to do, who then calls `discard`."""

    path: Path
    overwrite: bool = False  # whether to start again, with a warning, if it is that of another fit
    announce: bool = False  # whether to warn that the fit resumes, if it does

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def beside(self, suffix: str) -> Self:
        """That of a second checkpoint, whose name ends in `suffix`."""
        return dataclasses.replace(self, path=self.path.with_name(self.path.name + suffix))


def discard(path: str | os.PathLike[str]) -> None:
    """Removes a checkpoint, with its local statistics. Only the first process of a job needs to."""
    path = Path(path)
    whole = f"{glob.escape(path.name)}.{'[0-9a-f]' * 8}.[0-9]*.local"
    half_written = f".{glob.escape(path.name[:50])}*.local"
    for pattern in (whole, half_written):
        for file in path.parent.glob(pattern):
            file.unlink(missing_ok=True)
    if _is_checkpoint(path):
        path.unlink(missing_ok=True)
    remove_unfinished(path)


def _is_checkpoint(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return "checkpoint" in (file.metadata() or {})
    except (OSError, safetensors.SafetensorError):
        return False


class Checkpoint:
    """Named pytrees for each run, which `write` puts on disk all at once. Get one from `opened`.

    With no path it is not `enabled`: it holds nothing, and is never due.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None, distributed: bool = False) -> None:
        self.enabled = path is not None
        self._kept = path if isinstance(path, Kept) else None
        self._path = Path(path or "")
        self._distributed = distributed
        self._writes = not distributed or hosts.is_first()
        self._identity: dict[str, str] = {}
        self._arrays: dict[str, np.ndarray] = {}
        self._run = -1
        self._tag = ""  # in the names of the files of local statistics, if there are any
        self._due_at = 0.0

    @classmethod
    @contextlib.contextmanager
    def opened(
        cls, path: str | os.PathLike[str] | None, distributed: bool, **identity: Any
    ) -> Iterator[Self]:
        """Locks and reads the file. If the block succeeds, the file is removed, unless its path is `Kept`.

        Args:
            path: the file, or None to keep no progress.
            distributed: whether every process of the job takes part, in every call. The first holds the file.
            identity: all that the runs depend on, by the names that a refusal gives them.
        """
        checkpoint = cls(path, distributed)
        if path is None:
            yield checkpoint
            return
        identity = {"version": (_LAYOUT, importlib.metadata.version("conjugax")), **identity}
        checkpoint._identity = {name: digest_of(part) for name, part in identity.items()}
        with locked(path) if checkpoint._writes else contextlib.nullcontext():
            checkpoint._read()
            if checkpoint._writes and checkpoint.resumes and isinstance(path, Kept) and path.announce:
                note(f"resuming from {checkpoint._path}.")
            try:
                yield checkpoint
            except FitError:  # resuming would only repeat it
                if checkpoint._writes:
                    discard(path)
                raise
            if checkpoint._writes and not isinstance(path, Kept):
                discard(path)

    @property
    def resumes(self) -> bool:
        """Whether it holds anything."""
        return bool(self._arrays)

    def next_run(self) -> None:
        """Makes the names that follow those of the next run."""
        self._run += 1

    def store(self, name: str, tree: PyTree) -> None:
        """Replaces what has this name, or a name under it, with the arrays of a pytree."""
        if self.enabled:
            prefix = f"run{self._run}/{name}/"
            self._arrays = {key: array for key, array in self._arrays.items() if not key.startswith(prefix)}
            for path, leaf in jax.tree.leaves_with_path(tree):
                self._arrays[prefix + _key(path)] = np.array(leaf, order="C")

    def restore(self, name: str, like: PyTree = None) -> PyTree:
        """What was stored, with the structure of `like`. Without that, a dict of whatever arrays there are."""
        prefix = f"run{self._run}/{name}/"
        if like is None:
            return {key[len(prefix) :]: each for key, each in self._arrays.items() if key.startswith(prefix)}
        with self._reading():
            return jax.tree.map_with_path(lambda path, _: self._arrays[prefix + _key(path)], like)

    def check_batching(self, batching: Any) -> None:
        """Refuses to carry on a run whose state follows the batches, if they now fall otherwise."""
        if not self.enabled:
            return
        digest = digest_of(hosts.gather(batching) if self._distributed else [batching])
        if (stored := self.restore("position/batching")) and digest not in stored:
            self._refuse("memory budget, devices or processes")
            self.store("position", [])
        self.store("position/batching", {digest: 0})

    def statistics(self, like: PyTree, count: int) -> Iterator[PyTree]:
        """The local statistics that were last written, if any, for each of `count` batches."""
        if self._tag:
            with self._reading(), self._statistics_file(self._tag).open("rb") as file:
                for _ in range(count):
                    yield jax.tree.map(lambda _: np.load(file), like)

    def due(self) -> bool:
        """Whether enough work has been done since the last write to be worth another."""
        return self.enabled and self._agreed(time.monotonic() >= self._due_at)

    def mark_due(self) -> None:
        self._due_at = 0.0

    def write(self, statistics: Sequence[PyTree] | None = None) -> None:
        """The statistics are written first and under a new name, so that the file always names a whole set."""
        if not self.enabled:
            return
        began = time.monotonic()
        tag = ""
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
        self._tag = tag
        now = time.monotonic()
        self._due_at = now + max(_LEAST_SECONDS, _WORK_PER_WRITE * (now - began))

    def _read(self) -> None:
        if self._writes and self._path.exists():
            with self._reading(), safetensors.safe_open(self._path, "numpy") as file:
                metadata = file.metadata() or {}
                identity = json.loads(metadata["checkpoint"])
                changed = [name for name, digest in self._identity.items() if identity.get(name) != digest]
                if not changed:
                    self._arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (no dict)
                    self._tag = metadata["statistics"]
            if changed:
                self._refuse("version of conjugax" if changed[0] == "version" else changed[0])
                discard(self._path)
        self._arrays, self._tag = self._agreed((self._arrays, self._tag))

    def _refuse(self, difference: str) -> None:
        """Raises an error or, if the file may be overwritten, warns."""
        problem = f"it is the checkpoint of a fit whose {difference} differed."
        if not (self._kept and self._kept.overwrite):
            cure = f"Delete it, or add {called('overwrite')}, to start again." if self._kept else _CURE
            raise FileError(f"{self._path}: {problem} {cure}")
        note(f"{self._path.name}: {problem} Starting again.")

    def _agreed(self, value: Any) -> Any:
        return hosts.from_first(value) if self._distributed else value

    def _wait(self) -> None:
        if self._distributed:
            hosts.barrier()

    def _statistics_file(self, tag: str) -> Path:
        process = hosts.index() if self._distributed else 0
        return self._path.with_name(f"{self._path.name}.{tag}.{process}.local")

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
            raise FileError(f"{self._path}: this is not a checkpoint, or it is damaged. {_CURE}") from error
