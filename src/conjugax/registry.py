"""Names for the classes that a model file may mention, so that a file never chooses what is imported."""

import dataclasses
import importlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from conjugax.errors import ModelError

_Class = TypeVar("_Class", bound=type)
_CLASSES: dict[str, type] = {}


class UnregisteredError(ModelError):
    """A description names a class that this program does not know."""


def register(name: str) -> Callable[[_Class], _Class]:
    """Class decorator that lets model files refer to a model, or a part of one, by `name`."""

    def decorate(cls: _Class) -> _Class:
        if not cls.__module__.startswith("conjugax."):
            _register_built_in()
        earlier = _CLASSES.get(name, cls)
        # Running a notebook cell again defines the same class anew, which is no clash.
        if (earlier.__module__, earlier.__qualname__) != (cls.__module__, cls.__qualname__):
            raise ModelError(f"The name {name!r} is taken by {earlier.__qualname__}; register another.")
        _CLASSES[name] = cls
        cls._registered_name = name  # type: ignore[attr-defined]
        return cls

    return decorate


def registered(base: _Class) -> list[_Class]:
    """The registered subclasses of `base`."""
    _register_built_in()
    return [cast(_Class, cls) for cls in _CLASSES.values() if issubclass(cls, base)]


def is_registered(cls: type) -> bool:
    return "_registered_name" in vars(cls)


def describe(value: Any) -> Any:
    """The JSON form of a model: its registered name and its fields. An unregistered class has no fields."""
    if dataclasses.is_dataclass(value):
        name = vars(type(value)).get("_registered_name")
        if name is None:
            return {"unregistered": type(value).__qualname__}
        fields = {field.name: describe(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {"name": name, "fields": fields}
    if isinstance(value, tuple | list):
        return [describe(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return {"unregistered": type(value).__qualname__}


def rebuild(description: Any) -> Any:
    """The inverse of `describe`."""
    if isinstance(description, list):
        return tuple(rebuild(item) for item in description)
    if not isinstance(description, dict):
        return description
    name = description.get("name", description.get("unregistered"))
    if name not in _CLASSES:
        _register_built_in()
    if "unregistered" in description or name not in _CLASSES:
        raise UnregisteredError(
            f"Its model uses {name!r}, which is not registered. Upgrade conjugax or, if the model is your own, "
            "import it first or pass it as `like=`."
        )
    return _CLASSES[name](**{key: rebuild(field) for key, field in description["fields"].items()})


def _register_built_in() -> None:
    """The package's own models and methods are otherwise imported, and so registered, on first use."""
    for package in map(importlib.import_module, ("conjugax.models", "conjugax.inference")):
        for name in package.__all__:
            getattr(package, name)
