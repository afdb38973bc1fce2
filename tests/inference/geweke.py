"""Geweke's test: alternating a draw of the data with a Gibbs sweep must leave the prior unchanged."""

import jax
import jax.numpy as jnp
import numpy as np

from conjugax.inference.conjugate.sweep import State, sweep


def geweke_scores(energy, draw_prior, simulate, summarize, *, chains=1500, steps=6, seed=0):
    """The z-score of each summary's mean after some rounds against its mean under the prior.

    Every chain starts from an exact draw of the joint, so the chains are independent and need no burn-in.
    Call it with x64 enabled. All three functions must be traceable.

    Args:
        draw_prior: from a key to the global blocks' values.
        simulate: from values and a key to a `Batch` and, if the energy has several local blocks, the
            statistics of the latent variables that produced it (or else None).
        summarize: from values to a vector.
    """

    def one_round(values, key):
        data_key, sweep_key = jax.random.split(key)
        batch, latent = simulate(values, data_key)
        state = State(energy.points(values), None if latent is None else [latent])
        beliefs = sweep(energy, state, [batch], "sample", sweep_key)[0].beliefs
        return {name: belief.value for name, belief in beliefs.items()}, None

    def chain(key):
        first_key, key = jax.random.split(key)
        first = jax.tree.map(jnp.asarray, draw_prior(first_key))
        last, _ = jax.lax.scan(one_round, first, jax.random.split(key, steps))
        return summarize(first), summarize(last)

    before, after = map(np.asarray, jax.lax.map(chain, jax.random.split(jax.random.key(seed), chains)))
    change = after - before
    assert np.all(change.std(0) > 0.1 * before.std(0)), "the sweep leaves a summary where it was"
    return change.mean(0) / change.std(0) * np.sqrt(chains)
