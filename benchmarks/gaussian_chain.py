"""The Gaussian chains' rows of `speed`, and tables of how they scale: python -m benchmarks.gaussian_chain.

Every library starts from the same state-space model and observations, so conjugax's times include building
J and h. A row is printed only if the libraries' results agree.
"""

import argparse
import importlib
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.timing import (
    Comparison,
    Work,
    growth,
    in_fresh_process,
    measured,
    milliseconds,
    on_cpu,
    print_header,
    print_machine,
    print_row,
    size_of,
    timed,
)
from conjugax.chains import BandedGaussianChain, GaussianChain

DIMS = (4, 10, 16)
# Times D³ a step: a Cholesky factor and its inverse (1), the gain (2) and the message (1); then two products (3).
SMOOTHING_OPERATIONS = 7


class Model(NamedTuple):
    """x[0] ~ N(0, I) and x[t + 1] ~ N(dynamics · x[t], noise)."""

    dynamics: np.ndarray
    noise: np.ndarray


def random_model(rng, dim):
    return Model(0.95 * np.linalg.qr(rng.normal(size=(dim, dim)))[0], np.cov(rng.normal(size=(dim, 4 * dim))))


def as_chain(model, precision, linear):
    """The model's posterior, given the evidence's precision, for all steps or each, and its linear term."""
    steps, dim = linear.shape
    inverse, step = jnp.linalg.inv(model.noise), jnp.arange(steps)[:, None, None]
    diagonal = jnp.where(step > 0, precision + inverse, precision + jnp.eye(dim, dtype=linear.dtype))
    diagonal = jnp.where(step < steps - 1, diagonal + model.dynamics.T @ inverse @ model.dynamics, diagonal)
    return GaussianChain(diagonal, -inverse @ model.dynamics, linear)


def pair_moment(mean, cross_covariance):
    """E[x[t] x[t + 1]'], which is what dynamax returns."""
    return cross_covariance.mT + jnp.einsum("ti,tj->tij", mean[:-1], mean[1:])


def dynamax_smoother(model, loading, covariance, y, parallel=False):
    """The parallel smoother gives None for the cross-covariances."""
    from dynamax.linear_gaussian_ssm import lgssm_smoother, parallel_lgssm_smoother
    from dynamax.linear_gaussian_ssm.inference import make_lgssm_params

    dim = len(model.noise)
    params = make_lgssm_params(jnp.zeros(dim), jnp.eye(dim), *model, loading, covariance)
    posterior = (parallel_lgssm_smoother if parallel else lgssm_smoother)(params, y)
    return posterior.smoothed_means, posterior.smoothed_covariances, posterior.smoothed_cross_covariances


def timed_dynamax(function, *args):
    # Imported during the first call, it would have JAX compile again in the second, which is timed.
    importlib.import_module("dynamax.linear_gaussian_ssm.inference")
    return timed(function, *args)


def statsmodels_smoother(model, loading, covariance, y):
    from statsmodels.tsa.statespace import kalman_smoother as kalman

    dim = len(model.noise)
    wanted = kalman.SMOOTHER_STATE | kalman.SMOOTHER_STATE_COV | kalman.SMOOTHER_STATE_AUTOCOV
    smoother = kalman.KalmanSmoother(dim, dim, smoother_output=wanted)
    smoother.bind(y)
    smoother["transition"], smoother["state_cov"], smoother["selection"] = *model, np.eye(dim)
    smoother["design"], smoother["obs_cov"] = loading, covariance
    smoother.initialize_known(np.zeros(dim), np.eye(dim))

    def smooth():
        result = smoother.smooth()
        moments = result.smoothed_state, result.smoothed_state_cov, result.smoothed_state_autocov[..., :-1]
        return [np.moveaxis(x, -1, 0) for x in moments]

    return smooth


@jax.jit
@jax.default_matmul_precision("highest")
def conjugax_smoother(model, loading, y):
    return as_chain(model, loading.T @ loading, y @ loading).moments()[:3]


def smoothing_problem(dim, steps):
    rng = np.random.default_rng(dim)
    return random_model(rng, dim), rng.normal(size=(dim, dim)) / np.sqrt(dim), rng.normal(size=(steps, dim))


def disagreement(ours, theirs, tolerance):
    """The largest difference, relative to each array's largest entry."""
    pairs = zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True)
    error = np.max([np.max(np.abs(np.asarray(a) - np.asarray(b))) / np.max(np.abs(b)) for a, b in pairs])
    if not error < tolerance:
        raise SystemExit(f"The results differ by {error:.1e}, more than {tolerance:.0e}.")
    return error


@jax.enable_x64(True)
def smoothing(dim, steps=100_000):
    """Means, covariances and cross-covariances of one sequence, in float64."""
    model, loading, y = smoothing_problem(dim, steps)
    moments, ours = measured(conjugax_smoother, *jax.device_put((model, loading, y)))
    peers = {}
    problem = jax.device_put((model, loading, np.eye(dim), y))
    theirs, peers["dynamax"] = timed_dynamax(jax.jit(dynamax_smoother), *problem)
    disagreement((*moments[:2], pair_moment(moments[0], moments[2])), theirs, 1e-7)
    if on_cpu():
        theirs, peers["statsmodels"] = timed(statsmodels_smoother(model, loading, np.eye(dim), y))
        disagreement(moments, theirs, 1e-7)
    else:
        theirs, peers["dynamax, parallel"] = timed(
            jax.jit(partial(dynamax_smoother, parallel=True)), *problem
        )
        disagreement(
            moments[:2], theirs, 1e-6
        )  # It adds 1e-9 to the diagonal of each matrix that it solves with.
    work = Work(SMOOTHING_OPERATIONS * steps * dim**3, size_of(y, moments), "float64")
    return Comparison(ours, peers, work)


def central_moments(model, y, variance):
    return as_chain(model, jax.vmap(jnp.diag)(1 / variance), y / variance).moments()[:3]


def conjugax_moments(model, y, variance):
    mean, covariance, cross = central_moments(model, y, variance)
    return mean, covariance, pair_moment(mean, cross)


def dynamax_moments(model, y, variance):
    identity = jnp.eye(y.shape[1])
    return dynamax_smoother(model, identity, identity * variance[..., None], y)


def gradient_of(moments):
    """The gradient of a loss on all three moments, in the dynamics and in each step's evidence."""

    @jax.default_matmul_precision("highest")
    def loss(dynamics, y, variance, noise):
        results = jax.vmap(moments, (None, 0, 0))(Model(dynamics, noise), y, variance)
        return sum(jnp.sum(x**2) for x in results)

    return jax.jit(jax.grad(loss, argnums=(0, 1, 2)))


def gradient_problem(dim, steps=250):
    rng = np.random.default_rng(dim)
    model, shape = random_model(rng, dim), (32, steps, dim)
    return jax.device_put((model.dynamics, rng.normal(size=shape), rng.uniform(0.5, 2, shape), model.noise))


def batch_smoothing(dim, steps):
    """The moments of 32 sequences in float32. Each step has its own evidence, so they share no covariances."""

    def batched(moments):
        return jax.jit(jax.default_matmul_precision("highest")(jax.vmap(moments, (None, 0, 0))))

    dynamics, y, variance, noise = gradient_problem(dim, steps)
    problem = Model(dynamics, noise), y, variance
    moments, ours = measured(batched(central_moments), *problem)
    peers = {}
    theirs, peers["dynamax"] = timed_dynamax(batched(dynamax_moments), *problem)
    disagreement((*moments[:2], jax.vmap(pair_moment)(moments[0], moments[2])), theirs, 1e-3)
    if on_cpu():
        model, y, variance = jax.tree.map(lambda x: np.array(x, float), problem)
        identity = np.eye(dim)
        peers["statsmodels"] = 0
        for index, variances in enumerate(variance):
            smooth = statsmodels_smoother(model, identity, identity[..., None] * variances.T, y[index])
            theirs, seconds = timed(smooth, repeats=1)
            disagreement([np.asarray(x)[index] for x in moments], theirs, 1e-3)
            peers["statsmodels"] += seconds
    work = Work(SMOOTHING_OPERATIONS * y.size * dim**2, size_of(problem, moments), "float64")
    return Comparison(ours, peers, work)


def gradient(dim, steps=250):
    """The gradient through the moments of 32 sequences, each step with its own evidence."""
    problem = gradient_problem(dim, steps)
    slopes, ours = measured(gradient_of(conjugax_moments), *problem)
    theirs, dynamax = timed_dynamax(gradient_of(dynamax_moments), *problem)
    disagreement(slopes, theirs, 1e-3)
    # Each product has two more in reverse. The elimination is in float64.
    work = Work(3 * SMOOTHING_OPERATIONS * problem[1].size * dim**2, size_of(problem, slopes), "float64")
    return Comparison(ours, {"dynamax": dynamax}, work)


def cost(job, dim, steps):
    """That of one job, in float64."""
    function, problem = {
        "smoothing": (conjugax_smoother, smoothing_problem),
        "gradient": (gradient_of(conjugax_moments), gradient_problem),
    }[job]

    def run(*arguments):  # Drops each result before the next, to keep one copy in memory.
        jax.block_until_ready(function(*arguments))

    with jax.enable_x64(True):
        return measured(run, *jax.device_put(problem(dim, steps)))[1]


def scaling():
    """Both jobs at ten times the length, in float64, each in a fresh process. Memory is as Linux counts it."""
    print_header("job", "D", "T", "ms at T", "ms at 10 T", "ratio", "MB at T", "MB at 10 T", "ratio")
    for job, steps in (("smoothing", 100_000), ("gradient", 250)):
        for dim in DIMS:
            short, long = (in_fresh_process(cost, job, dim, count) for count in (steps, 10 * steps))
            print_row(job, dim, f"{steps:,}", *growth(short, long))


@jax.enable_x64(True)
def forms():
    """The moments under each JAX algorithm, in float64. On an accelerator, this shows how well "auto" chooses."""
    names = "auto", "scan", "pieces", "parallel"
    print_header("D", "T", *(f"{name}, ms" for name in names))
    for dim, steps in ((4, 100), (4, 100_000), (16, 1000), (16, 30_000), (32, 5000)):
        model, loading, y = smoothing_problem(dim, steps)
        natural = as_chain(model, loading.T @ loading, y @ loading).natural
        results = [timed(GaussianChain(*natural, algorithm=name).moments, budget=0.5) for name in names]
        for moments, _ in results[1:]:
            disagreement(results[0][0], moments, 1e-7)
        print_row(dim, f"{steps:,}", *(milliseconds(seconds) for _, seconds in results))


def banded():
    """One sequence of 72,000 steps with three lags, in float32: the kernels beside the JAX scan."""
    print_header("D", "query", "native, ms", "scan, ms", "ratio", "largest difference")
    queries = {
        "sample": lambda chain: chain.sample(jax.random.key(0)),
        "moments": lambda chain: chain.moments()[:2],
    }
    for dim in (4, 10):
        rng = np.random.default_rng(dim)
        bands = rng.normal(size=(72_000, 4, dim, dim)) / np.sqrt(dim)
        bands[:, 0] += 12 * np.eye(dim)
        linear = rng.normal(size=(72_000, dim))
        for name, query in queries.items():
            ours, seconds = timed(jax.jit(query), BandedGaussianChain(bands, linear))
            theirs, scan = timed(jax.jit(query), BandedGaussianChain(bands, linear, algorithm="scan"))
            error = disagreement(ours, theirs, 1e-5)
            print_row(dim, name, *map(milliseconds, (seconds, scan)), f"{scan / seconds:.1f}", f"{error:.0e}")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (scaling, banded, forms)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(tables)}; default: all"
    )
    names = parser.parse_args().tables or tables
    if unknown := set(names) - set(tables):
        parser.error(f"no such table: {', '.join(unknown)}")
    print_machine()
    for name in names:
        print(tables[name].__doc__, end="\n\n")
        tables[name]()
        print()
