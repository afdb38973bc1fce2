"""Messages to the user: notes, which are warnings that results remember, and what a message calls an argument."""

import contextlib
import contextvars
import types
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from conjugax import errors
from conjugax.errors import ConjugaxWarning

_MOST_NAMES = 5
_NAMES = contextvars.ContextVar[Mapping[str, str]]("names", default=types.MappingProxyType({}))
_DIVERTED = contextvars.ContextVar[list["Note"] | list[str] | None]("diverted", default=None)


class Note(str):
    """The text of a warning that was given, with its type as `category`. Code decides by the type alone."""

    category: type[ConjugaxWarning]

    def __new__(cls, text: str, category: type[ConjugaxWarning] = ConjugaxWarning) -> Self:
        self = super().__new__(cls, text)
        self.category = category
        return self

    @classmethod
    def restored(cls, text: str, type_name: str) -> Self:
        """A note from its text and its `type_name`. A type from a later version reads as the base type."""
        return cls(text, getattr(errors, type_name, ConjugaxWarning))

    @property
    def type_name(self) -> str:
        return self.category.__name__


def note(message: str, category: type[ConjugaxWarning] = ConjugaxWarning) -> None:
    """Warns the user. Give a subclass as `category` if any code must tell this note from others."""
    if (notes := _DIVERTED.get()) is None:
        warnings.warn(message, category, stacklevel=2)
    else:
        notes.append(Note(message, category))


@contextlib.contextmanager
def diverting(notes: list[Note] | list[str]) -> Iterator[None]:
    """Adds this thread's notes to `notes`, and gives no warning, which another thread's `keeping` would catch."""
    token = _DIVERTED.set(notes)
    try:
        yield
    finally:
        _DIVERTED.reset(token)


@contextlib.contextmanager
def keeping(notes: list[Note] | list[str]) -> Iterator[None]:
    """Adds the block's ConjugaxWarnings to `notes`. Every warning still reaches the caller, when the block ends."""
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConjugaxWarning)
            yield
    finally:
        for warning in caught:
            if issubclass(warning.category, ConjugaxWarning) and str(warning.message) not in notes:
                notes.append(Note(str(warning.message), warning.category))
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)


def of_type(notes: Sequence[str], category: type[ConjugaxWarning]) -> list[str]:
    """The notes that were given as that type of warning."""
    return [each for each in notes if isinstance(each, Note) and issubclass(each.category, category)]


def some_of(names: Sequence[str]) -> str:
    """The first few names, and how many more there are."""
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")


def called(name: str) -> str:
    """The user's own word for something that Python spells `name`, such as "num_states", "data[2]" or "EM()".

    Python's name is the default. The command line lends its flags and files through `calling`.
    """
    return _NAMES.get().get(name, name)


@contextlib.contextmanager
def calling(names: Mapping[str, str]) -> Iterator[None]:
    """A block whose messages use these words, beside those of the blocks around it."""
    token = _NAMES.set({**_NAMES.get(), **names})
    try:
        yield
    finally:
        _NAMES.reset(token)
