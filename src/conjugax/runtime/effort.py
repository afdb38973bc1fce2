"""How hard XLA should optimise a program for a CPU. It goes by shapes alone, so that results repeat."""

import math
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params

# The older code generator compiles in half the time, to code that is as fast. Later JAX lacks it.
THOROUGH: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
# This compiles in a third of that time again, to code that takes about twice as long.
QUICK: dict[str, Any] = THOROUGH | {
    "xla_backend_optimization_level": 0,
    "xla_cpu_parallel_codegen_split_count": 1,
}

_FEW_CELLS = 2**23  # which take a few milliseconds
_ROUNDS = 4  # that a loop is taken to make, if its end is not known


def options_for(jaxpr: Jaxpr) -> dict[str, Any]:
    return QUICK if cells_written(jaxpr) <= _FEW_CELLS else THOROUGH


def cells_written(jaxpr: Jaxpr) -> int:
    """How many numbers its operations make in one call, without those that a kernel of ours makes."""
    total = 0
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if inner := list(jaxprs_in_params(equation.params)):
            rounds = {"scan": equation.params.get("length", 1), "while": _ROUNDS}.get(name, 1)
            total += rounds * sum(map(cells_written, inner))
        elif name not in ("ffi_call", "broadcast_in_dim", "reshape", "squeeze"):
            total += sum(math.prod(getattr(result.aval, "shape", ())) for result in equation.outvars)
    return total
