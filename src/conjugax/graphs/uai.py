"""The text format of the UAI inference competitions. Variable i is named `var_i`, as in pgmpy."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from conjugax.errors import FileError
from conjugax.graphs.markov import MarkovNetwork
from conjugax.graphs.plan import MAX_COST


def read_uai(path: str | os.PathLike[str], *, max_cost: float = MAX_COST) -> MarkovNetwork:
    """The product of the tables in a MARKOV or BAYES file. States are 0, 1, ...

    Args:
        path: the file.
        max_cost: the most table entries that an exact query may fill.
    """
    with _words(path, "network") as words:
        if (kind := _take(words, 1)[0]).upper() not in ("MARKOV", "BAYES"):
            raise ValueError(f"it begins with {kind!r}, not MARKOV or BAYES")
        sizes = {f"var_{number}": int(size) for number, size in enumerate(_counted(words))}
        scopes = [[f"var_{int(v)}" for v in _counted(words)] for _ in range(int(_take(words, 1)[0]))]
        factors: list[tuple[list[str], np.ndarray]] = []
        for scope in scopes:
            if unknown := set(scope) - sizes.keys():
                raise ValueError(f"a factor names {min(unknown)}, but there are {len(sizes)} variables")
            shape = [sizes[name] for name in scope]
            values = np.array(_counted(words), float)
            if len(values) != math.prod(shape):
                raise ValueError(f"table {len(factors)} has {len(values)} entries, not {math.prod(shape)}")
            factors.append((scope, values.reshape(shape)))
        if next(words, None) is not None:
            raise ValueError("it goes on after the last table")
        return MarkovNetwork(factors, {name: range(size) for name, size in sizes.items()}, max_cost=max_cost)


def read_uai_evidence(path: str | os.PathLike[str]) -> dict[str, int]:
    """The evidence in the `.evid` file at `path`: one count, and then that many pairs of variable and state."""
    with _words(path, "set of evidence") as words:
        numbers = list(map(int, words))
        if len(numbers) % 2 == 0 and numbers[:1] == [1]:  # files from before 2014 first count their sets
            del numbers[0]
        evidence = {f"var_{v}": state for v, state in zip(numbers[1::2], numbers[2::2], strict=False)}
        if numbers[:1] != [len(evidence)] or len(numbers) != 1 + 2 * len(evidence):
            raise ValueError(
                "it should hold a count, and then that many different variables, each with a state"
            )
        return evidence


@contextlib.contextmanager
def _words(path: str | os.PathLike[str], what: str) -> Iterator[Iterator[str]]:
    try:
        yield iter(Path(path).read_text(encoding="utf-8-sig").split())
    except OSError as error:
        raise FileError(f"{path}: cannot read it ({error.strerror or error}).") from error
    except ValueError as error:
        raise FileError(f"{path}: not a UAI {what}: {str(error).rstrip('.')}.") from error


def _counted(words: Iterator[str]) -> list[str]:
    return _take(words, int(_take(words, 1)[0]))


def _take(words: Iterator[str], count: int) -> list[str]:
    if len(taken := list(itertools.islice(words, count))) < count:
        raise ValueError("it ends too soon")
    return taken
