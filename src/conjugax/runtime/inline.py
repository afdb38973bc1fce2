"""Compiling a small program that is called for every frame, so that it runs on the caller's own thread.

JAX's CPU client hands any program of over a thousand operations to another thread. Waking that thread and waiting for
it takes about 80 µs, and far longer on a busy machine, while the program itself may take 5. JAX's switch for this
holds for the whole process, so these programs have a client of their own.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jaxlib import xla_client

# Otherwise XLA shares the program's operations among its threads, which costs more than they do.
_ONE_THREAD = {
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
}


def compile_inline(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """`function`, compiled now for arguments like these. It takes NumPy arrays, and its own results.

    Whatever does not depend on the arguments is computed once, here. XLA would repeat a factorisation in every call.
    """
    sharding = jax.sharding.make_single_device_sharding(_device())
    folded = jax.ensure_compile_time_eval()(function)
    jitted = jax.jit(folded, in_shardings=sharding, out_shardings=sharding, compiler_options=_ONE_THREAD)
    return jitted.lower(*examples).compile()


@functools.cache
def _device() -> jax.Device:
    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    return client.local_devices()[0]
