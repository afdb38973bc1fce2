"""`conjugax segment`."""

from typing import Annotated

import typer

from conjugax.cli.options import Overwrite, Quiet, Seed, fps_option
from conjugax.cli.scale_options import Coordinator, Memory, NumProcesses, ProcessId, job
from conjugax.cli.syllables.options import (
    Files,
    Keypoints,
    Kind,
    Labels,
    LabelShift,
    Output,
    print_summary,
)
from conjugax.cli.terminal import progress


def segment(
    files: Files,
    output: Output,
    fps: Annotated[float | None, fps_option("each file's own")] = None,
    median_duration: Annotated[
        float, typer.Option(metavar="SECONDS", help="The median bout to aim for.")
    ] = 0.4,
    kind: Kind = None,
    states: Annotated[int, typer.Option(metavar="N", help="The most syllables to find.")] = 25,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="PART,...", help="Keypoints to leave out.")
    ] = None,
    keypoints: Keypoints = None,
    min_confidence: Annotated[
        float | None,
        typer.Option(
            metavar="SCORE", help="Treat points scored below this as missing.  [default: automatic]"
        ),
    ] = None,
    social: Annotated[
        bool, typer.Option("--social", help="Also describe where each animal is relative to its partner.")
    ] = False,
    labels: Labels = None,
    label_shift: LabelShift = 0,
    check: Annotated[
        bool, typer.Option(help="Fit a second time, to measure agreement between seeds and held-out fit.")
    ] = True,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    memory: Memory = None,
    coordinator: Coordinator = None,
    num_processes: NumProcesses = None,
    process_id: ProcessId = None,
    quiet: Quiet = False,
) -> None:
    """Find behavioural syllables in poses or videos, and write a report."""
    from conjugax import behavior
    from conjugax.report.run.folder import RUN_ENTRIES, new_run
    from conjugax.report.run.summary import summary

    with (
        job(coordinator, num_processes, process_id),
        new_run(output, "segment", RUN_ENTRIES, overwrite, [*files, *(labels or ())]) as run,
        progress(quiet) as advance,
    ):
        result = behavior.segment(
            files,
            fps=fps,
            median_duration=median_duration,
            kind=kind,
            num_states=states,
            ignore=",".join(ignore or ()),
            keypoints=keypoints,
            min_confidence=min_confidence,
            social=social,
            labels=labels or None,
            label_shift=label_shift,
            check=check,
            seed=seed,
            memory=memory,
            scratch=run.scratch,
            progress=advance,
        )
        run.write(result, advance)
        lines = summary(result)
    print_summary(lines, output)
