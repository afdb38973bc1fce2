"""The equations of Gan et al. (2015), a step at a time in NumPy, and sums over every hidden path."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp

from conjugax.data.batch import Batch
from conjugax.data.schema import Schema
from conjugax.models.sbn.network import DataConstants
from conjugax.models.sbn.paths import paths_from


def random_params(model, features, seed=0, scale=0.7):
    rng, sizes = np.random.default_rng(seed), {**model.sizes(), "features": features}
    return {
        name: rng.normal(0, scale, [sizes[axis] for axis in each.axes])
        for name, each in model.parameters().items()
        if not name.endswith((".lowest", ".highest"))
    }


def binary_levels(model):
    top = len(model.hidden) - 1
    return [level for level in range(top + 1) if not model.structure.rectified or level == top]


def all_paths(model, time):
    """For each layer, its states on every path, (paths, time, units), or None if it is deterministic."""
    widths = [model.hidden[level] for level in binary_levels(model)]
    bits = np.array(list(itertools.product((0.0, 1.0), repeat=time * sum(widths))))
    parts = np.split(bits.reshape(len(bits), time, sum(widths)), np.cumsum(widths)[:-1], -1)
    found = dict(zip(binary_levels(model), parts, strict=False))
    return [found.get(level) for level in range(len(model.hidden))]


def activations(params, name, t, given=None, own=None, below=None):
    """`own` and `below` are lists over time."""
    total = params[f"{name}.bias"]
    if f"{name}.given" in params:
        total = total + given @ params[f"{name}.given"].T
    for part, states in (("own", own), ("below", below)):
        for lag in range(min(t, params[f"{name}.{part}"].shape[1]) if f"{name}.{part}" in params else 0):
            total = total + states[t - 1 - lag] @ params[f"{name}.{part}"][:, lag].T
    return total + (params[f"{name}.start"][:, t:].sum(1) if f"{name}.start" in params else 0)


def log_bits(bits, logits):
    return np.sum(bits * logits - np.logaddexp(0, logits), -1)


def emitted(model, params, t, hidden, frames):
    """The log probability of frame t, and its logits or its mean."""
    out, frame = activations(params, "emission", t, hidden, frames), frames[t]
    if model.observations == "real":
        tau = activations(params, "log_scale", t, hidden, frames)
        return -np.sum(np.log(2 * np.pi) / 2 + tau + (frame - out) ** 2 * np.exp(-2 * tau) / 2, -1), out
    if model.observations == "count":
        return np.sum(frame * (out - logsumexp(out, -1, keepdims=True)), -1), out
    if model.within_frame:
        context = activations(params, "context", t, hidden, frames)
        units = [np.maximum(context + frame[:m] @ params["inward"][:m], 0) for m in range(len(frame))]
        out = out + np.stack([u @ w for u, w in zip(units, params["outward"], strict=True)], -1)
    return log_bits(frame, out), out


def path_terms(model, params, frames, paths):
    """log p and log q of each step, (paths, time), and the emission's activations, (paths, time, features)."""
    depth, count = len(paths), len(paths[-1]) if paths else 1
    generative, recognition = ([list(frames)] + [[] for _ in paths] for _ in range(2))
    log_p, log_q = np.zeros((2, count, len(frames)))
    outs = np.zeros((count, *frames.shape))

    def settle(states, name, level, t, given, total):
        logits = activations(params, f"{name}.{level}", t, given, states[level + 1], states[level])
        if paths[level] is None:
            states[level + 1].append(np.maximum(logits, 0))
        else:
            states[level + 1].append(paths[level][:, t])
            total[:, t] += log_bits(paths[level][:, t], logits)

    for t in range(len(frames)):
        for level in range(depth):
            settle(recognition, "recognition", level, t, recognition[level][t], log_q)
        for level in reversed(range(depth)):
            parent = generative[level + 2][t] if level + 1 < depth else None
            settle(generative, "prior", level, t, parent, log_p)
        term, outs[:, t] = emitted(model, params, t, generative[1][t] if depth else None, frames)
        log_p[:, t] += term
    return log_p, log_q, outs


def exact(model, params, frames):
    """The log likelihood and the bound."""
    log_p, log_q, _ = path_terms(model, params, frames, all_paths(model, len(frames)))
    return logsumexp(log_p.sum(1)), np.exp(log_q.sum(1)) @ (log_p - log_q).sum(1)


def values_of(model, params, features):
    """In float64, and with inputs that are centred where the model can absorb that."""
    center = np.linspace(0.2, 0.6, features) * model.structure.starts
    constants = DataConstants(
        center, 1 + center, np.array(0.5 * model.structure.starts), np.array(1.0), np.array(0.0)
    )
    limits = {name: np.full(features, each.default) for name, each in model.structure.others.items()}
    return model.structure.from_params(limits | params, constants, Schema.unscaled(features))


def batch_of(frames):
    ones = jnp.ones((1, len(frames)))
    return Batch(
        jnp.asarray(frames)[None], jnp.ones((1, *frames.shape), bool), jnp.array([len(frames)]), ones
    )


class Forced:
    """A model that takes its paths, as from `all_paths`, in place of a random key."""

    def __init__(self, model):
        self.model = model

    def paths(self, values, batch, chosen, samples, relax=None):
        noise = jax.tree.map(lambda bits: jnp.where(bits[:, None] > 0, jnp.inf, -jnp.inf), chosen)
        return paths_from(self.model.network(values), batch, noise, samples, relax)
