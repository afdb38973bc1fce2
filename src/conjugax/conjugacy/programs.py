"""A log-joint from a program that samples."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy import stats
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from conjugax.chains import DiscreteChain
from conjugax.conjugacy.graph.terms import Shape
from conjugax.conjugacy.log_joint import argument_names, indexable, with_arguments
from conjugax.conjugacy.supports import Categories, Support
from conjugax.errors import DataError, ModelError
from conjugax.families import Wishart
from conjugax.runtime.linalg import inverse, log_det


class _Site(NamedTuple):
    value: Array
    support: Support | None
    log_density: Array


class Draw:
    """What a `Program` draws from. Each method takes a new name and returns the variable's value.

    Parameters broadcast, and `shape` gives the axes of independent copies.
    """

    def __init__(self, values: Mapping[str, Any], key: PRNGKeyArray | None) -> None:
        self._values = values
        self._key = key
        self.sites: dict[str, _Site] = {}

    def __call__(
        self,
        name: str,
        sample: Callable[[PRNGKeyArray], Any],
        log_density: Callable[[Array], Any],
        support: Support | None = None,
    ) -> Array:
        """A draw from any distribution. Without a `support`, it can only be data."""
        if name in self.sites or not name.isidentifier():
            raise ModelError(f"Each draw needs a name of its own that could be an argument's; got {name!r}.")
        if self._key is not None and name not in self._values:
            value = sample(jax.random.fold_in(self._key, len(self.sites)))
        else:
            value = jnp.asarray(self._values[name])
            shape = jax.eval_shape(sample, jax.random.key(0)).shape
            if value.shape != shape:
                raise DataError(
                    f"The program draws {name!r} with shape {shape}, but was given {value.shape}."
                )
        self.sites[name] = _Site(value, support, jnp.sum(log_density(value)))
        return value

    def normal(self, name: str, mean: ArrayLike, deviation: ArrayLike, shape: Shape = ()) -> Array:
        shape = _copies(shape, mean, deviation)
        return self(
            name,
            lambda key: mean + deviation * jax.random.normal(key, shape),
            lambda x: stats.norm.logpdf(x, mean, deviation),
            "real",
        )

    def multivariate_normal(self, name: str, mean: Array, covariance: Array, shape: Shape = ()) -> Array:
        shape = _copies(shape, mean[..., 0], covariance[..., 0, 0])
        return self(
            name,
            lambda key: jax.random.multivariate_normal(key, mean, covariance, shape),
            lambda x: stats.multivariate_normal.logpdf(x, mean, covariance),
            "real",
        )

    def gamma(self, name: str, concentration: ArrayLike, rate: ArrayLike, shape: Shape = ()) -> Array:
        shape = _copies(shape, concentration, rate)
        return self(
            name,
            lambda key: jax.random.gamma(key, concentration, shape) / rate,
            lambda x: stats.gamma.logpdf(x, concentration, scale=1 / rate),
            "positive",
        )

    def beta(self, name: str, alpha: ArrayLike, beta: ArrayLike, shape: Shape = ()) -> Array:
        shape = _copies(shape, alpha, beta)
        return self(
            name,
            lambda key: jax.random.beta(key, alpha, beta, shape),
            lambda x: stats.beta.logpdf(x, alpha, beta),
            "unit_interval",
        )

    def dirichlet(self, name: str, concentration: Array, shape: Shape = ()) -> Array:
        density = jnp.vectorize(stats.dirichlet.logpdf, signature="(k),(k)->()")
        shape = _copies(shape, concentration[..., 0])
        return self(
            name,
            lambda key: jax.random.dirichlet(key, concentration, shape),
            lambda x: density(x, concentration),
            "simplex",
        )

    def wishart(self, name: str, scale: ArrayLike, dof: ArrayLike, shape: Shape = ()) -> Array:
        """A precision matrix, with mean dof × scale."""
        law = Wishart.from_standard(scale, jnp.broadcast_to(dof, _copies(shape, dof)))
        return self(name, law.sample, law.log_prob, "positive_definite")

    def inverse_wishart(self, name: str, scatter: Array, dof: ArrayLike, shape: Shape = ()) -> Array:
        """A covariance matrix, whose inverse has mean dof × scatter⁻¹."""
        law = Wishart.from_standard(inverse(scatter), jnp.broadcast_to(dof, _copies(shape, dof)))
        return self(
            name,
            lambda key: inverse(law.sample(key)),
            lambda x: law.log_prob(inverse(x)) - (x.shape[-1] + 1) * log_det(x),
            "positive_definite",
        )

    def bernoulli(self, name: str, probability: ArrayLike, shape: Shape = ()) -> Array:
        shape = _copies(shape, probability)
        return self(
            name,
            lambda key: jax.random.bernoulli(key, probability, shape).astype(int),
            lambda x: stats.bernoulli.logpmf(x, probability),
            "binary",
        )

    def categorical(self, name: str, probabilities: Array, shape: Shape = ()) -> Array:
        """The probabilities must sum to one."""
        shape = _copies(shape, probabilities[..., 0])
        logits = jnp.log(probabilities)
        return self(
            name,
            lambda key: jax.random.categorical(key, logits, shape=shape),
            lambda x: jnp.vectorize(lambda row, at: row[at], signature="(k),()->()")(logits, x),
            Categories(logits.shape[-1]),
        )

    def poisson(self, name: str, rate: ArrayLike, shape: Shape = ()) -> Array:
        shape = _copies(shape, rate)
        return self(
            name, lambda key: jax.random.poisson(key, rate, shape), lambda x: stats.poisson.logpmf(x, rate)
        )

    def markov_chain(self, name: str, initial: Array, transition: Array, length: int) -> Array:
        """States, from probabilities of the first one, (K,), and of each step, (K, K) as [from, to]."""
        first, steps = jnp.log(initial), jnp.log(transition)
        return self(
            name,
            lambda key: DiscreteChain(first, steps, jnp.zeros((length, len(first)))).sample(key),
            lambda x: first[x[0]] + steps[x[:-1], x[1:]].sum(),
            Categories(len(first)),
        )


def _copies(shape: Shape, *parameters: ArrayLike) -> Shape:
    return jnp.broadcast_shapes((shape,) if isinstance(shape, int) else shape, *map(jnp.shape, parameters))


class Program:
    """A function `program(draw, *args)` that samples a model, read as that model's log-joint.

    Args:
        args: examples of the program's own arguments.

    Attributes:
        log_joint: a function of the draws, in the order made, and then of the program's own arguments.
        terms: the same, with each draw's log density apart, from which a `LogJointModel` can tell the prior.
        supports: that of each draw that could be latent, by name.
    """

    def __init__(self, program: Callable[..., Any], *args: Any) -> None:
        self._program = program
        self._args = args
        found = Draw({}, jax.random.key(0))
        jax.eval_shape(lambda: program(found, *map(indexable, args)))
        self._names = list(found.sites)
        self.supports = {name: site.support for name, site in found.sites.items() if site.support is not None}
        own = argument_names(functools.partial(program, None), args)
        if not self._names or not set(own).isdisjoint(self._names):
            raise ModelError("A program must draw something, and name its draws unlike its arguments.")
        names = [*self._names, *own]
        self.log_joint = with_arguments(lambda *values: sum(self._terms(*values)), names)
        self.terms = with_arguments(lambda *values: self._terms(*values), names)

    def _terms(self, *values: Any) -> tuple[Array, ...]:
        draw = Draw(dict(zip(self._names, values, strict=False)), None)
        self._program(draw, *values[len(self._names) :])
        return tuple(site.log_density for site in draw.sites.values())

    def sample(self, key: PRNGKeyArray, **given: Any) -> dict[str, Array]:
        """One run, as the draws by name. Those that are `given` keep their values."""
        if unknown := given.keys() - self._names:
            raise ModelError(f"The program has no draw {min(unknown)!r}; it has {', '.join(self._names)}.")
        draw = Draw(given, key)
        self._program(draw, *map(indexable, self._args))
        return {name: site.value for name, site in draw.sites.items()}
