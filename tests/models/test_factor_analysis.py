import functools

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import sklearn.decomposition
from scipy.optimize import linear_sum_assignment
from statsmodels.multivariate.cancorr import CanCorr

import conjugax as cx
from conjugax.data.prepare import for_training
from conjugax.energy.belief import Belief
from conjugax.errors import ModelError
from conjugax.models.factor.cca import CCA, CorrelatedReadout
from conjugax.models.factor.factor_analysis import PPCA, FactorAnalysis
from conjugax.models.factor.start import factor_analysis_solution, ppca_solution
from tests.compiling import quick_jit
from tests.manual import pages

ROWS, SPLIT = 2000, 4
LOADINGS = np.array(
    [[1, 0], [-1.2, 0], [0, 0.9], [0.7, 1.1], [0, -1], [0.8, 0], [0, 1.3], [1.1, 0], [0, 0.8]]
)
MEAN, UNITS = np.linspace(-500, 1000, 9), np.geomspace(0.01, 100, 9)
MODELS = {"fa": FactorAnalysis(2), "ppca": PPCA(2), "cca": CCA(2, SPLIT)}
NOISES = {
    "fa": np.diag(np.linspace(0.1, 0.8, 9)),
    "ppca": 0.3 * np.eye(9),
    "cca": scipy.linalg.block_diag(*(0.5 * scipy.linalg.toeplitz(0.6 ** np.arange(n)) for n in (4, 5))),
}


def simulate(kind, seed=0):
    rng = np.random.default_rng(seed)
    return rng.multivariate_normal(MEAN, LOADINGS @ LOADINGS.T + NOISES[kind], ROWS, method="cholesky")


def noise_of(params):
    if "noise_covariance" in params:
        return params["noise_covariance"]
    return np.eye(9) * params.get("noise_variances", params.get("noise_variance"))


def covariance_of(params):
    return params["loadings"] @ params["loadings"].T + noise_of(params)


def with_gaps(y):
    return np.where(np.random.default_rng(1).random(y.shape) < 0.2, np.nan, y)


@pytest.fixture(scope="module")
def fitted():
    return functools.cache(lambda kind: cx.fit(MODELS[kind], simulate(kind)))


@pytest.mark.parametrize("kind", MODELS)
def test_recovery(kind, fitted):
    result = fitted(kind)
    for view in (slice(SPLIT), slice(SPLIT, None)):
        assert scipy.linalg.subspace_angles(result.params["loadings"][view], LOADINGS[view]).max() < 0.1
    np.testing.assert_allclose(covariance_of(result.params), LOADINGS @ LOADINGS.T + NOISES[kind], atol=0.2)
    np.testing.assert_allclose(result.params["mean"], MEAN, atol=0.1)
    assert result.converged
    assert np.diff(result.history).min() > 0


@pytest.mark.parametrize("seed", range(3))
def test_factor_analysis_is_scikit_learns_in_any_units(seed):
    y = simulate("fa", seed)
    peer = sklearn.decomposition.FactorAnalysis(2, tol=1e-8, svd_method="lapack").fit(y)
    params = cx.fit(FactorAnalysis(2), y * UNITS, seed=seed).params
    np.testing.assert_allclose(params["noise_variances"] / UNITS**2, peer.noise_variance_, rtol=2e-3)
    np.testing.assert_allclose(
        covariance_of(params) / np.outer(UNITS, UNITS), peer.get_covariance(), atol=5e-3
    )


def test_ppca_is_pca_in_the_users_units():
    y = simulate("fa") * np.linspace(5, 50, 9)
    peer, params = sklearn.decomposition.PCA(2).fit(y), cx.fit(PPCA(2), y).params
    assert params["noise_variance"] == pytest.approx(peer.noise_variance_, rel=2e-3)
    np.testing.assert_allclose(covariance_of(params), peer.get_covariance(), rtol=5e-3, atol=0.1)


def test_cca_has_the_classical_correlations_and_directions():
    y = simulate("cca") * UNITS
    peer, covariance = CanCorr(y[:, :SPLIT], y[:, SPLIT:]), covariance_of(cx.fit(CCA(2, SPLIT), y).params)
    directions = scipy.linalg.block_diag(peer.y_cancoef[:, :2], peer.x_cancoef[:, :2])
    expected = np.eye(4) + np.kron([[0, 1], [1, 0]], np.diag(peer.cancorr[:2]))
    np.testing.assert_allclose(ROWS * directions.T @ covariance @ directions, expected, atol=5e-3)


@pytest.mark.parametrize("kind", ["fa", "cca"])
def test_queries_condition_the_joint_gaussian(kind, fitted):
    result, y = fitted(kind), with_gaps(simulate(kind)[:30])
    y[3, :SPLIT] = y[4, SPLIT - 1 :] = np.nan
    loadings, mean, covariance = (
        result.params["loadings"],
        result.params["mean"],
        covariance_of(result.params),
    )
    posterior, filled, total = result.posterior(y), result.impute(y), 0
    for index, row in enumerate(y):
        seen = ~np.isnan(row)
        inverse, residual = np.linalg.inv(covariance[seen][:, seen]), (row - mean)[seen]
        total += scipy.stats.multivariate_normal.logpdf(residual, cov=covariance[seen][:, seen])
        gain = loadings[seen].T @ inverse
        np.testing.assert_allclose(posterior.mean[index], gain @ residual, atol=1e-8)
        np.testing.assert_allclose(posterior.covariance[index], np.eye(2) - gain @ loadings[seen], atol=1e-8)
        np.testing.assert_allclose(filled[index], mean + covariance[:, seen] @ inverse @ residual, atol=1e-8)
    score = result.log_likelihood(y)
    assert (score.total, score.kind) == (pytest.approx(total, abs=1e-7), "exact")
    np.testing.assert_allclose(np.cov(result.sample(20_000).T), covariance, atol=0.08)


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("fa", cx.EM()),
        ("fa", cx.SVI(iterations=5, batch_size=1000)),
        ("fa", cx.Gibbs(60)),
        ("cca", cx.MeanField()),
    ],
)
@pytest.mark.slow
def test_methods_recover_the_covariance_through_gaps(kind, method):
    result = cx.fit(MODELS[kind], with_gaps(simulate(kind)).astype(np.float32), method=method)
    np.testing.assert_allclose(covariance_of(result.params), np.cov(simulate(kind).T), atol=0.2)
    if isinstance(method, cx.EM | cx.MeanField):
        assert np.diff(result.history).min() > 0


@pytest.mark.parametrize(
    ("kind", "model"), [("fa", FactorAnalysis(4, sparse=True)), ("cca", CCA(3, 4, sparse=True))]
)
@pytest.mark.slow
def test_sparse_loadings_find_the_zeros_and_drop_surplus_factors(kind, model):
    for seed in range(3):
        result = cx.fit(model, simulate(kind, seed), seed=seed)
        found = np.abs(result.params["loadings"])
        _, order = linear_sum_assignment(-np.abs(LOADINGS).T @ found)
        np.testing.assert_array_equal(found[:, order] > 0.01, LOADINGS != 0)
        np.testing.assert_allclose(found[:, order], np.abs(LOADINGS), atol=0.2)
        assert np.delete(found, order, 1).max() < 0.01
        assert np.diff(result.history).min() > 0


def test_drawn_cells_give_the_gradient_on_average(x64):
    rng = np.random.default_rng(2)
    y = rng.standard_normal((6, 4))
    y[[0, 1, 1, 2], [1, 1, 3, 0]] = y[3, 1:] = np.nan
    (batch,) = for_training(CCA(1, 1).needs, y, {"weights": np.arange(1, 7)})
    latent, weights, precision = (
        rng.standard_normal((*batch.shape, 1)),
        rng.standard_normal(6),
        np.eye(3) + 0.8,
    )
    beliefs = {
        "latent": Belief((latent, latent[..., None] ** 2)),
        "weights": Belief((weights, np.outer(weights, weights))),
        "noise": Belief((precision, np.linalg.slogdet(precision)[1])),
    }
    factor = CorrelatedReadout(1, 4, blocks=tuple(beliefs))

    @quick_jit
    def messages(beliefs):
        def message(key):
            return jax.numpy.append(*factor.message("noise", beliefs, batch, key))

        return message(None), jax.lax.map(message, jax.random.split(jax.random.key(0), 4000))

    derived, draws = map(np.asarray, messages(beliefs))
    assert np.all(np.abs(draws.mean(0) - derived) <= 4 * draws.std(0) / np.sqrt(len(draws)) + 1e-9)
    assert draws[:, 0].std() > 0


@pytest.mark.parametrize("start", [factor_analysis_solution, ppca_solution])
def test_start_from_far_more_columns_than_rows(start):
    rng = np.random.default_rng(3)
    loadings = rng.standard_normal((1100, 2))
    y = rng.standard_normal((60, 2)) @ loadings.T + 0.3 * rng.standard_normal((60, 1100))
    found = start(for_training(PPCA(2).needs, y, {}), 2, rng)
    assert scipy.linalg.subspace_angles(found.loadings, loadings).max() < 0.08


def test_refusals(fitted):
    y = simulate("cca")
    with pytest.raises(ModelError, match="only 9 columns"):
        cx.fit(FactorAnalysis(10), y)
    with pytest.raises(ModelError, match="Each view needs at least"):
        cx.fit(CCA(2, 8), y)
    with pytest.raises(ModelError, match="split must be a whole number of at least 3"):
        CCA(3, 2)
    with pytest.raises(ModelError, match="must be zero between"):
        cx.fit(CCA(2, SPLIT), y, init={**fitted("cca").params, "noise_covariance": np.eye(9) + 0.1})


def test_the_manuals_example():
    loadings = pages.python("docs/reference/models/factor-models.md").fitted.params["loadings"]
    assert sorted(np.count_nonzero(loadings.round(1), axis=0)) == [0, 0, 4, 5]
