"""The file that `conjugax extract` writes: an animal's aligned pictures, and its path. See docs/reference/video.md."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from conjugax.io.files import VIDEO_SUFFIXES, found_from
from conjugax.io.source import Source
from conjugax.io.video.frames import HDF5_SUFFIXES, RAW_SUFFIXES, picture_stacks

_FORMAT = "conjugax crops"
_VERSION = 1
_FRAMES_PER_CHUNK = 32


@dataclasses.dataclass(frozen=True, eq=False)
class Pictures:
    """The frames of a file of crops, which are read only when indexed. No file stays open."""

    path: Path
    shape: tuple[int, ...]
    dtype = np.dtype(np.uint8)
    ndim = 3

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, int | np.integer) and not -len(self) <= index < len(self):
            raise IndexError(f"There is no frame {index} among {len(self)}.")
        with Source(self.path).reading(), h5py.File(self.path, "r") as file:
            if isinstance(index, list | np.ndarray):  # HDF5 takes only numbers that rise.
                numbers, order = np.unique(np.arange(len(self))[index], return_inverse=True)
                return file["frames"][numbers][order]
            return file["frames"][index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Crops:
    """One animal, cut out of each of a video's T frames.

    Attributes:
        name: The file's name, less its extension.
        pictures: uint8 (T, H, W), with the animal centred and facing right, on a background of 0. A pixel is the
            height in millimetres if `depth`, or else the contrast with the background.
        present: (T,) false where there is no animal or a hand is in view. There, pictures are 0 and all else NaN.
        centroid: (T, 2) x and y, in the video's pixels.
        heading: (T,) radians, as atan2(dy, dx) in the video's pixels.
        scalars: (T,) each: `length`, `width`, `area` and `speed`, in the video's pixels and per frame; and for
            depth, `height` in millimetres.
        fps: Frames per second, if known.
        source: The file that was read: the crops, or the video itself.
        video: Where the video was when it was extracted.
        times: (T,) when each frame was taken, in seconds, if the video has timestamps. A dropped frame has no row.
        span: For depth, the side of a picture in millimetres, if known.
        sha256: The hash of `source`, if `segment` or `apply` read it.
    """

    name: str
    pictures: Pictures | np.ndarray
    present: np.ndarray
    centroid: np.ndarray
    heading: np.ndarray
    scalars: dict[str, np.ndarray]
    fps: float | None = None
    depth: bool = False
    source: Path | None = None
    video: Path | None = None
    times: np.ndarray | None = None
    span: float | None = None
    sha256: str | None = None

    def __repr__(self) -> str:
        return f"Crops({self.name!r}, {len(self.present)} frames of {'depth' if self.depth else 'grey'})"


def read_crops(path: str | os.PathLike[str]) -> Crops:
    """Reads what `conjugax extract` wrote. The pictures stay on disk until they are indexed.

    Args:
        path: The .h5 file.

    Raises:
        FileError: The file is damaged, or holds something else.
    """
    source = Source(Path(path))
    source.check_exists("Check the path.")
    with source.reading(), h5py.File(source.path, "r") as file:
        if not _is_crops(file):
            raise source.other_content("it does not hold crops. Make them with `conjugax extract`.")
        if (version := file.attrs["version"]) > _VERSION:
            raise source.error(f"its format is version {version}, from a later conjugax. Upgrade conjugax.")
        millimetres = file.attrs.get("mm_per_pixel")
        video = file.attrs.get("video")
        return Crops(
            name=source.path.stem,
            pictures=Pictures(source.path.absolute(), file["frames"].shape),
            present=~file["missing"][:],
            centroid=file["centroid"][:],
            heading=file["heading"][:],
            scalars={name: values[:] for name, values in file["scalars"].items()},
            fps=float(file.attrs["fps"]) if "fps" in file.attrs else None,
            depth=bool(file.attrs["depth"]),
            source=source.path,
            video=None if video is None else found_from(source.path.resolve().parent, os.fsdecode(video)),
            times=file["times"][:] if "times" in file else None,
            span=None if millimetres is None else round(float(file.attrs["span"] * millimetres), 3),
        )


def add_frames(file: h5py.File, count: int, shape: tuple[int, int]) -> h5py.Dataset:
    """The data set of a new file's pictures, for the caller to fill."""
    chunks = (min(count, _FRAMES_PER_CHUNK), *shape)
    return file.create_dataset("frames", (count, *shape), np.uint8, chunks=chunks, compression=1)


def finish_file(
    file: h5py.File, video: str, arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any]
) -> None:
    """Adds the other data sets and the attributes that are not None, and marks the file as one of crops.

    Args:
        video: The way to the video from the file's folder.
    """
    file.update(arrays)
    file.attrs.update({name: value for name, value in facts.items() if value is not None})
    # As bytes, since a path need not be valid Unicode.
    file.attrs.update(format=_FORMAT, version=_VERSION, video=np.bytes_(os.fsencode(video)))


def holds_crops(path: str | os.PathLike[str]) -> bool:
    """Whether `conjugax extract` wrote this file."""
    return _hdf5_content(Path(path)) == "crops"


def has_preview(path: Path) -> bool:
    """Whether a preview was written with these crops. The first files did not say, and had one by default."""
    with h5py.File(path, "r") as file:
        return bool(file.attrs.get("preview", True))


def holds_video(path: str | os.PathLike[str]) -> bool:
    """Whether this is a file for `conjugax extract`, going by its suffix and a glance at its content."""
    file = Path(path)
    if not file.is_file():
        return False
    if file.suffix.lower() in RAW_SUFFIXES:
        with Source(file).reading(), file.open("rb") as stream:
            start = stream.read(4096)
        # A table has no bytes below a tab, unless it is UTF-16 and says so.
        return min(start, default=255) < ord("\t") and not start.startswith((b"\xff\xfe", b"\xfe\xff"))
    return file.suffix.lower() in VIDEO_SUFFIXES or _hdf5_content(file) == "video"


def _hdf5_content(path: Path) -> str | None:
    if path.suffix.lower() not in HDF5_SUFFIXES:
        return None
    try:
        with h5py.File(path, "r") as file:
            return "crops" if _is_crops(file) else "video" if picture_stacks(file) else None
    except OSError:  # It holds neither, and whichever reader is tried next will say what is wrong with it.
        return None


def _is_crops(file: h5py.File) -> bool:
    return str(file.attrs.get("format")) == _FORMAT
