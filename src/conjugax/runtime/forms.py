"""The form of a call or of its result, which is all but its numbers, as plain data for another process.

Code is named and never copied, so only the code of a few packages can be described: their versions say what a name
stands for. Rebuilding looks such names up and fills in records. It calls nothing that the data choose.
"""

import dataclasses
import functools
import importlib
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax.tree_util import PyTreeDef

_PACKAGES = ("conjugax", "equinox", "jax")
_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (tuple, list, dict, types.NoneType)}


class Form(NamedTuple):
    """A pytree without its numbers. In `leaves`, an array's type stands in its place."""

    tree: PyTreeDef
    leaves: tuple[Any, ...]

    @classmethod
    def split(cls, tree: Any) -> tuple["Form", list[Any]]:
        leaves, structure = jax.tree.flatten(tree)
        arrays = list(filter(eqx.is_array, leaves))
        types = (jax.typeof(leaf) if eqx.is_array(leaf) else _Static(type(leaf), leaf) for leaf in leaves)
        return cls(structure, tuple(types)), arrays

    def filled(self, arrays: Sequence[Any]) -> Any:
        rest = iter(arrays)
        return self.tree.unflatten(
            leaf.value if type(leaf) is _Static else next(rest) for leaf in self.leaves
        )

    @property
    def types(self) -> list[Any]:
        return [leaf for leaf in self.leaves if type(leaf) is not _Static]

    def description(self) -> Any:
        leaves = [
            [describe(leaf.value)] if type(leaf) is _Static else [leaf.shape, str(leaf.dtype), leaf.weak_type]
            for leaf in self.leaves
        ]
        return [describe(self.tree), leaves]

    @classmethod
    def described(cls, description: Any) -> "Form":
        def leaf(*parts: Any) -> Any:
            if len(parts) == 1:
                return _Static(type(value := rebuild(parts[0])), value)
            return jax.core.ShapedArray(tuple(parts[0]), np.dtype(parts[1]), parts[2])

        return cls(rebuild(description[0]), tuple(leaf(*parts) for parts in description[1]))


class _Static(NamedTuple):
    kind: type  # or 1, 1.0 and True would be one
    value: Any


class NotPlainError(Exception):
    """Something has no name that another process could trust, such as a closure or a user's class."""


class _Unset(eqx.Module):
    """Equinox marks an absent attribute with an object of its own, which this shows to us."""


_UNSET: Any = jax.tree.structure(_Unset())
_MISSING = _UNSET.node_data()[1]
_MISSING = _MISSING[0] if isinstance(_MISSING, tuple) else _MISSING


def describe(thing: Any) -> Any:
    """Lists and JSON's scalars. Two things have the same description only if they behave alike."""
    kind = type(thing)
    if thing is None or kind in (bool, int, str):
        return thing
    if kind is float:
        return ["float", thing.hex()]
    if kind in (tuple, list):
        return [kind.__name__, *map(describe, thing)]
    if kind is dict:
        return ["dict", *map(describe, thing.items())]
    if thing is _MISSING:
        return ["missing"]
    if isinstance(thing, np.dtype) and thing.kind in "biuf":
        return ["dtype", thing.name]
    if kind is PyTreeDef:
        return ["tree", describe(thing.node_data()), *map(describe, thing.children())]
    if isinstance(thing, type) and thing in _CONTAINERS.values():
        return ["container", thing.__name__]
    if isinstance(thing, tuple) and hasattr(kind, "_fields"):
        return ["record", name_of(kind), *map(describe, thing)]
    if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
        fields = {field.name: getattr(thing, field.name) for field in dataclasses.fields(thing)}
        return ["object", name_of(kind), describe(fields)]
    if _named(name := name_of(thing)) is not thing:
        raise NotPlainError(name)
    return ["name", name]


def rebuild(description: Any) -> Any:
    """The inverse of `describe`."""
    match description:
        case ["float", digits]:
            return float.fromhex(digits)
        case ["tuple" | "list" | "dict" as kind, *items]:
            return _CONTAINERS[kind](map(rebuild, items))
        case ["missing"]:
            return _MISSING
        case ["dtype", name]:
            return np.dtype(name)
        case ["tree", node, *children]:
            registry = jax.tree_util.default_registry
            return PyTreeDef.from_node_data_and_children(registry, rebuild(node), map(rebuild, children))
        case ["container", name]:
            return _CONTAINERS[name]
        case ["record", name, *items]:
            return tuple.__new__(_named(name), map(rebuild, items))
        case ["object", name, fields]:
            made = object.__new__(_named(name))
            for field, value in rebuild(fields).items():
                object.__setattr__(made, field, value)
            return made
        case ["name", name]:
            return _named(name)
    return description


def name_of(code: Any) -> str:
    """The name by which any process finds this class or function, or the `jit` of it."""
    name = f"{getattr(code, '__module__', '')}:{getattr(code, '__qualname__', '')}"
    found = _named(name)
    if code not in (found, getattr(found, "__wrapped__", None)):
        raise NotPlainError(name)
    return name


def _named(name: str) -> Any:
    module, path = name.split(":")
    if module.partition(".")[0] not in _PACKAGES:
        raise NotPlainError(name)
    try:
        return functools.reduce(getattr, path.split("."), importlib.import_module(module))
    except (ImportError, AttributeError):
        raise NotPlainError(name) from None
