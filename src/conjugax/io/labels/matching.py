"""Which recording a name in a user's table means."""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence

import pandas as pd

from conjugax.errors import DataError
from conjugax.io.tables.table import plain_number, text_of
from conjugax.runtime.messages import note, some_of

_EXTENSIONS = re.compile(r"(\.(csv|tsv|txt|gz|h5|hdf5|npy|npz|slp|nwb|mat|dat|mp4|avi|mov|mkv|analysis))+$")
_TRACKER = re.compile(r"(?<=.)(dlc|deepcut)_[^/]*shuffle.*")  # What DeepLabCut adds to a video's name.


def match_recordings(wanted: pd.Series, origin: str, recordings: Collection[str]) -> list[str]:
    """The recording that each name means. Case, extensions and folders may be left out or added.

    Args:
        wanted: The names, indexed by their places in the table.
        origin: What messages call the table.
    """
    matches = _match_parts(wanted, match_names(wanted, origin, recordings), origin, recordings)
    if unknown := [name for name, match in zip(wanted, matches, strict=True) if not match]:
        spare = [name for name in recordings if name not in set(matches)]
        near = difflib.get_close_matches(unknown[0], spare, 1)
        hint = f" Is {unknown[0]!r} meant to be {near[0]!r}?" if near else ""
        raise DataError(
            f"{origin} lists recordings that have no labels: {some_of(unknown)}.{hint} "
            f"Correct or delete their rows. There are labels for {some_of(spare or list(recordings))}."
        )
    return matches


def match_names(wanted: pd.Series, origin: str, recordings: Collection[str]) -> list[str]:
    """`match_recordings` without guesses. A name that means none of the recordings gives ""."""
    routes = {name: _route(name) for name in recordings}
    by_file = defaultdict(list)
    for name, route in routes.items():
        by_file[route[-1]].append(name)
    matches = []
    for place, name in wanted.items():
        route = _route(name)
        alike = [each for each in by_file[route[-1]] if _share_an_ending(routes[each], route)]
        found = [name] if name in routes else [each for each in alike if routes[each] == route] or alike
        matches.append(_only(found, name, place, origin))
    return matches


def _match_parts(
    wanted: pd.Series, matches: Sequence[str], origin: str, recordings: Collection[str]
) -> list[str]:
    """Gives a name that has no match the spare recording that has it as whole words: `m1/depth` or `m1_labels`."""
    spare = {name: _spaced(_route(name)) for name in set(recordings) - set(matches)}
    found = list(matches)
    guesses = []
    for at, (place, name) in enumerate(wanted.items()):
        if not matches[at]:
            words = _spaced(_route(name))
            found[at] = _only(sorted(each for each in spare if words in spare[each]), name, place, origin)
            guesses.append(f"{name} for {found[at]}")
    if guesses and all(found):
        note(f"{origin} names recordings by part of their names: {some_of(guesses)}.")
    return found


def _only(found: Sequence[str], name: str, place: Hashable, origin: str) -> str:
    if len(found) > 1:
        raise DataError(f"{origin}: {name!r} on {place} could be any of {some_of(found)}. Write it in full.")
    return found[0] if found else ""


def _spaced(route: Sequence[str]) -> str:
    return f" {' '.join(re.findall(r'[^-_. ]+', ' '.join(route)))} "


def _route(name: str) -> list[str]:
    """A name's folders and file."""
    plain = _TRACKER.sub("", _EXTENSIONS.sub("", text_of(name).casefold()))
    return [plain_number(part) for part in re.split(r"[/\\]+", plain) if part != "."] or [plain]


def _share_an_ending(one: list[str], other: list[str]) -> bool:
    return all(a == b for a, b in zip(one[::-1], other[::-1], strict=False))
