"""The pipeline from a video to a file of crops."""

import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np

from conjugax.behavior.video.course import Course, Log
from conjugax.behavior.video.depth import DepthScene, survey_depth
from conjugax.behavior.video.grey import GreyScene, survey_grey
from conjugax.behavior.video.preview import Preview
from conjugax.behavior.video.scene import CROP, AbstractScene, Follower, NoAnimalError
from conjugax.errors import FileError, ModelError
from conjugax.io.files import seen_from
from conjugax.io.hdf5 import writing_hdf5
from conjugax.io.stamps import check_rate
from conjugax.io.timeline import count_frames
from conjugax.io.video.crops import Crops, add_frames, finish_file, has_preview, holds_crops, read_crops
from conjugax.io.video.frames import HDF5_SUFFIXES, Video, open_video
from conjugax.runtime.atomic import replacing
from conjugax.runtime.messages import called, note
from conjugax.runtime.progress import Progress, no_progress
from conjugax.runtime.settings import check_between, check_fps, check_shape

DEFAULT_SPAN = 160  # millimetres
_SAMPLES = 60  # frames, spread over the video, from which the background and the animal's size are learned
_KINECT_V2 = 70.6  # degrees across
_BLOCK = 256  # frames
_USUAL_FPS = 30.0  # sets the time scale of the search for the head, where the rate is unknown
_MUCH_MISSING = 0.2  # More than handling at the start and the end would explain.
_MISCOUNT = 0.01  # Some cameras' headers count a few frames too many.


def extract(
    video: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    fps: float | None = None,
    depth: bool | None = None,
    shape: tuple[int, ...] | None = None,
    variable: str | None = None,
    field_of_view: float = _KINECT_V2,
    span: float = DEFAULT_SPAN,
    preview: bool = True,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> Crops:
    """Cuts one animal out of every frame of a video from above, centred and facing right. See docs/reference/video.md.

    Args:
        video: Ordinary video, or depth as raw 16-bit frames, FFV1 or HDF5.
        output: The .h5 file to write.
        fps: Frames per second, for a video that has no timestamps. It must agree with any that it has.
        depth: Whether pixels are distances in millimetres. By default, judged from their type and range.
        shape: The height and width of a raw file's frames, by default 424 and 512.
        variable: The data set to read, from an HDF5 file that has several videos.
        field_of_view: A depth camera's, across the picture, in degrees. The default is a Kinect v2's,
            and gives way to the lens that an Azure Kinect's file names.
        span: The side of a depth crop, in millimetres. The default suits a mouse.
        preview: Whether to write a short video of the result beside `output`, ending in .preview.mp4.
        overwrite: Whether to replace those files, if an earlier extraction wrote them.
        progress: Called with a stage's name, the work done and the total.

    Raises:
        FileError: The video is damaged or shows no animal, or an output exists. Nothing has been written.
        DataError: `fps` contradicts the video's timestamps.
    """
    check_fps(fps)
    check_shape(shape)
    check_between("span", span, 1, 10_000)
    if not 0 < field_of_view < 180:
        raise ModelError(f"{called('field_of_view')} must be between 0 and 180 degrees, not {field_of_view}.")
    target = Path(output)
    film = _open_whole(Path(video), shape, depth, variable)
    _check_outputs(film.path, target, preview, overwrite)
    if film.times is not None and film.fps is not None:
        check_rate(film.path, film.fps, fps)
        fps = None
    fps = fps or film.fps
    if film.focal_length and field_of_view == _KINECT_V2:
        field_of_view = math.degrees(2 * math.atan(film.width / 2 / film.focal_length))
    try:
        samples = _samples(film, progress)
        scene = (
            survey_depth(samples, field_of_view, span)
            if film.depth
            else survey_grey(samples, max(film.width, film.height))
        )
        _write(film, scene, target, fps, Preview(film, fps or _USUAL_FPS) if preview else None, progress)
    except NoAnimalError as error:
        other = "is not of depth in millimetres" if film.depth else "is of depth"
        raise FileError(
            f"{film.path}: no animal was found, as {error}. Give a video of one animal from a fixed camera above "
            f"it. If this one {other}, give {called('depth=False' if film.depth else 'depth=True')}."
        ) from None
    return read_crops(target)


def preview_path(output: Path) -> Path:
    """Where the preview of a file of crops goes."""
    return output.with_suffix(".preview.mp4")


def _open_whole(path: Path, shape: tuple[int, ...] | None, depth: bool | None, variable: str | None) -> Video:
    if holds_crops(path):
        raise FileError(f"{path}: it holds crops already. Give it to `conjugax segment`.")
    video = open_video(path, shape=shape, depth=depth, variable=variable)
    if len(video) < (1 - _MISCOUNT) * video.listed:
        raise FileError(
            f"{path}: it is cut short, with {len(video)} of the {video.listed} frames that it lists. Copy it "
            "again or, to use what is left, rewrite it with `ffmpeg -i OLD -c copy NEW`."
        )
    return video


def _check_outputs(video: Path, target: Path, preview: bool, overwrite: bool) -> None:
    if target.suffix.lower() not in HDF5_SUFFIXES:
        raise FileError(f"{target}: crops are written as HDF5. End the name in .h5.")
    is_ours = {target: holds_crops(target)}
    if preview:
        is_ours[preview_path(target)] = _has_own_preview(target)
    for path in filter(Path.exists, is_ours):
        if path.is_dir():
            raise FileError(f"{path}: this is a folder. Name a file to write.")
        if path.samefile(video):
            raise FileError(f"{path}: this is the video, and would be lost. Write to another file.")
        if path.stat().st_size and not is_ours[path]:
            raise FileError(
                f"{path}: it exists, and `conjugax extract` did not write it. Move it, or write to another file."
            )
        if not overwrite:
            raise FileError(
                f"{path}: it exists. Write to another file, or replace it with {called('overwrite')}."
            )


def _has_own_preview(target: Path) -> bool:
    return preview_path(target).exists() and holds_crops(target) and has_preview(target)


def _samples(video: Video, progress: Progress) -> Iterator[np.ndarray]:
    numbers = video.spread(_SAMPLES)
    for done, frame in enumerate(video.frames(numbers), 1):
        progress("Finding the background", done, len(numbers))
        yield frame


def _write(
    video: Video,
    scene: AbstractScene,
    target: Path,
    fps: float | None,
    preview: Preview | None,
    progress: Progress,
) -> None:
    with replacing(target) as temporary:
        # The crops wait in a scratch file until it is known which of them face backwards.
        with writing_hdf5(temporary) as file, tempfile.TemporaryFile(dir=temporary.parent) as scratch:
            log = _follow(video, scene, scratch, preview, progress)
            course = log.course(scene, fps or _USUAL_FPS, video.times)
            _copy_facing_right(scratch, add_frames(file, len(log), (CROP, CROP)), course)
            _describe(file, video, scene, course, fps, target.parent)
            file.attrs["preview"] = preview is not None or _has_own_preview(target)
        if preview is not None:
            progress("Writing the preview", 0, 1)
            preview.write(preview_path(target), scene, course, read_crops(temporary).pictures)
            progress("Writing the preview", 1, 1)
    _note_doubts(video, scene, course)


def _follow(
    video: Video, scene: AbstractScene, crops: BinaryIO, preview: Preview | None, progress: Progress
) -> Log:
    follower = Follower(scene)
    log = Log()
    for number, frame in enumerate(video.frames()):
        if number % 30 == 0:
            progress("Tracking", number, len(video))
        sighting, intrusion = follower.see(frame)
        log.add(sighting, intrusion)
        crops.write(bytes(CROP**2) if sighting is None else sighting.crop.tobytes())
        if preview is not None:
            preview.offer(number, frame)
    progress("Tracking", len(video), len(video))
    return log


def _copy_facing_right(source: BinaryIO, frames: h5py.Dataset, course: Course) -> None:
    source.seek(0)
    for start in range(0, len(frames), _BLOCK):
        block = slice(start, start + _BLOCK)
        crops = np.frombuffer(source.read(_BLOCK * CROP**2), np.uint8).reshape(-1, CROP, CROP)
        crops = np.where(course.turned[block, None, None], crops[:, ::-1, ::-1], crops)
        frames[block] = np.where(course.present[block, None, None], crops, 0)


def _describe(
    file: h5py.File, video: Video, scene: AbstractScene, course: Course, fps: float | None, folder: Path
) -> None:
    arrays = {
        "centroid": course.centroid,
        "heading": course.heading,
        "missing": ~course.present,
        "hand": course.hand,
        "hidden": course.hidden,
        "background": scene.background * (scene.sign if isinstance(scene, GreyScene) else 1),
        "arena": scene.arena,
    }
    if video.times is not None:
        arrays["times"] = video.times
    facts = {
        "depth": video.depth,
        "fps": fps,
        "video_size": (video.width, video.height),
        "shrink": scene.shrink,
        "span": scene.span * scene.shrink,
        "mm_per_pixel": scene.millimetres if isinstance(scene, DepthScene) else None,
    }
    scalars = course.scalars | ({"height": course.level} if video.depth else {})
    arrays |= {f"scalars/{name}": each for name, each in scalars.items()}
    finish_file(file, seen_from(folder, video.path), arrays, facts)


def _note_doubts(video: Video, scene: AbstractScene, course: Course) -> None:
    if len(course.present) < video.listed:
        note(f"{video.path}: it lists {video.listed} frames, but only {len(course.present)} could be read.")
    if video.times is not None and (dropped := count_frames(video.times)[-1] + 1 - len(video)):
        note(f"{video.path}: its timestamps show {dropped} dropped frames, which count as gaps.")
    if (missing := 1 - course.present.mean()) > _MUCH_MISSING:
        note(
            f"{video.path}: {missing:.0%} of its frames are missing, and a hand or some other large thing is in "
            f"view in {course.hand.mean():.0%}. The animal is partly hidden in {course.hidden.mean():.0%}. "
            "Check the preview."
        )
    if isinstance(scene, DepthScene) and 1.2 * scene.body.length > scene.span:
        length = scene.body.length * scene.millimetres
        note(
            f"{video.path}: the animal is {length:.0f} mm long, and fills the crops. "
            f"Give {called('span')} {2 * length:.0f}."
        )
