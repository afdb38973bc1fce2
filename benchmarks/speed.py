"""Every workload beside its fastest peer: python -m benchmarks.speed [WORD...].

Words choose the rows whose names hold any of them. Each row runs in a fresh process, on JAX's default device and
with no compilation cache, and is printed only if the libraries' results agree.
"""

import argparse
from functools import partial

import jax
import jax.numpy as jnp

from benchmarks import discrete_chain, em, gaussian_chain, whole_jobs
from benchmarks.timing import (
    in_fresh_process,
    milliseconds,
    on_cpu,
    print_header,
    print_machine,
    print_row,
    timed,
)

WORKLOADS = {
    **{
        f"{name}, K = {states}": partial(workload, states)
        for name, workload in [
            ("Forward-backward", discrete_chain.forward_backward),
            ("Viterbi", discrete_chain.viterbi),
            ("Sampling", discrete_chain.sampling),
        ]
        for states in (10, 100)
    },
    **{
        f"Forward-backward on a batch, K = {states}": partial(
            discrete_chain.forward_backward, states, 32, 3000
        )
        for states in (10, 25, 100)
    },
    **{
        f"Gaussian smoothing, D = {dim}": partial(gaussian_chain.smoothing, dim)
        for dim in gaussian_chain.DIMS
    },
    **{
        f"Smoother's gradient, D = {dim}": partial(gaussian_chain.gradient, dim)
        for dim in gaussian_chain.DIMS
    },
    **{
        f"{name} on a batch, D = {dim}": partial(workload, dim, 3000)
        for name, workload in [
            ("Gaussian smoothing", gaussian_chain.batch_smoothing),
            ("Smoother's gradient", gaussian_chain.gradient),
        ]
        for dim in gaussian_chain.DIMS
    },
    **{f"AR-HMM EM iteration, K = {states}": partial(em.autoregression, states) for states in (50, 100)},
    "Gaussian mixture EM iteration, K = 20": partial(em.mixture, 20),
    "Whole HMM fit, empty cache": partial(whole_jobs.whole_fit, cached=False),
    "Whole HMM fit, warm cache": partial(whole_jobs.whole_fit, cached=True),
    "`conjugax fit hmm`, 1,000 frames": whole_jobs.small_fit,
    "`conjugax --help`": whole_jobs.usage,
}


@jax.enable_x64(True)
def limits():
    """The most that the device does in a second: operations in each type's matrix products, and bytes moved."""
    size, peaks = 1536 if on_cpu() else 8192, {}
    for dtype in ("float32", "float64"):
        matrix = jnp.ones((size, size), dtype)
        product = jax.jit(partial(jnp.matmul, precision="highest"))
        peaks[dtype] = 2 * size**3 / min(timed(product, matrix, matrix, repeats=3)[1] for _ in range(3))

    # In place, so that the time is the memory's and not that of the system mapping new pages.
    negate, arrays = jax.jit(jnp.negative, donate_argnums=0), [jnp.ones(2**27, "float32")]

    def move():
        arrays[0] = negate(arrays[0])
        return arrays[0]

    return peaks, 2 * arrays[0].nbytes / timed(move)[1]


def cells(comparison, peaks, bandwidth):
    ours, peers, work = comparison
    ranked = sorted(peers, key=peers.get)
    times = ", ".join(f"{name} {milliseconds(peers[name])}" for name in ranked) or "-"
    ratio = f"{peers[ranked[0]] / ours.seconds:.1f}" if peers else "-"
    share = "-"
    if work is not None:
        shares = {"products": work.operations / peaks[work.dtype], "bandwidth": work.bytes / bandwidth}
        limit = max(shares, key=shares.get)
        share = f"{shares[limit] / ours.seconds:.0%} of {limit}"
    megabytes = "-" if ours.megabytes is None else f"{ours.megabytes:,.0f}"
    return milliseconds(ours.seconds), times, ratio, megabytes, f"{ours.first:.2f}", share


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD")
    words = [word.lower() for word in parser.parse_args().words] or [""]
    if not (names := [name for name in WORKLOADS if any(word in name.lower() for word in words)]):
        parser.error(f"no row has such a word. The rows are: {'; '.join(WORKLOADS)}")
    in_fresh_process(print_machine)  # This process leaves the device alone, since JAX would take its memory.
    peaks, bandwidth = in_fresh_process(limits)
    products = " and ".join(f"{peak / 1e9:.0f} GFLOP/s in {dtype}" for dtype, peak in peaks.items())
    print(f"Matrix products peak at {products}. Memory moves {bandwidth / 1e9:.0f} GB/s.\n")
    print_header("Workload", "conjugax, ms", "Peers, ms", "Ratio", "Peak, MB", "First call, s", "Share")
    for name in names:
        print_row(name, *cells(in_fresh_process(WORKLOADS[name]), peaks, bandwidth))


if __name__ == "__main__":
    main()
