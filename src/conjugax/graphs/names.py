"""Users' names for variables and states: anything hashable, checked on the way in."""

import difflib
import itertools
from collections.abc import Collection, Hashable, Iterable
from typing import Any

from conjugax.errors import ConjugaxError, ModelError

Name = Hashable
Names = Name | Iterable[Name]

_MOST_LISTED = 12


def listed(names: Collection[Name]) -> str:
    text = ", ".join(map(repr, itertools.islice(names, _MOST_LISTED)))
    return f"{text}, ..." if len(names) > _MOST_LISTED else text


def is_among(name: Any, known: Collection[Name]) -> bool:
    try:
        return name in known
    except TypeError:  # not hashable
        return False


def require_variable(name: Any, known: Collection[Name], error: type[ConjugaxError] = ModelError) -> None:
    if not is_among(name, known):
        spelled = {str(other): other for other in known}
        close = difflib.get_close_matches(str(name), spelled, n=1)
        hint = f"did you mean {spelled[close[0]]!r}?" if close else f"the variables are {listed(known)}."
        raise error(f"There is no variable {name!r}; {hint}")


def as_variables(names: Any, known: Collection[Name]) -> list[Name]:
    """One variable or several, as a list. A tuple that names a variable is that variable."""
    names = () if names is None else names
    single = is_among(names, known) or isinstance(names, str) or not isinstance(names, Iterable)
    found = [names] if single else list(names)
    for name in found:
        require_variable(name, known)
    return found


def as_order(names: Iterable[Name] | None, variables: Collection[Name]) -> list[Name]:
    """Every variable once, by default in the order in which they are held."""
    order = list(variables) if names is None else as_variables(names, variables)
    if len(order) != len(variables) or len(set(order)) != len(order):
        raise ModelError(f"Name each of the variables once: {listed(variables)}. Got {listed(order)}.")
    return order


def distinct(names: Any, what: str) -> tuple[Name, ...]:
    """A sequence of different names. A lone string is one name."""
    if isinstance(names, set | frozenset):
        raise ModelError(f"The order of {what} matters; give a list or a tuple, not a set.")
    found = (names,) if isinstance(names, str) or not isinstance(names, Iterable) else tuple(names)
    if not found or not all(isinstance(name, Hashable) for name in found) or len(set(found)) < len(found):
        raise ModelError(f"Give {what} as one or more different, hashable names, not {found!r}.")
    return found
