"""The autoregressive emission."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch, Gaps
from conjugax.data.schema import Schema
from conjugax.energy.belief import Beliefs
from conjugax.energy.blocks.parameters import Fixed
from conjugax.energy.energy import Inferred
from conjugax.energy.factors.quadratic import Design, log_kernel, whiten
from conjugax.models.base import Frames, Values
from conjugax.models.parameters import Parameter, Params
from conjugax.models.priors import Blocks, Factors
from conjugax.models.switching.components import Probabilities
from conjugax.models.switching.emissions.gaps import FirstFrames, GapRegression, MissingCells, Packing
from conjugax.models.switching.emissions.linear import AbstractLinear, Covariance, Noise, as_names
from conjugax.registry import register
from conjugax.runtime.linalg import cholesky, inverse, solve_lower
from conjugax.runtime.settings import check_count


class _Lags(NamedTuple):
    """In each state, a Gaussian for the latest frames, stacked with the latest first."""

    mean: Float[Array, "K size"]
    covariance: Float[Array, "K size size"]


class _Memory(NamedTuple):
    """What a stream remembers. Its two counts stop once they cover the lags."""

    lags: _Lags
    frames: Array
    complete: Array  # the frames since the last that lacked a cell


@final
@register("autoregressive-emission")
class Autoregressive(AbstractLinear):
    """y[t] = Σ_l weights[state, l] y[t − 1 − l] + input_weights[state] u[t] + biases[state] + noise.

    The noise is Gaussian with `covariances` (K, D, D), or with `dof` Student-t with `scales`. The first `lags`
    frames have independent Gaussian cells whatever the state, with `start_mean` and `start_variance` (D,): those
    of the training data. So the likelihood covers every frame, and can be compared between numbers of lags.

    Args:
        lags: how many earlier frames each frame depends on.
        dof: degrees of freedom, above 2, for Student-t noise in place of Gaussian.
        covariance: "full", "tied" or "diagonal": the form of the noise. Its param is a matrix in each case.
        rank: make each covariance diagonal but for this many factors.
        shared: the names of params that are the same in every state, such as "weights".
        prior, prior_frames: as in `Gaussian`.
    """

    lags: int = 1
    dof: float | None = None
    covariance: Covariance = eqx.field(default="full", kw_only=True)
    rank: int | None = eqx.field(default=None, kw_only=True)
    shared: tuple[str, ...] = eqx.field(default=(), kw_only=True, converter=as_names)
    inputs: ClassVar = "optional"

    def __check_init__(self) -> None:
        check_count("lags", self.lags, most=1000)

    @property
    def noise(self) -> Noise:
        return Noise(self.covariance, self.dof, self.rank)

    @property
    def design(self) -> Design:
        return Design(self.lags, inputs=True)

    def blocks(self, num_states: int, schema: Schema) -> Blocks:
        start = Fixed((np.zeros(schema.features), np.ones(schema.features)))
        gaps = {"gaps": MissingCells(self.lags)} if schema.gaps else {}
        return {**super().blocks(num_states, schema), "start": start, **gaps}

    def factors(self, schema: Schema) -> Factors:
        if not schema.gaps:
            return self.factor, FirstFrames(self.lags)
        complete = dataclasses.replace(self.factor, skip_gaps=True)  # type: ignore[call-arg]
        first = FirstFrames(self.lags, blocks=("start", "gaps"))
        return complete, GapRegression(self.design, self.dof), first

    def parameters(self) -> Mapping[str, Parameter]:
        mean = Parameter(("features",), default=0.0)
        variance = Parameter(("features",), "positive", 1.0)
        return {**super().parameters(), "start_mean": mean, "start_variance": variance}

    def sizes(self) -> Mapping[str, int]:
        return {"lags": self.lags}

    def to_params(self, values: Values, schema: Schema) -> Params:
        mean, variance = values["start"]
        return {
            **super().to_params(values, schema),
            "start_mean": schema.scaling.undo(mean),
            "start_variance": variance * schema.scaling.scale**2,
        }

    def from_params(self, params: Params, schema: Schema) -> Values:
        start = schema.scaling.apply(params["start_mean"]), params["start_variance"] / schema.scaling.scale**2
        return {**super().from_params(params, schema), "start": start}

    def causal_evidence(self, inferred: Inferred) -> Probabilities:
        if inferred.batch.gaps.frames:
            return self._filter_lags(inferred.values, inferred.batch)[0]
        return super().causal_evidence(inferred)

    def before_evidence(self, values: Values) -> _Memory:
        states, features, _ = values["emission"][0].shape
        size = self.lags * features
        lags = _Lags(jnp.zeros((states, size)), jnp.zeros((states, size, size)))
        return _Memory(lags, jnp.int32(0), jnp.int32(0))

    def next_evidence(self, beliefs: Beliefs, memory: _Memory, frame: Batch) -> tuple[_Memory, Array]:
        value, observed = frame.values[0, 0], frame.observed[0, 0]
        others = Design(0, inputs=True).regressors(frame)[0, 0]

        def filtered() -> tuple[_Lags, Array]:
            weights, precisions = beliefs["emission"].value
            given = value, observed, others, memory.frames == self.lags
            start = beliefs["start"].value
            lags, (evidence, _) = self._next_lags(start, weights, inverse(precisions), memory.lags, given)
            return lags, evidence

        def known() -> tuple[_Lags, Array]:
            past = memory.lags.mean[0]
            whitened = whiten(beliefs["emission"], value.dtype)
            residuals = whitened.projector @ jnp.concatenate([past, others, value])
            evidence = log_kernel(jnp.sum(residuals**2, -1), len(value), self.dof) + whitened.log_scale
            mean = jnp.broadcast_to(jnp.concatenate([value, past])[: len(past)], memory.lags.mean.shape)
            return _Lags(mean, jnp.zeros_like(memory.lags.covariance)), evidence

        complete = jnp.where(observed.all(), jnp.minimum(memory.complete, self.lags) + 1, 0)
        lags, evidence = jax.lax.cond(complete > self.lags, known, filtered)
        return _Memory(lags, jnp.minimum(memory.frames + 1, self.lags), complete), evidence

    def predict(self, inferred: Inferred, probabilities: Probabilities) -> Frames:
        if not inferred.batch.gaps.frames:
            return self._after_start(inferred, super().predict(inferred, probabilities))
        means = self._filter_lags(inferred.values, inferred.batch)[1]
        return self._after_start(inferred, jnp.einsum("btk,btkd->btd", probabilities, means))

    def reconstruct(self, inferred: Inferred) -> Frames:
        batch = inferred.batch
        values = jnp.where(batch.observed, batch.values, self.impute(inferred)).astype(batch.dtype)
        filled = inferred._replace(batch=dataclasses.replace(batch, values=values, gaps=Gaps()))
        return self._after_start(inferred, super().reconstruct(filled))

    def impute(self, inferred: Inferred) -> Frames:
        if "gaps" not in inferred.beliefs:
            return inferred.batch.values
        return Packing.of(inferred.batch).unpack(inferred.beliefs["gaps"].statistics.means)

    def begin(self, values: Values) -> tuple[Float[Array, "lags D"], Array]:
        return jnp.zeros((self.lags, len(values["start"][0]))), jnp.zeros((), jnp.int32)

    def resume(self, inferred: Inferred, key: PRNGKeyArray) -> tuple[Float[Array, "batch lags D"], Array]:
        batch = inferred.batch
        frames = inferred.batch.values.astype(float)
        if "gaps" in inferred.beliefs:
            drawn = inferred.energy.locals["gaps"].sample(inferred.beliefs["gaps"].natural, batch, key)
            frames += Packing.of(batch).unpack(drawn.statistics.means)
        latest = jnp.maximum(batch.lengths[:, None] - 1 - jnp.arange(self.lags), 0)
        return jnp.take_along_axis(frames, latest[..., None], 1), batch.lengths

    def step(
        self, values: Values, carry: PyTree, state: Array, inputs: Array, key: PRNGKeyArray
    ) -> tuple[PyTree, Array]:
        past, time = carry
        mean, variance = values["start"]
        first = mean + jnp.sqrt(variance) * jax.random.normal(key, mean.shape)
        later = self.sample(values, state, self.design.of_frame(inputs, past), key)
        frame = jnp.where(time < self.lags, first, later)
        return (jnp.concatenate([frame[None], past[:-1]]), time + 1), frame

    def _after_start(self, inferred: Inferred, frames: Frames) -> Frames:
        return jnp.where(self.design.scored(inferred.batch)[..., None], frames, inferred.values["start"][0])

    def _filter_lags(
        self, values: Values, batch: Batch
    ) -> tuple[Probabilities, Float[Array, "batch time K D"]]:
        """Each state's evidence and prediction, from a Kalman filter over the lags that assumes that state.

        It is exact wherever the lags were observed, and after a gap if the state did not change within it.
        """
        weights, precisions = values["emission"]
        step = functools.partial(self._next_lags, values["start"], weights, inverse(precisions))
        others = Design(0, inputs=True).regressors(batch)
        frames = batch.values, batch.observed, others, self.design.scored(batch)
        first = self.before_evidence(values).lags
        evidence, means = jax.vmap(lambda sequence: jax.lax.scan(step, first, sequence)[1])(frames)
        return evidence.astype(batch.dtype), means

    def _next_lags(
        self, start: tuple[Array, Array], weights: Array, noise: Array, lags: _Lags, frame: tuple[Array, ...]
    ) -> tuple[_Lags, tuple[Array, Array]]:
        """A step of `_filter_lags`. The frame is its values, which are observed, its inputs and 1, and if it counts."""
        start_mean, start_variance = start
        value, observed, others, scored = frame
        n = len(value)
        size = self.lags * n

        def in_state(weights: Array, noise: Array, mean: Array, covariance: Array) -> tuple[_Lags, PyTree]:
            # Predict. The first frames come from the start's Gaussian, and have no dynamics.
            slopes = jnp.where(scored, weights[:, :size], 0)
            drive = jnp.where(scored, weights[:, size:] @ others, start_mean)
            cross = slopes @ covariance
            own = cross @ slopes.T + jnp.where(scored, noise, jnp.diag(start_variance))
            # The other lags only move down by one.
            mean = jnp.concatenate([slopes @ mean + drive, mean[:-n]])
            covariance = jnp.block([[own, cross[:, :-n]], [cross[:, :-n].T, covariance[:-n, :-n]]])
            # Condition on the observed cells.
            root = cholesky(jnp.where(observed & observed[:, None], covariance[:n, :n], jnp.eye(n)))
            gain = solve_lower(root, jnp.where(observed[:, None], covariance[:n], 0))
            residual = solve_lower(root, jnp.where(observed, value - mean[:n], 0)[:, None])[:, 0]
            evidence = log_kernel(residual @ residual, observed.sum(), self.dof)
            evidence = jnp.where(scored, evidence - jnp.log(jnp.diag(root)).sum(), 0)
            return _Lags(mean + residual @ gain, covariance - gain.T @ gain), (evidence, mean[:n])

        return jax.vmap(in_state)(weights, noise, *lags)
