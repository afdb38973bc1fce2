"""The keypoint model's factors and its chain of poses, against the densities that they stand for."""

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy import stats

import conjugax as cx
from benchmarks.tracked import turn
from conjugax.data.prepare import for_training
from conjugax.energy.belief import Belief, filled
from conjugax.energy.terms import AbstractFactor
from conjugax.models.keypoints.factors import Skeleton

LENGTHS, POINTS, SIZE, LAGS, STATES = (8, 6), 4, 2, 2, 3


def case(dims):
    """An energy, a ragged batch with gaps, the global blocks' values, and two values of each local block."""
    rng = np.random.default_rng(dims)
    model = cx.KeypointSLDS(STATES, SIZE, LAGS, transition="plain", switching_travel=dims == 3)
    points = [rng.normal(3, 2, (length, POINTS, dims)) for length in LENGTHS]
    confidence = [rng.uniform(0.1, 2, (length, POINTS)) for length in LENGTHS]
    points[0][2, 1, 0] = points[1][3] = confidence[1][3] = np.nan
    confidence[0][5, 2] = 0
    data = for_training(model.needs, points, {"confidence": confidence, "weights": [1.0, 2.5]})
    (batch,) = data
    roots = rng.normal(size=(STATES, SIZE, SIZE))
    values = {
        "skeleton": Skeleton(
            *map(rng.normal, [0] * 3, [1] * 3, [(POINTS, dims), (POINTS, dims, SIZE), dims]), np.array(2.0)
        ),
        "precision": rng.uniform(0.5, 2, POINTS),
        "travel": np.array([1.7, 0.4, 3] if model.switching_travel else 1.7),
        "dynamics": (rng.normal(size=(STATES, SIZE, LAGS * SIZE + 1)), roots @ roots.mT + np.eye(SIZE)),
        "initial": np.full(STATES, 1 / STATES),
        "transition": np.full((STATES, STATES), 1 / STATES),
    }

    def draw():
        return {
            "scale": rng.uniform(0.2, 2, (*batch.shape, POINTS)),
            "heading": rng.uniform(-3, 3, batch.shape),
            "centroid": rng.normal(size=(*batch.shape, dims)),
            "latent": rng.normal(size=(*batch.shape, SIZE)),
            "states": rng.integers(STATES, size=batch.shape),
        }

    return model.energy(data.schema), batch, values, draw(), draw()


def statistics(energy, batch, drawn):
    scale, heading = drawn["scale"], drawn["heading"]
    return {
        "scale": (jax.numpy.log(scale), scale),
        "heading": (jax.numpy.cos(heading), jax.numpy.sin(heading)),
        "centroid": energy.locals["centroid"].statistics(drawn["centroid"], batch),
        "latent": energy.locals["latent"].statistics(drawn["latent"]),
        "states": energy.locals["states"].statistics(drawn["states"], batch),
    }


def log_joint(batch, values, drawn):
    """Of the points, the centroids and the poses, frame by frame."""
    (shape, loadings, origin, length), (weights, precisions), total = (
        values["skeleton"],
        values["dynamics"],
        0,
    )
    for row, time in np.argwhere(batch.mask):
        scale, heading, centroid, pose, states = (each[row] for each in drawn.values())
        expected = origin + length * (turn(shape + loadings @ pose[time], heading[time]) + centroid[time])
        confidence = np.asarray(batch.confidence)[row, time]
        given, observed = (
            np.asarray(each)[row, time].reshape(shape.shape) for each in (batch.values, batch.observed)
        )
        seen = observed.all(1) & (confidence > 0)
        deviations = length * (values["precision"] * confidence * scale[time])[seen, None] ** -0.5
        term = stats.norm.logpdf(given[seen], expected[seen], deviations).sum()
        travel = np.broadcast_to(values["travel"], STATES)[states[time]]
        step = (centroid[time - 1], travel**-0.5) if time else (0, 1000)
        term += stats.norm.logpdf(centroid[time], *step).sum()
        if time < LAGS:
            term += stats.norm.logpdf(pose[time], 0, 10**0.5).sum()
        else:
            mean = weights[states[time]] @ np.r_[pose[time - LAGS : time][::-1].ravel(), 1]
            term += stats.multivariate_normal.logpdf(
                pose[time], mean, np.linalg.inv(precisions[states[time]])
            )
        total += float(batch.weights[row, time]) * term
    return total


@eqx.filter_jit
def density(energy, batch, values, drawn, other, mixed):
    """With the blocks `mixed` at an even chance of `drawn` or `other`; and, for the poses, as a draw."""
    first, second = (statistics(energy, batch, each) for each in (drawn, other))
    beliefs = energy.points(values) | {
        name: Belief(
            jax.tree.map(lambda a, b, share=mixed[name]: a + share * (b - a), first[name], second[name])
        )
        for name in first
    }
    as_draw = beliefs | {"latent": Belief(first["latent"], drawn["latent"])}
    return [
        sum(batch.total(f.log_density(each, batch)) for f in energy.factors[:4])
        for each in (beliefs, as_draw)
    ]


@pytest.mark.parametrize("dims", [2, 3])
def test_the_energy_is_the_expected_log_joint(dims, x64):
    energy, batch, values, drawn, other = case(dims)
    alone = {name: np.array(0.0) for name in drawn}
    np.testing.assert_allclose(
        density(energy, batch, values, drawn, other, alone), log_joint(batch, values, drawn)
    )

    mixed = ["heading", "centroid", "latent"]
    corners = [
        drawn | {name: other[name] for name in np.compress(bits, mixed)} for bits in np.ndindex(2, 2, 2)
    ]
    found, _ = density(energy, batch, values, drawn, other, alone | dict.fromkeys(mixed, np.array(0.5)))
    assert found == pytest.approx(np.mean([log_joint(batch, values, corner) for corner in corners]))


@eqx.filter_jit
def messages(energy, batch, values, drawn, other):
    """Each one written by hand, beside the gradient."""
    first, second = (statistics(energy, batch, each) for each in (drawn, other))
    points = energy.points(values)
    draws = points | {name: Belief(first[name], drawn[name]) for name in first}
    unsure = points | {
        name: Belief(jax.tree.map(lambda a, b: (a + b) / 2, first[name], second[name])) for name in first
    }
    bare = points | {name: Belief(first[name]) for name in first}
    keypoints, _, firsts, dynamics, *_ = energy.factors
    cases = [(keypoints, name, unsure, unsure, None) for name in keypoints.blocks[:-1]]
    cases += [(firsts, "latent", unsure, unsure, None)]
    cases += [(dynamics, name, draws, bare, jax.random.key(0)) for name in ("latent", "dynamics")]
    pairs = []
    for factor, name, given, plain, key in cases:
        seen = batch.unweighted() if name in energy.locals else batch
        ours = filled(factor.message(name, given, seen, key), given[name].statistics)
        pairs.append((name, ours, AbstractFactor.message(factor, name, plain, seen)))
    return pairs


def test_overrides_equal_autodiff(x64):
    for name, ours, gradient in messages(*case(3)):
        for own, expected in zip(ours, gradient, strict=True):
            np.testing.assert_allclose(own, expected, rtol=1e-8, atol=1e-9, err_msg=name)


def test_the_chain_of_poses_agrees_with_dense_algebra(x64):
    energy, batch, values, drawn, _ = case(2)

    @eqx.filter_jit
    def posterior(energy, batch, values, drawn):
        beliefs = energy.points(values) | {
            name: Belief(t) for name, t in statistics(energy, batch, drawn).items()
        }
        return energy.locals["latent"].expect(energy.message("latent", beliefs, batch.unweighted()), batch)

    # The log joint is quadratic in the poses, so its differences give the precision exactly.
    mean, second, cross = (np.asarray(part[0]) for part in posterior(energy, batch, values, drawn).statistics)
    size = LENGTHS[0] * SIZE

    def at(change):
        poses = drawn["latent"].copy()
        poses[0] = mean + change.reshape(mean.shape)
        return log_joint(batch, values, drawn | {"latent": poses})

    unit, peak = np.eye(size), at(np.zeros(size))
    singles = np.array([at(step) for step in unit])
    np.testing.assert_allclose(singles, [at(-step) for step in unit])  # the mean is the peak
    precision = np.zeros((size, size))
    for i, j in zip(*np.triu_indices(size), strict=True):
        precision[i, j] = precision[j, i] = singles[i] + singles[j] - peak - at(unit[i] + unit[j])
    products = (np.linalg.inv(precision) + np.outer(mean, mean)).reshape(*mean.shape, *mean.shape)
    np.testing.assert_allclose(second, np.einsum("titj->tij", products), atol=1e-7)
    for lag in 1, 2:
        np.testing.assert_allclose(
            cross[lag:, lag - 1], np.einsum("titj->tij", products[lag:, :, :-lag]), atol=1e-7
        )
