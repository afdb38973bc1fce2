"""Reading pose files of every format into recordings."""

import zlib
from collections.abc import Iterable
from typing import NamedTuple

import h5py

from conjugax.errors import DataError, FileError
from conjugax.io.files import Paths, find_sources, name_parts
from conjugax.io.hdf5 import find_frames, read_frame
from conjugax.io.poses.arrays import array_tracks
from conjugax.io.poses.duplicates import without_duplicates
from conjugax.io.poses.facemap import facemap_tracks
from conjugax.io.poses.jabs import jabs_tracks
from conjugax.io.poses.movement import is_saved_dataset, saved_tracks
from conjugax.io.poses.nwb import nwb_tracks
from conjugax.io.poses.recording import Recording
from conjugax.io.poses.sleap import analysis_tracks, project_tracks
from conjugax.io.poses.tables import table_tracks, text_tracks
from conjugax.io.poses.tracks import Track, clean_tracks, labelled
from conjugax.io.source import OtherContentError, Source, listing, report_notes
from conjugax.io.tables.text import read_sheets, scan_table
from conjugax.io.variables import open_variables


class NoPosesError(FileError):
    """Files were found, and all of them hold something else."""


def read_poses(files: Paths, *, keypoints: str | Iterable[str] | None = None) -> list[Recording]:
    """Reads pose files, in any format that docs/reference/pose-files.md lists, into one recording for each animal.

    Whatever is assumed or left out is reported as a `ConjugaxWarning`.

    Args:
        files: A file, a folder or a glob, or a list of them.
        keypoints: Names for the points of tables and arrays that have none, as a list or joined by commas.
            Their number settles whether the points are 2-D or 3-D.

    Raises:
        FileError: A file is damaged or ambiguous, or was named and holds no poses.
    """
    sources = find_sources(files)
    return poses_in(sources, [read_file(source, keypoints) for source in sources])


class PoseFile(NamedTuple):
    """The tracks in a file, or why it is passed over; the notes on it; a checksum of its first track; its hash."""

    tracks: list[Track]
    refusal: str | None
    notes: list[str]
    checksum: int = 0
    sha256: str | None = None


def read_file(source: Source, keypoints: str | Iterable[str] | None) -> PoseFile:
    names = _check_keypoints(keypoints)
    try:
        with source.hashed() as digest, source.reading():
            tracks = clean_tracks(source, _read_tracks(source, names))
    except OtherContentError as refusal:
        if source.named:
            raise FileError(str(refusal)) from None
        return PoseFile(
            [], str(refusal), ["left out, as no poses were recognised. Give a file by name to see why."]
        )
    if names and set(names) != set(own := tracks[0].keypoints):
        source.note(f"it names its own points ({listing(own)}), so --keypoints is not used.")
    return PoseFile(tracks, None, list(source.notes), zlib.crc32(tracks[0].positions.data), digest)


def poses_in(sources: list[Source], contents: list[PoseFile]) -> list[Recording]:
    """Names the recordings that `read_file` found in each source, leaving out the repeats."""
    read = dict(zip(sources, contents, strict=True))
    for source, content in read.items():
        source.notes[:] = content.notes
    files = {source: content.tracks for source, content in read.items() if content.tracks}
    if not files:
        raise NoPosesError(f"None of the files found holds poses. {contents[0].refusal}")

    files = without_duplicates(files, {source: read[source].checksum for source in files})
    labels = name_parts({source: [track.label for track in tracks] for source, tracks in files.items()})
    report_notes(sources)
    pairs = [(source, track) for source, tracks in files.items() for track in tracks]
    return [
        Recording(
            name,
            track.keypoints,
            track.positions,
            track.confidence,
            track.fps,
            source.path,
            track.times,
            track.min_confidence,
            read[source].sha256,
        )
        for name, (source, track) in zip(labels, pairs, strict=True)
    ]


def _check_keypoints(keypoints: str | Iterable[str] | None) -> tuple[str, ...] | None:
    if keypoints is None:
        return None
    names = tuple(
        name.strip() for name in (keypoints.split(",") if isinstance(keypoints, str) else keypoints)
    )
    if not all(names) or len(set(names)) < len(names):
        raise DataError(
            f"--keypoints has an empty or repeated name ({','.join(names)}). Name each point once."
        )
    return names or None


def _read_tracks(source: Source, keypoints: tuple[str, ...] | None) -> list[Track]:
    container = source.container()
    if container == "midi":
        raise source.other_content("this is a MIDI file, and holds no poses.")
    if container == "text" and source.path.suffix.lower() == ".nc":
        raise source.other_content(
            'it is not netCDF-4. Save the dataset with engine="netcdf4" or "h5netcdf".'
        )
    if container == "text":
        return _sheet_tracks(source, keypoints)
    if container == "hdf5":
        with h5py.File(source.path, "r") as file:
            if "tracks" in file and "node_names" in file and file["tracks"].ndim == 4:
                return analysis_tracks(source, file)
            if "videos_json" in file:
                return project_tracks(source)
            if "poseest" in file:
                return jabs_tracks(source, file["poseest"])
            if "Facemap" in file:
                return facemap_tracks(source, file["Facemap"])
            if "nwb_version" in file.attrs:
                return nwb_tracks(source, file)
            if is_saved_dataset(file):
                return saved_tracks(source, file)
            if frames := find_frames(file):
                return table_tracks(read_frame(source, _pose_frame(source, frames)), keypoints)
    with open_variables(source, container) as variables:
        return array_tracks(source, variables, keypoints)


def _sheet_tracks(source: Source, keypoints: tuple[str, ...] | None) -> list[Track]:
    """The tracks in a text file, or in every sheet of a workbook that holds poses."""
    sheets: dict[str, list[Track]] = {}
    refusals: dict[str, OtherContentError] = {}
    texts = read_sheets(source)
    for title, text in texts.items():
        try:
            sheets[title] = text_tracks(scan_table(source, text), keypoints)
        except OtherContentError as refusal:
            refusals[title] = refusal
        except FileError as error:
            if len(texts) == 1:
                raise
            raise FileError(f"{error} This is in the sheet {title!r}.") from error
    if not sheets:
        raise next(iter(refusals.values()))
    if refusals:
        source.note(f"left out the sheets in which no poses were recognised ({listing(refusals)}).")
    return labelled(sheets.items())


def _pose_frame(source: Source, frames: dict[str, h5py.Group]) -> h5py.Group:
    if len(frames) > 1:
        raise source.error(
            f"it holds several tables ({listing(frames)}). Save each recording in its own file."
        )
    return next(iter(frames.values()))
