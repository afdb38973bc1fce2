"""One frame at a time, for the queries: generation, prediction and gaps."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.inference.particle_filter import ParticleRun, particle_filter
from conjugax.models.sbn.layers import (
    Absent,
    Completed,
    Inputs,
    Observed,
    Past,
    PerFrame,
    Units,
    log_bernoulli,
    pushed,
)
from conjugax.models.sbn.network import Network


class Memory(NamedTuple):
    """All that the next step depends on. The two networks' pasts differ only in deterministic layers."""

    absent: Absent
    frames: Past
    last_total: Float[Array, "*rows 1"]
    generative: list[Past]
    recognition: list[Past]

    @classmethod
    def empty(cls, network: Network, rows: tuple[int, ...], shared: bool = False) -> "Memory":
        """Along the first of the `rows` lie particles, which may have `shared` frames."""

        def zeros(rows: tuple[int, ...], like: Array) -> Past:
            return jnp.zeros((*rows, network.lags * len(like)), like.dtype)

        center = network.constants.center
        hidden = [zeros(rows, layer.bias) for layer in network.prior]
        absent = jnp.ones((*rows[1:], network.lags), center.dtype)
        total = jnp.full((*rows, 1), network.constants.total)
        return cls(absent, zeros(rows[1:] if shared else rows, center), total, hidden, hidden)

    @property
    def total(self) -> PerFrame:
        """The sum of the last frame, which counts take the next one to have too."""
        return self.last_total[..., 0]

    def after(
        self, network: Network, frame: Units, generative: list[Units], recognition: list[Units]
    ) -> "Memory":
        return Memory(
            pushed(self.absent, jnp.zeros(1, self.absent.dtype)),
            pushed(self.frames, network.constants.standardize(frame)),
            jnp.broadcast_to(frame.sum(-1, keepdims=True), self.last_total.shape),
            list(map(pushed, self.generative, generative)),
            list(map(pushed, self.recognition, recognition)),
        )


class Estimates(NamedTuple):
    """The answers to the queries about a frame, averaged over the particles."""

    prediction: Units
    reconstruction: Units
    completion: Units
    code: Units


def generate(network: Network, memory: Memory, key: PRNGKeyArray) -> tuple[Memory, Units]:
    hidden, drawn = _predict(network, memory, key)
    frame = network.observations.clip(drawn.draw, memory.frames[..., : drawn.draw.shape[-1]])
    return memory.after(network, frame, hidden, hidden), frame


def run_filter(
    network: Network, batch: Batch, key: PRNGKeyArray, particles: int, resample: bool = False
) -> ParticleRun:
    """The particle filter that proposes from the recognition network. A particle is a `Memory`.

    A missing cell is drawn from the model, which keeps the weights those of the observed cells' true likelihood.
    Without gaps the particles share the frames, and so the largest products.
    """
    gaps = bool(batch.gaps.frames)

    def step(memory: Memory, time: Array, frame: tuple[Units, Observed], key: PRNGKeyArray) -> PyTree:
        return _filter_step(network, memory, *frame, gaps, key)

    start = Memory.empty(network, (particles, batch.shape[0]), shared=not gaps)
    return particle_filter(step, start, (batch.values, batch.observed), batch.lengths, key, resample)


def _filter_step(
    network: Network, memory: Memory, frame: Units, observed: Observed, gaps: bool, key: PRNGKeyArray
) -> tuple[Memory, PerFrame, Estimates]:
    ahead_key, noise_key, gap_key = jax.random.split(key, 3)
    predicted, ahead = _predict(network, memory, ahead_key)
    seen = jnp.where(observed, frame, ahead.mean) if gaps else frame
    noise = network.noise(noise_key, memory.total.shape)
    recognized, codes, log_q = _recognition_states(network, memory, seen, noise)
    hidden, log_p = _generative_states(network, memory, recognized, [None] * len(recognized))
    if gaps:  # where nothing is seen, the prior is the posterior
        blind = ~observed.any(-1, keepdims=True)
        hidden = [jnp.where(blind, *pair) for pair in zip(predicted, hidden, strict=True)]
        for level, state in enumerate(hidden):
            if network.binary(level):
                recognized[level] = state
                codes[level] = jnp.where(blind, state + network.constants.half, codes[level])
        log_p = jnp.where(blind[..., 0], log_q, log_p)

    inputs = _inputs(memory, hidden)
    completed = _complete(network, inputs, frame, observed, memory.total, gap_key)
    frame = jnp.where(observed, frame, completed.draw) if gaps else frame
    log_weights = network.observations.log_prob(inputs, frame, observed) + log_p - log_q
    total = jnp.broadcast_to(frame.sum(-1), memory.total.shape)
    reconstruction = _complete(network, inputs, frame, jnp.zeros_like(observed), total, gap_key).mean
    code = jnp.concatenate([code.mean(0) for code in codes] or [reconstruction[0, :, :0]], -1)
    estimates = Estimates(ahead.mean.mean(0), reconstruction.mean(0), completed.mean.mean(0), code)
    return memory.after(network, frame, hidden, recognized), log_weights, estimates


def _predict(network: Network, memory: Memory, key: PRNGKeyArray) -> tuple[list[Units], Completed]:
    """Draws the next hidden states and frame from the past alone."""
    noise_key, frame_key = jax.random.split(key)
    noise = network.noise(noise_key, memory.total.shape)
    nothing = jnp.zeros_like(network.constants.center)
    hidden, _ = _generative_states(network, memory, [None] * len(noise), noise)
    return hidden, _complete(network, _inputs(memory, hidden), nothing, nothing > 0, memory.total, frame_key)


def _generative_states(
    network: Network, memory: Memory, chosen: Sequence[Units | None], noise: Sequence[Units | None]
) -> tuple[list[Units], PerFrame]:
    """The generative network's states, and their log probability. Binary layers are `chosen`, or else drawn."""
    states: list[Units] = []
    log_p = jnp.zeros_like(memory.total)
    pasts = [memory.frames, *memory.generative]
    for level, layer in reversed(list(enumerate(network.prior))):
        activations = layer(memory.absent, states[0] if states else None, pasts[level + 1], pasts[level])
        state = chosen[level] if network.binary(level) else None
        states.insert(0, network.fire(level, activations, noise[level]) if state is None else state)
        if network.binary(level):
            log_p += log_bernoulli(states[0] + network.constants.half, activations).sum(-1)
    return states, log_p


def _recognition_states(
    network: Network, memory: Memory, frame: Units, noise: Sequence[Units | None]
) -> tuple[list[Units], list[Units], PerFrame]:
    """The recognition network's states, their expected values, and their log probability."""
    states = [network.constants.standardize(frame)]
    codes = []
    log_q = jnp.zeros_like(memory.total)
    pasts = [memory.frames, *memory.recognition]
    for level, layer in enumerate(network.recognition):
        activations = layer(memory.absent, states[-1], pasts[level + 1], pasts[level])
        states.append(network.fire(level, activations, noise[level]))
        codes.append(jax.nn.sigmoid(activations) if network.binary(level) else states[-1])
        if network.binary(level):
            log_q += log_bernoulli(states[-1] + network.constants.half, activations).sum(-1)
    return states[1:], codes, log_q


def _inputs(memory: Memory, hidden: list[Units]) -> Inputs:
    return Inputs(memory.absent, hidden[0] if hidden else None, memory.frames)


def _complete(
    network: Network, inputs: Inputs, frame: Units, observed: Observed, total: PerFrame, key: PRNGKeyArray
) -> Completed:
    mean, draw = network.observations.complete(inputs, frame, observed, total, key)
    return Completed(mean, jnp.where(network.constants.grey > 0, mean, draw))
