"""Short texts for objects that a notebook shows."""

import dataclasses
import inspect
from typing import Any

from conjugax.registry import is_registered


def settings_of(value: Any) -> dict[str, Any]:
    """The fields of a dataclass that its constructor takes, from which `dataclasses.replace` builds another."""
    arguments = inspect.signature(type(value)).parameters
    fields = dataclasses.fields(value)
    return {field.name: getattr(value, field.name) for field in fields if field.name in arguments}


def as_call(value: Any) -> str:
    """The call that builds a model or a part of one, on one line and without the arguments left at their defaults."""
    arguments = inspect.signature(type(value)).parameters
    given = {name: _brief(setting) for name, setting in settings_of(value).items()}
    shown = [f"{name}={text}" for name, text in given.items() if text != _brief(arguments[name].default)]
    return f"{type(value).__name__}({', '.join(shown)})"


def shapes(result: Any) -> str:
    """A named tuple of arrays, by their shapes."""
    parts = [f"{name} {tuple(part.shape)}" for name, part in result._asdict().items() if part is not None]
    return f"<{type(result).__name__}: {', '.join(parts)}>"


def _brief(setting: Any) -> str:
    if is_registered(type(setting)):
        return as_call(setting)
    if getattr(setting, "shape", ()):
        return f"<array {setting.shape}>"
    return f"{type(setting).__name__}(...)" if dataclasses.is_dataclass(setting) else repr(setting)
