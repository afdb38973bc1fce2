"""One frame at a time, for the queries: generation, prediction, gaps and the particle filter."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.models.sbn.layer import Absent, Past, Units, log_bernoulli, pushed
from conjugax.models.sbn.network import Network
from conjugax.models.sbn.observations import Completed, Inputs, Observed, PerFrame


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

        center, hidden = network.reading.center, [zeros(rows, layer.bias) for layer in network.prior]
        absent, total = (
            jnp.ones((*rows[1:], network.lags), center.dtype),
            jnp.full((*rows, 1), network.reading.total),
        )
        return cls(absent, zeros(rows[shared:], center), total, hidden, hidden)

    @property
    def total(self) -> PerFrame:
        """The sum of the last frame, which counts take the next one to have too."""
        return self.last_total[..., 0]

    def after(
        self, network: Network, frame: Units, generative: list[Units], recognition: list[Units]
    ) -> "Memory":
        return Memory(
            pushed(self.absent, jnp.zeros(1, self.absent.dtype)),
            pushed(self.frames, network.reading(frame)),
            jnp.broadcast_to(frame.sum(-1, keepdims=True), self.last_total.shape),
            list(map(pushed, self.generative, generative)),
            list(map(pushed, self.recognition, recognition)),
        )


class Filtered(NamedTuple):
    """Of each frame, averaged over the particles, but for `log_weights`: log p − log q of each one's step."""

    prediction: Units
    reconstruction: Units
    completion: Units
    code: Units
    log_weights: Float[Array, "*time particles batch"]


def generate(network: Network, memory: Memory, key: PRNGKeyArray) -> tuple[Memory, Units]:
    hidden, drawn = _anticipate(network, memory, key)
    frame = network.observations.restrained(drawn.draw, memory.frames[..., : drawn.draw.shape[-1]])
    return memory.after(network, frame, hidden, hidden), frame


def run_filter(
    network: Network, batch: Batch, key: PRNGKeyArray, particles: int, resample: bool = False
) -> tuple[Memory, Filtered]:
    """Each particle's memory after its sequence's last frame, and what was found at every step, time first.

    A missing cell is drawn from the model, which keeps the weights those of the observed cells' true likelihood.
    Without gaps the particles share the frames, and so the largest products.
    """
    rows, gaps = (particles, batch.shape[0]), bool(batch.gaps.frames)

    def step(memory: Memory, given: tuple) -> tuple[Memory, Filtered]:
        time, frame, observed = given
        step_key, resample_key = jax.random.split(jax.random.fold_in(key, time))
        after, found = _absorb(network, memory, frame, observed, gaps, step_key)
        if resample:
            after = _resampled(after, found.log_weights, gaps, resample_key)
        live = (time < batch.lengths)[:, None]
        return jax.tree.map(lambda new, old: jnp.where(live, new, old), after, memory), found

    start = Memory.empty(network, rows, shared=not gaps)
    steps = jnp.arange(batch.shape[1]), batch.values.swapaxes(0, 1), batch.observed.swapaxes(0, 1)
    return jax.lax.scan(step, start, steps)


def _absorb(
    network: Network, memory: Memory, frame: Units, observed: Observed, gaps: bool, key: PRNGKeyArray
) -> tuple[Memory, Filtered]:
    ahead_key, noise_key, gap_key = jax.random.split(key, 3)
    anticipated, ahead = _anticipate(network, memory, ahead_key)
    seen = jnp.where(observed, frame, ahead.mean) if gaps else frame
    recognised, codes, log_q = _recognise(network, memory, seen, network.noise(noise_key, memory.total.shape))
    hidden, log_p = _descend(network, memory, recognised, [None] * len(recognised))
    if gaps:  # where nothing is seen, the prior is the posterior
        blind = ~observed.any(-1, keepdims=True)
        hidden = [jnp.where(blind, *pair) for pair in zip(anticipated, hidden, strict=True)]
        for level, state in enumerate(hidden):
            if network.binary(level):
                recognised[level] = state
                codes[level] = jnp.where(blind, state + network.reading.half, codes[level])
        log_p = jnp.where(blind[..., 0], log_q, log_p)

    inputs = _inputs(memory, hidden)
    completed = _complete(network, inputs, frame, observed, memory.total, gap_key)
    frame = jnp.where(observed, frame, completed.draw) if gaps else frame
    log_weights = network.observations.log_prob(inputs, frame, observed) + log_p - log_q
    total = jnp.broadcast_to(frame.sum(-1), memory.total.shape)
    reconstruction = _complete(network, inputs, frame, jnp.zeros_like(observed), total, gap_key).mean
    code = jnp.concatenate([code.mean(0) for code in codes] or [reconstruction[0, :, :0]], -1)
    found = Filtered(ahead.mean.mean(0), reconstruction.mean(0), completed.mean.mean(0), code, log_weights)
    return memory.after(network, frame, hidden, recognised), found


def _anticipate(network: Network, memory: Memory, key: PRNGKeyArray) -> tuple[list[Units], Completed]:
    """Draws the next hidden states and frame from the past alone."""
    noise_key, frame_key = jax.random.split(key)
    noise, nothing = network.noise(noise_key, memory.total.shape), jnp.zeros_like(network.reading.center)
    hidden, _ = _descend(network, memory, [None] * len(noise), noise)
    return hidden, _complete(network, _inputs(memory, hidden), nothing, nothing > 0, memory.total, frame_key)


def _descend(
    network: Network, memory: Memory, chosen: Sequence[Units | None], noise: Sequence[Units | None]
) -> tuple[list[Units], PerFrame]:
    """The generative network's states, and their log probability. Binary layers are `chosen`, or else drawn."""
    states: list[Units] = []
    log_p, pasts = jnp.zeros_like(memory.total), [memory.frames, *memory.generative]
    for level, layer in reversed(list(enumerate(network.prior))):
        activations = layer(memory.absent, states[0] if states else None, pasts[level + 1], pasts[level])
        state = chosen[level] if network.binary(level) else None
        states.insert(0, network.fire(level, activations, noise[level]) if state is None else state)
        if network.binary(level):
            log_p += log_bernoulli(states[0] + network.reading.half, activations).sum(-1)
    return states, log_p


def _recognise(
    network: Network, memory: Memory, frame: Units, noise: Sequence[Units | None]
) -> tuple[list[Units], list[Units], PerFrame]:
    """The recognition network's states, their expected values, and their log probability."""
    states, codes = [network.reading(frame)], []
    log_q, pasts = jnp.zeros_like(memory.total), [memory.frames, *memory.recognition]
    for level, layer in enumerate(network.recognition):
        activations = layer(memory.absent, states[-1], pasts[level + 1], pasts[level])
        states.append(network.fire(level, activations, noise[level]))
        codes.append(jax.nn.sigmoid(activations) if network.binary(level) else states[-1])
        if network.binary(level):
            log_q += log_bernoulli(states[-1] + network.reading.half, activations).sum(-1)
    return states[1:], codes, log_q


def _inputs(memory: Memory, hidden: list[Units]) -> Inputs:
    return Inputs(memory.absent, hidden[0] if hidden else None, memory.frames)


def _complete(
    network: Network, inputs: Inputs, frame: Units, observed: Observed, total: PerFrame, key: PRNGKeyArray
) -> Completed:
    mean, draw = network.observations.complete(inputs, frame, observed, total, key)
    return Completed(mean, jnp.where(network.reading.grey > 0, mean, draw))


def _resampled(
    memory: Memory, log_weights: Float[Array, "particles batch"], gaps: bool, key: PRNGKeyArray
) -> Memory:
    """Systematic resampling of whole particles."""
    particles, sequences = log_weights.shape
    edges = jnp.cumsum(jax.nn.softmax(log_weights, 0), 0)
    points = (jnp.arange(particles)[:, None] + jax.random.uniform(key, (sequences,))) / particles
    parents = jnp.minimum(jax.vmap(jnp.searchsorted, 1, 1)(edges, points), particles - 1)
    shared: dict = {"absent": memory.absent} | ({} if gaps else {"frames": memory.frames})
    own = {name: past for name, past in memory._asdict().items() if name not in shared}
    return Memory(**jax.tree.map(lambda past: past[parents, jnp.arange(sequences)], own), **shared)
