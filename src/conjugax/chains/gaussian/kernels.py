"""The queries of a Gaussian chain on the C++ kernels, and their derivatives.

The kernels give each query and its first derivative in both modes; for the log normaliser, that makes two
orders. Further orders, and the derivative of the messages, differentiate the JAX recursions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from conjugax.chains import native
from conjugax.chains.gaussian.band import Band, Length, Message, Summary, gather, mask, outer, spread
from conjugax.chains.gaussian.elimination import Elimination
from conjugax.chains.linear_map import Arrays, LinearMap, Operator, transposed

_JAX = Elimination("auto")


@dataclass(frozen=True)
class Kernels:
    """The same four queries as `Elimination`."""

    algorithm: str
    """"native", or "auto" to run the JAX recursions where the kernels cannot."""

    def summary(self, band: Band, length: Length) -> Summary:
        return _summary(self, band, length)

    def messages(self, band: Band, length: Length) -> Message:
        return _messages(self, band, length)

    def moments(self, band: Band, length: Length) -> tuple[Band, Summary]:
        return _moments(self, band, length)

    def sample(self, band: Band, noise: Float[Array, "T D"], length: Length) -> Float[Array, "T D"]:
        return _sample(self, band, noise, length)

    def run(self, kernel: Callable[..., Any], fallback: Callable[..., Any], *args: Any) -> Any:
        return native.choose("gaussian", self.algorithm, kernel, fallback, *args)


def _call(name: str, like: Any, length: Length, *arrays: Array) -> Any:
    """Runs a handler whose results have the structure, shapes and types of `like`."""
    leaves, structure = jax.tree.flatten(like)
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves]
    return jax.tree.unflatten(structure, native.call("gaussian", f"gaussian_{name}", shapes, length, *arrays))


def _like_summary(band: Band) -> Summary:
    return Summary(*[jnp.zeros((), band.vector.dtype)] * 2)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _summary(kernels: Kernels, band: Band, length: Length) -> Summary:
    def kernel(band: Band, length: Length) -> Summary:
        return _call("summary", _like_summary(band), length, *band)

    return kernels.run(kernel, _JAX.summary, band, length)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _moments(kernels: Kernels, band: Band, length: Length) -> tuple[Band, Summary]:
    def kernel(band: Band, length: Length) -> tuple[Band, Summary]:
        return _call("moments", (spread(band), _like_summary(band)), length, *band)

    return kernels.run(kernel, _JAX.moments, band, length)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _messages(kernels: Kernels, band: Band, length: Length) -> Message:
    steps, dim = band.vector.shape
    lags = band.lags
    dtype = band.vector.dtype

    def kernel(band: Band, length: Length) -> Message:
        like = [jax.ShapeDtypeStruct(s, dtype) for s in [(steps, lags, lags, dim, dim), (steps, lags * dim)]]
        blocks, linear = _call("messages", like, length, *band)
        return Message(jnp.swapaxes(blocks, 2, 3).reshape(steps, lags * dim, lags * dim), linear)

    return kernels.run(kernel, _JAX.messages, band, length)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _sample(kernels: Kernels, band: Band, noise: Array, length: Length) -> Array:
    def kernel(band: Band, noise: Array, length: Length) -> Array:
        return _call("sample", noise, length, *band, noise)

    return kernels.run(kernel, _JAX.sample, band, noise, length)


def _summary_change(moments: Band, change: Band, length: Length) -> Summary:
    """d log det J = <J⁻¹, dJ>, and d(h'J⁻¹h) = 2m'dh − <mm', dJ> for the mean m."""
    rows = len(change.lower)
    change = mask(change, length)
    mean = moments.vector

    def paired(band: Band) -> Array:
        return jnp.sum(band.diagonal * change.diagonal) + 2 * jnp.sum(band.lower * change.lower)

    return Summary(
        paired(moments._replace(lower=gather(moments.lower, rows))),
        2 * jnp.sum(mean * change.vector) - paired(outer(mean, moments.lags, rows)),
    )


@_summary.defjvp
def _summary_jvp(kernels: Kernels, primals: tuple, tangents: tuple) -> tuple[Summary, Summary]:
    band, length = primals
    moments, summary = kernels.moments(band, length)
    return summary, _summary_change(moments, tangents[0], length)


@_moments.defjvp
def _moments_jvp(kernels: Kernels, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    band, length = primals
    moments, summary = kernels.moments(band, length)
    rows = len(band.lower)

    def tangent(point: Arrays, change: Arrays) -> Arrays:
        length, *band, _ = point
        return _call("moments_tangent", spread(Band(*band)), length, *band, *change)

    def cotangent(point: Arrays, weights: Arrays) -> Arrays:
        # At h = 0 the tangent is (dJ, dh) ↦ (−J⁻¹ dJ J⁻¹, J⁻¹dh), which is its own transpose once each lower
        # block counts twice. What remains is the mean's share, −J⁻¹ dJ m.
        length, diagonal, lower, _, mean = point
        centred = spread(Band(diagonal, lower, jnp.zeros_like(mean)))
        own = _call("moments_tangent", centred, length, *centred, weights[0], weights[1] / 2, weights[2])
        _, share = jax.jvp(lambda x: outer(x, centred.lags, rows), (mean,), (own.vector,))
        return own.diagonal - share.diagonal / 2, 2 * gather(own.lower, rows) - share.lower, own.vector

    def reference(point: Arrays, change: Arrays) -> Arrays:
        length, *band, _ = point
        return jax.jvp(lambda *band: _JAX.moments(Band(*band), length)[0], band, list(change))[1]

    # The mean only saves `cotangent` a solve: `reference` finds its own.
    point = length, *band, jax.lax.stop_gradient(moments.vector)
    change = _derivative(kernels, band, tangent, cotangent, reference)(point, tangents[0])
    return (moments, summary), (Band(*change), _summary_change(moments, tangents[0], length))


@_sample.defjvp
def _sample_jvp(kernels: Kernels, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # The noise comes from a key, so it has no tangent.
    band, noise, length = primals

    def tangent(point: Arrays, change: Arrays) -> Arrays:
        return _call("sample_tangent", [point[-1]], *point, *change)

    def cotangent(point: Arrays, path: Arrays) -> Arrays:
        band = Band(*point[1:4])
        result = _call("sample_cotangent", spread(band), *point, *path)
        return result.diagonal, gather(result.lower, len(band.lower)), result.vector

    def reference(point: Arrays, change: Arrays) -> Arrays:
        length, *band, noise = point
        return [jax.jvp(lambda *band: _JAX.sample(Band(*band), noise, length), band, list(change))[1]]

    (change,) = _derivative(kernels, band, tangent, cotangent, reference)((length, *band, noise), tangents[0])
    return kernels.sample(band, noise, length), change


def _derivative(
    kernels: Kernels, band: Band, tangent: Operator, cotangent: Operator, reference: Operator
) -> LinearMap:
    """A derivative in the band, from its kernels in both modes and its counterpart in JAX."""

    def on_device(kernel: Operator, fallback: Operator) -> Operator:
        return partial(kernels.run, lambda *args: list(kernel(*args)), lambda *args: list(fallback(*args)))

    backward = transposed(reference, [jax.typeof(x) for x in band])
    return LinearMap(
        on_device(tangent, reference), on_device(cotangent, backward), lambda *a: list(reference(*a))
    )


@_messages.defjvp
def _messages_jvp(kernels: Kernels, primals: tuple, tangents: tuple) -> tuple[Message, Message]:
    band, length = primals
    _, change = jax.jvp(lambda band: _JAX.messages(band, length), (band,), (tangents[0],))
    return kernels.messages(band, length), change
