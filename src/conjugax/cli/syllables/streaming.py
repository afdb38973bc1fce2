"""The command `stream`, which another program runs and talks to through a pipe."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from conjugax.cli.options import Quiet, fps_option
from conjugax.cli.syllables.finding import Rename
from conjugax.cli.terminal import tell
from conjugax.errors import DataError, ModelError

if TYPE_CHECKING:
    import numpy as np

_DELAY = 0.25


def stream(
    run: Annotated[
        Path,
        typer.Argument(
            metavar="RUN", help="The folder that `segment` wrote or its model.cjx, or a model from `fit`."
        ),
    ],
    fps: Annotated[float | None, fps_option("that of --like, or else the run's")] = None,
    delay: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long each frame waits for its label.")
    ] = _DELAY,
    like: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Earlier poses of this animal on this rig, to learn its size from."
        ),
    ] = None,
    keypoints: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,...",
            help="The points of each line, in order.  [default: those of --like, or else the run's]",
        ),
    ] = None,
    rename: Rename = None,
    behaviors: Annotated[bool, typer.Option(help="Label any taught behaviours too.")] = True,
    subject: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For a model with subjects, use this one's params."),
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Label frames as they arrive. Each line of input is a frame, and each line of output a label in JSON.

    For a run, a line holds each point's x, y, any z and any score, separated by commas. For a model from `fit`, it
    holds the model's columns and then any inputs. An empty line is a dropped frame.
    """
    from conjugax.behavior import Segmenter
    from conjugax.cli.models.saved import Saved, SavedChoice
    from conjugax.cli.models.streaming import stream_model
    from conjugax.fitting import load
    from conjugax.report.commands import model_file_of

    if run.is_file() and "preparation" not in (fitted := load(run)).sections:
        for_runs = {"--fps": fps, "--delay": delay != _DELAY, "--like": like, "--keypoints": keypoints}
        for flag, given in (for_runs | {"--rename": rename, "--no-behaviors": not behaviors}).items():
            if given:
                raise ModelError(f"{flag} does not apply to {run}, which is not a run. Leave it out.")
        stream_model(Saved(run, fitted, SavedChoice.of(fitted, run)).of_subject(subject), quiet)
        return
    if subject is not None:
        raise ModelError(f"--subject does not apply to {run}, which is a run. Leave it out.")

    segmenter = Segmenter.load(model_file_of(run))
    live = segmenter.stream(
        fps, delay=delay, like=like, keypoints=keypoints, rename=",".join(rename or ()), behaviors=behaviors
    )
    if not quiet:
        tell(
            f"Ready for {', '.join(live.keypoints)} at {live.fps:g} frames a second. Labels are {live.lag} frames late."
        )
    shape = len(live.keypoints), len(segmenter.preparation.axes)
    for number, line in enumerate(sys.stdin, 1):
        if label := live.update(*_frame(line, number, *shape)):
            typer.echo(json.dumps(label._asdict()))
    for label in live.pending():
        typer.echo(json.dumps(label._asdict()))


def _frame(
    line: str, number: int, points: int, dimensions: int
) -> "tuple[np.ndarray | None, np.ndarray | None]":
    """The positions and any scores that a line holds. An empty cell is missing."""
    from conjugax.cli.models.streaming import numbers_of

    if not line.strip():
        return None, None
    cells = numbers_of(line, number)
    if len(cells) not in (points * dimensions, points * (dimensions + 1)):
        raise DataError(
            f"Line {number} of the input has {len(cells)} numbers, but {points} points take {points * dimensions}, "
            f"or {points * (dimensions + 1)} with their scores. Name the points with --keypoints."
        )
    cells = cells.reshape(points, -1)
    return cells[:, :dimensions], cells[:, dimensions] if cells.shape[1] > dimensions else None
