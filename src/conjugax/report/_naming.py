"""Naming and merging the syllables of a run on disk, with everything that was made from them."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from conjugax.behavior import Segmentation
from conjugax.behavior._progress import Progress, no_progress
from conjugax.errors import FileError
from conjugax.io._labels.names import read_names
from conjugax.report._compare import COMPARISON, redo_comparison
from conjugax.report._export import EXPORT, redo_export
from conjugax.report._movies._making import redo_movies
from conjugax.report._provenance import findings
from conjugax.report._run import (
    LABEL_ENTRIES,
    MODEL,
    RUN_ENTRIES,
    derived_folders,
    new_run,
    read_record,
    read_run,
)


def name_syllables(
    run: str | os.PathLike[str],
    names: Mapping[int, str] | str | os.PathLike[str],
    *,
    progress: Progress = no_progress,
) -> Segmentation:
    """Names a run's syllables, and merges those that share a name. See `Segmentation.named`.

    The run's tables, model and report, and any comparison, export and movies in it, change together or not at all.

    Args:
        run: The folder that `segment` or `apply` wrote.
        names: By syllable, or a table with the columns `syllable` and `name`.
    """
    folder = Path(run)
    result = read_run(folder).named(names if isinstance(names, Mapping) else read_names(Path(names)))
    derived = derived_folders(folder)
    entries = RUN_ENTRIES if (folder / MODEL).exists() else LABEL_ENTRIES
    holders = sorted({place.parts[0] for _, place in derived})
    with new_run(folder, [*entries, *holders], overwrite=True) as new:
        new.write_with(result, read_record(folder) | findings(result), progress)
        for name in holders:  # They may hold files of the user's own.
            shutil.copytree(folder / name, new.staging / name, symlinks=True)
        try:
            for command, place in derived:
                if command == COMPARISON:
                    redo_comparison(new.staging, new.staging / place)
                else:
                    (redo_export if command == EXPORT else redo_movies)(result, new.staging / place, progress)
        except FileError as error:  # The copies are about to go, so name the originals.
            raise FileError(str(error).replace(str(new.staging), str(folder))) from error
    return result
