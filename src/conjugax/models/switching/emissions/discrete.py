"""Emissions of bits, categories and counts. Each prior is worth about one frame."""

from collections.abc import Mapping
from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.schema import Schema, Support
from conjugax.energy.belief import Beliefs
from conjugax.energy.blocks.parameters import Fixed, Global
from conjugax.energy.terms import AbstractEvidence
from conjugax.families import Beta, Gamma
from conjugax.models.base import Frames, Values
from conjugax.models.parameters import Parameter, Params
from conjugax.models.priors import Blocks, dirichlet_block
from conjugax.models.switching.components import Probabilities
from conjugax.models.switching.emissions.informed import AbstractInformed
from conjugax.registry import register
from conjugax.runtime.settings import MAX_CATEGORIES, check_count

_EMBEDDED_CATEGORIES = 64


@final
class BernoulliEvidence(AbstractEvidence):
    """Independent bits, with a beta block (K, D)."""

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "emission"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        log_on, log_off = beliefs[self.blocks[1]].statistics
        return _score(batch.values, log_on) + _score(batch.observed - batch.values, log_off)


@final
class PoissonEvidence(AbstractEvidence):
    """Independent counts, with a gamma block (K, D)."""

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "emission"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        log_rates, rates = beliefs[self.blocks[1]].statistics
        counts = batch.values.astype(float)  # large counts cancel against their factorials
        evidence = (
            _score(counts, log_rates) - batch.observed @ rates.T - gammaln(counts + 1).sum(-1, keepdims=True)
        )
        return evidence.astype(batch.dtype)


@final
class CategoricalEvidence(AbstractEvidence):
    """Independent categories, with a Dirichlet block (K, D, C)."""

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "emission"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        (log_probabilities,) = beliefs[self.blocks[1]].statistics
        table = log_probabilities.transpose(1, 2, 0)
        terms = table[jnp.arange(len(table)), batch.values.astype(jnp.int32)]
        return jnp.where(batch.observed[..., None], terms, 0).sum(-2).astype(batch.dtype)


@final
class MultinomialEvidence(AbstractEvidence):
    """Counts given their total, with a Dirichlet block (K, D).

    A frame that lacks cells is multinomial over the rest. That is what summing out negative-multinomial counts
    in the missing cells gives, so those counts complete the statistics.
    """

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "emission"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        (log_probabilities,) = beliefs[self.blocks[1]].statistics
        counts = batch.values.astype(float)
        totals = counts.sum(-1, keepdims=True)
        evidence = (
            _score(counts, log_probabilities)
            + gammaln(totals + 1)
            - gammaln(counts + 1).sum(-1, keepdims=True)
        )
        if batch.gaps.partial:
            evidence -= totals * jnp.log(_observed_mass(log_probabilities, batch))
        return evidence.astype(batch.dtype)

    def parameter_message(
        self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None
    ) -> PyTree:
        (log_probabilities,) = beliefs[name].statistics
        shares = self.responsibilities(beliefs, batch).astype(float)
        counts = jnp.einsum("btk,btd->kd", shares, batch.values)
        if batch.gaps.partial:
            exposure = batch.values.sum(-1, dtype=float)
            if key is not None:
                exposure_key, count_key = jax.random.split(key)
                exposure = jnp.where(
                    exposure > 0, jax.random.gamma(exposure_key, jnp.maximum(exposure, 1)), 0
                )
            exposure = shares * exposure[..., None] / _observed_mass(log_probabilities, batch)
            unseen = jnp.einsum("btk,btd->kd", exposure, ~batch.observed) * jnp.exp(log_probabilities)
            counts += unseen if key is None else jax.random.poisson(count_key, unseen)
        return (counts,)

    def fill(self, beliefs: Beliefs, batch: Batch, means: Array) -> Float[Array, "batch time D"]:
        """`means`, with the frames that have some counts filled in proportion to them."""
        (log_probabilities,) = beliefs[self.blocks[1]].statistics
        totals = batch.values.sum(-1, keepdims=True)
        exposure = (
            beliefs[self.blocks[0]].statistics.states * totals / _observed_mass(log_probabilities, batch)
        )
        return jnp.where(batch.observed.any(-1, keepdims=True), exposure @ jnp.exp(log_probabilities), means)


def _observed_mass(log_probabilities: Float[Array, "K D"], batch: Batch) -> Float[Array, "batch time K"]:
    return jnp.maximum(1 - ~batch.observed @ jnp.exp(log_probabilities).T, 1e-15)


def _score(counts: Float[Array, "batch time D"], logs: Float[Array, "K D"]) -> Float[Array, "batch time K"]:
    """`counts @ logs.T`, in which an impossible outcome counts only where it happened."""
    logs = logs.astype(counts.dtype)
    impossible = jnp.isneginf(logs)
    return jnp.where(counts @ impossible.T > 0, -jnp.inf, counts @ jnp.where(impossible, 0, logs).T)


class AbstractTable(AbstractInformed):
    """An emission whose block is its first parameter, which has no units."""

    def imagined_sums(self, num_states: int, schema: Schema) -> tuple[np.ndarray | float, np.ndarray | float]:
        """The sum of each state's imaginary frames, and their number."""
        if not self.prior:
            return 0.0, 0.0
        params, frames = self.imagined(num_states, schema)
        (table,) = params.values()
        frames = np.expand_dims(frames, tuple(range(1, table.ndim)))
        return frames * table, frames

    def dirichlet(self, schema: Schema, *shape: int) -> Global:
        """One imaginary count spread over the last axis, and any of the user's."""
        return dirichlet_block(np.full(shape, 1 / shape[-1]) + self.imagined_sums(shape[0], schema)[0])

    def to_params(self, values: Values, schema: Schema) -> Params:
        return {next(iter(self.parameters())): values["emission"]}

    def from_params(self, params: Params, schema: Schema) -> Values:
        return {"emission": params[next(iter(self.parameters()))]}


@final
@register("bernoulli-emission")
class Bernoulli(AbstractTable):
    """Independent bits. Params: `probabilities` (K, D) of a 1.

    Args:
        prior: params, by name and in your units, with which imaginary frames are added to the prior.
        prior_frames: how many of those each state has: a number, or (K,).
    """

    support: ClassVar[Support] = "binary"

    @property
    def factor(self) -> AbstractEvidence:
        return BernoulliEvidence()

    def blocks(self, num_states: int, schema: Schema) -> Blocks:
        half = np.full((num_states, schema.features), 0.5)
        ones, frames = self.imagined_sums(num_states, schema)
        return {"emission": Global(Beta.from_standard(half + ones, half + frames - ones))}

    def parameters(self) -> Mapping[str, Parameter]:
        return {"probabilities": Parameter(("states", "features"), "probability")}

    def moments(self, values: Values, regressors: Array) -> tuple[Array, Array]:
        return values["emission"], values["emission"] * (1 - values["emission"])

    def sample(self, values: Values, state: Array, regressors: Array, key: PRNGKeyArray) -> Array:
        return jax.random.bernoulli(key, values["emission"][state])


@final
@register("poisson-emission")
class Poisson(AbstractTable):
    """Independent counts. Params: `rates` (K, D). The prior's mean is each column's mean.

    Args:
        prior: params, by name and in your units, with which imaginary frames are added to the prior.
        prior_frames: how many of those each state has: a number, or (K,).
    """

    support: ClassVar[Support] = "count"

    @property
    def factor(self) -> AbstractEvidence:
        return PoissonEvidence()

    def blocks(self, num_states: int, schema: Schema) -> Blocks:
        concentration = np.full((num_states, schema.features), 0.5)
        counts, frames = self.imagined_sums(num_states, schema)
        return {
            "emission": Global(Gamma.from_standard(concentration + counts, 0.5 / schema.mean_count + frames))
        }

    def parameters(self) -> Mapping[str, Parameter]:
        return {"rates": Parameter(("states", "features"), "non-negative")}

    def moments(self, values: Values, regressors: Array) -> tuple[Array, Array]:
        return values["emission"], values["emission"]

    def sample(self, values: Values, state: Array, regressors: Array, key: PRNGKeyArray) -> Array:
        return jax.random.poisson(key, values["emission"][state])

    def embed(self, frames: np.ndarray, schema: Schema) -> np.ndarray:
        return np.sqrt(frames)


@final
@register("categorical-emission")
class Categorical(AbstractTable):
    """Each column holds a category, from 0. Params: `probabilities` (K, D, C).

    `predict` and `impute` give the most probable category, since categories have no mean.

    Args:
        num_categories: C; by default one more than the largest in the training data.
        prior: params, by name and in your units, with which imaginary frames are added to the prior.
        prior_frames: how many of those each state has: a number, or (K,).
    """

    num_categories: int | None = None
    support: ClassVar[Support] = "category"

    def __check_init__(self) -> None:
        if self.num_categories is not None:
            check_count("num_categories", self.num_categories, most=MAX_CATEGORIES)

    @property
    def factor(self) -> AbstractEvidence:
        return CategoricalEvidence()

    def blocks(self, num_states: int, schema: Schema) -> Blocks:
        return {"emission": self.dirichlet(schema, num_states, schema.features, schema.categories)}

    def parameters(self) -> Mapping[str, Parameter]:
        return {"probabilities": Parameter(("states", "features", "categories"), "simplex")}

    def sizes(self) -> Mapping[str, int]:
        return {} if self.num_categories is None else {"categories": self.num_categories}

    def moments(self, values: Values, regressors: Array) -> tuple[Array, Array]:
        codes = jnp.arange(values["emission"].shape[-1], dtype=float)
        mean = values["emission"] @ codes
        return mean, values["emission"] @ codes**2 - mean**2

    def expected(self, values: Values, batch: Batch, probabilities: Probabilities) -> Frames:
        return jnp.einsum("btk,kdc->btdc", probabilities, values["emission"]).argmax(-1)

    def sample(self, values: Values, state: Array, regressors: Array, key: PRNGKeyArray) -> Array:
        return jax.random.categorical(key, jnp.log(values["emission"][state]))

    def embed(self, frames: np.ndarray, schema: Schema) -> np.ndarray:
        if schema.categories <= _EMBEDDED_CATEGORIES:
            codes = np.eye(schema.categories)
        else:
            codes = np.random.default_rng(0).standard_normal((schema.categories, _EMBEDDED_CATEGORIES))
        return codes[frames.astype(int)].reshape(len(frames), -1)


@final
@register("multinomial-emission")
class Multinomial(AbstractTable):
    """Counts given their total, which may differ between frames. Params: `probabilities` (K, D).

    The param `trials` is the total of a frame that is predicted or drawn: the training data's median.

    Args:
        prior: params, by name and in your units, with which imaginary frames are added to the prior.
        prior_frames: how many of those, of one trial, each state has: a number, or (K,).
    """

    support: ClassVar[Support] = "count"

    @property
    def factor(self) -> AbstractEvidence:
        return MultinomialEvidence()

    def blocks(self, num_states: int, schema: Schema) -> Blocks:
        probabilities = self.dirichlet(schema, num_states, schema.features)
        return {"emission": probabilities, "trials": Fixed(np.asarray(float(schema.trials)))}

    def parameters(self) -> Mapping[str, Parameter]:
        return {
            "probabilities": Parameter(("states", "features"), "simplex"),
            "trials": Parameter((), "non-negative", 1.0),
        }

    def to_params(self, values: Values, schema: Schema) -> Params:
        return {**super().to_params(values, schema), "trials": values["trials"]}

    def from_params(self, params: Params, schema: Schema) -> Values:
        return {**super().from_params(params, schema), "trials": params["trials"]}

    def moments(self, values: Values, regressors: Array) -> tuple[Array, Array]:
        mean = values["trials"] * values["emission"]
        return mean, mean * (1 - values["emission"])

    def sample(self, values: Values, state: Array, regressors: Array, key: PRNGKeyArray) -> Array:
        return jax.random.multinomial(key, values["trials"], values["emission"][state])

    def embed(self, frames: np.ndarray, schema: Schema) -> np.ndarray:
        return np.sqrt(frames / np.maximum(frames.sum(1, keepdims=True), 1))
