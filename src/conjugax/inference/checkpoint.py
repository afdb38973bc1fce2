"""The state of an unfinished fit, in a file, from which the same call carries on."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import PyTree

from conjugax.atomic import replacing
from conjugax.data.dataset import Dataset
from conjugax.errors import FileError


class Checkpoint(NamedTuple):
    """A file, and a digest of each thing that a fit must share with the one that wrote it."""

    path: Path
    identity: dict[str, str]

    @classmethod
    def of(cls, path: str | os.PathLike[str], **parts: Any) -> "Checkpoint":
        return cls(Path(path), {name: _digest(part) for name, part in parts.items()})

    def write(self, state: PyTree) -> None:
        arrays = {
            str(index): np.asarray(leaf, order="C") for index, leaf in enumerate(jax.tree.leaves(state))
        }
        with replacing(self.path) as temporary:
            temporary.write_bytes(safetensors.numpy.save(arrays, {"checkpoint": json.dumps(self.identity)}))

    def read(self, like: PyTree) -> PyTree | None:
        """The state that was last written, or None if there is no file yet."""
        if not self.path.exists():
            return None
        cure = "Name another file, or delete this one to start again."
        try:
            with safetensors.safe_open(self.path, "numpy") as file:
                identity = json.loads((file.metadata() or {})["checkpoint"])
                if changed := [name for name, digest in self.identity.items() if identity[name] != digest]:
                    raise FileError(
                        f"{self.path}: it is the checkpoint of a fit whose {changed[0]} differed. {cure}"
                    )
                leaves = [file.get_tensor(str(index)) for index in range(len(file.keys()))]
            return jax.tree.unflatten(jax.tree.structure(like), leaves)
        except (OSError, safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
            raise FileError(f"{self.path}: this is not a checkpoint, or it is damaged. {cure}") from error


def _digest(part: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(part):
        if isinstance(leaf, Dataset):
            for sequences in (leaf.sequences, *leaf.covariates.values()):
                digest.update(repr(sequences.lengths).encode())
                for *_, frames in sequences.pieces():
                    digest.update(frames.tobytes())
        else:
            digest.update(np.asarray(leaf).tobytes() if hasattr(leaf, "shape") else repr(leaf).encode())
    return digest.hexdigest()
