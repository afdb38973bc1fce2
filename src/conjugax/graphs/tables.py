"""A discrete network as inference sees it: numbered variables, and tables of logarithms."""

import functools
from typing import Any, NamedTuple

import numpy as np

from conjugax.errors import ConjugaxError, DataError, ModelError

Scope = tuple[int, ...]
UNKNOWN = -1  # the code of a variable that is not observed; any other code is the number of a state


class Tables(NamedTuple):
    """p(x) ∝ exp Σ logs[f][x[scopes[f]]], where variable v has `sizes[v]` states.

    A *flat* vector has one entry for each state of each variable, variable by variable.
    """

    sizes: tuple[int, ...]
    scopes: tuple[Scope, ...]
    logs: tuple[np.ndarray, ...]

    def given(self, codes: np.ndarray) -> "Tables":
        """The same network, in which each observed variable has only the state observed."""
        cuts = [slice(None) if code == UNKNOWN else slice(code, code + 1) for code in codes]
        logs = (log[tuple(cuts[v] for v in scope)] for scope, log in zip(self.scopes, self.logs, strict=True))
        return Tables(tuple(np.where(codes == UNKNOWN, self.sizes, 1).tolist()), self.scopes, tuple(logs))

    def score(self, codes: np.ndarray) -> np.ndarray:
        """The log weight of each row of complete assignments."""
        parts = (log[tuple(codes.T[list(scope)])] for scope, log in zip(self.scopes, self.logs, strict=True))
        return sum(parts, np.zeros(len(codes)))


def flat_evidence(sizes: tuple[int, ...], codes: np.ndarray) -> np.ndarray:
    """−inf for each state that the codes (..., variables) rule out, and zero for the others."""
    owners, states = flat_layout(sizes)
    seen = codes[..., owners]
    return np.where((seen == UNKNOWN) | (seen == states), 0.0, -np.inf)


@functools.lru_cache(maxsize=64)
def flat_layout(sizes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The variable and the state of each entry of a flat vector."""
    return np.repeat(np.arange(len(sizes)), sizes), np.concatenate(list(map(np.arange, sizes)))


def impossible(observed: bool) -> ConjugaxError:
    if observed:
        return DataError(
            "The evidence is impossible: every assignment that agrees with it has probability zero."
        )
    return ModelError("The network is no distribution: its factors give every assignment a weight of zero.")


def log_weights(weights: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(weights)


def as_array(table: Any, what: str, axes: int) -> np.ndarray:
    """A float64 copy with the right number of axes."""
    try:
        array = np.array(table, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{what} is not an array of numbers.") from error
    if array.ndim != axes or array.size == 0:
        raise ModelError(f"{what} has shape {array.shape}, but needs {axes} axes, none of them empty.")
    return array


def as_weights(table: Any, what: str, axes: int) -> np.ndarray:
    array = as_array(table, what, axes)
    if not np.all(np.isfinite(array) & (array >= 0)):
        raise ModelError(f"{what} must be finite and not negative.")
    return array
