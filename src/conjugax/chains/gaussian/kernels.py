"""The queries of a Gaussian chain on the C++ kernels, and their derivatives.

The kernels give each query and its first derivative in both modes; for the log normaliser, that makes two
orders. Further orders, and the derivative of the messages, differentiate the JAX scan.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from conjugax.chains import native
from conjugax.chains.gaussian.band import Band, Length, Message, Summary, multiply, spread, trim
from conjugax.chains.gaussian.elimination import SCAN
from conjugax.chains.linear_map import Arrays, LinearMap, transposed


@dataclass(frozen=True)
class Kernels:
    """The same four queries as `Elimination`."""

    algorithm: str
    """"native", or "auto" to run the JAX scan where the kernels cannot."""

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

    return kernels.run(kernel, SCAN.summary, band, length)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _moments(kernels: Kernels, band: Band, length: Length) -> tuple[Band, Summary]:
    def kernel(band: Band, length: Length) -> tuple[Band, Summary]:
        return _call("moments", (spread(band), _like_summary(band)), length, *band)

    return kernels.run(kernel, SCAN.moments, band, length)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _messages(kernels: Kernels, band: Band, length: Length) -> Message:
    (steps, dim), lags, dtype = band.vector.shape, band.lags, band.vector.dtype

    def kernel(band: Band, length: Length) -> Message:
        like = [jax.ShapeDtypeStruct(s, dtype) for s in [(steps, lags, lags, dim, dim), (steps, lags * dim)]]
        blocks, linear = _call("messages", like, length, *band)
        return Message(jnp.swapaxes(blocks, 2, 3).reshape(steps, lags * dim, lags * dim), linear)

    return kernels.run(kernel, SCAN.messages, band, length)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _sample(kernels: Kernels, band: Band, noise: Array, length: Length) -> Array:
    def kernel(band: Band, noise: Array, length: Length) -> Array:
        return _call("sample", noise, length, *band, noise)

    return kernels.run(kernel, SCAN.sample, band, noise, length)


def _summary_change(moments: Band, change: Band) -> Summary:
    """d log det J = tr(J⁻¹ dJ), and d(h'J⁻¹h) = 2m'dh − m'dJ m for the mean m."""
    return Summary(
        jnp.sum(moments.diagonal * change.diagonal) + 2 * jnp.sum(moments.lower * change.lower),
        jnp.sum(moments.vector * (2 * change.vector - multiply(change, moments.vector))),
    )


@_summary.defjvp
def _summary_jvp(kernels: Kernels, primals: tuple, tangents: tuple) -> tuple[Summary, Summary]:
    band, length = primals
    moments, summary = kernels.moments(band, length)
    return summary, _summary_change(moments, trim(tangents[0], length))


@_moments.defjvp
def _moments_jvp(kernels: Kernels, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    band, length = primals
    moments, summary = kernels.moments(band, length)
    change = trim(tangents[0], length)
    # dm = J⁻¹(dh − dJ m). With the mean's share taken out here, the kernel can work at h = 0.
    centred = change._replace(vector=change.vector - multiply(change, moments.vector))
    covariance, twice_cross, mean = _curvature(kernels)((length, *spread(band)), centred)
    return (moments, summary), (Band(covariance, twice_cross / 2, mean), _summary_change(moments, change))


def _curvature(kernels: Kernels) -> LinearMap:
    """(dJ, r) to the band of −J⁻¹ dJ J⁻¹, and J⁻¹r.

    With the lower blocks doubled, as each stands for two, this is a Hessian, and so its own transpose.
    """

    def doubled(band: Band) -> Band:
        return band._replace(lower=2 * band.lower)

    def kernel(point: Arrays, change: Arrays) -> Band:
        return doubled(_call("moments_tangent", Band(*change), *point, *change))

    def reference(point: Arrays, change: Arrays) -> Band:
        length, diagonal, lower, linear = point
        centred = Band(diagonal, lower, jnp.zeros_like(linear))
        return doubled(jax.jvp(lambda band: SCAN.moments(band, length)[0], (centred,), (Band(*change),))[1])

    forward = partial(kernels.run, kernel, reference)
    return LinearMap(forward, forward, reference)


@_sample.defjvp
def _sample_jvp(kernels: Kernels, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # The noise comes from a key, so it has no tangent.
    band, noise, length = primals
    point = length, *spread(band), noise

    def tangent(point: Arrays, change: Arrays) -> Arrays:
        return _call("sample_tangent", [point[-1]], *point, *change)

    def cotangent(point: Arrays, path: Arrays) -> Arrays:
        return _call("sample_cotangent", tuple(point[1:4]), *point, *path)

    def reference(point: Arrays, change: Arrays) -> Arrays:
        length, *band, noise = point
        return [jax.jvp(lambda *band: SCAN.sample(Band(*band), noise, length), band, list(change))[1]]

    derivative = LinearMap(
        partial(kernels.run, tangent, reference),
        partial(kernels.run, cotangent, transposed(reference, [jax.typeof(x) for x in point[1:4]])),
        reference,
    )
    return kernels.sample(band, noise, length), derivative(point, spread(tangents[0]))[0]


@_messages.defjvp
def _messages_jvp(kernels: Kernels, primals: tuple, tangents: tuple) -> tuple[Message, Message]:
    band, length = primals
    _, change = jax.jvp(lambda band: SCAN.messages(band, length), (band,), (tangents[0],))
    return kernels.messages(band, length), change
