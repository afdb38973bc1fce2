"""Naming and merging the syllables of a run on disk, with everything that was made from them."""

import os
from collections.abc import Mapping
from pathlib import Path

from conjugax.behavior import Segmentation
from conjugax.io.labels.names import read_names
from conjugax.report.compare.folder import COMPARISON, redo_comparison
from conjugax.report.derived import Derived
from conjugax.report.exports import EXPORT, redo_export
from conjugax.report.folder import changing
from conjugax.report.movie.making import redo_movies
from conjugax.report.provenance import findings, relative_to
from conjugax.report.run.folder import (
    LABEL_ENTRIES,
    MODEL,
    RUN_ENTRIES,
    NewRun,
    derived_folders,
    files_of,
    read_record,
    read_run,
    run_output,
)
from conjugax.runtime import swap
from conjugax.runtime.progress import Progress, no_progress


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
    swap.settle(folder)
    read_record(folder)  # It says if this is no run, before any folder is made.
    with changing(folder) as change:
        record = read_record(folder)
        result = read_run(folder).named(names if isinstance(names, Mapping) else read_names(Path(names)))
        new = NewRun(folder, "name", RUN_ENTRIES if MODEL in files_of(record) else LABEL_ENTRIES)
        change.add(run_output(folder, new.command, new.entries))
        new.write_with(result, relative_to(folder, record | findings(result)), progress)
        for command, place in derived_folders(folder):
            if command == COMPARISON:
                redo_comparison(change, new.staging, folder / place)
            else:
                redo = redo_export if command == EXPORT else redo_movies
                redo(result, Derived(change, folder / place, command, folder), progress)
    return result
