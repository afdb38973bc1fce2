"""Agreement between syllables and other labels, such as a user's annotation. A negative number means no label."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import cast

import numpy as np
from scipy import ndimage, special

from conjugax.behavior.quality.labels import LabelInputs, read_labels
from conjugax.errors import DataError
from conjugax.io import Timeline
from conjugax.runtime.messages import called, some_of
from conjugax.runtime.settings import check_positive

BOUNDARY_SECONDS = 0.1  # How near a change of syllable must be to count for a change of label.
_OTHER_SHIFTS = np.arange(-40, 41) / 20  # Seconds. A person who scores a playing video lags by less than two.
_PARTS = 4  # A sole recording is cut in these, so that each can be predicted from the others.

_Pair = tuple[np.ndarray, np.ndarray]


def confusion(syllables: np.ndarray, labels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The number of frames [syllable, label]."""
    both = (syllables >= 0) & (labels >= 0)
    cells = np.ravel_multi_index((syllables[both], labels[both]), shape)
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def agreement(syllables: Sequence[np.ndarray], labels: Sequence[np.ndarray]) -> dict[str, float]:
    """How well syllables agree with an annotation.

    Args:
        syllables: For each of two or more recordings, the syllable of every frame, or -1.
        labels: For each, the number of every frame's label, or -1.

    Returns:
        `nmi`: the mutual information of all frames, over the mean of the two entropies.
        `accuracy`: the mean recall of the labels, when each recording is predicted from the others. A
        syllable predicts the label of which it holds the largest share in those others.
    """
    if len(syllables) < 2 or [len(each) for each in syllables] != [len(each) for each in labels]:
        raise DataError("Scoring needs two or more recordings, each with as many labels as syllables.")
    shape = (np.concatenate(syllables).max(initial=0) + 1, np.concatenate(labels).max(initial=0) + 1)
    each = np.stack([confusion(*pair, shape) for pair in zip(syllables, labels, strict=True)])
    pooled = each.sum(0)
    totals = pooled.sum(0)
    if np.count_nonzero(totals) < 2:
        raise DataError("Scoring needs at least two different labels on frames that have a syllable.")
    recalls = _held_out_hits(each)[totals > 0] / totals[totals > 0]
    return {"nmi": _shared_information(pooled), "accuracy": float(recalls.mean())}


def _held_out_hits(each: np.ndarray) -> np.ndarray:
    """Each label's frames that the other recordings predict, from counts [recording, syllable, label]."""
    pooled = each.sum(0)
    hits = np.zeros(pooled.shape[1])
    for own in each:
        others = pooled - own
        guess = np.argmax(others / np.maximum(others.sum(0), 1), 1)
        # A syllable that the other recordings never show predicts nothing.
        hits += np.bincount(guess, np.where(others.any(1), own[np.arange(len(own)), guess], 0), len(hits))
    return hits


def _shared_information(counts: np.ndarray) -> float:
    """The mutual information of a table of counts, over the mean of its two entropies."""
    entropies = _entropy(counts.sum(1)) + _entropy(counts.sum(0))
    return float(2 * (entropies - _entropy(counts)) / entropies) if entropies else 1.0


def _entropy(counts: np.ndarray) -> float:
    return special.entr(counts / counts.sum()).sum()


def mutual_information(a: np.ndarray, b: np.ndarray) -> float:
    """The normalised mutual information of two labellings: 0 if independent, 1 if they divide frames alike."""
    return _shared_information(_counts(a, b))


def adjusted_rand(a: np.ndarray, b: np.ndarray) -> float:
    """The adjusted Rand index of two labellings: about 0 by chance, 1 if they divide the frames alike."""
    counts = _counts(a, b)
    # Python's integers, since the products of pair counts overflow 64 bits from about 100,000 frames.
    both, in_a, in_b, total = (
        int(np.sum(n * (n - 1) // 2)) for n in (counts, counts.sum(1), counts.sum(0), counts.sum())
    )
    room = total * (in_a + in_b) - 2 * in_a * in_b
    return 2 * (total * both - in_a * in_b) / room if room else 1.0


def _counts(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.shape != b.shape or not np.any((a >= 0) & (b >= 0)):
        raise DataError("Scoring needs two labellings of one length, and a frame that both label.")
    return confusion(a, b, (a.max() + 1, b.max() + 1))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LabelScores:
    """How well syllables agree with an annotation, over the frames that have both.

    Attributes:
        names: The labels.
        recordings: The recordings that were scored.
        frames: The number of frames that were scored.
        confusion: Those frames, counted by [syllable, label].
        recall: For each label, the share of its frames that their syllable predicts, as learned from the other
            recordings; or from the other quarters, if only one is labelled. Animals that share
            an annotation count as one recording.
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
    shift = float(label_shift)
    timelines = {
        name: _timeline(name, len(each), fps.get(name) if isinstance(fps, Mapping) else fps)
        for name, each in syllables.items()
    }
    if not math.isfinite(shift):
        raise DataError(f"{called('label_shift')} must be a number of seconds, not {shift}.")
    known = read_labels(labels, timelines)

    def aligned(seconds: float) -> dict[str, _Pair]:
        pairs = {
            name: (np.asarray(syllables[name]), moved_earlier(frames, seconds, timelines[name]))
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
        recall=_held_out_hits(counts) / counts.sum((0, 1)),
        accuracy=scores["accuracy"],
        nmi=scores["nmi"],
        adjusted_rand=adjusted_rand(*_pooled(parts)),
        boundaries=float(near[changes].mean()) if changes.any() else None,
        boundaries_by_chance=float(near.mean()) if len(near) else 0.0,
        shift=shift,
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


def moved_earlier(labels: np.ndarray, seconds: float, timeline: Timeline) -> np.ndarray:
    """Each frame's label (T,), once the `seconds` by which they run late are taken off."""
    if timeline.stamps is None:
        source = np.arange(len(labels)) + round(seconds * timeline.fps)
    else:
        # A half rounds up.
        source = np.floor(timeline.frame_at(timeline.times + seconds) + 0.501).astype(int)
    return np.where((source >= 0) & (source < len(labels)), labels.take(source, mode="clip"), -1)


def _scored(syllables: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return (syllables >= 0) & (labels >= 0)


def _pooled(pairs: Iterable[_Pair]) -> _Pair:
    syllables, labels = zip(*pairs, strict=True)
    return np.concatenate(syllables), np.concatenate(labels)


def _parts(pairs: Mapping[str, _Pair]) -> list[_Pair]:
    """The recordings, or the quarters of a sole one's scored frames, which may be only its first minutes.

    Animals that share an annotation count as one recording, or each would be predicted from its own labels.
    """
    sharing: dict[bytes, list[_Pair]] = {}
    for syllables, labels in pairs.values():
        sharing.setdefault(labels.tobytes(), []).append((syllables, labels))
    if len(sharing) > 1:
        return list(map(_pooled, sharing.values()))
    scored = np.any([_scored(*pair) for pair in pairs.values()], 0)
    return [
        _pooled((syllables[part], labels[part]) for syllables, labels in pairs.values())
        for part in np.array_split(np.flatnonzero(scored), _PARTS)
    ]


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
    labels = labels[syllables >= 0]
    syllables = syllables[syllables >= 0]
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
