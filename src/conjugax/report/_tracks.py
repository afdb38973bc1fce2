"""The file `prepared/<recording>.npz`, from which a run's other outputs can be made again."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from conjugax.atomic import replacing
from conjugax.behavior import Segmentation
from conjugax.behavior._track import Track
from conjugax.errors import FileError

_AS_THEY_ARE = ("fps", "body_length", "centre", "heading", "missing", "outlying")
_SCALAR = "scalars."


def write_track(segmentation: Segmentation, name: str, path: Path) -> None:
    track = segmentation.tracks[name]
    arrays = {key: getattr(track, key) for key in _AS_THEY_ARE}
    arrays |= {_SCALAR + key: values for key, values in track.scalars.items()}
    with replacing(path) as temporary:
        np.savez(
            temporary,
            poses=segmentation.poses(name),
            syllable=segmentation.unmerged[name].astype(np.int16),
            latent=segmentation.latents[name],
            **arrays,
        )


def read_track(path: Path, axes: Sequence[int]) -> tuple[Track, np.ndarray, np.ndarray]:
    """The track, its syllables before any were merged, and its latents."""
    try:
        with np.load(path) as file:
            track = Track(
                points=file["poses"][..., axes] / file["body_length"],
                scalars={key.removeprefix(_SCALAR): file[key] for key in file if key.startswith(_SCALAR)},
                **{key: file[key][()] for key in _AS_THEY_ARE},
            )
            return track, file["syllable"].astype(int), file["latent"]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise FileError(f"{path} is missing or damaged ({error}). Restore it, or segment again.") from error
