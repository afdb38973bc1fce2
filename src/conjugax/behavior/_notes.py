"""Warnings about a segmentation, which are also kept for its report."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence

from conjugax.errors import ConjugaxWarning

_MOST_NAMES = 5


def note(message: str) -> None:
    warnings.warn(message, ConjugaxWarning, stacklevel=2)


@contextlib.contextmanager
def keeping(notes: list[str]) -> Iterator[None]:
    """Adds the block's ConjugaxWarnings to `notes`. Every warning still reaches the caller, when it ends."""
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConjugaxWarning)
            yield
    finally:
        for warning in caught:
            if issubclass(warning.category, ConjugaxWarning) and str(warning.message) not in notes:
                notes.append(str(warning.message))
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)


def some_of(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")
