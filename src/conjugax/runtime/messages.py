"""What a message calls an argument. Python's name is the default; the command line lends its flags and files."""

import contextlib
import contextvars
import types
from collections.abc import Iterator, Mapping

_NAMES = contextvars.ContextVar[Mapping[str, str]]("names", default=types.MappingProxyType({}))


def called(name: str) -> str:
    """The user's own word for something that Python spells `name`, such as "num_states", "data[2]" or "EM()"."""
    return _NAMES.get().get(name, name)


@contextlib.contextmanager
def calling(names: Mapping[str, str]) -> Iterator[None]:
    """A block whose messages use these words, beside those of the blocks around it."""
    token = _NAMES.set({**_NAMES.get(), **names})
    try:
        yield
    finally:
        _NAMES.reset(token)
