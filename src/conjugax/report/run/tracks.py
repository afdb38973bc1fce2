"""The file `prepared/<recording>.npz`, from which a run's other outputs can be made again."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conjugax.behavior import Segmentation
from conjugax.behavior.prepare.track import Track
from conjugax.errors import FileError
from conjugax.io import Timeline
from conjugax.runtime.atomic import replacing

_AS_THEY_ARE = ("body_length", "centre", "heading", "missing", "outlying")
_TIMELINE = ("fps", "stamps", "dropped", "counts_dropped")
_SCALAR = "scalars."


class Stored(NamedTuple):
    """A track, its syllables before any were merged, its latents, and any labels of the user's."""

    track: Track
    syllables: np.ndarray
    latent: np.ndarray
    labels: np.ndarray | None


def write_track(segmentation: Segmentation, name: str, path: Path) -> None:
    track = segmentation.tracks[name]
    arrays = {key: getattr(track, key) for key in _AS_THEY_ARE}
    timeline = {key: getattr(track.timeline, key) for key in _TIMELINE}
    arrays |= {key: value for key, value in timeline.items() if value is not None}
    arrays |= {_SCALAR + key: values for key, values in track.scalars.items()}
    if track.appearance is not None:
        arrays["appearance"] = track.appearance
    if segmentation.labels is not None and name in segmentation.labels.frames:
        arrays["label"] = segmentation.labels.frames[name]
    with replacing(path) as temporary:
        np.savez(
            temporary,
            poses=segmentation.poses(name),
            syllable=segmentation.unmerged[name].astype(np.int16),
            latent=segmentation.latents[name],
            **arrays,
        )


def read_track(path: Path, axes: Sequence[int]) -> Stored:
    try:
        with np.load(path) as file:
            timeline = Timeline(
                length=len(file["heading"]),
                fps=float(file["fps"]),
                stamps=file.get("stamps"),
                dropped=file.get("dropped"),
                counts_dropped=bool(file.get("counts_dropped", True)),
            )
            track = Track(
                timeline,
                points=file["poses"][..., axes] / file["body_length"],
                scalars={key.removeprefix(_SCALAR): file[key] for key in file if key.startswith(_SCALAR)},
                appearance=file.get("appearance"),
                **{key: file[key][()] for key in _AS_THEY_ARE},
            )
            return Stored(track, file["syllable"].astype(int), file["latent"], file.get("label"))
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise FileError(f"{path} is missing or damaged ({error}). Restore it, or segment again.") from error
