"""Quick compilation, for tests that run a program once on small arrays."""

import jax


def quick_jit(function):
    """`jax.jit` without machine-code optimisation, which would take most of such a test's time."""
    options = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
    if jax.__version_info__ < (0, 11):  # the older code generator compiles twice as quickly
        options["xla_cpu_use_fusion_emitters"] = False
    return jax.jit(function, compiler_options=options | {"xla_cpu_parallel_codegen_split_count": 1})
