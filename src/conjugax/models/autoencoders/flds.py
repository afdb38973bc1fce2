"""The linear dynamical system with a neural readout, fitted as a point."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, final, get_args

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.data.schema import Schema
from conjugax.energy.blocks.latent_chain import LatentStatistics
from conjugax.energy.energy import Energy, Inferred
from conjugax.energy.factors.recognition import LATENT, unseen
from conjugax.inference.svae.refinement import Refined
from conjugax.inference.svae.structured import with_potentials
from conjugax.models.autoencoders.base import Encoding, Observations, network_argument
from conjugax.models.autoencoders.encoder import Inference as Potentials
from conjugax.models.autoencoders.priors import Dynamic
from conjugax.models.autoencoders.structured import PRETRAINING, REFINEMENTS, AbstractStructured
from conjugax.models.base import Values
from conjugax.models.parameters import Parameter, Params
from conjugax.models.state_space.lds import LDS
from conjugax.nets.network import AbstractNetwork
from conjugax.registry import register
from conjugax.runtime.settings import check_choice

Inference = Literal["frames", "tridiagonal"]


class _Regression(NamedTuple):
    """Weights, and the Cholesky factor of the noise's precision, free of constraints."""

    weights: Float[Array, "M regressors"]
    log_scales: Float[Array, " M"]
    slopes: Float[Array, "M M"]  # only those below the diagonal count

    @classmethod
    def of(cls, weights: np.ndarray, precision: np.ndarray) -> "_Regression":
        root = np.linalg.cholesky(precision)
        parts = weights, np.log(np.diag(root)), root / np.diag(root)
        return cls(*map(jnp.float32, parts))

    def value(self) -> tuple[Array, Array]:
        """As an MNIW block holds it."""
        root = (jnp.tril(self.slopes, -1) + jnp.eye(len(self.slopes))) * jnp.exp(self.log_scales)
        return self.weights.astype(float), root @ root.T


@final
@register("flds")
class FLDS(AbstractStructured):
    """Linear dynamics of a latent x, whose frames y come through a network (Gao et al. 2016).

    x[t] = A x[t − 1] + b + N(0, Q), and y[t] ~ p(y | decoder(x[t])).
    It is `SVAE(LDS(latent_dim))` with point parameters, which learn by plain gradients beside the networks.

    Args:
        latent_dim: the size of x.
        encoder: one of `conjugax.nets`, or an Equinox module from a frame to 2 × `latent_dim` numbers.
        decoder: the same, from `latent_dim` numbers to a frame.
        observations: "real" for a Gaussian likelihood, "binary" for Bernoulli or "count" for Poisson.
        inference: "frames" multiplies each frame's potential into the prior. "tridiagonal" is the inference network
            of Archer et al. (2016), which gives q's mean and its block-tridiagonal precision outright. Its mean
            sees one frame, so it cannot smooth, fill gaps or predict.
        pretraining: as for `SVAE`.
        refinements: likewise, with "frames".
    """

    latent_dim: int
    encoder: AbstractNetwork = network_argument("encoder")
    decoder: AbstractNetwork = network_argument("decoder")
    observations: Observations = eqx.field(default="real", kw_only=True)
    inference: Inference = eqx.field(default="frames", kw_only=True)
    pretraining: int = eqx.field(default=PRETRAINING, kw_only=True)
    refinements: int = eqx.field(default=REFINEMENTS, kw_only=True)

    def __check_init__(self) -> None:
        check_choice("inference", self.inference, get_args(Inference))

    @property
    def _prior(self) -> Dynamic:
        return Dynamic(LDS(self.latent_dim), self.latent_dim)

    def prior_energy(self, values: Values) -> Energy:
        return self._prior.energy(0, self.inference == "tridiagonal")

    def blocks(self, values: Values) -> Values:
        weights, precision = values["dynamics"].value()
        return {"start": values["start"].value(), "dynamics": (weights[None], precision[None])}

    @property
    def _potentials(self) -> Potentials:
        return "pairs" if self.inference == "tridiagonal" else "frames"

    def prior_values(self, blocks: Values, schema: Schema) -> Values:
        dynamics = _Regression.of(*(part[0] for part in blocks["dynamics"]))
        return {"start": _Regression.of(*blocks["start"]), "dynamics": dynamics}

    def neutral(self, schema: Schema) -> Values:
        size = self.latent_dim
        start = _Regression.of(np.zeros((size, 1)), np.eye(size))
        dynamics = _Regression.of(np.eye(size, size + 1), np.eye(size))
        return {**super().neutral(schema), "start": start, "dynamics": dynamics}

    def known_parameters(self) -> Mapping[str, Parameter]:
        return LDS(self.latent_dim).dynamics.parameters()

    def to_params(self, values: Values, schema: Schema) -> Params:
        networks = super().to_params({name: values[name] for name in ("encoder", "decoder")}, schema)
        return {**self._prior.to_params(self.blocks(values), schema.input_scaling), **networks}

    def from_params(self, params: Params, schema: Schema) -> Values:
        blocks = self._prior.from_params(params, schema.input_scaling)
        return {**super().from_params(params, schema), **self.prior_values(blocks, schema)}

    def _infer(
        self, values: Values, batch: Batch, key: PRNGKeyArray, samples: int, refinements: int
    ) -> tuple[Encoding, Refined | None]:
        if self.inference == "frames":
            return super()._infer(values, batch, key, samples, refinements)
        recognition = values["encoder"](batch)
        blind = unseen(batch, self.latent_dim)
        energy = with_potentials(self.prior_energy(values), recognition)

        # The potentials peak at the frames' own locations, and so does this addition, which makes q proper.
        potential = values["encoder"].reader(batch)
        link = values["encoder"].link
        lower = recognition.lower
        if lower is None:  # a single frame has no pairs
            lower = recognition.precision[:, 1:]
        natural = LatentStatistics(
            recognition.linear
            + (jnp.where(potential.share > 0, potential.location, 0) - link.bias) @ link.weight.T,
            -(recognition.precision + link.weight @ link.weight.T) / 2,
            -lower,
        )
        beliefs = energy.points(self.blocks(values)) | {LATENT: energy.locals[LATENT].expect(natural, blind)}
        terms = beliefs[LATENT].bound, *(factor.log_density(beliefs, blind) for factor in energy.factors)
        surrogate = jnp.asarray(sum(map(blind.total, terms)))
        return Encoding(
            values, batch, Inferred(energy, beliefs, blind, surrogate), surrogate, key, samples
        ), None
