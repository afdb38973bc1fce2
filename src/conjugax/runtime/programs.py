"""Programs for one processor, which outlive the process that compiled them.

The cache holds two kinds of entry. Machine code is kept under a hash of the computation, which takes tracing to find.
A call is kept under a hash of the function's name, its arguments' types and the state of the source, and leads
straight to its code and the form of its result. A call that involves the user's own code has no such entry.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import equinox as eqx
import jax
import jaxlib.version
import numpy as np
from jax.extend.backend import get_compile_options
from jaxlib import xla_client

from conjugax.runtime import cache
from conjugax.runtime.effort import options_for
from conjugax.runtime.forms import Form, NotPlainError, describe, name_of

# Running XLA's executables directly is no part of JAX's stable interface, so a later JAX is left to its own `jit`.
SUPPORTED = jax.__version_info__ < (0, 13)

# Where jaxlib still has this argument, its checks refuse the results of a program that JAX did not load.
_UNCHECKED = {"_skip_checks": True} if "_skip_checks" in str(xla_client.array_result_handler.__doc__) else {}
_CUSTOM_CALL = re.compile(r'custom_call @"?([\w.$]+)')
_SETTINGS = sorted(
    name for name in jax.config.values if not re.search("cache|log|traceback|no_tracing", name)
)
_MAIN = re.compile(r"func\.func public @main\(.*")


@functools.cache
def _load_lapack() -> None:
    jax.jit(jax.lax.linalg.cholesky).lower(np.ones((1, 1), np.float32))


# Lowering is what makes a kernel ready. For a call that skips it, these do so, by the start of the kernel's name.
KERNEL_LOADERS: dict[str, Callable[[str], None]] = {
    "lapack_": lambda kernel: _load_lapack(),
    # Importing JAX has made these ready.
    "cpu_lgamma_": lambda kernel: None,
    "cpu_digamma_": lambda kernel: None,
}


class Program:
    """Machine code, called with the arrays among a function's arguments."""

    def __init__(self, executable: Any, arguments: Form, result: Form) -> None:
        self._executable = executable
        self._types = arguments.types
        self._result = result
        self._device = jax.devices()[0]
        self._sharding = jax.sharding.make_single_device_sharding(self._device)
        self._handlers = [
            xla_client.array_result_handler(each, self._sharding, committed=False, **_UNCHECKED)
            for each in result.types
        ]

    def __call__(self, arrays: Sequence[Any]) -> Any:
        placed = list(map(self._placed, arrays, self._types))
        found = self._executable.execute_sharded(placed).consume_with_handlers(self._handlers)
        if found:
            found[0].block_until_ready()
        return self._result.filled(found)

    def _placed(self, array: Any, kind: Any) -> jax.Array:
        if isinstance(array, np.ndarray | np.generic):
            array = np.asarray(array, kind.dtype)
            return xla_client.batched_device_put(kind, self._sharding, [array], [self._device])
        return array if isinstance(kind.dtype, np.dtype) else jax.random.key_data(array)


def program_for(function: Callable[..., Any], arguments: Form) -> Program | None:
    """From the cache, or else compiled and put there. None if the function needs JAX's own way of calling."""
    kept = cache.at(cache.folder() if jax.config.values["jax_enable_compilation_cache"] else None)
    call = _call_key(function, arguments)
    if call and (program := _recalled(kept, call, arguments)):
        return program

    traced, result = _traced(function, arguments)
    lowered = traced.lower()
    text = lowered.as_text()
    kernels = sorted(set(_CUSTOM_CALL.findall(text)))
    if not _stands_alone(text, kernels, arguments, result):
        return None
    options = options_for(traced.jaxpr.jaxpr)
    code = _key("code", _context(), options, text)
    if compiled := kept.read(code):
        executable = _loaded(compiled)
    else:
        executable = _compiled(lowered, options)
        kept.write(code, lambda: executable.client.serialize_executable(executable))
    # Tracing may have imported files that were edited since.
    if call and call == _call_key(function, arguments):
        with contextlib.suppress(NotPlainError):
            kept.write(call, json.dumps([code, kernels, result.description()]).encode)
    return Program(executable, arguments, result)


def _call_key(function: Callable[..., Any], arguments: Form) -> str | None:
    """None if a name might not say what the call does."""
    if os.environ.get("CONJUGAX_CACHE_CALLS") == "0" or _files(int(time.monotonic())) != _FILES_AT_IMPORT:
        return None
    try:
        owner = describe(getattr(function, "__self__", None))
        return _key("call", _context(), _FILES_AT_IMPORT, name_of(function), owner, arguments.description())
    except NotPlainError:
        return None


def _recalled(kept: cache.Cache, call: str, arguments: Form) -> Program | None:
    if (entry := kept.read(call)) is None:
        return None
    code, kernels, result = json.loads(entry)
    loaders = [
        load for kernel in kernels for start, load in KERNEL_LOADERS.items() if kernel.startswith(start)
    ]
    if len(loaders) != len(kernels) or (compiled := kept.read(code)) is None:
        return None
    for load, kernel in zip(loaders, kernels, strict=True):
        load(kernel)
    return Program(_loaded(compiled), arguments, Form.described(result))


def _traced(function: Callable[..., Any], arguments: Form) -> tuple[jax.stages.Traced, Form]:
    results = []

    def flat(*arrays: Any) -> list[Any]:
        positional, named = arguments.filled(arrays)
        form, found = Form.split(function(*positional, **named))
        results.append(form)
        return found

    flat.__name__ = getattr(function, "__name__", flat.__name__)
    shapes = (
        jax.ShapeDtypeStruct(each.shape, each.dtype, weak_type=each.weak_type) for each in arguments.types
    )
    return jax.jit(flat, keep_unused=True).trace(*shapes), results[0]


def _stands_alone(text: str, kernels: Sequence[str], arguments: Form, result: Form) -> bool:
    """Whether it calls no Python, takes nothing but its arguments, and gives only numbers."""
    taken = _MAIN.findall(text)[0].count("%arg")
    numbers = all(isinstance(each.dtype, np.dtype) and each.dtype.kind in "biufc" for each in result.types)
    return numbers and taken == len(arguments.types) and not any("callback" in kernel for kernel in kernels)


def _compiled(lowered: Any, options: dict[str, Any]) -> Any:
    """Not by `lowered.compile`: what that finds in JAX's own cache is serialised without its machine code."""
    device = jax.devices()[0]
    settings = get_compile_options(1, 1, env_options_overrides=dict(options) or None, backend=device.client)
    return device.client.compile_and_load(lowered.compiler_ir(), xla_client.DeviceList((device,)), settings)


def _loaded(compiled: bytes) -> Any:
    device = jax.devices()[0]
    return device.client.deserialize_executable(compiled, xla_client.DeviceList((device,)))


def settings() -> tuple[Any, ...]:
    """The values of those of JAX's settings that may change a program."""
    return tuple(map(jax.config.values.get, _SETTINGS))


def _key(kind: str, *parts: Any) -> str:
    return f"{kind}-{hashlib.sha256(json.dumps(parts).encode()).hexdigest()}"


@functools.cache
def _machine() -> list[Any]:
    """The processor with its features, and the software between the source and the machine code."""
    topology = xla_client.get_topology_for_devices(jax.devices())
    versions = jax.__version__, jaxlib.version.__version__, eqx.__version__, np.__version__, sys.version
    return [topology.fingerprint(), *versions, os.environ.get("XLA_FLAGS")]


def _context() -> list[Any]:
    """The machine, and the settings of JAX and of this package that may change a program."""
    of_jax = [f"{name}={value}" for name, value in zip(_SETTINGS, settings(), strict=True)]
    return [_machine(), of_jax, os.environ.get("CONJUGAX_NATIVE")]


@functools.lru_cache(maxsize=1)
def _files(second: int) -> str:
    """A hash of the name, size and time of each file of code, which is looked at afresh in each second."""

    def walk(folder: str) -> Iterator[tuple[str, int, int]]:
        for entry in os.scandir(folder):
            if entry.name.endswith((".py", ".so")):
                yield entry.path, entry.stat().st_size, entry.stat().st_mtime_ns
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from walk(entry.path)

    return _key("files", sorted(file for folder in sys.modules["conjugax"].__path__ for file in walk(folder)))


_FILES_AT_IMPORT = _files(int(time.monotonic()))
