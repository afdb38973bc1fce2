"""Where each animal is relative to the nearest other one in its arena."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from conjugax.behavior.prepare.series import interpolate
from conjugax.behavior.prepare.track import Partner, Track
from conjugax.errors import DataError


def with_partners(tracks: Mapping[str, Track]) -> tuple[dict[str, Track], list[str]]:
    """Adds `partner` to the tracks of one arena, and names those whose partner is mostly out of sight."""
    found, guessed = dict(tracks), []
    for name, track in tracks.items():
        if not track.present.any():
            continue
        others = [tracks[other] for other in tracks if other != name]
        if not all(np.array_equal(other.timeline.times, track.timeline.times) for other in others):
            raise DataError(
                f"{name} and the other animals in its arena differ in their frames or their rate."
            )
        together = np.flatnonzero(track.present & np.any([other.present for other in others], 0))
        if len(together) == 0:
            raise DataError(
                f"--social needs two or more animals in each file, but {name} is never tracked beside another. "
                "Give multi-animal files, or leave out --social."
            )
        guessed += [name] * bool(len(together) < 0.5 * track.present.sum())
        # Trackers often lose an animal just when two touch, so a gap says nothing about how far apart they are.
        measures = interpolate(_nearest(track, others, together), together, np.arange(len(track.points)))
        partner = Partner(*measures.T)
        distance = {"partner_distance": np.where(track.present, partner.distance * track.body_length, np.nan)}
        found[name] = dataclasses.replace(track, partner=partner, scalars=track.scalars | distance)
    return found, guessed


def _nearest(track: Track, others: Sequence[Track], frames: np.ndarray) -> np.ndarray:
    measures = np.stack([_relative(track, other)[frames] for other in others])
    return measures[np.nanargmin(measures[..., 0], 0), np.arange(len(frames))]


def _relative(track: Track, other: Track) -> np.ndarray:
    """The fields of `Partner`, (T, fields); NaN where either animal is absent."""
    scale = other.body_length / track.body_length
    offset = other.centre * scale - track.centre
    bearing = np.arctan2(offset[:, 1], offset[:, 0])
    gaps = [
        np.linalg.norm(point[:, None] - other.points * scale, axis=-1)
        for point in track.points.swapaxes(0, 1)
    ]
    return np.stack(
        Partner(
            distance=np.linalg.norm(offset, axis=1),
            gap=np.min([each.min(1) for each in gaps], 0),
            facing=np.cos(bearing - track.heading),
            faced=-np.cos(bearing - other.heading),
        ),
        1,
    )
