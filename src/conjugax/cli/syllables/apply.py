"""`conjugax apply`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from conjugax.cli.options import Overwrite, Quiet, fps_option
from conjugax.cli.scale_options import Coordinator, Memory, NumProcesses, ProcessId, job
from conjugax.cli.syllables.options import (
    Files,
    Keypoints,
    Labels,
    LabelShift,
    Output,
    print_summary,
)
from conjugax.cli.terminal import progress
from conjugax.errors import FileError


def apply(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="The folder that `segment` wrote, or its model.cjx.")
    ],
    files: Files,
    output: Output,
    fps: Annotated[float | None, fps_option("each file's own, or else the run's")] = None,
    keypoints: Keypoints = None,
    labels: Labels = None,
    label_shift: LabelShift = 0,
    overwrite: Overwrite = False,
    memory: Memory = None,
    coordinator: Coordinator = None,
    num_processes: NumProcesses = None,
    process_id: ProcessId = None,
    quiet: Quiet = False,
) -> None:
    """Label new recordings with the syllables of a saved run."""
    from conjugax.behavior import Segmenter
    from conjugax.io.source import Source
    from conjugax.report.run.folder import LABEL_ENTRIES, MODEL, new_run
    from conjugax.report.run.summary import summary
    from conjugax.runtime import swap

    swap.settle(run if os.path.isdir(run) else run.parent)  # noqa: PTH112
    # Unlike Path.is_file, this does not raise for a folder that may not be read.
    model = next(filter(os.path.isfile, (run, run / MODEL)), None)
    if model is None:
        raise FileError(
            f"{run} is not a run: {run / MODEL} cannot be found. Name the folder that `conjugax segment` wrote."
        )
    with (
        job(coordinator, num_processes, process_id),
        new_run(output, "apply", LABEL_ENTRIES, overwrite, [model, *files, *(labels or ())]) as new,
        progress(quiet) as advance,
    ):
        with Source(model).hashed() as digest:
            segmenter = Segmenter.load(model)
        result = segmenter.apply(
            files,
            fps=fps,
            keypoints=keypoints,
            labels=labels or None,
            label_shift=label_shift,
            memory=memory,
            scratch=new.scratch,
            progress=advance,
        )
        new.write(result, advance, {"model": {"path": str(model.absolute()), "sha256": digest}})
        lines = summary(result)
    print_summary(lines, output)
