"""Quick compilation, for tests that run a program once on small arrays."""

import jax

from conjugax.runtime.effort import QUICK


def quick_jit(function):
    """`jax.jit` without machine-code optimisation, which would take most of such a test's time."""
    return jax.jit(function, compiler_options=QUICK | {"xla_llvm_disable_expensive_passes": True})
