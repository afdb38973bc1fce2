"""Scoring syllables against a user's own annotation."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from typing import cast

import numpy as np
from scipy import ndimage

from conjugax.behavior.quality.labels import LabelInputs, read_labels
from conjugax.behavior.quality.scores import (
    adjusted_rand,
    agreement,
    confusion,
    held_out_hits,
    mutual_information,
)
from conjugax.errors import DataError
from conjugax.io import Timeline
from conjugax.runtime.messages import some_of
from conjugax.runtime.settings import check_positive

BOUNDARY_SECONDS = 0.1
_OTHER_SHIFTS = np.arange(-40, 41) / 20
_PARTS = 4

_Pair = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LabelScores:
    """How well syllables agree with an annotation, over the frames that have both.

    Attributes:
        names: The labels.
        recordings: The recordings that were scored.
        frames: The number of frames that were scored.
        confusion: Those frames, counted by [syllable, label].
        recall: For each label, the share of its frames that their syllable predicts, as learned from the other
            recordings; or from the other quarters, if only one is labelled.
        accuracy: The mean of `recall`. Chance is one over the number of labels.
        nmi: The mutual information, over the mean of the two entropies.
        adjusted_rand: The adjusted Rand index. It is low whenever syllables are finer than labels.
        boundaries: The share of changes of label that have a change of syllable within 0.1 s; None if no
            recording has one.
        boundaries_by_chance: That share for changes of label at random times.
        shift: The seconds by which the labels were taken to run late.
        better_shift: Another shift that agrees clearly better, if there is one.
        hint: A sentence that says so.
    """

    names: tuple[str, ...]
    recordings: tuple[str, ...]
    frames: int
    confusion: np.ndarray
    recall: np.ndarray
    accuracy: float
    nmi: float
    adjusted_rand: float
    boundaries: float | None
    boundaries_by_chance: float
    shift: float
    better_shift: float | None
    hint: str | None

    def __repr__(self) -> str:
        return (
            f"<LabelScores of {len(self.names)} labels in {self.frames} frames: "
            f"accuracy {self.accuracy:.2f}, nmi {self.nmi:.2f}>"
        )


def score_labels(
    syllables: Mapping[str, np.ndarray],
    labels: LabelInputs,
    *,
    fps: float | Mapping[str, float | Timeline],
    label_shift: float = 0,
) -> LabelScores:
    """Scores syllables against labels, in any form that docs/reference/annotations.md lists.

    Args:
        syllables: For each recording's name, the syllable of every frame, or -1.
        labels: Files, folders or globs, which are paired with recordings by name; or a mapping from some of
            the recordings' names to one label for each frame, with None, NaN or -1 for no label.
        fps: Frames per second, for all the recordings or for each by its name. For a recording with timestamps,
            give its `Timeline`.
        label_shift: The seconds by which the labels run late, as a person's do who scores a playing video.
    """
    shift = label_shift
    timelines = {
        name: _timeline(name, len(each), fps.get(name) if isinstance(fps, Mapping) else fps)
        for name, each in syllables.items()
    }
    if not math.isfinite(shift):
        raise DataError(f"The labels' shift must be a number of seconds, not {shift}.")
    known = read_labels(labels, timelines)

    def aligned(seconds: float) -> dict[str, _Pair]:
        pairs = {
            name: (np.asarray(syllables[name]), _earlier(frames, seconds, timelines[name]))
            for name, frames in known.frames.items()
        }
        return {name: pair for name, pair in pairs.items() if _scored(*pair).any()}

    pairs = aligned(shift)
    shape = (max(int(np.max(each, initial=0)) for each in syllables.values()) + 1, len(known.names))
    used = sum((confusion(*pair, shape).sum(0) for pair in pairs.values()), np.zeros(shape[1], int)) > 0
    if used.sum() < 2:
        raise DataError(
            f"In {some_of(list(known.frames))}, fewer than two different labels fall on frames that have a "
            "syllable. Check the labels and their shift."
        )
    parts = _parts(pairs)
    counts = np.stack([confusion(*part, shape)[:, used] for part in parts])
    scores = agreement(*zip(*parts, strict=True))
    near, changes = np.hstack([_boundaries(*pair, timelines[name].fps) for name, pair in pairs.items()])

    better, hint = _better_shift(aligned, shift)
    return LabelScores(
        names=tuple(name for name, occurs in zip(known.names, used, strict=True) if occurs),
        recordings=tuple(pairs),
        frames=int(counts.sum()),
        confusion=counts.sum(0),
        recall=held_out_hits(counts) / counts.sum((0, 1)),
        accuracy=scores["accuracy"],
        nmi=scores["nmi"],
        adjusted_rand=adjusted_rand(*_pooled(parts)),
        boundaries=float(near[changes].mean()) if changes.any() else None,
        boundaries_by_chance=float(near.mean()) if len(near) else 0.0,
        shift=float(shift),
        better_shift=better,
        hint=hint,
    )


def _timeline(name: str, frames: int, given: float | Timeline | None) -> Timeline:
    if not isinstance(given, Timeline):
        check_positive(f"The fps of {name}", given)
        return Timeline(frames, cast(float, given))
    if given.length != frames:
        raise DataError(f"{name} has {frames:,} syllables, but its timeline has {given.length:,} frames.")
    return given


def _earlier(labels: np.ndarray, seconds: float, timeline: Timeline) -> np.ndarray:
    if timeline.stamps is None:
        source = np.arange(len(labels)) + round(seconds * timeline.fps)
    else:
        source = np.floor(timeline.frame_at(timeline.times + seconds) + 0.501).astype(
            int
        )  # A half rounds up.
    return np.where((source >= 0) & (source < len(labels)), labels.take(source, mode="clip"), -1)


def _scored(syllables: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return (syllables >= 0) & (labels >= 0)


def _pooled(pairs: Iterable[_Pair]) -> _Pair:
    syllables, labels = zip(*pairs, strict=True)
    return np.concatenate(syllables), np.concatenate(labels)


def _parts(pairs: Mapping[str, _Pair]) -> list[_Pair]:
    """The recordings, or the quarters of a sole one's scored frames, which may be only its first minutes."""
    if len(pairs) > 1:
        return list(pairs.values())
    [(syllables, labels)] = pairs.values()
    parts = np.array_split(np.flatnonzero(_scored(syllables, labels)), _PARTS)
    return [(syllables[part], labels[part]) for part in parts]


def _boundaries(syllables: np.ndarray, labels: np.ndarray, fps: float) -> np.ndarray:
    """For each step into or out of a scored frame: whether a syllable changes near it, and the label at it."""
    present = (syllables[:-1] >= 0) & (syllables[1:] >= 0)
    reach = max(1, round(BOUNDARY_SECONDS * fps))
    near = ndimage.maximum_filter1d(present & (np.diff(syllables) != 0), 2 * reach + 1, mode="constant")
    return np.stack([near, np.diff(labels) != 0])[:, present & ((labels[:-1] >= 0) | (labels[1:] >= 0))]


def _better_shift(
    aligned: Callable[[float], dict[str, _Pair]], shift: float
) -> tuple[float | None, str | None]:
    """The shift that gives the highest NMI, and a sentence about it, if it stands out and the accuracy agrees."""
    nmi = {
        seconds: mutual_information(*_pooled(pairs.values()))
        for seconds in [shift, *_OTHER_SHIFTS.tolist()]
        if (pairs := aligned(seconds))
    }
    best = max(nmi, key=lambda seconds: (nmi[seconds], -abs(seconds - shift)))
    # The best of many shifts gains a little by luck. Labels that are minutes out of step show how much. They move
    # with the unknown frames between them, as under a shift, and so fall on other syllables.
    syllables, labels = _pooled(aligned(shift).values())
    syllables, labels = syllables[syllables >= 0], labels[syllables >= 0]
    luck = max(mutual_information(syllables, np.roll(labels, n * len(labels) // 11)) for n in range(1, 11))
    is_peak = _OTHER_SHIFTS[0] < best < _OTHER_SHIFTS[-1]
    if not is_peak or nmi[best] < max(1.1 * nmi[shift], nmi[shift] + 0.02, 2 * luck):
        return None, None
    if not _is_borne_out(_parts(aligned(shift)), _parts(aligned(best))):
        return None, None
    timing = f"run {abs(best):g} s {'late' if best > 0 else 'early'}" if best else "are on time"
    return best, (
        f"The labels agree best if they {timing}: a shift of {best:g} s raises the NMI from {nmi[shift]:.2f} "
        f"to {nmi[best]:.2f}."
    )


def _is_borne_out(before: list[_Pair], after: list[_Pair]) -> bool:
    """Whether a shift raises the accuracy on frames left out, and the NMI within most parts of the data."""
    if len(before) != len(after) or not all(_scored(*part).any() for part in [*before, *after]):
        return False
    syllables, labels = _pooled(after)
    if len(np.unique(labels[_scored(syllables, labels)])) < 2:
        return False
    old, new = (agreement(*zip(*parts, strict=True))["accuracy"] for parts in (before, after))
    gains = np.array(
        [mutual_information(*b) - mutual_information(*a) for a, b in zip(before, after, strict=True)]
    )
    return new > old and bool((gains > 0).sum() > 2 * (gains < 0).sum())
