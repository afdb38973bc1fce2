"""An EM iteration of the LDS through `cx.fit`, beside the same work done on the kernels directly."""

import argparse

import jax
import jax.numpy as jnp
import numpy as np

import conjugax as cx
from benchmarks.hmm import iteration_seconds
from benchmarks.timing import milliseconds, print_header, print_machine, print_row, timed

FEATURES = 20


def problem(size, frames, seed=0):
    rng = np.random.default_rng(seed)
    params = {
        "start_covariance": np.eye(size),
        "dynamics_weights": 0.9 * np.linalg.qr(rng.standard_normal((size, size)))[0],
        "dynamics_covariance": 0.19 * np.eye(size),
        "readout_weights": rng.standard_normal((FEATURES, size)),
        "readout_variances": np.ones(FEATURES),
    }
    known = cx.Fitted.from_params(cx.LDS(size), params)
    return known, known.sample(frames)


@jax.jit
def on_the_kernels(a, q, c, r, y):
    """The iteration written out for this model alone: no priors, biases, gaps, weights or batches."""
    precision, scaled = jnp.linalg.inv(q), c / r[:, None]
    leaving = a.T @ precision @ a
    diagonal = jnp.broadcast_to(c.T @ scaled + precision + leaving, (len(y), *a.shape))
    diagonal = diagonal.at[0].add(jnp.eye(len(a)) - precision).at[-1].add(-leaving)
    mean, covariance, cross, *_ = cx.chains.GaussianChain(diagonal, -precision @ a, y @ scaled).moments()

    second, seen = covariance.sum(0) + mean.T @ mean, y.T @ mean
    before, after = (second - covariance[t] - jnp.outer(mean[t], mean[t]) for t in (-1, 0))
    cross = cross.sum(0) + mean[1:].T @ mean[:-1]
    a, c = jnp.linalg.solve(before, cross.T).T, jnp.linalg.solve(second, seen.T).T
    return a, (after - a @ cross.T) / (len(y) - 1), c, (jnp.sum(y**2, 0) - jnp.sum(c * seen, 1)) / len(y)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[4, 10, 16])
    parser.add_argument("--frames", type=int, default=100_000)
    options = parser.parse_args()
    print_machine()
    print_header("Latent size", "Engine, ms", "Kernels, ms", "Ratio")
    names = "dynamics_weights", "dynamics_covariance", "readout_weights", "readout_variances"
    for size in options.sizes:
        known, y = problem(size, options.frames)
        ours = iteration_seconds(known, y, iterations=7)
        with jax.enable_x64(True):
            updated, direct = timed(on_the_kernels, *(known.params[name] for name in names), jnp.asarray(y))
        once = cx.fit(known.model, y, method=cx.EM(1), init=known)
        for name, expected in zip(names, updated, strict=True):
            np.testing.assert_allclose(once.params[name], expected, atol=5e-3)
        print_row(size, milliseconds(ours), milliseconds(direct), f"{ours / direct:.2f}")


if __name__ == "__main__":
    main()
