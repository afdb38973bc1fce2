"""Timing and printing shared by the benchmarks. Run those from the root: python -m benchmarks.NAME."""

import os
import platform
import statistics
import time
from pathlib import Path

import jax

from conjugax.chains import native


def timed(function, *args, repeats=15, budget=1.5):
    """(result, seconds): the median over up to `repeats` calls, after one that compiles and warms up.

    Calls stop early once they have taken `budget` seconds together.
    """
    result = jax.block_until_ready(function(*args))
    seconds = []
    while len(seconds) < repeats and sum(seconds) < budget:
        start = time.perf_counter()
        jax.block_until_ready(function(*args))
        seconds.append(time.perf_counter() - start)
    return result, statistics.median(seconds)


def peak_megabytes(function, *args):
    """How far one call raises the process's resident memory. Linux only.

    Compile first, and use a fresh process, in which the allocator holds nothing to reuse.
    """

    def peak():
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    Path("/proc/self/clear_refs").write_text("5")  # lowers the recorded peak to the present size
    before = peak()
    jax.block_until_ready(function(*args))
    return peak() - before


def milliseconds(seconds):
    return f"{1e3 * seconds:,.1f}"


def print_machine():
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, "
        f"JAX {jax.__version__} on {jax.default_backend()}, kernels: {native.instruction_set()}\n"
    )


def print_header(*columns):
    """Starts a Markdown table."""
    print_row(*columns)
    print("|" + "---|" * len(columns))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
