"""The section of the model file that says how recordings are prepared.

It mirrors the fields of `Segmenter`: arrays go under dotted names, and all else is JSON. So those fields are
a file format. One with a default may be added. To change the others, or what the features compute, raise
`VERSION` and keep reading the older ones.
"""

import dataclasses
import os
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from conjugax.errors import FileError, ModelError
from conjugax.fitting import Section

VERSION = 2

Stored = TypeVar("Stored")


def to_section(fields: Mapping[str, Any]) -> Section:
    """The section that holds these fields of a `Segmenter`."""
    arrays: dict[str, np.ndarray] = {}

    def encode(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name] = np.ascontiguousarray(value)
            return name
        if dataclasses.is_dataclass(value):
            return {key: encode(item, f"{name}.{key}") for key, item in vars(value).items()}
        if isinstance(value, tuple):
            return [encode(item, f"{name}.{index}") for index, item in enumerate(value)]
        return value

    return Section(VERSION, {name: encode(value, name) for name, value in fields.items()}, arrays)


def from_section(cls: type[Stored], section: Section, path: str | os.PathLike[str], **given: Any) -> Stored:
    """Builds `cls`, taking the type of each field from its annotation and never from the file."""
    if section.version > VERSION:
        raise FileError(f"{path} was written by a newer conjugax. Upgrade to read it.")

    def decode(value: Any, annotation: Any) -> Any:
        if type(None) in typing.get_args(annotation):
            return None if value is None else decode(value, typing.get_args(annotation)[0])
        if annotation is np.ndarray:
            return np.asarray(section.arrays[value])
        if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
            return annotation(**decode_fields(value, annotation))
        if typing.get_origin(annotation) is tuple:
            return tuple(decode(item, typing.get_args(annotation)[0]) for item in value)
        return value

    def decode_fields(values: Mapping[str, Any], owner: type) -> dict[str, Any]:
        annotations = typing.get_type_hints(owner)
        return {name: decode(value, annotations[name]) for name, value in values.items()}

    try:
        return cls(**decode_fields(section.settings, cls), **given)
    except (AttributeError, KeyError, TypeError, ModelError) as error:
        raise FileError(
            f"{path} is damaged: its preparation cannot be read ({error}). Copy it again."
        ) from error
