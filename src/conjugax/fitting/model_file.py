"""The model file: safetensors, with a JSON description in its metadata. See docs/reference/model-file.md."""

import dataclasses
import importlib.metadata
import json
import math
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from conjugax.data.schema import Scaling, Schema
from conjugax.errors import DataError, FileError, ModelError
from conjugax.fitting.plan import check_size, double_precision
from conjugax.fitting.results import Population, Section
from conjugax.inference.method import Method
from conjugax.models.base import AbstractModel
from conjugax.models.parameters import Params, checked
from conjugax.registry import UnregisteredError, describe, rebuild
from conjugax.runtime.atomic import replacing
from conjugax.runtime.settings import MAX_CATEGORIES, check_count

FORMAT_VERSION = 1
MAX_HEADER = 2**26  # bytes: room for the names of the most columns that a model may have
_CURE = "Copy or fit it again."
_SCHEMA_FIELDS = ("categories", "trials", "columns", "input_columns", "flat", "grey", "image")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Contents:
    """All that a model file holds: a model with its parameters, and how they came about. See `Fitted`."""

    model: AbstractModel
    params: Params
    schema: Schema
    method: Method | None = None
    history: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    validation_history: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    converged: bool = True
    usage: np.ndarray | None = None
    draws: Params = dataclasses.field(default_factory=dict)
    sections: Mapping[str, Section] = dataclasses.field(default_factory=dict)
    diagnostics: Mapping[str, float] = dataclasses.field(default_factory=dict)
    population: Population | None = None
    fixed: Params = dataclasses.field(default_factory=dict)


def write(contents: Contents, path: str | os.PathLike[str]) -> None:
    schema = contents.schema
    groups: dict[str, Mapping[str, Any]] = {
        "params": contents.params,
        "fixed": contents.fixed,
        "draws": contents.draws,
        "data": {
            **schema.scaling._asdict(),
            **{f"input_{name}": part for name, part in schema.input_scaling._asdict().items()},
            "local_variance": schema.local_variance,
            "mean_count": schema.mean_count,
        },
        "fit": {
            "history": contents.history,
            "validation_history": contents.validation_history,
            "usage": contents.usage,
        },
        **{f"sections/{name}": section.arrays for name, section in contents.sections.items()},
    }
    if population := contents.population:
        groups["population/spreads"] = population.spreads
        groups["population/params"] = {
            name: np.stack([own[name] for own in population.subjects.values()]) for name in contents.params
        }
    arrays = {
        f"{group}/{name}": np.array(array, order="C")
        for group, members in groups.items()
        for name, array in members.items()
        if array is not None
    }
    description = {
        "model": describe(contents.model),
        "data": {name: getattr(schema, name) for name in _SCHEMA_FIELDS},
        "fit": {
            "method": describe(contents.method),
            "converged": contents.converged,
            "diagnostics": dict(contents.diagnostics),
            **({"subjects": list(population.subjects)} if population else {}),
        },
        "sections": {
            name: {"version": s.version, "settings": s.settings} for name, s in contents.sections.items()
        },
    }
    metadata = {name: json.dumps(part) for name, part in description.items()}
    metadata |= {
        "format": "conjugax",
        "format_version": str(FORMAT_VERSION),
        "checksum": _checksum(metadata, arrays),
        "written_by": importlib.metadata.version("conjugax"),
    }
    encoded = safetensors.numpy.save(arrays, metadata)
    if (size := int.from_bytes(encoded[:8], "little")) > MAX_HEADER:
        raise FileError(f"{path}: {_too_large(size)} Shorten the names of the columns.")
    with replacing(path) as temporary:
        temporary.write_bytes(encoded)


def read(path: str | os.PathLike[str], like: AbstractModel | None = None) -> Contents:
    if not Path(path).is_file():
        raise FileError(f"{path}: there is no such model file. Check the path.")
    try:
        _check_header(Path(path))
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _check_format(metadata, path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
        contents = _contents(metadata, arrays, like)
        if "checksum" in metadata and metadata["checksum"] != _checksum(metadata, arrays):
            raise FileError(f"{path}: the model file is damaged: its checksum is wrong. {_CURE}")
        return contents
    except OSError as error:
        raise FileError(
            f"{path}: cannot read it ({error.strerror or error}). Check its permissions."
        ) from error
    except safetensors.SafetensorError as error:
        raise FileError(f"{path}: this is not a model file, or it is cut short ({error}). {_CURE}") from error
    except UnregisteredError as error:
        raise FileError(f"{path}: cannot load it. {error}") from error
    except (ModelError, DataError) as error:
        raise FileError(f"{path}: the model file is damaged. {error} {_CURE}") from error
    except (LookupError, ArithmeticError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise FileError(f"{path}: the model file is damaged ({error!r}). {_CURE}") from error


def _checksum(metadata: Mapping[str, str], arrays: Mapping[str, np.ndarray]) -> str:
    """safetensors has none, and a changed digit or weight would still make a valid model."""
    settings = {name: section["settings"] for name, section in json.loads(metadata["sections"]).items()}
    text = metadata["model"] + metadata["data"] + metadata["fit"] + json.dumps(settings)
    total = zlib.crc32(text.encode())
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].data, zlib.crc32(name.encode(), total))
    return f"{total:08x}"


def _check_header(path: Path) -> None:
    """A safetensors file starts with the length of its header. One beyond the file's end is safetensors' to report."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
    if MAX_HEADER < size <= path.stat().st_size:
        raise FileError(f"{path}: {_too_large(size)} {_CURE}")


def _too_large(size: int) -> str:
    return f"its header takes {size / 2**20:,.0f} MiB, and the limit is {MAX_HEADER // 2**20} MiB."


def _check_format(metadata: Mapping[str, str], path: str | os.PathLike[str]) -> None:
    if metadata.get("format") != "conjugax":
        raise FileError(f"{path}: this safetensors file is not a conjugax model. Name one that a fit saved.")
    if (version := int(metadata["format_version"])) > FORMAT_VERSION:
        raise FileError(
            f"{path}: it has format version {version}, and this conjugax reads up to {FORMAT_VERSION}. "
            "Upgrade conjugax."
        )


def _contents(
    metadata: Mapping[str, str], arrays: Mapping[str, np.ndarray], like: AbstractModel | None
) -> Contents:
    def group(prefix: str) -> dict[str, np.ndarray]:
        prefix += "/"
        return {name.removeprefix(prefix): each for name, each in arrays.items() if name.startswith(prefix)}

    described, fields, fit, sections = (
        json.loads(metadata[name]) for name in ("model", "data", "fit", "sections")
    )
    model = like or rebuild(described)
    schema = _schema(group("data"), fields)
    if not isinstance(model, AbstractModel):
        raise ValueError("it describes no model")
    check_size(model, schema)
    model, params = model.upgraded(group("params"))
    population = None
    if "subjects" in fit:
        stacked = group("population/params")
        subjects = {
            str(subject): _params(model, schema, {name: each[row, ...] for name, each in stacked.items()})
            for row, subject in enumerate(fit["subjects"])
        }
        population = Population(subjects, group("population/spreads"))
    contents = Contents(
        model,
        _params(model, schema, params),
        schema,
        rebuild(fit["method"]),
        arrays["fit/history"],
        arrays["fit/validation_history"],
        bool(fit["converged"]),
        arrays.get("fit/usage"),
        group("draws"),
        {
            name: Section(s["version"], s["settings"], group(f"sections/{name}"))
            for name, s in sections.items()
        },
        {name: float(figure) for name, figure in fit["diagnostics"].items()},
        population,
        group("fixed"),
    )
    _check_fit(contents)
    return contents


def _params(model: AbstractModel, schema: Schema, params: Params) -> Params:
    if (declared := model.parameters()) is not None:
        return checked(declared, params, {**schema.sizes, **model.sizes()})[0]
    if not all(np.isfinite(array).all() for array in params.values()):
        raise ValueError("a parameter is not finite")
    with double_precision():
        model.from_params(params, schema)  # refuses a missing weight, or one of another shape
    return params


def _check_fit(contents: Contents) -> None:
    if not isinstance(contents.method, Method | None):
        raise ValueError("it describes no method")
    if contents.history.ndim != 1 or contents.validation_history.ndim != 1:
        raise ValueError("the history is not a list")
    if contents.usage is not None and contents.usage.shape != (contents.model.needs.num_labels,):
        raise ValueError("the usage does not suit the states")
    if any(held.shape != contents.params[name].shape for name, held in contents.fixed.items()):
        raise ValueError("the held entries do not suit the params")
    for name, (version, settings, _) in contents.sections.items():
        if not isinstance(version, int) or not isinstance(settings, Mapping):
            raise ValueError(f"the section {name!r} has no version or no settings")


def _schema(arrays: Mapping[str, np.ndarray], fields: Mapping[str, Any]) -> Schema:
    scalings = [Scaling(arrays[f"{prefix}center"], arrays[f"{prefix}scale"]) for prefix in ("", "input_")]
    names = [
        None if fields[name] is None else tuple(map(str, fields[name]))
        for name in ("columns", "input_columns")
    ]
    for (center, scale), columns in zip(scalings, names, strict=True):
        shaped = center.shape == scale.shape == (len(center if columns is None else columns),)
        if not shaped or not np.isfinite([center, scale]).all() or np.any(scale <= 0):
            raise ValueError("the scaling of the data is invalid")
    for name in ("local_variance", "mean_count"):
        positive = np.all((arrays[name] > 0) & np.isfinite(arrays[name]))
        if arrays[name].shape != arrays["center"].shape or not positive:
            raise ValueError(f"{name} is invalid")
    image = tuple(map(int, fields["image"]))
    if image and (min(image) < 1 or math.prod(image) != len(arrays["center"])):
        raise ValueError("the shape of a frame is invalid")
    check_count("Its number of categories", fields["categories"], least=0, most=MAX_CATEGORIES)
    check_count("The usual total of its counts", fields["trials"], least=0, most=2**63 - 1)
    settings = {name: fields[name] for name in ("categories", "trials")}
    settings |= {name: bool(fields[name]) for name in ("flat", "grey")}
    settings |= {"columns": names[0], "input_columns": names[1], "image": image}
    return Schema(scalings[0], scalings[1], arrays["local_variance"], arrays["mean_count"], **settings)
