"""What every exponential family shares, derived from its statistic and log normaliser."""

import abc
import dataclasses
import itertools
import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from conjugax.errors import DataError, ModelError
from conjugax.families.parameters import Parts, broadcast_parts, expand, nan_unless
from conjugax.runtime.compiling import jit

Shape = tuple[int, ...]


class AbstractFamily(eqx.Module):
    """A batch of distributions p(x) = h(x) exp(<η, t(x)> − A(η)), held by their natural parameters η.

    `natural` is a tuple with one array for each part of t. Leading axes are batch axes, and are broadcast
    together on construction. Outside the domain `in_domain()` is false, and A and all that rests on it is
    not finite. The constructor checks shapes only; `from_standard`, `from_moments` and `maximum_likelihood`
    also check values, unless they are being traced.

    Args:
        natural: η, as a tuple of arrays.
    """

    natural: Parts

    _axes: eqx.AbstractClassVar[tuple[str, ...]]  # the trailing axes of each part, one letter an axis
    _domain: eqx.AbstractClassVar[str]  # in words, for error messages

    def __post_init__(self) -> None:
        self.natural = broadcast_parts(type(self).__name__, self.natural, self._axes)

    @abc.abstractmethod
    def statistics(self, x: Any) -> Parts:
        """t(x), laid out like `natural` with the batch axes of `x`."""

    @abc.abstractmethod
    def log_normalizer(self) -> Float[Array, "*batch"]:
        """A(η) = log ∫ h(x) exp <η, t(x)> dx."""

    @abc.abstractmethod
    def in_support(self, x: Any) -> Bool[Array, "..."]:
        """Whether `x` is a value that the family can take."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Any:
        """Independent draws from the random `key`, with leading axes `shape + batch_shape`."""

    @abc.abstractmethod
    def mean(self) -> Any:
        """E[x]."""

    @abc.abstractmethod
    def mode(self) -> Any:
        """A value at which `log_prob` is greatest, or near which it is unbounded."""

    @classmethod
    @abc.abstractmethod
    def _from_moments(cls, moments: Parts) -> Self:
        """`from_moments` without the checks."""

    def log_base_measure(self, x: Any) -> Float[Array, "..."]:
        """log h(x)."""
        return jnp.zeros_like(self.in_support(x), self.dtype)

    def _expected_log_base_measure(self) -> Float[Array, "*batch"]:
        return jnp.zeros(self.batch_shape, self.dtype)

    def center(self) -> Any:
        """The point estimate that EM uses: the maximiser of `log_prob(x) + log_jacobian(x)`."""
        return self.mode()

    def log_jacobian(self, x: Any) -> Float[Array, "..."]:
        """What turns `log_prob(x)` into a log density under the family's invariant measure."""
        return jnp.zeros_like(self.in_support(x), self.dtype)

    def sample_statistics(self, key: PRNGKeyArray, shape: Shape = ()) -> Parts:
        """t of the draw that `sample(key, shape)` gives, with logarithms finite even where it underflows."""
        return self.statistics(self.sample(key, shape))

    @property
    def batch_shape(self) -> Shape:
        """The leading axes, along which the members are independent."""
        first = self.natural[0]
        return first.shape[: first.ndim - len(self._axes[0])]

    @property
    def dtype(self) -> jnp.dtype:
        """The floating-point type of the parameters."""
        return self.natural[0].dtype

    def with_natural(self, natural: Parts) -> Self:
        """The same family and fixed settings, with these `natural` parameters."""
        return dataclasses.replace(self, natural=natural)

    def in_domain(self) -> Bool[Array, "*batch"]:
        """Whether the parameters describe a distribution."""
        return jnp.isfinite(self.log_normalizer())

    @classmethod
    def inner(cls, natural: Parts, statistics: Parts) -> Float[Array, "..."]:
        """<`natural`, `statistics`> for each member of the batch, where an infinity times zero is zero."""
        first, *rest = (
            _product(eta, t).sum(range(-len(names), 0))
            for eta, t, names in zip(natural, statistics, cls._axes, strict=True)
        )
        return sum(rest, first)

    def log_prob(self, x: Any) -> Float[Array, "..."]:
        """log p(x), which is −inf outside the support."""
        supported = self.in_support(x)
        statistics = self._masked_statistics(x, supported)
        log_base_measure = jnp.where(supported, self.log_base_measure(x), -jnp.inf)
        return self.inner(self.natural, statistics) - self.log_normalizer() + log_base_measure

    def expected_statistics(self) -> Parts:
        """The moments E[t] = ∇A(η)."""
        return jax.grad(lambda natural: self.with_natural(natural).log_normalizer().sum())(self.natural)

    def fisher(self) -> Float[Array, "*batch size size"]:
        """The Fisher information Cov[t] = ∇²A(η), over the parts of t flattened and joined in order."""
        batch = self.batch_shape
        events = [part.shape[len(batch) :] for part in self.natural]
        sizes = [math.prod(event) for event in events]

        def column(direction: Array) -> Array:
            pieces = jnp.split(direction, list(itertools.accumulate(sizes[:-1])))
            tangent = tuple(
                jnp.broadcast_to(piece.reshape(event), batch + event)
                for piece, event in zip(pieces, events, strict=True)
            )
            _, change = jax.jvp(
                lambda natural: self.with_natural(natural).expected_statistics(), (self.natural,), (tangent,)
            )
            return jnp.concatenate([c.reshape(*batch, n) for c, n in zip(change, sizes, strict=True)], -1)

        return jax.vmap(column, out_axes=-1)(jnp.eye(sum(sizes), dtype=self.dtype))

    def kl(self, other: Self) -> Float[Array, "..."]:
        """KL(self ‖ other) = <η₁ − η₂, ∇A(η₁)> − A(η₁) + A(η₂)."""
        self._check_comparable(other)
        difference = tuple(
            jnp.where(jnp.isinf(ours) & (ours == theirs), 0, ours - theirs)  # an outcome that both forbid
            for ours, theirs in zip(self.natural, other.natural, strict=True)
        )
        cross = self.inner(difference, self.expected_statistics())
        return cross - self.log_normalizer() + other.log_normalizer()

    def entropy(self) -> Float[Array, "*batch"]:
        """−E[log p(x)] = A(η) − <η, ∇A(η)> − E[log h(x)]."""
        cross = self.inner(self.natural, self.expected_statistics())
        return self.log_normalizer() - cross - self._expected_log_base_measure()

    @classmethod
    def from_moments(cls, moments: Parts) -> Self:
        """The member whose expected statistics are `moments`: η = ∇A*(μ)."""
        family = cls._from_moments(broadcast_parts(cls.__name__, moments, cls._axes))
        if family._known_invalid():
            raise DataError(
                f"No {cls.__name__} has these moments. If they are averages, check that the data lie in the "
                "support and vary in every direction, and that the weights are non-negative and not all zero."
            )
        return family

    @classmethod
    def dual(cls, moments: Parts) -> Float[Array, "*batch"]:
        """A*(μ) = sup <η, μ> − A(η), which is E[log p(x) − log h(x)] under the member with those moments."""
        family = cls.from_moments(moments)
        return -family.entropy() - family._expected_log_base_measure()

    def maximum_likelihood(self, x: Any, weights: ArrayLike | None = None) -> Self:
        """The member of this family that best explains the observations along the first axis of `x`.

        Only the sizes and fixed settings of `self` matter. `weights` has one entry for each observation and
        may go on with the batch axes of `x`. An observation of weight zero is ignored, whatever it holds.
        """
        return self.from_moments(self._average_statistics(x, weights))

    def _average_statistics(self, x: Any, weights: ArrayLike | None) -> Parts:
        supported = self.in_support(x)
        weights = jnp.ones_like(supported) if weights is None else jnp.asarray(weights)
        if supported.ndim == 0 or weights.shape[:1] != supported.shape[:1] or weights.ndim > supported.ndim:
            raise DataError(
                f"Values of batch shape {supported.shape} do not suit weights of shape {weights.shape}: "
                "both need a first axis with one entry for each observation, and the weights no extra axes."
            )
        statistics = self._masked_statistics(x, supported)
        weights = expand(weights, supported.ndim - weights.ndim).astype(statistics[0].dtype)
        weights = nan_unless((weights == 0) | (supported & (weights > 0)), weights)
        shares = weights / weights.sum(0)
        return tuple(
            _product(expand(shares, len(names)), t).sum(0)
            for t, names in zip(statistics, self._axes, strict=True)
        )

    def _masked_statistics(self, x: Any, supported: Array) -> Parts:
        """t(x), and zero outside the support, where it may be NaN."""
        return tuple(
            jnp.where(expand(supported, len(names)), t, 0)
            for t, names in zip(self.statistics(x), self._axes, strict=True)
        )

    def _value(self, x: ArrayLike, event: Shape = ()) -> Array:
        """`x` as a floating-point array, whose shape must end with `event`."""
        x = jnp.asarray(x)
        if x.shape[x.ndim - len(event) :] != event:
            raise DataError(f"A value of this {type(self).__name__} has shape {event}; got {x.shape}.")
        return x.astype(jnp.result_type(x, self.dtype))

    def _check_comparable(self, other: "AbstractFamily") -> None:
        ours, theirs = (
            f"{type(family).__name__}{[part.shape[len(family.batch_shape) :] for part in family.natural]}"
            for family in (self, other)
        )
        if ours != theirs:
            raise ModelError(f"KL needs two members of one family, of one size; got {ours} and {theirs}.")

    def _known_invalid(self) -> bool:
        """Whether some member is outside the domain. Under a JAX transformation that cannot be known."""
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(self)):
            return False
        valid = _all_in_domain(self)
        return not isinstance(valid, jax.core.Tracer) and not valid

    def _checked(self) -> Self:
        if self._known_invalid():
            raise ModelError(f"{type(self).__name__} needs {self._domain}.")
        return self


@jit
def _all_in_domain(family: AbstractFamily) -> Array:
    return family.in_domain().all()


def _product(a: Array, b: Array) -> Array:
    """a·b with inf·0 = 0. Only infinities are masked, so the derivative at an ordinary zero is right."""
    return jnp.where(jnp.isinf(a) & (b == 0), 0, a) * jnp.where(jnp.isinf(b) & (a == 0), 0, b)


class AbstractLocationFamily(AbstractFamily):
    """A family on vectors that is closed under shifts, with t = (x, ...).

    Expanded quadratics cancel when the mean is far from zero, so each generic formula runs about the mean.
    """

    @abc.abstractmethod
    def _with_mean(self, mean: Array) -> Self:
        """The same spread about another mean."""

    def _centered(self) -> Self:
        return self._with_mean(jnp.zeros_like(self.natural[0]))

    def _vector(self, x: ArrayLike) -> Array:
        return self._value(x, self.natural[0].shape[-1:])

    def in_support(self, x: ArrayLike) -> Array:
        return jnp.isfinite(self._vector(x)).all(-1)

    def mode(self) -> Array:
        return self.mean()

    def log_prob(self, x: ArrayLike) -> Array:
        supported = self.in_support(x)
        residual = jnp.where(supported[..., None], self._vector(x) - self.mean(), 0)
        return AbstractFamily.log_prob(self._centered(), residual) + jnp.where(supported, 0, -jnp.inf)

    def entropy(self) -> Array:
        return nan_unless(self.in_domain(), AbstractFamily.entropy(self._centered()))

    def kl(self, other: Self) -> Array:
        self._check_comparable(other)
        return AbstractFamily.kl(self._centered(), other._with_mean(other.mean() - self.mean()))

    def maximum_likelihood(self, x: ArrayLike, weights: ArrayLike | None = None) -> Self:
        mean, _ = self._average_statistics(x, weights)
        return super().maximum_likelihood(self._vector(x) - mean, weights)._with_mean(mean)
