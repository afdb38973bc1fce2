"""Timing and printing shared by the benchmarks. Run those from the root: python -m benchmarks.NAME."""

import ctypes
import multiprocessing
import os
import platform
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax

from conjugax.chains import native


class Cost(NamedTuple):
    seconds: float
    first: float  # the seconds of the call that compiles
    megabytes: float | None


class Work(NamedTuple):
    """What the textbook algorithm cannot do without: its arithmetic, and the bytes of its inputs and results."""

    operations: float
    bytes: float
    dtype: str = "float32"


class Comparison(NamedTuple):
    """A row of `speed`. `peers` holds each one's seconds."""

    ours: Cost
    peers: dict[str, float]
    work: Work | None = None


def timed(function, *args, repeats=15, budget=1.5):
    """(result, seconds): the median over up to `repeats` calls, after one that compiles and warms up.

    Calls stop early once they have taken `budget` seconds together. A jitted function that takes longer than that
    needs no warming up, so it is compiled ahead and called once.
    """
    compiled = isinstance(function, jax.stages.Wrapped) and function.lower(*args).compile()
    start = time.perf_counter()
    result = jax.block_until_ready(function(*args))
    if compiled and (once := time.perf_counter() - start) > budget:
        return result, once
    seconds = []
    while len(seconds) < repeats and sum(seconds) < budget:
        start = time.perf_counter()
        jax.block_until_ready(function(*args))
        seconds.append(time.perf_counter() - start)
    return result, statistics.median(seconds)


def on_cpu():
    """Whether JAX's default device is a CPU. Elsewhere, the peers that run only on CPUs are left out."""
    return jax.default_backend() == "cpu"


def peak_megabytes(function, *args):
    """How far one call raises the process's resident memory, on Linux, or an accelerator's memory in use.

    Compile first. An accelerator's peak cannot be reset, so use a process that has run nothing larger.
    """
    if before := jax.devices()[0].memory_stats():
        jax.block_until_ready(function(*args))
        return (jax.devices()[0].memory_stats()["peak_bytes_in_use"] - before["bytes_in_use"]) / 1e6

    def peak():
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    ctypes.CDLL(None).malloc_trim(0)  # so that the allocator holds nothing to reuse
    Path("/proc/self/clear_refs").write_text("5")  # lowers the recorded peak to the present size
    before = peak()
    jax.block_until_ready(function(*args))
    return peak() - before


def measured(function, *args):
    """(result, cost) of a function that has not been called yet."""
    jax.block_until_ready(args)
    start = time.perf_counter()
    jax.block_until_ready(function(*args))
    first, megabytes = time.perf_counter() - start, peak_megabytes(function, *args)
    result, seconds = timed(function, *args, repeats=200)  # Linux is slow to give each thread a core
    return result, Cost(seconds, first, megabytes)


def size_of(*arrays):
    return sum(leaf.nbytes for leaf in jax.tree.leaves(arrays))


def in_fresh_process(function, *args):
    """`function(*args)`, with nothing compiled or allocated beforehand."""
    settings = "jax_enable_compilation_cache", False
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _configure, settings) as pool:
        return pool.submit(function, *args).result()


def _configure(name, value):
    jax.config.update(name, value)


def milliseconds(seconds):
    return f"{1e3 * seconds:,.{2 if seconds < 0.001 else 1}f}"


def growth(small, large):
    """Cells that set one cost beside a larger one: both times and their ratio, and the same for memory."""
    times = milliseconds(small.seconds), milliseconds(large.seconds), f"{large.seconds / small.seconds:.1f}"
    sizes = f"{small.megabytes:,.0f}", f"{large.megabytes:,.0f}", f"{large.megabytes / small.megabytes:.1f}"
    return *times, *sizes


def print_machine():
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, "
        f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, kernels: {native.instruction_set()}\n",
        flush=True,
    )


def print_header(*columns):
    """Starts a Markdown table."""
    print_row(*columns)
    print("|" + "---|" * len(columns))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def report(title, rows):
    """Prints each figure's median over the seeds, and the seeds' own."""
    print_header(title, "Median", "Each seed")
    for name in rows[0]:
        figures = [row[name] for row in rows]
        print_row(name, f"{statistics.median(figures):.4g}", ", ".join(f"{figure:.4g}" for figure in figures))
    print()
