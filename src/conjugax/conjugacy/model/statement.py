"""What a user says about a log-joint of one sequence, checked, and its trace at any length."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from conjugax.conjugacy.graph.terms import Term, ancestors, argument
from conjugax.conjugacy.log_joint import (
    Supports,
    argument_names,
    indexable,
    position_of,
    summands,
    terms_of,
    trace_log_joint,
)
from conjugax.errors import ConjugaxError, ModelError

REACH = 16  # frames that one term may look back over
_LONG = 257, 257 + 2 * REACH + 1  # two lengths with no slice of the same size


class Trace(NamedTuple):
    """The log-joint's summands at one length, with the terms of its local variables and known arrays by name."""

    length: int
    locals: dict[str, Term]
    known: dict[str, Term]
    summands: list[Term]

    def is_time(self, size: int) -> bool:
        return self.length - REACH <= size <= self.length


class Statement:
    """Every argument is a global variable, a local one, a known array or, failing those, a constant.

    Attributes:
        roles: which of "data", "observed" and "inputs" each known array is, by name.
        globals: the terms of the global variables, which all traces share.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        supports: Supports,
        example_args: Sequence[Any],
        local: Sequence[str | int],
        known: Mapping[str, str | int | None],
    ) -> None:
        names = argument_names(function, example_args)
        self.function = function
        self.examples = dict(zip(names, example_args, strict=True))
        given = {names[position_of(key, names)]: support for key, support in supports.items()}
        self.supports = {name: given[name] for name in names if name in given}
        chosen = {names[position_of(key, names)] for key in local}
        self.local = [name for name in names if name in chosen]
        self.roles = {names[position_of(key, names)]: role for role, key in known.items() if key is not None}
        self._check(sum(key is not None for key in known.values()))
        self.globals = {
            name: terms_of(name, self.examples[name], True, support)
            for name, support in self.supports.items()
            if name not in self.local
        }
        self.trace = functools.cache(self._trace)

    def _check(self, known: int) -> None:
        if strays := [name for name in self.local if name not in self.supports]:
            raise ModelError(f"{strays[0]!r} is local, so it needs a support.")
        if len(self.roles) < known or not self.roles.keys().isdisjoint(self.supports):
            raise ModelError("An argument can be only one of: a latent variable, data, observed and inputs.")
        if "observed" in self.roles.values() and "data" not in self.roles.values():
            raise ModelError("`observed` says which cells of the data are present, so it needs `data`.")
        for name in (*self.supports, *self.roles):
            if not isinstance(self.examples[name], int | float) and not hasattr(self.examples[name], "shape"):
                raise ModelError(f"The example of {name!r} must be one array.")
        shapes = {name: np.shape(self.examples[name]) for name in (*self.local, *self.roles)}
        if len({shape[:1] for shape in shapes.values()}) != 1 or () in shapes.values():
            raise ModelError(f"The data and the local variables must share a first axis, time; got {shapes}.")

    def named(self, role: str) -> str | None:
        return next((name for name, own in self.roles.items() if own == role), None)

    def frame_shape(self, name: str) -> tuple[int, ...]:
        return np.shape(self.examples[name])[1:]

    def dtype(self, name: str) -> Any:
        """That of a known array: integers stay integers, so that they can index."""
        kind = "b" if self.roles[name] == "observed" else np.dtype(self.examples[name].dtype).kind
        return jnp.result_type({"b": bool, "i": int, "u": int}.get(kind, float))

    def __call__(self, values: Mapping[str, Any]) -> list[Array]:
        """The summands, given every argument but the constants."""
        args = (values[name] if name in values else indexable(x) for name, x in self.examples.items())
        return summands(self.function(*args))

    def _trace(self, length: int) -> Trace:
        def at_length(name: str) -> Term:
            shape = length, *self.frame_shape(name)
            if name in self.roles:
                return argument(name, shape, self.dtype(name))
            example = np.broadcast_to(np.zeros((), self.examples[name].dtype), shape)
            return terms_of(name, example, True, self.supports[name])

        own, known = ({name: at_length(name) for name in names} for names in (self.local, self.roles))
        try:
            return Trace(length, own, known, trace_log_joint(self, [self.globals | own | known]))
        except ConjugaxError:
            raise
        except (TypeError, ValueError, IndexError) as error:
            raise ModelError(
                f"The log-joint must take sequences of any length, but fails on {length} frames. List every variable "
                f"that has a time axis in `local`, and take lengths from the arrays. The error: {error}"
            ) from error

    @functools.cached_property
    def _fixed_sizes(self) -> set[int]:
        first, second = ({n for term in ancestors(self.trace(n).summands) for n in term.shape} for n in _LONG)
        return first & second

    def padded(self, length: int) -> int:
        """The least length from this one on at which a time axis can be told by its size."""
        length = max(length, 2 * REACH)
        while not self._fixed_sizes.isdisjoint(range(length - REACH, length + 1)):
            length += 1
        return length

    @property
    def reference_lengths(self) -> tuple[int, int]:
        first = self.padded(_LONG[0])
        return first, self.padded(max(_LONG[1], first + 1))
