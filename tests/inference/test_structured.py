"""The gradients of a structured VAE, against reference values and finite differences."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import conjugax as cx
from conjugax import experimental as ex
from conjugax.energy.factors.recognition import Recognition, unseen
from conjugax.families import Dirichlet, Gaussian
from conjugax.inference.svae import structured
from conjugax.inference.svae.adjoint import solve_adjoint
from conjugax.inference.svae.natural_gradient import stepped
from conjugax.models.autoencoders.priors import as_prior

pytestmark = pytest.mark.usefixtures("x64")


def blank_batch(lengths, size):
    mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
    values = jnp.zeros((*mask.shape, size))
    return unseen(ex.Batch(values, values > 0, jnp.array(lengths), jnp.asarray(mask, float)), size)


def quadrature(energy, natural, batch, f):
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    variance = -1 / (2 * natural[1][..., 0])
    points = variance * natural[0] + jnp.sqrt(variance) * nodes[:, None, None, None]
    return jnp.tensordot(weights / weights.sum(), jax.vmap(f)(points), 1)


def sigma_points(energy, natural, batch, f):
    """An average in two dimensions that is exact for quadratics, and so has no noise to cancel."""
    mean, second, *_ = energy.locals["latent"].expect(natural, batch).statistics
    covariance = second - mean[..., :, None] * mean[..., None, :]
    steps = jnp.moveaxis(
        jnp.linalg.cholesky(2 * covariance + ~batch.mask[..., None, None] * jnp.eye(2)), -1, 0
    )
    return jax.vmap(f)(mean + jnp.concatenate([steps, -steps])).mean(0)


@functools.cache
def one_point(differentiation):
    """z ~ π, x ~ N(m[z], 1) and y ~ N(x + 0.3x³, 0.5) at y = 1. Gives the bound and its gradients at a potential."""

    def emit(batch, latent, chosen, means):
        terms = 2 * latent[0] * means[0][:, 0] - latent[1][..., 0] - means[1][:, 0, 0] - np.log(2 * np.pi)
        return jnp.sum(chosen.states * terms, -1) / 2

    def likelihood(_, x):
        return -((1 - x - 0.3 * x**3)[..., 0] ** 2) - np.log(np.pi) / 2

    blocks = {
        "latent": ex.Local(Gaussian((jnp.zeros(1), -jnp.eye(1) / 2)), flat=True),
        "states": ex.IndependentStates(2),
        "proportions": ex.Global(Dirichlet((jnp.zeros(2),))),
        "means": ex.Global(Gaussian((jnp.zeros((2, 1)), jnp.full((2, 1, 1), -0.5)))),
    }
    choose = ex.Factor(lambda batch, chosen, logs: chosen.states @ logs[0], ["states", "proportions"])
    energy = ex.Energy(blocks, [choose, ex.Factor(emit, ["latent", "states", "means"])])
    own = {  # the natural parameters, less the prior's
        "proportions": (jnp.array([1.0, 2.0]),),
        "means": (jnp.array([[-2.0], [3.0]]), jnp.array([[[-0.5]], [[-1.0]]])),
    }

    @jax.jit
    def run(linear, quadratic):
        beliefs = {name: blocks[name].expect(message, None) for name, message in own.items()}
        found = structured.gradients(
            energy,
            {name: belief.statistics for name, belief in beliefs.items()},
            Recognition(
                jnp.zeros((1, 1)), jnp.full((1, 1, 1), linear), jnp.full((1, 1, 1, 1), -2 * quadratic)
            ),
            likelihood,
            None,
            blank_batch([1], 1),
            quadrature,
            structured.Solver(differentiation, 40, 0.0),
        )
        return found, found.bound + energy.global_bound(beliefs)

    def flat(tree):
        return np.concatenate(
            [tree["proportions"][0], np.column_stack(list(map(np.ravel, tree["means"]))).ravel()]
        )

    def table(linear, quadratic):
        found, bound = run(linear, quadratic)
        to_potential = found.potentials.linear.item(), -2 * found.potentials.precision.item()
        return bound, flat(found.messages) - flat(own), flat(found.corrections), to_potential

    return table


@pytest.mark.parametrize(
    ("differentiation", "share", "to_potential"),
    [
        ("implicit", 1, [0.763911, -0.004480]),
        ("unrolled", 1, [0.763911, -0.004480]),
        ("dropped", 0, [0.566766, -0.093216]),
    ],
)
def test_the_reference_values(differentiation, share, to_potential):
    found = one_point(differentiation)(0.2, -1.0)
    svi = [-0.737583, -1.262417, 2.059058, 0.368792, -2.834003, 0.631208]
    correction = share * np.array([-0.295716, 0.295716, 0.133911, 0.147858, 0.630000, -0.147858])
    for own, expected in zip(found, (-4.209961, svi, correction, to_potential), strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-6)


def test_the_best_potential_needs_no_correction():
    _, _, correction, to_potential = one_point("implicit")(3.58466, -2.792105)
    np.testing.assert_allclose([*correction, *to_potential], 0, atol=1e-5)


@pytest.mark.parametrize("model", [cx.LDS(2), cx.SLDS(2, 2), cx.HMM(2)], ids=["lds", "slds", "hmm"])
def test_the_gradients_match_finite_differences(model):
    """Along a random direction in the globals' expected statistics, the potentials and the decoder at once."""
    rng, batch = np.random.default_rng(0), blank_batch([6, 4], 2)
    prior = as_prior(model, 2).energy(0)
    prior = ex.Energy({name: (prior.globals | prior.locals)[name] for name in prior.order}, prior.factors)
    y = rng.normal(size=(2, 6, 2))

    def likelihood(decoder, x):
        return -jnp.sum((y - jnp.tanh(x @ decoder)) ** 2, -1)

    def statistics(block):
        value = block.start()
        if isinstance(value, tuple):  # a regression
            value = 0.5 * rng.normal(size=value[0].shape), np.broadcast_to(np.eye(2), value[1].shape)
        return block.point(value).statistics

    def symmetric(part):
        way = rng.normal(size=part.shape)
        return (way + way.mT) / 2 if part.shape[-2:] in ((2, 2), (3, 3)) else way

    potentials = Recognition(np.zeros((2, 6)), rng.normal(size=y.shape), np.tile(np.eye(2), (2, 6, 1, 1)))
    point = (
        jax.jit(lambda: {name: statistics(block) for name, block in prior.globals.items()})(),
        potentials,
        np.eye(2),
    )
    way = jax.tree.map(symmetric, point)

    @jax.jit
    def at(distance):
        shared, potentials, decoder = optax.tree.add_scale(point, distance, way)
        solver = structured.Solver("implicit", 100, 0.0)
        return structured.gradients(
            prior, shared, potentials, likelihood, decoder, batch, sigma_points, solver
        )

    found = at(0.0)
    gradient = optax.tree.add(found.messages, found.corrections), found.potentials, found.decoder
    expected = float(at(1e-4).bound - at(-1e-4).bound) / 2e-4
    assert optax.tree.vdot(gradient, way) == pytest.approx(expected, rel=1e-4)
    assert abs(optax.tree.vdot(found.corrections, way[0])) > 1e-2 * abs(expected)
    assert not found.solved.fallback.any()


def test_the_solve_falls_back_for_the_items_that_diverge_and_counts_them():
    gains, pull = jnp.array([[0.5], [-0.2], [1.5], [jnp.nan]]), jnp.ones((4, 1))
    solution, solved = solve_adjoint(lambda w: gains * w, pull, 50, 1e-12)
    np.testing.assert_allclose(solution[:, 0], [2, 1 / 1.2, 1, 1])
    np.testing.assert_array_equal(solved.fallback, [0, 0, 1, 1])
    assert cx.NaturalGradient().concern({"fallbacks": 0.01}) is None
    assert "50% of the items" in cx.NaturalGradient().concern({"fallbacks": solved.fallback.mean()})


def test_a_step_never_leaves_the_domain():
    rng, block = np.random.default_rng(0), as_prior(cx.SLDS(4, 2), 2).energy(0).globals["dynamics"]
    message = optax.tree.zeros_like(block.prior.expected_statistics())
    step = jax.jit(lambda message, way: stepped(block, message, way))
    valid, shortened = jax.jit(lambda message: block.posterior(message).in_domain()), []
    for size in np.logspace(-8, 6, 30):
        message, cut = step(message, jax.tree.map(lambda part: size * rng.normal(size=part.shape), message))  # noqa: B023
        assert valid(message).all()
        shortened.append(cut.mean())
    assert shortened[-1] > 0.5
    assert shortened[0] == 0
