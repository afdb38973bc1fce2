"""A switching LDS written as a log-joint against `cx.SLDS`, and the time that analysis takes."""

import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import dirichlet, gamma, multivariate_normal, norm
from scipy.linalg import expm

import conjugax as cx
from benchmarks.timing import milliseconds, print_header, print_machine, print_row, timed
from conjugax.conjugacy import Categories, LogJointModel, complete_conditional
from conjugax.data.prepare import for_training
from conjugax.families import MNIW

ITERATIONS = 30


def switching_lds(states, size, channels, roughness):
    """The model of `cx.SLDS`, with its priors, which it sets from each channel's `roughness`."""
    K, M, rough = states, size, float(np.median(roughness))
    noise, eye, inv = 0.02 * rough, np.eye(M), jnp.linalg.inv

    def log_joint(C, tau, m, S, A, Q, pi, P, x, z, y):
        start = MNIW.from_standard(np.zeros((M, 1)), np.eye(1), M * eye, M)
        moves = MNIW.from_standard((1 - rough) * np.eye(M, M + 1), noise * np.eye(M + 1), M * noise * eye, M)
        prior = start.log_prob((m[:, None], inv(S))) + moves.log_prob((A, inv(Q))).sum()
        prior += norm.logpdf(C).sum() + gamma.logpdf(tau, 0.015, scale=1 / (0.015 * roughness)).sum()
        prior += (
            dirichlet.logpdf(pi, np.full(K, 1 / K))
            + jax.vmap(dirichlet.logpdf)(P, 1 / K + 10 * np.eye(K)).sum()
        )

        u = jnp.concatenate([x, jnp.ones((len(x), 1))], 1)
        rest = jnp.log(pi[z[0]]) + jnp.log(P[z[:-1], z[1:]]).sum()
        rest += multivariate_normal.logpdf(x[0], m, S)
        rest += multivariate_normal.logpdf(x[1:], jnp.einsum("tij,tj->ti", A[z[1:]], u[:-1]), Q[z[1:]]).sum()
        rest += norm.logpdf(y, u @ C.T, 1 / jnp.sqrt(tau)).sum()
        return prior, rest

    supports = dict.fromkeys(["C", "m", "A", "x"], "real") | dict.fromkeys(["S", "Q"], "positive_definite")
    supports |= {"tau": "positive", "pi": "simplex", "P": "simplex", "z": Categories(K)}
    shapes = (channels, M + 1), channels, M, (M, M), (K, M, M + 1), (K, M, M), K, (K, K), (9, M)
    examples = *map(np.zeros, shapes), np.zeros(9, int), np.zeros((9, channels))
    return LogJointModel(log_joint, supports, example_args=examples, data="y", local=["x", "z"])


def renamed(params):
    """The params of a `cx.SLDS`, as the log-joint names them."""
    return {
        "C": np.column_stack([params["readout_weights"], params["readout_biases"]]),
        "tau": 1 / params["readout_variances"],
        "m": params["start_mean"],
        "S": params["start_covariance"],
        "A": np.concatenate([params["dynamics_weights"], params["dynamics_biases"][..., None]], -1),
        "Q": params["dynamics_covariance"],
        "pi": params["initial"],
        "P": params["transition"],
    }


def simulate(states, size, channels, steps, seed=0):
    """Standardised frames of a system that turns at a different rate in each state, and its params."""
    rng = np.random.default_rng(seed)
    spin = rng.normal(size=(states, size, size)) * 0.3
    weights = 0.97 * np.stack([expm(part - part.T) for part in spin])
    readout, x, frames = rng.normal(size=(channels, size)), np.zeros(size), []
    for state in np.repeat(np.arange(steps) % states, 40)[:steps]:
        x = weights[state] @ x + 0.2 * rng.normal(size=size)
        frames.append(readout @ x + 0.2 * rng.normal(size=channels))
    center, scale = np.mean(frames, 0), np.std(frames, 0)
    params = {
        "readout_weights": readout / scale[:, None],
        "readout_input_weights": np.zeros((channels, 0)),
        "readout_biases": -center / scale,
        "readout_variances": (0.2 / scale) ** 2,
        "start_mean": np.zeros(size),
        "start_covariance": np.eye(size),
        "dynamics_weights": weights,
        "dynamics_input_weights": np.zeros((states, size, 0)),
        "dynamics_biases": np.zeros((states, size)),
        "dynamics_covariance": np.tile(0.04 * np.eye(size), (states, 1, 1)),
        "initial": np.full(states, 1 / states),
        "transition": 0.95 * np.eye(states) + 0.05 / states,
    }
    return (frames - center) / scale, params


def mixture(means, weights, z, tau, y):
    prior = (
        dirichlet.logpdf(weights, jnp.ones(len(weights))) + gamma.logpdf(tau, 2.0) + norm.logpdf(means).sum()
    )
    return prior + jnp.log(weights[z]).sum() + norm.logpdf(y, means[z], tau**-0.5).sum()


def regression(W, noise, U, Y):
    prior = MNIW.from_standard(jnp.zeros(W.shape), np.eye(W.shape[1]), np.eye(len(W)), len(W))
    return prior.log_prob((W, jnp.linalg.inv(noise))) + multivariate_normal.logpdf(Y, U @ W.T, noise).sum()


def hmm(z, P, means, y):
    return jnp.log(P[z[:-1], z[1:]]).sum() + norm.logpdf(y, means[z]).sum()


def lds(x, A, Q, y):
    return multivariate_normal.logpdf(x[1:], x[:-1] @ A.T, Q).sum() + norm.logpdf(y, x).sum()


def seconds(function, *args, **settings):
    start = time.perf_counter()
    result = function(*args, **settings)
    return result, time.perf_counter() - start


def analysis_times():
    ones, labels = np.ones, functools.partial(np.zeros, dtype=int)
    clusters = ones((10, 20)), ones(10) / 10, labels(1000), 1.0, ones((1000, 20))
    pair = ones((5, 8)), np.eye(5), ones((100, 8)), ones((100, 5))
    cases = {
        "Mixture of 1,000 points: means": (mixture, 0, "real", clusters),
        "Mixture of 1,000 points: labels": (mixture, 2, Categories(10), clusters),
        "Regression: MNIW": (regression, (0, 1), ("real", "positive_definite"), pair),
    }
    for T in (100, 1_000_000):
        cases[f"HMM, T = {T:,}"] = hmm, 0, Categories(5), (labels(T), ones((5, 5)), ones(5), ones(T))
        cases[f"LDS, T = {T:,}"] = lds, 0, "real", (ones((T, 4)), np.eye(4), np.eye(4), ones((T, 4)))
    print_header("Analysis of", "Seconds")
    for name, arguments in cases.items():
        print_row(name, f"{seconds(complete_conditional, *arguments)[1]:.2f}")
    print_row("Switching LDS, whole model", f"{seconds(switching_lds, 4, 2, 10, ones(10))[1]:.2f}")


def compare(states, size, channels, steps):
    """Both models from the true params: a whole fit with its compilation, and then one more iteration."""
    frames, params = simulate(states, size, channels, steps)
    written, method = cx.SLDS(states, size), cx.MeanField(ITERATIONS, tolerance=0)
    data = for_training(written.needs, frames, {})
    derived, analysis = seconds(switching_lds, states, size, channels, data.schema.local_variance)
    results = []
    for model, start in ((written, params), (derived, renamed(params))):
        fitted, whole = seconds(cx.fit, model, frames, method=method, init=start)
        with jax.enable_x64(True), jax.default_matmul_precision("highest"):
            energy = model.energy(data.schema)
            state = method.init(energy, model.from_params(fitted.params, data.schema))
            state, _ = method.step(energy, state, data, 0, None)
            results.append((fitted.history[-1], whole, timed(method.step, energy, state, data, 1, None)[1]))
    (bound, whole, step), (own_bound, own_whole, own_step) = results
    print_row(
        f"{states}, {size}, {channels}, {steps:,}",
        f"{bound:,.2f}",
        f"{own_bound:,.2f}",
        f"{milliseconds(own_step)} / {milliseconds(step)} = {own_step / step:.2f}",
        f"{analysis + own_whole:.1f} / {whole:.1f} = {(analysis + own_whole) / whole:.2f}",
    )


if __name__ == "__main__":
    print_machine()
    analysis_times()
    print()
    print_header("K, M, D, T", "Bound, `cx.SLDS`", "Bound, log-joint", "One iteration (ms)", "Whole fit (s)")
    for sizes in ((4, 2, 10, 10_000), (10, 6, 20, 20_000), (20, 10, 30, 10_000)):
        compare(*sizes)
