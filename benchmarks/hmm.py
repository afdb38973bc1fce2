"""An EM iteration through `cx.fit`, beside dynamax and beside the same work done on the kernels directly."""

import argparse
import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np

import conjugax as cx
from benchmarks.timing import milliseconds, print_header, print_machine, print_row, timed

FEATURES, LAGS = 10, 3


def problem(states, frames, seed=0):
    """An AR-HMM and float32 frames from it. The chain is symmetric, so that its start makes no difference."""
    rng = np.random.default_rng(seed)
    weights = 0.06 * rng.standard_normal((states, LAGS, FEATURES, FEATURES))
    weights[:, 0] += 0.4 * np.eye(FEATURES)
    params = {
        "initial": np.full(states, 1 / states),
        "transition": 0.95 * np.eye(states) + 0.05 / states,
        "weights": weights,
        "biases": 0.3 * rng.standard_normal((states, FEATURES)),
        "covariances": np.tile(np.eye(FEATURES), (states, 1, 1)),
    }
    known = cx.Fitted.from_params(cx.ARHMM(states, LAGS), params)
    return known, known.sample(frames).astype(np.float32)


def iteration_seconds(known, y, rival, iterations=22):
    """The median seconds of a whole fit's iterations, and of `rival()`. They take turns, so share the noise."""
    stamps = []

    def between(*_):
        stamps.append(time.perf_counter())
        jax.block_until_ready(rival())
        stamps.append(time.perf_counter())

    cx.fit(known.model, y, method=cx.EM(iterations, tolerance=0), init=known, progress=between)
    seconds = np.diff(stamps[3 : 2 * iterations])
    return statistics.median(seconds[::2]), statistics.median(seconds[1::2])


def side_by_side(weights):
    """From (K, lags, D, D) to (K, D, lags × D)."""
    return np.concatenate(weights.swapaxes(0, 1), -1)


def beside_dynamax(known, y):
    from dynamax.hidden_markov_model import LinearAutoregressiveHMM

    given = {name: jnp.asarray(array, jnp.float32) for name, array in known.params.items()}
    peer = LinearAutoregressiveHMM(known.model.num_states, FEATURES, LAGS)
    params, properties = peer.initialize(
        initial_probs=given["initial"],
        transition_matrix=given["transition"],
        emission_weights=jnp.asarray(side_by_side(given["weights"])),
        emission_biases=given["biases"],
        emission_covariances=given["covariances"],
    )
    state = peer.initialize_m_step_state(params, properties)

    @jax.jit
    def step(params, frames, lags):
        found, total = jax.vmap(peer.e_step, (None, 0, 0))(params, frames, lags)
        return peer.m_step(params, properties, found, state)[0], total.sum()

    (updated, total), seconds = timed(
        step, params, jnp.asarray(y[None, LAGS:]), peer.compute_inputs(y)[None, LAGS:], budget=8
    )
    first_frames = known.log_likelihood(y[:LAGS]).total
    np.testing.assert_allclose(known.log_likelihood(y).total - first_frames, total, rtol=1e-4)
    return updated.emissions.weights, seconds


def on_the_kernels(known, y):
    """The iteration written out for this model alone, as a function: no priors, gaps, weights or batches."""
    rows = np.hstack(
        [y[LAGS - lag : -lag] for lag in range(1, LAGS + 1)] + [np.ones_like(y[LAGS:, :1]), y[LAGS:]]
    )
    count, size = len(rows), rows.shape[1]
    chunks = jnp.asarray(np.pad(rows, ((0, -count % 512), (0, 0))).reshape(-1, 512, size))
    first, second = np.triu_indices(size)

    @jax.jit
    def step(transition, weights, covariances, chunks):
        roots = jnp.linalg.inv(jnp.linalg.cholesky(covariances))
        projector = jnp.concatenate([-roots @ weights, roots], -1).T.reshape(size, -1)
        distances = jax.lax.map(lambda v: jnp.sum((v @ projector).reshape(512, FEATURES, -1) ** 2, 1), chunks)
        evidence = jnp.log(roots.diagonal(0, 1, 2)).sum(1) - distances.reshape(-1, len(roots)) / 2
        moments = cx.chains.DiscreteChain(
            jnp.zeros(len(roots)), jnp.log(transition), evidence, count
        ).moments()
        packed, _ = jax.lax.scan(
            lambda total, chunk: (total + (chunk[0].T[first] * chunk[0].T[second]) @ chunk[1], None),
            jnp.zeros((len(first), len(roots))),
            (chunks, moments.marginals.reshape(len(chunks), 512, -1)),
        )
        gram = (
            jnp.zeros((len(roots), size, size))
            .at[:, first, second]
            .set(packed.T)
            .at[:, second, first]
            .set(packed.T)
        )
        n = -FEATURES
        weights = jnp.linalg.solve(gram[:, :n, :n], gram[:, :n, n:]).mT
        covariances = (gram[:, n:, n:] - weights @ gram[:, :n, n:]) / gram[:, n - 1, n - 1, None, None]
        return moments.transitions / moments.transitions.sum(1, keepdims=True), weights, covariances

    p = known.params
    weights = np.concatenate([side_by_side(p["weights"]), p["biases"][..., None]], -1)
    arguments = *map(jnp.asarray, (p["transition"], weights, p["covariances"])), chunks

    def iterate():
        with jax.enable_x64(False):
            return step(*arguments)[1]

    return iterate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, nargs="+", default=[50, 100])
    parser.add_argument("--frames", type=int, default=100_000)
    options = parser.parse_args()
    print_machine()
    print_header("K", "conjugax, ms", "dynamax, ms", "Ratio", "Kernels directly, ms", "Engine's overhead")
    for states in options.states:
        known, y = problem(states, options.frames)
        ours = side_by_side(cx.fit(known.model, y, method=cx.EM(1), init=known).params["weights"])
        (peers, peer_seconds), direct = beside_dynamax(known, y), on_the_kernels(known, y)
        for weights in (peers, direct()[..., :-1]):
            np.testing.assert_allclose(ours, weights, atol=5e-3)  # the prior is worth about one frame
        seconds, direct_seconds = iteration_seconds(known, y, direct)
        times = map(milliseconds, (seconds, peer_seconds))
        overhead = f"{seconds / direct_seconds - 1:+.0%}"
        print_row(states, *times, f"{peer_seconds / seconds:.1f}", milliseconds(direct_seconds), overhead)


if __name__ == "__main__":
    main()
