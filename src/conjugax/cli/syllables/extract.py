"""`conjugax extract`."""

from pathlib import Path
from typing import Annotated

import typer

from conjugax.cli.options import Overwrite, Quiet, fps_option, picture_shape
from conjugax.cli.terminal import progress, show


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
    frames, missing = len(crops.present), np.count_nonzero(~crops.present)
    rate = f"at {crops.fps:.4g} a second" if crops.fps else "at an unstated rate, so `segment` needs --fps"
    length, width = (np.nanmedian(crops.scalars[name]) for name in ("length", "width"))
    lines = {
        "Video": f"{frames:,} frames of {'depth' if crops.depth else 'grey'}, {rate}",
        "Animal": f"{length:.0f} × {width:.0f} pixels",
        "Missing": f"{missing:,} frames ({missing / frames:.1%}), with no animal or with a hand in view",
        "Crops": output,
    }
    show(lines | ({"Preview": preview_path(output)} if preview else {}))
