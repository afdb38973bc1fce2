"""Autoencoders whose networks are known."""

import jax
import numpy as np

import conjugax as cx
from conjugax.data.schema import Schema

LINEAR, SMALL = cx.nets.MLP(()), cx.nets.MLP(32)


def linear_networks(model, noise):
    """Params under which y = x + N(0, noise²) in two dimensions, and each frame's potential is that likelihood."""
    known = {
        "summary.scale": 1.0,
        "link.weight": np.eye(2),
        "decoder.linear.weight": np.eye(2),
        "log_deviation": np.full(2, np.log(noise)),
        "reader.linear.weight": np.eye(2, 4),
        "reader.log_precision": np.full(2, -2 * np.log(noise)),
        "gain": 1.0,
    }
    params = {}
    for path, like in jax.tree.leaves_with_path(model.blank(Schema.unscaled(2))):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        value = next((known[end] for end in known if name.endswith(end)), 0.0)
        params[name] = np.full(like.shape, value)
    return params
