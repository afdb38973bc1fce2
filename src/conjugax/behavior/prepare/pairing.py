"""Pairing recordings with the files that go with them, such as labels and videos, by name."""

import dataclasses
import itertools
import operator
import os
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

from conjugax.runtime.messages import some_of

_Key = TypeVar("_Key")

# What DeepLabCut, SuperAnimal, JABS and Facemap append to the name of the video.
_SCORER = re.compile(r"(DLC|DeepCut)_.*|_superanimal_.*|_pose_est_v\d+|_FacemapPose")
# Words that say what a file holds, and not which recording.
_ROLE = re.compile(
    r"label(s|l?ed)?|annot(s|ated|ations?)?|boris|events|bouts|behaviou?rs?|scor(es|ing)|truth|manual"
    r"|track(s|ed|ing)?|poses?|keypoints|coords|predictions|analysis|filtered|slp|video|movie|raw"
)


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A file, or part of one, and the names that its recording may go by."""

    path: Path
    titles: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Pairing:
    """Which candidate goes with which recording.

    Attributes:
        chosen: The candidate's position, for each recording that has one.
        guessed: The recordings whose name only starts like their candidate's, lacks one of its numbers,
            or is unlike it.
        doubts: A sentence for each tie. The recordings concerned have no candidate.
    """

    chosen: dict[str, int]
    guessed: list[str]
    doubts: list[str]


class _Likeness(NamedTuple):
    """How well two names agree. Greater is better, in the order of the fields."""

    nested: bool  # one identifier is the start of the other
    shared: int
    folders: int
    equal: bool
    same_track: bool
    same_text: bool


def pair(recordings: Mapping[str, Hashable], candidates: Sequence[Candidate]) -> Pairing:
    """Pairs a recording and a candidate if each is the other's best match.

    Args:
        recordings: For each name, where it came from. Only the tracks of one origin may share a candidate.
            An origin that is a path also tells equal names apart by their folders.
        candidates: The files to choose from.
    """
    likeness = {
        (name, number): max(found)
        for name, origin in recordings.items()
        for number, candidate in enumerate(candidates)
        if (found := _likenesses(name, origin, candidate))
    }
    if len(candidates) == 1 and len(set(recordings.values())) == 1 and not likeness:
        return Pairing(dict.fromkeys(recordings, 0), list(recordings), [])

    suitors: dict[str, list[int]] = {name: [] for name in recordings}
    contested = {}
    for number in range(len(candidates)):
        best = _best({name: likeness[name, number] for name in recordings if (name, number) in likeness})
        if len({recordings[name] for name in best}) > 1:
            if any(likeness[name, number].nested for name in best):
                contested[number] = best
            continue
        for name in best:
            suitors[name].append(number)

    chosen = {}
    doubts = []
    for name, numbers in suitors.items():
        # Of `a.mp4` and `a_labeled.mp4`, the plainer is the original.
        best_numbers = _best({n: (likeness[name, n], -len(_words(candidates[n].titles[0]))) for n in numbers})
        if len(best_numbers) > 1:
            paths = [str(candidates[number].path) for number in best_numbers]
            if len(set(paths)) == 1:
                paths = [f"{candidates[number].titles[0]} in {paths[0]}" for number in best_numbers]
            doubts.append(f"{name} could go with any of {some_of(paths)}.")
        elif best_numbers:
            chosen[name] = best_numbers[0]
    for number, names in contested.items():
        if not all(
            name in chosen and likeness[name, chosen[name]] > likeness[name, number] for name in names
        ):
            doubts.append(f"{candidates[number].path} could belong to any of {some_of(names)}.")
    guessed = [name for name, n in chosen.items() if not _is_sure(candidates[n], likeness[name, n])]
    return Pairing(chosen, guessed, doubts)


def names_one_of(recordings: Iterable[str]) -> Callable[[str], bool]:
    """The test of whether a title is a recording's name or the start of one, with or without its folders."""
    identifiers = [_identifier(own) for name in recordings for own in (name, PurePosixPath(name).name)]
    starts = {tuple(words[:end]) for words in identifiers for end in range(1, len(words) + 1)}
    return lambda title: tuple(_identifier(title)) in starts


def _is_sure(candidate: Candidate, likeness: _Likeness) -> bool:
    """`m1_day2` starts as `m1` does, but may be of another recording that is not among these."""
    further = (_identifier(title)[likeness.shared :] for title in candidate.titles)
    return likeness.nested and (
        likeness.equal or likeness.same_track or any(not any(map(str.isdecimal, words)) for words in further)
    )


def _best(scores: Mapping[_Key, tuple[Any, ...]]) -> list[_Key]:
    top = max(scores.values(), default=None)
    return [key for key, score in scores.items() if score == top]


def _likenesses(name: str, origin: Hashable, candidate: Candidate) -> list[_Likeness]:
    """Compares each of the candidate's titles with the recording's name, with and without its folders."""
    route = PurePosixPath(name)
    place = Path(os.path.abspath(candidate.path)).parent  # noqa: PTH100
    folders = len(set(route.parent.parts) & set(place.parts))
    beside = isinstance(origin, Path) and Path(os.path.abspath(origin)).parent == place  # noqa: PTH100
    found = []
    for title in candidate.titles:
        for own in {name, route.name}:
            ours = _identifier(own)
            theirs = _identifier(title)
            shared = sum(itertools.takewhile(bool, map(operator.eq, ours, theirs)))
            nested = shared == min(len(ours), len(theirs))
            # `mouse1` and `mouse2` start alike, and then name different animals.
            differ = not nested and any(_is_serial(words[shared]) for words in (ours, theirs))
            if not differ and (shared or (nested and (folders or beside))):
                rest = theirs[shared:]
                same_track = bool(rest) and _words(own)[-len(rest) :] == rest
                found.append(
                    _Likeness(nested, shared, folders + beside, ours == theirs, same_track, own == title)
                )
    return found


def _identifier(name: str) -> list[str]:
    return [word for word in _words(_SCORER.sub("", name)) if not _ROLE.fullmatch(word)]


def _words(name: str) -> list[str]:
    """Runs of letters and of digits, so that `Mouse_01` equals `mouse1`, and `1` does not start `12`."""
    words = re.findall(r"\d+|[^\W\d_]+", unicodedata.normalize("NFC", name).casefold())
    return [str(int(word)) if word.isdecimal() else word for word in words]


def _is_serial(word: str) -> bool:
    return word.isdecimal() or len(word) == 1
