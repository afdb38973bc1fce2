"""Log-joints as models for `fit`, against closed forms and the hand-written models."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import dirichlet, gamma, multivariate_normal, norm, poisson
from scipy import stats

import conjugax as cx
from benchmarks.conjugacy import renamed, simulate, switching_lds
from conjugax.conjugacy import Categories, LogJointModel
from conjugax.data.prepare import for_training
from conjugax.energy.belief import add
from conjugax.errors import DataError, ModelError
from tests.compiling import quick_jit
from tests.manual import pages
from tests.models.oracles import forward

close = np.testing.assert_allclose


@pytest.mark.slow
def test_a_switching_lds_has_the_bound_of_the_hand_written_one(x64):
    frames, params = simulate(states=3, size=2, channels=4, steps=61)
    written = cx.SLDS(3, 2)
    data = for_training(written.needs, [frames[:38], frames[38:]], {})
    derived, (batch,) = switching_lds(3, 2, 4, data.schema.local_variance), data
    assert [found.family for found in derived.summary.values()][2:] == [
        *("NIW", "MNIW", "Dirichlet", "Dirichlet", "GaussianChain", "DiscreteChain")
    ]

    def bound(model, values):
        """After one mean-field update of every block, local ones first."""
        energy = model.energy(data.schema)
        beliefs = energy.points(values)
        local, _ = energy.sweep(
            beliefs, batch, {name: b.start(batch) for name, b in energy.locals.items()}, None
        )
        beliefs |= local
        for name in (name for stage in energy.stages for name in stage):
            message = add([energy.message(name, beliefs, batch), energy.prior_message(name, beliefs)])
            beliefs[name] = energy.globals[name].expect(message, beliefs[name])
        terms = [factor.log_density(beliefs, batch) for factor in energy.factors]
        return sum(map(batch.total, terms + [b.bound for b in local.values()])) + energy.global_bound(beliefs)

    for_written = written.from_params(params, data.schema)
    both = quick_jit(
        lambda own: (bound(written, for_written), bound(derived, derived.from_params(own, data.schema)))
    )
    close(*both(renamed(params)), rtol=1e-9)


def counts(rates, P, z, y, seen):
    prior = gamma.logpdf(rates, 1.0).sum() + dirichlet.logpdf(P.T, np.ones(2)).sum()
    steps = jnp.log(0.5) + jnp.log(P[z[:-1], z[1:]]).sum()
    return prior, steps + jnp.where(seen, poisson.logpmf(y, rates[z]), 0).sum()


def test_every_method_fits_a_hidden_markov_model_with_gaps_and_ragged_lengths(tmp_path):
    supports = {"rates": "positive", "P": "simplex", "z": Categories(2)}
    examples = np.ones(2), np.eye(2), *np.zeros((3, 5), int)
    model = LogJointModel(counts, supports, example_args=examples, data="y", local="z", observed="seen")
    rng, truth = np.random.default_rng(0), np.arange(1000) // 25 % 2
    y = np.where(rng.random(1000) < 0.1, np.nan, rng.poisson(1 + 7 * truth))
    sequences = [y[:510], y[510:]]

    for method in (cx.Gibbs(40, draws=4), cx.SVI(5, batch_size=500, window=100, buffer=10), cx.EM()):
        fitted = cx.fit(model, sequences, method=method)
        close(np.sort(fitted.params["rates"]), [1, 8], rtol=0.15)
        close(np.diag(fitted.params["P"]), 0.96, atol=0.03)
    assert abs(np.mean(np.concatenate(fitted.states(sequences)) == truth) - 0.5) > 0.47

    evidence = np.nan_to_num(stats.poisson.logpmf(y[:, None], fitted.params["rates"]))
    expected = sum(
        forward(np.full(2, 0.5), fitted.params["P"], part)[0] for part in np.split(evidence, [510])
    )
    fitted.save(tmp_path / "counts.cjx")
    score = cx.load(tmp_path / "counts.cjx", like=model).log_likelihood(sequences)
    assert (score.total, score.kind) == (pytest.approx(expected), "exact")


def test_mean_field_on_one_block_gives_the_exact_evidence_however_the_sums_are_written():
    def log_joint(w, tau, X, y, rate):
        prior = gamma.logpdf(tau, 2.0, scale=1 / rate) + norm.logpdf(w, 0, tau**-0.5).sum()
        return (
            prior
            + len(y) / 2 * jnp.log(tau / (2 * np.pi))
            - tau / 2 * (y @ y - 2 * w @ (X.T @ y) + w @ (X.T @ X) @ w)
        )

    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(13, 2)), rng.normal(size=13)
    examples = np.zeros(2), 1.0, X, y, 3.0
    model = LogJointModel(
        log_joint, {"w": "real", "tau": "positive"}, example_args=examples, data="y", inputs="X"
    )
    assert model.needs.independent
    fitted = cx.fit(model, [y[:9], y[9:]], inputs=[X[:9], X[9:]], method=cx.MeanField(2))
    close(fitted.history[-1], stats.multivariate_t.logpdf(y, shape=1.5 * (np.eye(13) + X @ X.T), df=4))
    with pytest.raises(DataError, match="missing cells"):
        fitted.log_likelihood(np.where(y > 0, y, np.nan), inputs=X)


def walk(x):
    return norm.logpdf(x[0]) + norm.logpdf(jnp.diff(x)).sum()


@pytest.mark.parametrize(
    ("log_joint", "message"),
    [
        (lambda m, x, y: (-m * m, walk(x) + norm.logpdf(y - y.mean(), x).sum()), "later frames"),
        (lambda m, x, y: (-m * m, walk(x) + norm.logpdf(y, x + jnp.arange(len(y))).sum()), "its position"),
        (lambda m, x, y: (-m * m, walk(x) + m * x[-1]), "from the end"),
        (lambda m, x, y: (-m * m, walk(x) - x.sum() ** 2), "not neighbours"),
        (lambda m, x, y: (-m * m, walk(x) + np.ones(5) @ y), "any length"),
        (lambda m, x, y: -m * m + walk(x - m), "Return a pair"),
    ],
)
def test_terms_that_cannot_be_given_to_frames_are_refused(log_joint, message):
    with pytest.raises(ModelError, match=message):
        LogJointModel(
            log_joint, {"m": "real", "x": "real"}, example_args=(0.0, *np.zeros((2, 5))), data="y", local="x"
        )


def test_the_manuals_examples(x64):
    reference = pages.python("docs/reference/conjugacy.md")
    close(reference.smoothed.mode(), reference.y, atol=0.3)

    page = pages.python("docs/guide/log-joint.md")
    assert (page.posterior.concentration, page.posterior.rate) == pytest.approx((2 + 8, 1 + 3))
    assert page.clusters.params["tau"] == pytest.approx(4, rel=0.05)
    assert len(set(zip(page.clusters.states(page.points), page.truth, strict=True))) == 10
    assert np.diff(page.clusters.history).min() > -1e-6
    assert str(page.model.summary) in (pages.ROOT / "docs/guide/log-joint.md").read_text("utf-8")


@pytest.mark.slow
def test_a_log_joint_is_the_prior_of_an_svae():
    def dynamics(A, x):
        return norm.logpdf(A).sum(), norm.logpdf(x[0]).sum() + norm.logpdf(x[1:], x[:-1] @ A.T, 0.2).sum()

    prior = LogJointModel(
        dynamics, {"A": "real", "x": "real"}, example_args=(np.eye(2), np.eye(2)), local="x"
    )
    rng, angle, network = np.random.default_rng(0), 0.3 * np.arange(300), cx.nets.MLP((8,))
    frames = np.c_[np.cos(angle), np.sin(angle)] @ rng.normal(size=(2, 5)) + 0.1 * rng.normal(size=(300, 5))
    model = cx.SVAE(prior, 2, encoder=network, decoder=network, pretraining=30)
    fitted = cx.fit(model, frames, method=cx.NaturalGradient(iterations=40))
    assert fitted.history[-1] > fitted.history[0]
    close(np.abs(np.angle(np.linalg.eigvals(fitted.params["A"]))), 0.3, atol=0.03)
    with pytest.raises(ModelError, match="only be the prior of an SVAE"):
        cx.fit(prior, frames, init={"A": np.eye(2)})


def test_a_multivariate_normal_may_have_constant_means():
    means = np.array([[0.0, 0], [3, 1], [-2, 4]])
    covariance = np.array([[1, 0.3], [0.3, 0.5]])

    def mixture(weights, z, y):
        rows = jnp.log(weights[z]) + multivariate_normal.logpdf(y, jnp.asarray(means)[z], covariance)
        return dirichlet.logpdf(weights, np.ones(3)) + rows.sum()

    y = 2 * np.random.default_rng(0).standard_normal((20, 2))
    examples = np.ones(3) / 3, np.zeros(20, int), y
    supports = {"weights": "simplex", "z": Categories(3)}
    model = LogJointModel(mixture, supports, example_args=examples, data="y", local=["z"])
    weights = np.array([0.2, 0.3, 0.5])
    wanted = np.log(stats.multivariate_normal(cov=covariance).pdf(y[:, None] - means) @ weights).sum()
    close(cx.Fitted.from_params(model, {"weights": weights}).log_likelihood(y).total, wanted)
