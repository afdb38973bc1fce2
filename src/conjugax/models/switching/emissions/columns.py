"""A different family for each column, and the densities that stand there for the conjugate emissions."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, final

import jax
import jax.numpy as jnp
from jax.scipy import stats
from jaxtyping import Array, PRNGKeyArray

from conjugax.data.schema import Support
from conjugax.errors import ModelError
from conjugax.models.switching.components import AbstractEmission
from conjugax.models.switching.coordinates import Declaration
from conjugax.models.switching.emissions.cells import Part
from conjugax.models.switching.emissions.densities import Gamma, NegativeBinomial, VonMises
from conjugax.models.switching.emissions.density import AbstractCellwise, Density
from conjugax.models.switching.emissions.discrete import Bernoulli, Categorical, Poisson
from conjugax.models.switching.emissions.informed import AbstractInformed
from conjugax.models.switching.emissions.linear import Gaussian
from conjugax.registry import register
from conjugax.runtime.settings import check_choice

FAMILIES = {
    "gaussian": Gaussian,
    "gamma": Gamma,
    "von-mises": VonMises,
    "poisson": Poisson,
    "negative-binomial": NegativeBinomial,
    "bernoulli": Bernoulli,
    "categorical": Categorical,
}
Family = AbstractEmission | str


@final
@register("columns-emission")
class Columns(AbstractCellwise):
    """A family for each column. The columns are independent given the state.

    Each param is (K,), and is named after its column, as in `step.means`, or else after its place, as in `0.means`.

    Args:
        families: a dict by the columns' names, or a list in their order. Each is "gaussian", "gamma", "von-mises",
            "poisson", "negative-binomial", "bernoulli", "categorical", one of those emissions, or a `Density`.
        names: those of the columns, for a list. A table gives just the named columns, and an array must be in order.
    """

    families: tuple[AbstractEmission, ...]
    names: tuple[str, ...] | None

    def __init__(
        self, families: Mapping[str, Family] | Sequence[Family], names: Sequence[str] | None = None
    ) -> None:
        if isinstance(families, Mapping):
            names = list(families)
            families = list(families.values())
        if not isinstance(families, list | tuple) or not families:
            raise ModelError(
                f"Columns takes a dict or a list with a family for each column, not {families!r}."
            )
        if names is not None and len(set(names)) != len(families):
            raise ModelError(
                f"Columns needs {len(families)} different names, one for each family; got {names}."
            )
        self.families = tuple(map(_as_family, families))
        self.names = None if names is None else tuple(map(str, names))

    @property
    def parts(self) -> tuple[Part, ...]:
        names = self.names or range(len(self.families))
        pairs = enumerate(zip(self.families, names, strict=True))
        return tuple(Part(_density_of(family), column, f"{name}.") for column, (family, name) in pairs)

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self.names

    def sizes(self) -> Mapping[str, int]:
        sizes = {"features": len(self.families)}
        for family in self.families:
            for axis, size in family.sizes().items():
                if sizes.setdefault(axis, size) != size:
                    raise ModelError(
                        f"The columns must agree on the number of {axis}; give them the largest."
                    )
        return sizes


def _as_family(family: Family) -> AbstractEmission:
    if not isinstance(family, AbstractEmission):
        check_choice("A column's family, unless it is an instance,", family, FAMILIES)
        return FAMILIES[family]()
    _density_of(family)
    return family


def _density_of(family: AbstractEmission) -> Density:
    if isinstance(family, Density) and not family.joint:
        return family
    if type(family) not in _STAND_INS:
        raise ModelError(
            f"{type(family).__name__} cannot describe a column on its own. Use {', '.join(FAMILIES)}."
        )
    if isinstance(family, Gaussian) and family not in (Gaussian(), Gaussian("diagonal")):
        raise ModelError('The Gaussian of one column takes no settings; give it as "gaussian".')
    if isinstance(family, AbstractInformed) and family.prior:
        raise ModelError("The family of one column takes no prior.")
    return _STAND_INS[type(family)]()


class _Gaussian(Density):
    params: ClassVar[Mapping[str, Declaration]] = {"means": "real", "variances": "positive"}

    def log_density(self, y: Array, means: Array, variances: Array) -> Array:
        return stats.norm.logpdf(y, means, jnp.sqrt(variances))

    def draw(self, key: PRNGKeyArray, means: Array, variances: Array) -> Array:
        return means + jnp.sqrt(variances) * jax.random.normal(key)

    def mean_and_variance(self, means: Array, variances: Array) -> tuple[Array, Array]:
        return means, variances


class _Poisson(Density):
    support: ClassVar[Support] = "count"
    params: ClassVar[Mapping[str, Declaration]] = {"rates": "positive"}

    def log_density(self, y: Array, rates: Array) -> Array:
        return y * jnp.log(rates) - rates - jax.scipy.special.gammaln(y + 1)

    def draw(self, key: PRNGKeyArray, rates: Array) -> Array:
        return jax.random.poisson(key, rates)

    def mean_and_variance(self, rates: Array) -> tuple[Array, Array]:
        return rates, rates


class _Bernoulli(Density):
    support: ClassVar[Support] = "binary"
    params: ClassVar[Mapping[str, Declaration]] = {"probabilities": "probability"}

    def log_density(self, y: Array, probabilities: Array) -> Array:
        return jnp.log(jnp.where(y > 0, probabilities, 1 - probabilities))

    def draw(self, key: PRNGKeyArray, probabilities: Array) -> Array:
        return jax.random.bernoulli(key, probabilities)

    def mean_and_variance(self, probabilities: Array) -> tuple[Array, Array]:
        return probabilities, probabilities * (1 - probabilities)


class _Categorical(Density):
    support: ClassVar[Support] = "category"
    params: ClassVar[Mapping[str, Declaration]] = {"probabilities": ("simplex", "categories")}

    def log_density(self, y: Array, probabilities: Array) -> Array:
        return jnp.log(probabilities[y.astype(int)])

    def draw(self, key: PRNGKeyArray, probabilities: Array) -> Array:
        return jax.random.categorical(key, jnp.log(probabilities))

    def blend(self, probabilities: Array, inputs: Array, params: Mapping[str, Array]) -> Any:
        chances = probabilities @ params["probabilities"]
        return chances.argmax(), Categorical().moments({"emission": chances}, inputs)[1]


_STAND_INS: Mapping[type, Any] = {
    Gaussian: _Gaussian,
    Poisson: _Poisson,
    Bernoulli: _Bernoulli,
    Categorical: _Categorical,
}
