"""Compiling without optimisation, for programs that would take far longer to optimise than to run."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax

_Result = TypeVar("_Result")

# On a CPU these compile a small program in a fifth of the time. Later JAX lacks the older code generator.
QUICK: dict[str, Any] = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
if jax.__version_info__ < (0, 11):
    QUICK["xla_cpu_use_fusion_emitters"] = False

_FEW_CELLS = 2**15


def light_jit(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """`eqx.filter_jit` for a function whose work is proportional to its arguments, which are often small."""
    optimized = eqx.filter_jit(function)
    quick = eqx.filter_jit(function, compiler_options=QUICK)  # type: ignore[call-overload]

    @functools.wraps(function)
    def run(*arguments: Any) -> _Result:
        arrays = list(filter(eqx.is_array, jax.tree.leaves(arguments)))
        nested = any(
            isinstance(array, jax.core.Tracer) for array in arrays
        )  # only the outermost jit has options
        small = jax.default_backend() == "cpu" and sum(array.size for array in arrays) <= _FEW_CELLS
        return (quick if small and not nested else optimized)(*arguments)

    return run
