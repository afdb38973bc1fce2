"""The keypoint model's draws, against its prior and against SciPy."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import conjugax as cx
from conjugax.data.batch import Batch
from conjugax.energy.blocks.parameters import Fixed
from conjugax.energy.energy import Energy
from conjugax.energy.terms import AbstractFactor
from conjugax.models.keypoints.blocks import Headings, PrecisionScales
from conjugax.models.keypoints.factors import Skeleton
from tests.inference.geweke import geweke_scores

FRAMES, POINTS, DIMS, SIZE, LAGS, DOF = 7, 3, 2, 2, 2, 5


class ThreeForTwo(AbstractFactor):
    """Where `mistaken` is 1, a point's scale is drawn as if it had three coordinates."""

    blocks = "scale", "mistaken"

    def log_density(self, beliefs, batch):
        log_scale, mistaken = beliefs["scale"].statistics[0], beliefs["mistaken"].statistics
        return mistaken * jnp.sum(batch.observed[..., ::DIMS] * log_scale / 2, -1)


@pytest.mark.slow
def test_geweke_passes_the_sweep_and_catches_a_wrong_degree_of_freedom(x64):
    rng = np.random.default_rng(0)
    model = cx.KeypointSLDS(2, SIZE, LAGS, transition=cx.transitions.StickyHDP(2.0, 3.0, 4.0), dof=DOF)
    own = model.energy(model.schema_of({"keypoints": POINTS, "coordinates": DIMS}))
    # Half the chains make the mistake, so that one compiled program serves for both.
    blocks = own.globals | own.locals | {"scale": PrecisionScales(POINTS, 3, DOF), "mistaken": Fixed(0.0)}
    energy = Energy({name: blocks[name] for name in (*own.order, "mistaken")}, [*own.factors, ThreeForTwo()])

    # A body as small as the noise, so that no block is pinned down by the others.
    shape, loadings = rng.normal(0, 0.02, (POINTS, DIMS)), rng.normal(0, 0.02, (POINTS, DIMS, SIZE))
    skeleton = Skeleton(shape, loadings, np.array([30.0, -5.0]), np.array(7.0))
    confidence, seen = rng.uniform(0.2, 1, (FRAMES, POINTS)), np.ones((FRAMES, POINTS), bool)
    seen[2, 1] = seen[4] = False
    observed = np.repeat(seen, DIMS, 1)[None]

    def draw_prior(key):
        keys = jax.random.split(key, 3)
        # Dirichlet(2, 2) is the median of three uniform numbers, and Gamma(1) is exponential.
        uniform = jax.random.uniform(keys[0], (POINTS + 6,))
        weights = jnp.array([0, 1]) + jnp.array([1, -1]) * jnp.median(uniform[:3])
        precisions, first = -jnp.log(uniform[5:]) / 0.01**2, jnp.sin(jnp.pi / 2 * uniform[3]) ** 2
        return {
            "initial": jnp.stack([first, 1 - first]),
            "transition": (weights, jax.random.dirichlet(keys[1], 3 * weights + 2 * jnp.eye(2))),
            "dynamics": own.globals["dynamics"].prior.sample(keys[2]),
            "precision": precisions[1:],
            "travel": precisions[0],
            "skeleton": skeleton,
            "mistaken": jnp.round(uniform[4]),
        }

    def simulate(values, key):
        keys, (weights, precisions) = jax.random.split(key), values["dynamics"]
        normal = jax.random.normal(keys[0], (FRAMES * 32,)).reshape(FRAMES, 32)
        shocks, steps, noise, chi, _ = jnp.split(
            normal, np.cumsum([SIZE, DIMS, POINTS * DIMS, POINTS * DOF]), 1
        )
        chances, turns = jax.random.uniform(keys[1], (2 * FRAMES,)).reshape(2, FRAMES)
        roots = jnp.linalg.cholesky(jnp.linalg.inv(precisions))

        def step(carry, given):
            (row, past), (time, chance, shock) = carry, given
            state = (chance > row[0]).astype(int)
            moved = weights[state] @ jnp.append(past, 1) + roots[state] @ shock
            pose = jnp.where(time < LAGS, 10**0.5 * shock, moved)
            return (values["transition"][1][state], jnp.append(pose, past[:-SIZE])), (state, pose)

        start = values["initial"], jnp.zeros(LAGS * SIZE)
        _, (states, poses) = jax.lax.scan(step, start, (jnp.arange(FRAMES), chances, shocks))
        centroid = jnp.cumsum(steps * jnp.full((FRAMES, 1), values["travel"] ** -0.5).at[0].set(1000), 0)
        heading, scale = jnp.exp(2j * jnp.pi * turns), jnp.mean(chi.reshape(FRAMES, POINTS, DOF) ** 2, -1)
        posed = (shape + jnp.einsum("pdm,tm->tpd", loadings, poses)) @ np.array([1, 1j]) * heading[:, None]
        noise = (
            noise.reshape(FRAMES, POINTS, DIMS)
            / jnp.sqrt(values["precision"] * confidence * scale)[..., None]
        )
        points = jnp.stack([posed.real, posed.imag], -1) + centroid[:, None] + noise
        frames = (skeleton.origin + skeleton.length * points).reshape(observed.shape) * observed

        batch = Batch(
            frames, observed, jnp.array([FRAMES]), jnp.ones((1, FRAMES)), confidence=confidence[None]
        )
        return batch, {
            "scale": (jnp.log(scale[None]), scale[None]),
            "heading": (heading.real[None], heading.imag[None]),
            "centroid": own.locals["centroid"].statistics(centroid[None], batch),
            "latent": own.locals["latent"].statistics(poses[None]),
            "states": own.locals["states"].statistics(states[None], batch),
        }

    def summarize(values):
        (weights, rows), (slopes, precisions) = values["transition"], values["dynamics"]
        chances = jnp.stack([values["initial"][0], weights[0], rows[0, 0], rows[1, 0]])
        scales = [values["precision"], values["travel"][None], precisions.diagonal(0, 1, 2).ravel()]
        logs = jnp.log(jnp.concatenate(scales))
        summary = jnp.concatenate(
            [logs, (logs - 7) ** 2, chances, chances**2, jnp.tanh(slopes[:, 0]).ravel()]
        )
        return jnp.concatenate([(1 - values["mistaken"]) * summary, values["mistaken"] * summary])

    right, wrong = np.split(geweke_scores(energy, draw_prior, simulate, summarize, chains=3000), 2)
    assert np.abs(right).max() < 3.5
    assert np.all(wrong[:POINTS] < -5)  # too large a scale is made up for by too little precision


def blank(frames):
    return Batch(
        jnp.zeros((1, frames, 1)), jnp.ones((1, frames, 1), bool), jnp.array([frames]), jnp.ones((1, frames))
    )


def test_headings_are_von_mises_at_any_concentration(x64):
    concentrations, location = np.array([[0], [0.3], [4], [500], [1e9]]) * np.ones(4000), 2.5
    message = concentrations * np.cos(location), concentrations * np.sin(location)
    belief = jax.jit(Headings().sample)(message, blank(4000), jax.random.key(0))
    for kappa, angles in zip(concentrations[:, 0], np.asarray(belief.value), strict=True):
        deviations = np.angle(np.exp(1j * (angles - location)))
        law = stats.vonmises(kappa) if kappa else stats.uniform(-np.pi, 2 * np.pi)
        assert stats.kstest(deviations, law.cdf).pvalue > 0.005
    np.testing.assert_allclose(belief.statistics, [np.cos(belief.value), np.sin(belief.value)], atol=1e-12)


@pytest.mark.parametrize("dof", [2, 5])
def test_a_precision_scale_has_the_gamma_posterior(dof, x64):
    cells, errors = np.array([0, 2, 3]), np.array([0, 0.5, 40])
    message = tuple(np.tile(part, (1, 4000, 1)) for part in (cells / 2, -errors / 2))
    block, law = PrecisionScales(3, 3, dof), stats.gamma((dof + cells) / 2, scale=2 / (dof + errors))
    drawn = eqx.filter_jit(block.sample)(message, blank(4000), jax.random.key(0))
    assert np.all(stats.kstest(law.cdf(drawn.value[0]), "uniform").pvalue > 0.005)

    prior, expected = stats.gamma(dof / 2, scale=2 / dof), eqx.filter_jit(block.expect)(message, blank(4000))
    np.testing.assert_allclose(drawn.bound[0], prior.logpdf(drawn.value[0]).sum(1))
    mean_log = special.digamma((dof + cells) / 2) - np.log((dof + errors) / 2)
    np.testing.assert_allclose(np.array(expected.statistics)[:, 0, 0], [mean_log, law.mean()])
    evidence = [
        prior.expect(lambda t, n=n, e=e: t ** (n / 2) * np.exp(-t * e / 2))
        for n, e in zip(cells, errors, strict=True)
    ]
    assert expected.log_normalizer[0, 0] == pytest.approx(np.log(evidence).sum())
