"""The claim of `conjugax fit` on its model file, and on the checkpoint beside it."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

import safetensors

from conjugax.cli.outputs import check_outputs, writing
from conjugax.errors import FileError
from conjugax.inference.checkpoint import Kept, discard
from conjugax.io.files import DATA_SUFFIXES
from conjugax.runtime import hosts
from conjugax.runtime.atomic import locked, remove_unfinished

FOLDS = ".folds"  # ends the name of the checkpoint of a comparison of sizes


@contextlib.contextmanager
def claimed(output: Path, plot: Path | None, checkpoint: Path | None, overwrite: bool) -> Iterator[Kept]:
    """A block in which no other command writes the model. The checkpoint is kept until the block has succeeded."""
    if output.name.lower().endswith(DATA_SUFFIXES) or output == plot:
        raise FileError(f"{output}: that is no name for a model file. End it in .cjx.")
    kept = Kept(checkpoint or Path(f"{output}.checkpoint"), overwrite, announce=True)
    if not hosts.is_first():
        yield kept
        return
    check_outputs([output, plot, kept.path, kept.beside(FOLDS).path], [])
    with locked(output), writing([plot], []):
        if output.exists() and output.stat().st_size and not _is_from_fit(output):
            raise FileError(f"{output}: it exists, and is not a model from a fit. Write to another file.")
        if output.exists() and not overwrite:
            raise FileError(f"{output}: it exists already. Write to another file, or add --overwrite.")
        remove_unfinished(output)
        yield kept
        discard(kept.beside(FOLDS))
        discard(kept)


def _is_from_fit(path: Path) -> bool:
    """Whether it is a model file, and not that of a run, whose syllables must stay with it."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
        return metadata["format"] == "conjugax" and "preparation" not in json.loads(metadata["sections"])
    except (OSError, ValueError, KeyError, safetensors.SafetensorError):
        return False
