"""Whole paths at once, for training. Only the draws are recurrent; every logit is then one matrix product."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.inference.gradient.score_function import Paths, Relax
from conjugax.models.sbn.layers import Absent, Inputs, Past, Units, absent_lags, lagged, log_bernoulli, pushed
from conjugax.models.sbn.network import Network

Sequences = Float[Array, "*paths batch time units"]


def draw_paths(
    network: Network, batch: Batch, key: PRNGKeyArray, samples: int, relax: Relax | None = None
) -> Paths:
    """`samples` paths from the recognition network for each sequence, and their log probabilities."""
    return paths_from(network, batch, network.noise(key, (samples, *batch.shape)), samples, relax)


def paths_from(
    network: Network,
    batch: Batch,
    noise: Sequence[Sequences | None],
    samples: int,
    relax: Relax | None = None,
) -> Paths:
    """The paths that this noise gives. Infinite noise fixes a unit, so any path can be scored."""
    lags = network.lags
    half = network.constants.half
    frames = _carried_forward(batch, network.constants.center) if batch.gaps.frames else batch.values
    absent = absent_lags(batch.shape[1], lags, batch.dtype)
    states = [network.constants.standardize(frames)]
    pasts = [lagged(states[0], lags)]
    proposal = []

    for level, layer in enumerate(network.recognition):
        drive = layer(absent, given=states[-1], below=pasts[-1])
        states.append(_recur(network, level, drive, noise[level]))
        if network.binary(level):
            bits = states[-1] + half
            logits = layer.add(drive, own=lagged(states[-1], lags))
            if relax:
                bits, logits = relax(bits, logits)
            states[-1] = bits - half
            proposal.append(log_bernoulli(bits, logits).sum(-1))
        pasts.append(lagged(states[-1], lags))

    prior = [
        log_bernoulli(states[level + 1] + half, layer(absent, parent, pasts[level + 1], pasts[level])).sum(-1)
        for level, (layer, parent) in enumerate(zip(network.prior, [*states[2:], None], strict=False))
        if network.binary(level)
    ]
    bottom = states[1] if network.prior else None
    if network.rectified:
        bottom = _deterministic_states(network, absent, states[-1], pasts[0])
    emission = network.observations.log_prob(Inputs(absent, bottom, pasts[0]), frames, batch.observed)
    emission = jnp.broadcast_to(emission, (samples, *batch.shape))

    # Recognition runs upwards, so a layer's draws reach only the terms of the layer beneath it and those above.
    terms = [emission, *prior]
    signals = [
        sum(terms[level + 1 :], terms[level]) - sum(proposal[level:]) for level in range(len(proposal))
    ]
    return Paths(sum(prior, emission), tuple(proposal), tuple(signals), states[0])


def _recur(network: Network, level: int, drive: Sequences, noise: Sequences | None) -> Sequences:
    """One recognition layer's output, given all of its activation that does not come from its own past."""
    layer = network.recognition[level]
    if noise is not None:
        layer, drive = jax.lax.stop_gradient((layer, drive + noise))

    def step(past: Past, drive: Units) -> tuple[Past, Units]:
        state = network.fire(level, layer.add(drive, own=past), jnp.zeros((), drive.dtype))
        return pushed(past, state), state

    return _over_time(step, _nothing(drive, network.lags), drive)


def _deterministic_states(network: Network, absent: Absent, top: Sequences, frames: Past) -> Sequences:
    """The bottom deterministic layer's output. Each such layer reads the past of the next, so they share a scan."""
    layers = network.prior[:-1]
    drives = []
    for layer in layers:
        drive = layer(
            absent, top if layer is layers[-1] else None, None, frames if layer is layers[0] else None
        )
        drives.append(jnp.broadcast_to(drive, top.shape[:-1] + drive.shape[-1:]))

    def step(pasts: list[Past], drives: list[Units]) -> tuple[list[Past], Units]:
        states: list[Units] = []
        for level in reversed(range(len(layers))):
            parent = states[0] if states else None
            below = pasts[level - 1] if level else None
            states.insert(0, jax.nn.relu(layers[level].add(drives[level], parent, pasts[level], below)))
        return list(map(pushed, pasts, states)), states[0]

    return _over_time(step, [_nothing(drive, network.lags) for drive in drives], drives)


def _over_time(
    step: Callable[[PyTree, PyTree], tuple[PyTree, Units]], start: PyTree, drives: PyTree
) -> Sequences:
    by_step = jax.tree.map(functools.partial(jnp.moveaxis, source=-2, destination=0), drives)
    return jnp.moveaxis(jax.lax.scan(step, start, by_step)[1], 0, -2)


def _nothing(like: Sequences, lags: int) -> Past:
    return jnp.zeros((*like.shape[:-2], lags * like.shape[-1]), like.dtype)


def _carried_forward(batch: Batch, first: Float[Array, " features"]) -> Sequences:
    """The frames, with each missing cell holding the last value seen in its column."""
    latest = jax.lax.cummax(jnp.where(batch.observed, jnp.arange(batch.shape[1])[:, None], -1), 1)
    return jnp.where(latest < 0, first, jnp.take_along_axis(batch.values, jnp.maximum(latest, 0), 1))
