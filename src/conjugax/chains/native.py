"""Loads the C++ kernels, and chooses between them and JAX.

The kernels are plain shared libraries, one per folder of `cpp/` and instruction set. The environment
variable CONJUGAX_NATIVE turns them off ("0") or caps the instruction set ("baseline", "avx2", "avx512").
"""

import ctypes
import logging
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import jax
from jax.extend.backend import backends

from conjugax.errors import ModelError
from conjugax.runtime.programs import KERNEL_LOADERS

INSTRUCTION_SETS = ("baseline", "avx2", "avx512")

_Result = TypeVar("_Result")


def available() -> bool:
    """Whether the C++ kernels are in use."""
    return instruction_set() is not None


def instruction_set(library: str = "discrete") -> str | None:
    """The best build of a library that is installed, allowed and runs on this processor."""
    return next((name for name in reversed(_allowed()) if _load(f"{library}_{name}")), None)


def choose(
    library: str, algorithm: str, kernel: Callable[..., _Result], fallback: Callable[..., _Result], *args: Any
) -> _Result:
    """`kernel(*args)` on a CPU and `fallback(*args)` elsewhere. With no kernels, "native" is an error."""
    if instruction_set(library) is None:
        if algorithm == "native":
            raise ModelError(
                'algorithm="native" needs the C++ kernels, which are not installed or are turned off by '
                'CONJUGAX_NATIVE. Use algorithm="auto", or reinstall conjugax with a C++ compiler.'
            )
        if _setting() != "0":
            _announce_fallback()
        return fallback(*args)
    # Leaving the choice to the compiler traces the fallback too, which takes five times as long as the kernel.
    if list(backends()) == ["cpu"]:
        return kernel(*args)
    return jax.lax.platform_dependent(*args, cpu=kernel, default=fallback)


def call(library: str, symbol: str, results: Any, *args: Any, **attributes: Any) -> Any:
    """Runs a handler, whose `results` have the given shapes and types. Any nest of vmaps is one call."""
    target = _register(f"{library}_{instruction_set(library)}", symbol)
    return jax.ffi.ffi_call(target, results, vmap_method="expand_dims")(*args, **attributes)


def _setting() -> str:
    return os.environ.get("CONJUGAX_NATIVE") or "1"


def _allowed() -> tuple[str, ...]:
    limits = {"0": 0, "1": len(INSTRUCTION_SETS)} | {name: i + 1 for i, name in enumerate(INSTRUCTION_SETS)}
    if _setting() not in limits:
        raise ModelError(f"CONJUGAX_NATIVE is {_setting()!r}, but must be one of {', '.join(limits)}.")
    cpu = _load("cpu") if limits[_setting()] else None
    return INSTRUCTION_SETS[: min(limits[_setting()], cpu.conjugax_instruction_set() + 1)] if cpu else ()


@cache
def _load(name: str) -> ctypes.CDLL | None:
    # An editable install spreads the package over two folders: the sources, and what was built from them.
    folders = sorted(map(Path, sys.modules["conjugax.chains"].__path__), key=Path(__file__).parent.__eq__)
    paths = (folder / f"_{name}.so" for folder in folders)
    return next((ctypes.CDLL(str(path)) for path in paths if path.exists()), None)


@cache
def _register(name: str, symbol: str) -> str:
    target = f"conjugax_{name}_{symbol}"
    jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(getattr(_load(name), symbol)), platform="cpu")
    return target


def _register_by_name(target: str) -> None:
    _, library, instructions, symbol = target.split("_", 3)
    _register(f"{library}_{instructions}", symbol)


KERNEL_LOADERS["conjugax_"] = _register_by_name


@cache
def _announce_fallback() -> None:
    logging.getLogger("conjugax").warning(
        "conjugax was installed without its C++ kernels, so chains run on the slower JAX path. Reinstall it "
        "with a C++ compiler at hand, or set CONJUGAX_NATIVE=0 to hide this notice."
    )
