"""A filter for keypoints: mean field within each frame, from a Gaussian that sums up the frames before it.

The model gives a heading no dynamics, so a frame that shows none, or that is yet to come, keeps the last one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief
from conjugax.energy.blocks.latent_chain import LatentStatistics
from conjugax.energy.energy import Inferred
from conjugax.energy.terms import KnownLabels
from conjugax.models.base import Values
from conjugax.models.derived.density import Quadratic
from conjugax.models.derived.filtering import NEVER, Mixture
from conjugax.models.keypoints.dynamics import BandedStatistics
from conjugax.models.keypoints.factors import ARENA, Keypoints
from conjugax.models.keypoints.placement import guess_placement
from conjugax.runtime.linalg import inverse


class Known(NamedTuple):
    """What the frames up to one say of it. Lengths are in body lengths."""

    log_states: Float[Array, " K"]
    poses: Float[Array, " L*M"]  # the mean of the last poses, latest first
    covariance: Float[Array, "L*M L*M"]
    centroid: Float[Array, " D"]
    variance: Float[Array, ""]  # of each coordinate of the centroid
    heading: Float[Array, " 2"]


class Filtered(NamedTuple):
    """Each frame given the frames up to it; and its pose, centroid and heading given only those before it."""

    probabilities: Float[Array, "batch time K"]
    mean: Float[Array, "batch time M"]
    covariance: Float[Array, "batch time M M"]
    predicted: tuple[Array, Array, Array]


def shows_heading(values: Values, batch: Batch) -> Array:
    """Whether each frame has the two points that a direction takes, (batch, time)."""
    return jnp.sum(values["skeleton"].measure(batch)[1] > 0, 0) > 1


def filter_keypoints(inferred: Inferred, lags: int, first_variance: float) -> Filtered:
    """Filters every sequence. Known labels count as evidence."""
    energy, beliefs, batch, _ = inferred
    values = inferred.values
    weights, precisions = values["dynamics"]
    noise = inverse(precisions)
    size = noise.shape[-1]
    dims = len(values["skeleton"].origin)
    step_variances = jnp.broadcast_to(1 / values["travel"], len(noise))
    log_initial, log_transition = (beliefs[name].statistics[0] for name in ("initial", "transition"))

    def ahead(last: Known, time: Array) -> Mixture:
        """The last poses in each state of the coming frame."""
        moving = time >= lags
        older = jnp.broadcast_to(
            jnp.eye((lags - 1) * size, lags * size), (len(noise), (lags - 1) * size, lags * size)
        )
        slopes = jnp.concatenate([jnp.where(moving, weights[..., :-1], 0), older], 1)
        means = (slopes @ last.poses).at[:, :size].add(jnp.where(moving, weights[..., -1], 0))
        added = jnp.where(moving, noise, first_variance * jnp.eye(size))
        covariances = (slopes @ last.covariance @ slopes.mT).at[:, :size, :size].add(added)
        entering = jax.nn.logsumexp(last.log_states[:, None] + log_transition, 0)
        return Mixture(jnp.maximum(jnp.where(time > 0, entering, log_initial), NEVER), means, covariances)

    def step(last: Known, given: PyTree) -> tuple[Known, Filtered]:
        time, parts, allowed, shown, (heading, centroid, pose) = given
        frame = Batch(
            lengths=jnp.ones(1, int), gaps=batch.gaps, **jax.tree.map(lambda part: part[None, None], parts)
        )
        poses = ahead(last, time)
        log_weights = jnp.maximum(poses.log_weights + allowed, NEVER)
        priors = jax.vmap(Quadratic.of_gaussian)(poses.means[:, :size], poses.covariances[:, :size, :size])
        variances = jnp.where(time > 0, last.variance + step_variances, ARENA**2)
        expected = jnp.exp(poses.log_weights) @ poses.means[:, :size]

        def message(name: str, now: Known, scale: PyTree) -> PyTree:
            own = {name: Belief(statistics) for name, statistics in _statistics(now).items()}
            found = Keypoints().message(name, {**beliefs, **own, "scale": Belief(scale)}, frame)
            return found if name == "scale" else jax.tree.map(lambda part: part[0, 0], found)

        def sweep(_: int, loop: tuple[Known, Mixture]) -> tuple[Known, Mixture]:
            now, each = loop
            scales = energy.locals["scale"]
            scale = scales.expect(message("scale", now, scales.start(frame)), frame).statistics
            pull = jnp.stack(message("heading", now, scale))
            length = jnp.linalg.norm(pull)
            now = now._replace(heading=jnp.where(shown & (length > 0), pull / length, last.heading))
            linear, quadratic, _ = message("centroid", now, scale)
            # The step in each state, and how likely each state makes what the points say of it.
            pull = linear + 2 * quadratic[0, 0] * last.centroid
            spreads = 1 / (1 / variances - 2 * quadratic[0, 0])
            evidence = (dims * jnp.log(spreads / variances) + spreads * (pull @ pull)) / 2
            evidence -= evidence.max()
            shares = jax.nn.softmax(each.log_weights)
            spread = shares @ spreads
            between = shares @ (spreads - spread) ** 2 * (pull @ pull) / dims
            now = now._replace(centroid=last.centroid + spread * pull, variance=spread + between)
            linear, quadratic, _ = message("latent", now, scale)
            joint = Quadratic(
                priors.constant + log_weights + evidence,
                priors.linear + linear,
                priors.precision - 2 * quadratic,
            )
            each = Mixture(*jax.vmap(Quadratic.moments)(joint))
            mean, covariance = each.merged(0)[1:]
            return now._replace(poses=mean, covariance=covariance), each

        guess = Known(
            last.log_states,
            jnp.where(shown, pose, expected),
            jnp.zeros((size, size)),
            jnp.where(shown, centroid, last.centroid),
            jnp.zeros(()),
            jnp.where(shown, heading, last.heading),
        )
        unset = Mixture(log_weights, poses.means[:, :size], noise)
        now, each = jax.lax.fori_loop(0, energy.most_sweeps, sweep, (guess, unset))

        # The earlier poses follow the latest, by their regression on it.
        gains = poses.covariances[..., :size] @ priors.precision
        means = poses.means + jnp.matvec(gains, each.means - poses.means[:, :size])
        covariances = (
            poses.covariances + gains @ (each.covariances - poses.covariances[:, :size, :size]) @ gains.mT
        )
        _, mean, covariance = Mixture(each.log_weights, means, covariances).merged(0)
        log_states = jax.nn.log_softmax(each.log_weights)
        found = Filtered(
            jnp.exp(log_states), now.poses, now.covariance, (expected, last.centroid, last.heading)
        )
        return now._replace(
            log_states=log_states, poses=mean, covariance=(covariance + covariance.T) / 2
        ), found

    guesses = guess_placement(energy, beliefs, batch)
    placed = jnp.stack(guesses["heading"], -1), guesses["centroid"].mean, guesses["latent"].mean
    parts = {name: getattr(batch, name) for name in ("values", "observed", "weights", "confidence")}
    frames = parts, KnownLabels().evidence(beliefs, batch), shows_heading(values, batch), placed
    width = lags * size
    start = Known(
        log_initial, jnp.zeros(width), jnp.eye(width), jnp.zeros(dims), jnp.zeros(()), jnp.eye(2)[0]
    )
    return jax.vmap(lambda own: jax.lax.scan(step, start, (jnp.arange(batch.shape[1]), *own))[1])(frames)


def _statistics(now: Known) -> dict[str, PyTree]:
    """Those that `Keypoints` reads, for a batch of one frame whose `poses` are the latest alone."""
    pose = now.poses, now.covariance + jnp.outer(now.poses, now.poses)
    centroid = now.centroid, now.variance * jnp.eye(len(now.centroid)) + jnp.outer(now.centroid, now.centroid)
    unused = jnp.zeros(())
    statistics = {
        "heading": tuple(now.heading),
        "centroid": LatentStatistics(*centroid, unused),
        "latent": BandedStatistics(*pose, unused),
    }
    return jax.tree.map(lambda part: part[None, None], statistics)
