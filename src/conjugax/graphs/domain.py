"""Between users' names for variables and states, and the numbers that inference uses."""

import itertools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from conjugax.errors import ConjugaxWarning, DataError, ModelError
from conjugax.graphs.names import Name, distinct, is_among, listed, require_variable
from conjugax.graphs.tables import UNKNOWN

States = Mapping[Name, Sequence[Name]]
Evidence = Mapping[Name, Name]
Marginals = dict[Name, dict[Name, float]]

_READ_AS_MISSING = {"None", "NA", "N/A", "n/a", "null", "NULL"}


class Domain:
    """The variables in order, each with its states in order."""

    def __init__(self, states: States) -> None:
        for name, own in states.items():
            if not isinstance(own, Iterable):
                raise ModelError(
                    f"List the states of {name!r}, as in ['low', 'high'] or range(3); got {own!r}."
                )
        self.states = {name: distinct(own, f"the states of {name!r}") for name, own in states.items()}
        self.sizes = tuple(map(len, self.states.values()))
        self.numbers = {name: number for number, name in enumerate(self.states)}
        self._codes = {name: dict(zip(own, itertools.count())) for name, own in self.states.items()}

    @classmethod
    def of_tables(
        cls, tables: Iterable[tuple[Sequence[Name], np.ndarray]], states: States | None
    ) -> "Domain":
        """The named states, and 0, 1, ... for the other variables, checked against the axes of every table."""
        found = dict(cls(states or {}).states)
        for scope, table in tables:
            for name, size in zip(scope, table.shape, strict=True):
                if len(found.setdefault(name, tuple(range(size)))) != size:
                    raise ModelError(
                        f"The table over {listed(scope)} has shape {table.shape}, which gives {name!r} {size} "
                        f"states, but it has {len(found[name])}. The axes follow the variables in that order."
                    )
        if not found:
            raise ModelError("A network needs at least one variable.")
        return cls(found)

    def encode(self, evidence: Evidence | None) -> np.ndarray:
        codes = np.full(len(self.sizes), UNKNOWN)
        if evidence is not None and not hasattr(evidence, "items"):
            raise DataError(
                f"Give evidence as a dictionary from variable to state, not a {type(evidence).__name__}."
            )
        for name, state in () if evidence is None else evidence.items():
            require_variable(name, self.numbers, DataError)
            codes[self.numbers[name]] = self._code(name, state)
        return codes

    def encode_rows(self, data: Any) -> np.ndarray:
        """Codes (rows, variables). An empty cell or an absent column is unknown."""
        codes = np.full((len(frame := as_frame(data)), len(self.sizes)), UNKNOWN)
        for name, column in frame.items():
            require_variable(name, self.numbers, DataError)
            labels, values = pd.factorize(column)
            lookup = np.array([*(self._code(name, value) for value in values), UNKNOWN])
            codes[:, self.numbers[name]] = lookup[labels]
            if labels.min() < 0 and pd.Series(self.states[name]).hasnans:
                raise DataError(
                    f"An empty cell of {name!r} could be unknown or be its state None or NaN. Rename that state."
                )
            if labels.min() < 0 and (lost := _READ_AS_MISSING.intersection(self.states[name]) - set(values)):
                warnings.warn(
                    f"The column {name!r} has empty cells and never the state {lost.pop()!r}, which pandas reads "
                    "as empty. If that is the cause, read the file with keep_default_na=False.",
                    ConjugaxWarning,
                    stacklevel=3,
                )
        return codes

    def decode(self, codes: np.ndarray) -> dict[Name, Name]:
        return {name: own[code] for (name, own), code in zip(self.states.items(), codes, strict=True)}

    def decode_rows(self, codes: np.ndarray) -> pd.DataFrame:
        columns = zip(self.states.values(), codes.T, strict=True)
        return to_frame(self.states, [_as_array(own)[column] for own, column in columns])

    def by_state(self, flat: np.ndarray) -> Marginals:
        values = iter(flat.tolist())
        return {name: dict(zip(own, values, strict=False)) for name, own in self.states.items()}

    def _code(self, name: Name, state: Any) -> int:
        if not is_among(state, self._codes[name]):
            raise DataError(f"{name!r} has no state {state!r}; its states are {listed(self.states[name])}.")
        return self._codes[name][state]


def _as_array(states: Sequence[Name]) -> np.ndarray:
    """States of different types stay as they are, where pandas would make 2 and 0.5 both floats."""
    return pd.Series(states, dtype=object if len(set(map(type, states))) > 1 else None).to_numpy()


def as_frame(data: Any) -> pd.DataFrame:
    try:
        frame = pd.DataFrame(data)
    except (TypeError, ValueError) as error:
        raise DataError(f"The data are not a table with a column for each variable ({error}).") from error
    if frame.empty:
        raise DataError("The data are empty.")
    if frame.columns.has_duplicates:
        raise DataError(f"The data have two columns named {frame.columns[frame.columns.duplicated()][0]!r}.")
    return frame


def to_frame(names: Iterable[Name], columns: Iterable[np.ndarray]) -> pd.DataFrame:
    # A name that is a tuple, such as a site of a lattice, must stay one name and not become a level.
    return pd.DataFrame(dict(enumerate(columns))).set_axis(pd.Index(list(names), tupleize_cols=False), axis=1)


def states_in(data: Any, variables: Iterable[Name], states: States | None) -> States:
    """The states of the variables and then of the other columns: as given, or as the data show them, sorted."""
    columns = dict(as_frame(data).items())
    found = {}
    for name in itertools.chain(variables, columns):
        if states is not None and name in states:
            found[name] = states[name]
        elif name not in columns or columns[name].isna().all():
            raise DataError(f"The data never show {name!r}. If it is hidden, name its states in `states`.")
        else:
            found[name] = pd.Categorical(columns[name]).categories.tolist()
    for name in states or ():
        require_variable(name, found)
    return Domain(found).states
