"""The package's own `jit`, which compiles no harder than the work deserves, and only once on a machine."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
from jax.extend.backend import register_backend_cache
from jax.extend.core import get_opaque_trace_state

from conjugax.runtime import programs
from conjugax.runtime.effort import QUICK
from conjugax.runtime.forms import Form

_Result = TypeVar("_Result")

_FEW_CELLS = 2**15
_DEBUGGING = "jax_disable_jit", "jax_debug_nans", "jax_debug_infs"

with jax.ensure_compile_time_eval():
    _OUTERMOST = get_opaque_trace_state()


def jit(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """As `eqx.filter_jit`: arrays are traced, and all else is static, Python's own numbers too.

    A caller may give NumPy's arrays where the function sees JAX's, so the result's arguments are untyped.

    On one CPU device it runs a `Program`. Anything else is left to JAX: a call within a transformation, an accelerator,
    several devices, debugging, and a function that calls back into Python.
    """

    @functools.cache
    def of_jax(is_quick: bool) -> Callable[..., Any]:
        return eqx.filter_jit(function, compiler_options=QUICK if is_quick else None)  # type: ignore[call-overload]

    @functools.wraps(function)
    def run(*positional: Any, **named: Any) -> Any:
        arguments, arrays = Form.split((positional, named))
        if _is_nested(arrays) or jax.default_backend() != "cpu":  # only the outermost jit has options
            return of_jax(False)(*positional, **named)
        if _can_run_programs() and (program := _program(function, arguments, programs.settings())):
            return program(arrays)
        is_small = sum(array.size for array in arrays) <= _FEW_CELLS
        return of_jax(is_small)(*positional, **named)

    return run


def _is_nested(arrays: list[Any]) -> bool:
    return get_opaque_trace_state() != _OUTERMOST or any(isinstance(each, jax.core.Tracer) for each in arrays)


def _can_run_programs() -> bool:
    is_debugging = any(getattr(jax.config, name) for name in _DEBUGGING)
    return programs.SUPPORTED and jax.device_count() == 1 and not is_debugging


@functools.lru_cache(maxsize=2048)
def _program(
    function: Callable[..., Any], arguments: Form, settings: tuple[Any, ...]
) -> programs.Program | None:
    return programs.program_for(function, arguments)


register_backend_cache(_program, "conjugax's programs")  # so that `jax.clear_caches` frees them
