"""The commands that find syllables in recordings: `demo`, `extract`, `segment` and `apply`."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import Annotated

import typer

from conjugax import report
from conjugax.cli.options import (
    Coordinator,
    Memory,
    NumProcesses,
    Overwrite,
    ProcessId,
    Quiet,
    Seed,
    fps_option,
    picture_shape,
)
from conjugax.cli.process import job, use_one_blas_thread
from conjugax.cli.terminal import progress, show

Files = Annotated[
    list[str],
    typer.Argument(metavar="FILES...", help="Pose files, videos or crops; or folders or globs of them."),
]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write the results.")]
Kind = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        autocompletion=lambda: ["kinematic", "arhmm", "keypoint-slds", "svae"],
        help="kinematic (posture and movement), arhmm (autoregression), keypoint-slds (denoises the keypoints) or "
        "svae (a learned embedding).  [default: kinematic, or svae for video]",
    ),
]
Labels = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATH", help="Your own annotation to score against: a file, folder or glob. Repeatable."
    ),
]
LabelShift = Annotated[float, typer.Option(metavar="SECONDS", help="How late that annotation runs.")]
Keypoints = Annotated[
    str | None, typer.Option(metavar="A,B,...", help="Names for the points of a table with no header.")
]
Rename = Annotated[
    list[str] | None,
    typer.Option(metavar="OLD=NEW,...", help="Other names for the files' keypoints, such as snout=Nose."),
]


def demo(
    output: Output,
    kind: Kind = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Simulate two groups of mice with known syllables, segment them, and score the result."""
    use_one_blas_thread()
    with progress(quiet) as advance:
        summary = report.demo_into(output, kind=kind, seed=seed, overwrite=overwrite, progress=advance)
    show(summary | {"Report": output / "report.html"})
    folder = subprocess.list2cmdline([output]) if os.name == "nt" else shlex.quote(str(output))
    typer.echo(f"\nTo watch and name the syllables in your browser, run: conjugax view {folder}")


def extract(
    video: Annotated[
        Path, typer.Argument(metavar="VIDEO", help="One animal from above: ordinary video, or depth.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.h5", help="Where to write the crops.")
    ],
    fps: Annotated[float | None, fps_option("the video's")] = None,
    depth: Annotated[
        bool | None,
        typer.Option("--depth/--grey", help="Whether pixels are millimetres.  [default: automatic]"),
    ] = None,
    shape: Annotated[
        str | None,
        typer.Option(metavar="H,W", help="The height and width of a raw file's frames.  [default: 424,512]"),
    ] = None,
    variable: Annotated[
        str | None, typer.Option(metavar="NAME", help="The data set to read, if a .h5 file has several.")
    ] = None,
    field_of_view: Annotated[
        float, typer.Option(metavar="DEGREES", help="A depth camera's, across the picture.")
    ] = 70.6,
    span: Annotated[float, typer.Option(metavar="MM", help="The side of a depth crop.")] = 160,
    preview: Annotated[bool, typer.Option(help="Also write a short video of the result.")] = True,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Cut an animal out of a video, centred and facing right, for `segment`."""
    import numpy as np

    from conjugax.behavior.video.extract import extract, preview_path

    with progress(quiet) as advance:
        crops = extract(
            video,
            output,
            fps=fps,
            depth=depth,
            shape=picture_shape(shape),
            variable=variable,
            field_of_view=field_of_view,
            span=span,
            preview=preview,
            overwrite=overwrite,
            progress=advance,
        )
    frames = len(crops.present)
    missing = np.count_nonzero(~crops.present)
    rate = f"at {crops.fps:.4g} a second" if crops.fps else "at an unstated rate, so `segment` needs --fps"
    length, width = (np.nanmedian(crops.scalars[name]) for name in ("length", "width"))
    lines = {
        "Video": f"{frames:,} frames of {'depth' if crops.depth else 'grey'}, {rate}",
        "Animal": f"{length:.0f} × {width:.0f} pixels",
        "Missing": f"{missing:,} frames ({missing / frames:.1%}), with no animal or with a hand in view",
        "Crops": output,
    }
    show(lines | ({"Preview": preview_path(output)} if preview else {}))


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
    rename: Rename = None,
    view: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            autocompletion=lambda: ["above", "side", "head-fixed"],
            help="How the animal is seen: above, side or head-fixed.  [default: as the recordings show]",
        ),
    ] = None,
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
        bool, typer.Option(help="Fit a second time, without a fifth of the data, to check the syllables.")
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
    use_one_blas_thread()
    with job(coordinator, num_processes, process_id) as process, progress(quiet) as advance:
        summary = report.segment_into(
            output,
            files,
            fps=fps,
            median_duration=median_duration,
            kind=kind,
            num_states=states,
            ignore=",".join(ignore or ()),
            keypoints=keypoints,
            rename=",".join(rename or ()),
            view=view,
            min_confidence=min_confidence,
            social=social,
            labels=labels or None,
            label_shift=label_shift,
            check=check,
            seed=seed,
            memory=memory,
            overwrite=overwrite,
            progress=advance,
        )
    if process.is_first:
        show(summary | {"Report": output / "report.html"})


def apply(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="The folder that `segment` wrote, or its model.cjx.")
    ],
    files: Files,
    output: Output,
    fps: Annotated[float | None, fps_option("each file's own, or else the run's")] = None,
    keypoints: Keypoints = None,
    rename: Rename = None,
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
    use_one_blas_thread()
    with job(coordinator, num_processes, process_id) as process, progress(quiet) as advance:
        summary = report.apply_into(
            output,
            run,
            files,
            fps=fps,
            keypoints=keypoints,
            rename=",".join(rename or ()),
            labels=labels or None,
            label_shift=label_shift,
            memory=memory,
            overwrite=overwrite,
            progress=advance,
        )
    if process.is_first:
        show(summary | {"Report": output / "report.html"})
