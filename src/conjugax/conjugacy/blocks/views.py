"""Family members that take and give values in a variable's own form.

A view passes for its member: `isinstance` accepts it, and it has the member's attributes, in the member's layout.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from conjugax.conjugacy.blocks.base import Layout
from conjugax.conjugacy.graph.terms import Shape
from conjugax.errors import DataError
from conjugax.families import Wishart
from conjugax.families.parameters import expand
from conjugax.runtime.linalg import inverse, log_det


def mapped(function: Callable[..., Any], depth: int) -> Callable[..., Any]:
    return functools.reduce(lambda inner, _: jax.vmap(inner), range(depth), function)


def _checked(x: Any, shape: Shape) -> Array:
    x = jnp.asarray(x)
    if x.shape[x.ndim - len(shape) :] != shape:
        raise DataError(f"A value of this variable has shape {shape}; got {x.shape}.")
    return x


class _View:
    member: Any

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.member)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "member":
            raise AttributeError(name)
        return getattr(self.member, name)

    def _to_member(self, x: Any) -> Any:
        raise NotImplementedError

    def statistics(self, x: Any) -> Any:
        return self.member.statistics(self._to_member(x))

    def in_support(self, x: Any) -> Array:
        return self.member.in_support(self._to_member(x))

    def kl(self, other: Any) -> Array:
        return self.member.kl(other.member if issubclass(type(other), _View) else other)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Rearranged(_View):
    """A member whose values are the variable with its axes reordered or merged.

    Attributes:
        stack: for chains, which have no batch axes of their own, those along which several are stacked.
    """

    member: Any
    layout: Layout = dataclasses.field(metadata={"static": True})
    stack: Shape = dataclasses.field(default=(), metadata={"static": True})

    def __getattr__(self, name: str) -> Any:
        found = super().__getattr__(name)
        return functools.partial(self._each, name) if self.stack and callable(found) else found

    def _each(self, name: str, *args: Any, **settings: Any) -> Any:
        method = functools.partial(getattr(type(self.member), name), **settings)
        return mapped(method, len(self.stack))(self.member, *args)

    def _to_member(self, x: Any) -> Array:
        shape = self.layout.shape
        if len(shape) == 1 and jnp.shape(x) == self.layout.merged != shape:  # a chain of numbers, as a column
            return jnp.asarray(x)
        return self.layout.arrange(_checked(x, shape))

    def log_prob(self, x: Any) -> Array:
        return self._each("log_prob", self._to_member(x))

    def sample(self, key: PRNGKeyArray, *args: Any, **settings: Any) -> Array:
        keys = jax.random.split(key, self.stack) if self.stack else key
        return self.layout.restore(self._each("sample", keys, *args, **settings))

    def mode(self) -> Array:
        return self.layout.restore(self._each("mode"))

    def mean(self) -> Array:
        return self.layout.restore(self._each("mean"))

    def center(self) -> Array:
        return self.layout.restore(self._each("center"))


class Form(NamedTuple):
    """How a noise variable, and any weights, differ from the values (W, Λ) of the matrix families.

    Attributes:
        noise: the variable's shape, which lacks the matrix axes if it is a positive number.
        size: the rows of Λ.
        inverted: whether the variable is the covariance Λ⁻¹.
        weights: the layout of W, if there is one.
        swapped: whether the noise comes first in the user's pair.
    """

    noise: Shape
    batch: Shape
    size: int
    inverted: bool
    weights: Layout | None = None
    swapped: bool = False

    @property
    def jacobian(self) -> int:
        """The multiple of log det Λ that turns the family's log density into the variables'.

        A Wishart's is over dΛ, and the others' over dΣ = dΛ/det(Λ)^(n + 1).
        """
        return (self.size + 1) * (self.inverted - (self.weights is not None))

    def to_member(self, *values: Any) -> Any:
        *weights, noise = values[::-1] if self.swapped else values
        noise = _checked(noise, self.noise)
        noise = noise.reshape(*noise.shape[: noise.ndim - len(self.noise)], *self.batch, self.size, self.size)
        precision = inverse(noise) if self.inverted else noise
        if self.weights is None:
            return precision
        return self.weights.arrange(_checked(weights[0], self.weights.shape)), precision

    def from_member(self, value: Any, scale: Any = 1) -> tuple[Array, ...]:
        """`scale` multiplies the precision."""
        *weights, precision = (value,) if self.weights is None else value
        scale = expand(jnp.asarray(scale, precision.dtype), 2)
        noise = inverse(precision) / scale if self.inverted else precision * scale
        noise = noise.reshape(noise.shape[: noise.ndim - len(self.batch) - 2] + self.noise)
        values = (noise,) if self.weights is None else (self.weights.restore(weights[0]), noise)
        return values[::-1] if self.swapped else values


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Reparametrized(_View):
    """A Wishart, NIW or MNIW member as a density over the variables, be the noise a precision or a covariance."""

    member: Any
    form: Form = dataclasses.field(metadata={"static": True})

    def _to_member(self, x: Any) -> Any:
        return self.form.to_member(*((x,) if self.form.weights is None else x))

    def _from_member(self, value: Any, scale: Any = 1) -> Any:
        values = self.form.from_member(value, scale)
        return values[0] if self.form.weights is None else values

    def log_prob(self, x: Any) -> Array:
        value = self._to_member(x)
        log_prob = self.member.log_prob(value)
        precision = value if self.form.weights is None else value[1]
        return log_prob + jnp.where(jnp.isneginf(log_prob), 0, self.form.jacobian * log_det(precision))

    def entropy(self) -> Array:
        mean_log_det = self.member.expected_statistics()[-1] * (1 if isinstance(self.member, Wishart) else 2)
        return self.member.entropy() - self.form.jacobian * mean_log_det

    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Any:
        return self._from_member(self.member.sample(key, shape))

    def center(self) -> Any:
        return self._from_member(self.member.center())

    def mean(self) -> Any:
        """E[Λ] = νS⁻¹, but E[Σ] = S/(ν − n − 1), which is infinite unless ν > n + 1."""
        return self._with_dof(-(self.form.size + 1) * self.form.inverted)

    def mode(self) -> Any:
        """The density holds det(Λ)^a exp(−tr(SΛ)/2), which is greatest at 2aS⁻¹."""
        size, weights = self.form.size, self.form.weights
        columns = 0 if weights is None else math.prod(weights.merged[len(self.form.batch) :]) // size
        return self._with_dof(2 * self.form.jacobian + (-size - 1 if weights is None else size + columns + 1))

    def _with_dof(self, change: int) -> Any:
        dof = self.member.dof
        return self._from_member(self.member.mean(), jnp.maximum(dof + change, 0) / dof)
