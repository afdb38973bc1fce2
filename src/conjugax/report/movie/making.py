"""The folder of movies: what goes into it, and the one pass over each video."""

import contextlib
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from conjugax.behavior import Segmentation
from conjugax.errors import DataError, FileError
from conjugax.io.files import Paths, found_from, seen_from
from conjugax.io.video.frames import video_writer
from conjugax.report.derived import Derived, Run, inside, opened
from conjugax.report.folder import refuse_inputs
from conjugax.report.movie.footage import Footage, find_footage
from conjugax.report.movie.grids import Grids
from conjugax.report.movie.index import FIGURES, GRIDS, INDEX, OVERLAYS, SKELETONS, write_index
from conjugax.report.movie.overlay import Overlay
from conjugax.report.movie.skeletons import write_skeletons
from conjugax.report.movie.video_check import Witness
from conjugax.report.pages import shareable
from conjugax.report.run.relations import syllable_colours
from conjugax.runtime.messages import keeping, note, some_of
from conjugax.runtime.progress import Progress, no_progress

MOVIES = "movies"
_MOST_EXAMPLES = 100


def movies(
    run: Run,
    videos: Paths | None = None,
    folder: str | os.PathLike[str] | None = None,
    *,
    examples: int = 16,
    overlay: float = 60,
    progress: Progress = no_progress,
) -> Path:
    """Writes animations and figures of the syllables, whole or not at all. docs/reference/movies.md describes them.

    A video that is absent, or does not suit its recording, gives a `ConjugaxWarning` and no clips.

    Args:
        run: The folder of a run, or a `Segmentation`.
        videos: Files, folders or globs, which are paired with recordings by name. By default, the videos that
            the run was made from, or those beside its pose files.
        folder: Where to write. By default `movies/` in the run's folder. Earlier movies there are replaced.
        examples: The most bouts in a syllable's grid movie.
        overlay: The seconds of each video to label: 0 for none, or `math.inf` for all.
        progress: Called with a stage's name, the work done and the total.

    Returns:
        The page that shows them all.
    """
    if not 1 <= examples <= _MOST_EXAMPLES:
        raise DataError(f"--examples must be from 1 to {_MOST_EXAMPLES}, not {examples}.")
    if not overlay >= 0:
        raise DataError(f"--overlay must be a number of seconds, 0 for none or inf for all, not {overlay:g}.")
    given = [Path(each) for each in ([videos] if isinstance(videos, str | os.PathLike) else videos or [])]
    with opened(run, folder, MOVIES) as (segmentation, derived):
        _write(segmentation, derived, given, examples, overlay, progress)
    return derived.folder / INDEX


def redo_movies(segmentation: Segmentation, derived: Derived, progress: Progress = no_progress) -> None:
    """Makes earlier movies again, from these syllables."""
    if record := derived.recorded(["videos", "examples", "overlay"]):
        videos = [found_from(derived.folder, each) for each in record["videos"]]
        _write(segmentation, derived, videos, record["examples"], float(record["overlay"]), progress)


def _write(
    segmentation: Segmentation,
    derived: Derived,
    videos: Sequence[Path],
    examples: int,
    overlay: float,
    progress: Progress,
) -> None:
    options = {
        "videos": [seen_from(derived.folder, each) for each in videos],
        "examples": int(examples),
        "overlay": float(overlay) if math.isfinite(overlay) else "inf",
    }
    entries = INDEX, SKELETONS, GRIDS, OVERLAYS, FIGURES
    staging = derived.stage(entries, options, _format_1_files(segmentation))
    notes: list[str] = []
    with keeping(notes):
        footage = find_footage(segmentation, videos)
    refuse_inputs([each.video.path for each in footage], [derived.folder / name for name in entries])
    write_skeletons(segmentation, staging / SKELETONS, progress)
    if footage:
        with keeping(notes):
            footage = _cut(segmentation, footage, examples, overlay, staging, progress)
    inputs = [*videos, *segmentation.videos.values(), *filter(None, segmentation.sources.values())]
    write_index(segmentation, footage, shareable(notes, inputs), staging)


def _format_1_files(segmentation: Segmentation) -> Iterator[str]:
    yield from (INDEX, f"{SKELETONS}/all.gif")
    for number in range(len(segmentation.names)):
        yield from (f"{SKELETONS}/{number}.gif", f"{GRIDS}/{number}.mp4")
    for name in segmentation.syllables:
        yield f"{OVERLAYS}/{name}.mp4"
    for name in "dendrogram", "transitions":
        yield from (f"{FIGURES}/{name}.svg", f"{FIGURES}/{name}.png")


def _cut(
    segmentation: Segmentation,
    footage: Sequence[Footage],
    examples: int,
    seconds: float,
    folder: Path,
    progress: Progress,
) -> list[Footage]:
    """Writes the overlays and the grid movies. Returns the footage that could be read to its end."""
    colours = syllable_colours(segmentation)
    sound = []
    with tempfile.TemporaryFile(dir=folder) as spool:
        grids = Grids(segmentation, footage, examples, spool)
        for done, each in enumerate(footage):

            def advance(share: float, done: int = done) -> None:
                progress("Reading videos", round(1000 * (done + share)), 1000 * len(footage))

            overlay = Overlay(segmentation, each, seconds, colours)
            witness = Witness(each)
            try:
                _watch(
                    each,
                    grids,
                    overlay,
                    witness,
                    inside(folder / OVERLAYS, each.recordings[0], ".mp4"),
                    advance,
                )
            except FileError as error:
                if not str(error).startswith(str(each.video.path)):  # It is the output that failed.
                    raise
                note(f"{error} Until then, only skeletons show {some_of(each.recordings)}.")
                grids.discard(each)
            else:
                witness.testify(segmentation)
                sound.append(each)
        grids.write(folder / GRIDS, progress)
    return sound


def _watch(
    footage: Footage,
    grids: Grids,
    overlay: Overlay,
    witness: Witness,
    path: Path,
    advance: Callable[[float], None],
) -> None:
    """Decodes the frames that anything wants, once and in order."""
    numbers = sorted({*grids.wanted(footage), *overlay.wanted, *witness.wanted.tolist()})
    pictures, uses = np.unique(footage.pictures[numbers], return_counts=True)
    decoded = footage.video.frames(pictures.tolist(), color=True)
    frames = (frame for frame, count in zip(decoded, uses, strict=True) for _ in range(count))
    with video_writer(path, overlay.fps) if overlay.wanted else contextlib.nullcontext() as write:
        for done, (number, frame) in enumerate(zip(numbers, frames, strict=True), 1):
            picture = Image.fromarray(np.ascontiguousarray(frame))
            grids.see(footage, number, picture)
            witness.see(number, picture)
            if write and number in overlay.wanted:
                drawn = overlay.drawn(number, picture)
                for _ in range(overlay.repeats[number]):
                    write(drawn)
            advance(done / len(numbers))
