"""An EM iteration of the LDS through `cx.fit`, beside the same work done on the kernels directly."""

import argparse
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import conjugax as cx
from benchmarks.em import iteration_seconds
from benchmarks.timing import milliseconds, print_header, print_machine, print_row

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


NAMES = [f"dynamics_{name}" for name in ("weights", "biases", "covariance")]
NAMES += [f"readout_{name}" for name in ("weights", "biases", "variances")]


def regression(uu, u, yu, y, count):
    """The weights and biases of y on u from their sums, and what they explain of the sum of yy'."""
    cross = jnp.column_stack([yu, y])
    weights = jnp.linalg.solve(jnp.block([[uu, u[:, None]], [u, count]]), cross.T).T
    return weights[:, :-1], weights[:, -1], weights @ cross.T


@jax.jit
def on_the_kernels(a, b, q, c, d, r, y):
    """The iteration written out for this model alone: no priors, objective, gaps, weights or batches."""
    count, precision, scaled = len(y), jnp.linalg.inv(q), c / r[:, None]
    leaving, pull = a.T @ precision @ a, precision @ b
    diagonal = jnp.broadcast_to(c.T @ scaled + precision + leaving, (count, *a.shape))
    diagonal = diagonal.at[0].add(jnp.eye(len(a)) - precision).at[-1].add(-leaving)
    linear = (y @ scaled + (pull - pull @ a - d @ scaled)).at[0].add(-pull).at[-1].add(pull @ a)
    mean, covariance, cross, *_ = cx.chains.GaussianChain(diagonal, -precision @ a, linear).moments()

    total, second = mean.sum(0), covariance.sum(0) + mean.T @ mean
    before, after = (second - covariance[t] - jnp.outer(mean[t], mean[t]) for t in (-1, 0))
    cross = cross.sum(0) + mean[1:].T @ mean[:-1]
    a, b, moved = regression(before, total - mean[-1], cross, total - mean[0], count - 1)
    c, d, seen = regression(second, total, y.T @ mean, y.sum(0), count)
    return a, b, (after - moved) / (count - 1), c, d, (jnp.sum(y**2, 0) - jnp.diag(seen)) / count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[4, 10, 16])
    parser.add_argument("--frames", type=int, default=100_000)
    options = parser.parse_args()
    print_machine()
    print_header("Latent size", "Engine, ms", "Kernels, ms", "Ratio", "Engine with 8G, ms")
    for size in options.sizes:
        known, y = problem(size, options.frames)
        with jax.enable_x64(True):
            iterate = partial(on_the_kernels, *(known.params[name] for name in NAMES), jnp.asarray(y))
            updated, (ours, direct) = iterate(), iteration_seconds(known, y, iterate)
            roomy, _ = iteration_seconds(known, y, iterate, memory="8G")
        once = cx.fit(known.model, y, method=cx.EM(1, tolerance=0), init=known)
        for name, expected in zip(NAMES, updated, strict=True):
            np.testing.assert_allclose(once.params[name], expected, atol=5e-3)
        print_row(size, milliseconds(ours), milliseconds(direct), f"{ours / direct:.2f}", milliseconds(roomy))


if __name__ == "__main__":
    main()
