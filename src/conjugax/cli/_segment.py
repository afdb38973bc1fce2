"""`conjugax segment`."""

from typing import Annotated

import typer

from conjugax.cli._scale_options import Coordinator, Memory, NumProcesses, ProcessId, job
from conjugax.cli._syllable_options import (
    Files,
    Keypoints,
    Kind,
    Labels,
    LabelShift,
    Output,
    Overwrite,
    Seed,
    print_summary,
)
from conjugax.cli._terminal import progress


def segment(
    files: Files,
    output: Output,
    fps: Annotated[
        float | None, typer.Option(help="Frames per second, if the files do not state it.")
    ] = None,
    median_duration: Annotated[float, typer.Option(help="The median bout to aim for, in seconds.")] = 0.4,
    kind: Kind = None,
    states: Annotated[int, typer.Option(help="The most syllables to find.")] = 25,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="PART,...", help="Keypoints to leave out.")
    ] = None,
    keypoints: Keypoints = None,
    min_confidence: Annotated[
        float | None, typer.Option(help="Treat points scored below this as missing.  [default: automatic]")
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
) -> None:
    """Find behavioural syllables in poses or videos, and write a report."""
    from conjugax import behavior
    from conjugax.report._run import RUN_ENTRIES, new_run
    from conjugax.report._summary import summary

    with (
        job(coordinator, num_processes, process_id),
        new_run(output, RUN_ENTRIES, overwrite) as run,
        progress() as advance,
    ):
        result = behavior.segment(
            files,
            fps=fps,
            median_duration=median_duration,
            kind=kind,
            states=states,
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
        run.write(result, "segment", advance)
        lines = summary(result)
    print_summary(lines, output)
