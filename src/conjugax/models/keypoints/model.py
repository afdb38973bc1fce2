"""The model of keypoint-MoSeq (Weinreb et al., Nature Methods 2024)."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from conjugax.data.dataset import Dataset
from conjugax.data.schema import Needs, Scaling, Schema
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.blocks.parameters import Fixed, Global
from conjugax.energy.energy import Energy, Inferred
from conjugax.energy.terms import KnownLabels
from conjugax.errors import DataError, ModelError
from conjugax.families import Gamma
from conjugax.inference.conjugate.gibbs import Gibbs
from conjugax.models.base import Frames, Values
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.keypoints.blocks import Headings, PrecisionScales
from conjugax.models.keypoints.causal import filter_keypoints
from conjugax.models.keypoints.drawing import Body
from conjugax.models.keypoints.dynamics import BandedChain, FirstLatents, LaggedDynamics
from conjugax.models.keypoints.factors import CentroidWalk, Keypoints, Skeleton, SwitchingWalk
from conjugax.models.keypoints.placement import guess_placement
from conjugax.models.keypoints.start import keypoint_start
from conjugax.models.parameters import Parameter, Params, covariance_of, precision_of
from conjugax.models.priors import mniw_prior
from conjugax.models.switching.base import as_transition
from conjugax.models.switching.components import AbstractTransition
from conjugax.models.switching.transitions.markov import AbstractMarkov, StickyHDP
from conjugax.registry import register
from conjugax.runtime.messages import called
from conjugax.runtime.settings import MAX_LATENTS, MAX_STATES, check_count, check_positive

# The paper's priors, for poses that are white.
_TRANSITION = StickyHDP(stickiness=1e4, concentration=5.7, top_concentration=1000.0)
_FIRST_VARIANCE = 10.0
_SCATTER = 0.01
_COLUMN_PRECISION = 0.1
_HELD_PRECISION = 1e9  # of weights that no data are to move
# The noise and the centroid's steps each have a prior worth two numbers of this size, in body lengths.
_DEVIATION = 0.01


@final
@register("keypoint-slds")
class KeypointSLDS(AbstractEnergyModel):
    """A switching autoregression of an animal's pose, seen through a tracker that makes mistakes.

    A frame is (P, D): P keypoints in 2-D, or in 3-D with the vertical last. They are the pose, rotated by a heading
    and moved to a centroid, plus Student-t noise whose variance is inversely proportional to any `confidence`.
    Queries use structured mean field, so the likelihood is a bound. `reconstruct` gives the denoised keypoints.
    A heading has no dynamics, so `predict` and `forecast` keep the last one, and `sample` faces along the first axis.

    Args:
        num_states: the most that a fit may use.
        latent_dim: how many principal components make a pose.
        lags: how many earlier poses each pose depends on.
        transition: one of `conjugax.transitions`, or "plain", "sticky" or "sticky-hdp". By default
            `StickyHDP(10_000, 5.7, 1000)`.
        persistence: if given, the weights are not learned. Each state has a pose of its own, and this share of the
            distance from it, from 0 up to 1, remains after a frame. States then differ in posture.
        switching_travel: whether each state has its own variance for the centroid's steps, and so its own speed.
        dof: the noise's degrees of freedom, a whole number. Fewer give heavier tails.
        sweeps: the most rounds of mean field in a query.
    """

    num_states: int
    latent_dim: int
    lags: int
    transition: AbstractTransition
    persistence: float | None
    switching_travel: bool
    dof: int
    sweeps: int
    warns_of_unused_states: ClassVar[bool] = False

    def __init__(
        self,
        num_states: int,
        latent_dim: int,
        lags: int = 3,
        *,
        transition: AbstractTransition | str = _TRANSITION,
        persistence: float | None = None,
        switching_travel: bool = False,
        dof: int = 5,
        sweeps: int = 20,
    ) -> None:
        check_count("num_states", num_states, most=MAX_STATES)
        check_count("latent_dim", latent_dim, most=MAX_LATENTS)
        check_count("lags", lags, most=20)
        check_count("dof", dof, least=2, most=30)
        check_count("sweeps", sweeps)
        if persistence is not None:
            check_positive("persistence", persistence, or_zero=True)
            if persistence >= 1:
                raise ModelError(
                    f"{called('persistence')} must be at least 0 and less than 1, not {persistence}."
                )
        self.num_states = num_states
        self.latent_dim = latent_dim
        self.lags = lags
        self.transition = as_transition(transition)
        self.persistence = persistence
        self.switching_travel = bool(switching_travel)
        self.dof = dof
        self.sweeps = sweeps
        if not isinstance(self.transition, AbstractMarkov):
            raise ModelError('The transition of a KeypointSLDS must be "plain", "sticky" or "sticky-hdp".')

    @property
    def needs(self) -> Needs:
        return Needs(accepts=("confidence",), num_labels=self.num_states, images=True)

    @property
    def default_method(self) -> Gibbs:
        return Gibbs()

    def energy(self, schema: Schema) -> Energy:
        points, dims = self._frame(schema)
        size = self.latent_dim
        blank = np.zeros((points, dims)), np.zeros((points, dims, size)), np.zeros(dims), np.ones(())
        blocks = {
            "skeleton": Fixed(Skeleton._make(blank)),
            "precision": _precisions(points),
            "travel": _precisions(self.num_states) if self.switching_travel else _precisions(),
            "dynamics": _autoregressions(self.num_states, size, self.lags, self.persistence),
            "scale": PrecisionScales(points, dims, self.dof),
            "heading": Headings(),
            "centroid": LatentChain(dims),
            "latent": BandedChain(size, self.lags),
            **self.transition.blocks(self.num_states, schema),
        }
        pose = FirstLatents(self.lags, _FIRST_VARIANCE), LaggedDynamics(self.lags)
        walk = SwitchingWalk() if self.switching_travel else CentroidWalk()
        factors = [Keypoints(), walk, *pose, *self.transition.factors(schema), KnownLabels()]
        return Energy(blocks, factors, guess_placement, self.sweeps)

    def initialize(self, data: Dataset, key: PRNGKeyArray) -> Values:
        return keypoint_start(
            self.energy(data.schema), self.latent_dim, self.lags, self.switching_travel, data, key
        )

    def parameters(self) -> Mapping[str, Parameter]:
        return {
            **self.transition.parameters(),
            "dynamics_weights": Parameter(("states", "lags", "latent", "latent")),
            "dynamics_biases": Parameter(("states", "latent"), default=0.0),
            "dynamics_covariance": Parameter(("states", "latent", "latent"), "covariance"),
            "shape": Parameter(("keypoints", "coordinates")),
            "loadings": Parameter(("keypoints", "coordinates", "latent")),
            "noise_variances": Parameter(("keypoints",), "positive"),
            "step_variance": Parameter(("states",) if self.switching_travel else (), "positive"),
            "origin": Parameter(("coordinates",), default=0.0),
            "body_length": Parameter((), "positive"),
        }

    def sizes(self) -> Mapping[str, int]:
        return {"states": self.num_states, "latent": self.latent_dim, "lags": self.lags}

    def schema_of(self, sizes: Mapping[str, int]) -> Schema:
        frame = sizes["keypoints"], sizes["coordinates"]
        return dataclasses.replace(Schema.unscaled(frame[0] * frame[1]), image=frame)

    def to_params(self, values: Values, schema: Schema) -> Params:
        weights, precision = values["dynamics"]
        shape, loadings, origin, length = values["skeleton"]
        return {
            **self.transition.to_params(values, schema),
            "dynamics_weights": np.stack(np.split(weights[..., :-1], self.lags, -1), 1),
            "dynamics_biases": weights[..., -1],
            "dynamics_covariance": covariance_of(precision, Scaling.identity(self.latent_dim)),
            "shape": shape * length,
            "loadings": loadings * length,
            "noise_variances": length**2 / values["precision"],
            "step_variance": length**2 / values["travel"],
            "origin": origin,
            "body_length": length,
        }

    def from_params(self, params: Params, schema: Schema) -> Values:
        if params["shape"].shape != schema.image:
            raise ModelError(
                f"The params are for frames of shape {params['shape'].shape}, not {schema.image}."
            )
        length = params["body_length"]
        skeleton = params["shape"] / length, params["loadings"] / length, params["origin"], length
        weights = [*params["dynamics_weights"].swapaxes(0, 1), params["dynamics_biases"][..., None]]
        precision = precision_of(params["dynamics_covariance"], Scaling.identity(self.latent_dim))
        return {
            **self.transition.from_params(params, schema),
            "dynamics": (np.concatenate(weights, -1), precision),
            "skeleton": Skeleton._make(skeleton),
            "precision": length**2 / params["noise_variances"],
            "travel": length**2 / params["step_variance"],
        }

    def reconstruct(self, inferred: Inferred) -> Frames:
        found = inferred.statistics
        return inferred.values["skeleton"].placed(
            found["latent"].mean, found["centroid"].mean, found["heading"]
        )

    def impute(self, inferred: Inferred) -> Frames:
        return self.reconstruct(inferred)

    def filter(self, inferred: Inferred) -> Mapping[str, Array]:
        found = filter_keypoints(inferred, self.lags, _FIRST_VARIANCE)._asdict()
        return {
            name: found[name].astype(inferred.batch.dtype) for name in ("probabilities", "mean", "covariance")
        }

    def predict(self, inferred: Inferred) -> Frames:
        pose, centroid, heading = filter_keypoints(inferred, self.lags, _FIRST_VARIANCE).predicted
        return inferred.values["skeleton"].placed(pose, centroid, (heading[..., 0], heading[..., 1]))

    def begin(self, values: Values, key: PRNGKeyArray) -> PyTree:
        return self.transition.begin(values), Body.at_origin(values, self.lags)

    def resume(self, inferred: Inferred, key: PRNGKeyArray) -> PyTree:
        state_key, body_key = jax.random.split(key)
        return self.transition.resume(inferred, state_key), Body.at_ends(inferred, body_key)

    def step(
        self, values: Values, carry: PyTree, inputs: Array, state: Array, key: PRNGKeyArray
    ) -> tuple[PyTree, Array, Array]:
        state_key, body_key, frame_key = jax.random.split(key, 3)
        states, drawn = self.transition.step(values, carry[0], inputs, state_key)
        state = jnp.where(state < 0, drawn, state)
        body = carry[1].moved(values, state, _FIRST_VARIANCE, body_key)
        return (states, body), body.tracked(values, self.dof, frame_key), state

    def _frame(self, schema: Schema) -> tuple[int, int]:
        if len(schema.image) != 2 or schema.image[0] < 2 or schema.image[1] not in (2, 3):
            raise DataError(
                f"The frames have the shape {schema.image or (schema.features,)}, but KeypointSLDS takes two or "
                "more keypoints with 2 or 3 coordinates each. Reshape each sequence to (frames, keypoints, "
                "coordinates)."
            )
        points, dims = schema.image
        if self.latent_dim > (most := (points - 1) * dims - 1):
            raise ModelError(
                f"The pose of {points} keypoints in {dims}-D has a latent_dim of at most {most}."
            )
        return points, dims


def _precisions(*shape: int) -> Global:
    return Global(Gamma((jnp.asarray(np.zeros(shape)), jnp.asarray(np.full(shape, -(_DEVIATION**2))))))


def _autoregressions(count: int, size: int, lags: int, persistence: float | None) -> Global:
    """Each state expects the pose to stay as it is or, with a `persistence`, is sure that it returns."""
    mean = np.tile(np.eye(size, lags * size + 1), (count, 1, 1))
    columns = _COLUMN_PRECISION * np.eye(mean.shape[-1])
    if persistence is not None:
        mean *= persistence
        columns[:-1, :-1] = _HELD_PRECISION * np.eye(lags * size)
    scatter = _SCATTER * np.eye(size)
    return Global(mniw_prior(mean, columns, scatter, np.float64(size + 2)))
