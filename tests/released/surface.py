"""The public surface: every name, argument and flag. `python -m tests.released.surface` records new ones."""

import dataclasses
import importlib
import inspect
import json
import types
from pathlib import Path

import typer

import conjugax as cx
from conjugax import registry
from conjugax.cli._app import app

SNAPSHOT = Path(__file__).with_name("surface.json")

# Of a model, a method, a part of one or an experimental class, only the constructor is public, and these.
DESCRIPTIONS = {"NVIL": ["published"], "LogJointModel": ["summary"]}
# Users are given these and do not make them, so their constructors are internal, and so are these members.
RESULTS = {
    "Fitted": "schema sections with_section",
    "Segmentation": "tracks coverage unmerged sources videos labels label_shift census",
    "Segmenter": "seed reading preparation clock projection rounds chosen merge",
    "Comparison": "roster rates settings labels_path table_name",
    "LabelScores": "",
    "Mouse": "",
    "DepthRecording": "",
}
# What public functions return, beside the public classes.
RETURNED = {
    "fitting.results": "LogLikelihood Posterior Forecast",
    "fitting.cross_validation": "CrossValidation",
    "chains.discrete.results": "DiscreteMoments DiscreteFilter",
    "chains.gaussian.results": "GaussianMoments BandedGaussianMoments GaussianFilter",
    "chains.semi_markov.results": "SemiMarkovMoments",
    "report._topics": "Topics",
}


def surface():
    """For each name, its arguments, flags or fields. One that can be left out reads `name=default`."""
    found = dict(_module(cx, "conjugax")) | dict(_command(typer.main.get_command(app), "$ conjugax"))
    for module, names in RETURNED.items():
        for name in names.split():
            fields = getattr(importlib.import_module(f"conjugax.{module}"), name)._fields
            found[f"returned {name}"] = [f"{place}: {field}" for place, field in enumerate(fields)]
    for kind in registry.registered(object):
        if kind.__module__.startswith("conjugax."):
            found[f"stored {kind._registered_name}"] = [f"{each.name}=" for each in dataclasses.fields(kind)]
    return dict(sorted(found.items()))


def breaks(released, current):
    """What a program that was written against `released` would miss in `current`."""
    for name, parts in released.items():
        if name not in current:
            yield f"{name} is gone"
            continue
        yield from (f"{name} has lost {part}" for part in parts if part not in current[name])
        yield from (
            f"{name} now needs {part}" for part in current[name] if part not in parts and "=" not in part
        )


def _module(module, prefix):
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, types.ModuleType):
            yield from _module(value, f"{prefix}.{name}")
        elif inspect.isclass(value):
            yield from _class(value, f"{prefix}.{name}")
        else:
            yield f"{prefix}.{name}", _arguments(value)


def _class(kind, name):
    if issubclass(kind, Exception):
        yield name, [f"is a {base.__name__}=" for base in kind.__mro__[1:-2]]
        return
    yield name, [] if kind.__name__ in RESULTS else _arguments(kind)
    fields = [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    members = {*dir(kind), *fields} - {*dir(tuple), *RESULTS.get(kind.__name__, "").split()}
    if kind in registry.registered(object) or kind.__name__ in DESCRIPTIONS or "experimental" in name:
        members = DESCRIPTIONS.get(kind.__name__, [])
    for member in members:
        if not member.startswith("_"):
            yield f"{name}.{member}", _arguments(getattr(kind, member, None))


def _arguments(function):
    """One that can be given by position leads with that."""
    parameters = inspect.signature(function).parameters.values() if callable(function) else ()
    parts = []
    for place, each in enumerate(each for each in parameters if each.name != "self"):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            parts.append("*=" if each.kind is each.VAR_POSITIONAL else "**=")
        else:
            default = (
                "" if each.default is each.empty else f"={getattr(each.default, '__name__', each.default)!r}"
            )
            parts.append(f"{place}: " * (each.kind is not each.KEYWORD_ONLY) + each.name + default)
    return parts


def _command(command, name):
    def default(option):
        return "" if option.required else f"={option.default!r}"

    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each not in arguments]
    places = [
        f"{place}: {'many' if each.nargs < 0 else 'one'}{default(each)}"
        for place, each in enumerate(arguments)
    ]
    yield (
        name,
        places + [flag + default(each) for each in options for flag in each.opts + each.secondary_opts],
    )
    for word, inner in getattr(command, "commands", {}).items():
        yield from _command(inner, f"{name} {word}")


if __name__ == "__main__":
    current = surface()
    if broken := list(breaks(json.loads(SNAPSHOT.read_text("utf-8")), current)):
        raise SystemExit("\n".join(["The released surface can only grow:", *broken]))
    lines = (f"{json.dumps(name)}: {json.dumps(parts)}" for name, parts in current.items())
    SNAPSHOT.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
