import dataclasses

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp
from scipy.stats import bernoulli, norm, poisson

import conjugax as cx
from conjugax.errors import DataError, FitError, ModelError
from conjugax.experimental import AbstractEnergyModel, CountReadout, Energy, Local, Needs, Optimized
from conjugax.families import Gaussian
from tests.manual import pages
from tests.models.state_space_oracles import (
    accuracy,
    assert_never_falls,
    dense_frames,
    random_params,
    rotation,
)

MEANS = {"count": np.exp, "binary": expit}
LAWS = {"count": poisson, "binary": bernoulli}
NODES, SHARES = np.polynomial.hermite_e.hermegauss(40)
SHARES /= SHARES.sum()
GRID = np.linspace(-7, 7, 701)


def params_of(seed, **sizes):
    params = random_params(np.random.default_rng(seed), **sizes)
    del params["readout_variances"]
    return params | {name: params[name] / 2 for name in ("readout_weights", "readout_input_weights")}


def dense_prior(params, inputs, path=None):
    """The mean and covariance of the whole path of the latent."""
    size = len(params["start_mean"])
    if path is None:
        params = {name: part[None] if name.startswith("dynamics") else part for name, part in params.items()}
    itself = {
        "readout_weights": np.eye(size),
        "readout_input_weights": np.zeros((size, inputs.shape[1])),
        "readout_biases": np.zeros(size),
        "readout_variances": np.zeros(size),
    }
    return dense_frames(params | itself, np.zeros(len(inputs), int) if path is None else path, inputs)


def best_gaussian(observations, params, y, inputs, prior):
    """The highest bound of any Gaussian over the whole path, its mean and covariance, and each cell's mean."""
    center, root = prior[0], np.linalg.cholesky(prior[1])
    loadings = np.kron(np.eye(len(y)), params["readout_weights"])
    offsets = (inputs @ params["readout_input_weights"].T + params["readout_biases"]).ravel()
    seen, size = ~np.isnan(y.ravel()), len(center)

    def unpack(vector):
        shift, factor = vector[:size], np.eye(size)
        factor[np.tril_indices(size)] += vector[size:]
        deviations = np.linalg.norm(loadings @ root @ factor, axis=1)
        natural = (loadings @ (center + root @ shift) + offsets)[:, None] + deviations[:, None] * NODES
        return shift, factor, natural

    def loss(vector):
        shift, factor, natural = unpack(vector)
        normalizer = np.exp(natural) if observations == "count" else np.logaddexp(0, natural)
        terms = (y.reshape(-1, 1) * natural - normalizer)[seen] @ SHARES
        divergence = (np.sum(factor**2) + shift @ shift - size) / 2 - np.log(np.abs(np.diag(factor))).sum()
        return divergence - terms.sum()

    found = scipy.optimize.minimize(loss, np.zeros(size * (size + 3) // 2))
    shift, factor, natural = unpack(found.x)
    constant = -scipy.special.gammaln(y.ravel()[seen] + 1).sum()
    cells = (MEANS[observations](natural) @ SHARES).reshape(y.shape)
    return constant - found.fun, center + root @ shift, root @ factor @ factor.T @ root.T, cells


def ragged(fitted, seed):
    rng = np.random.default_rng(seed)
    inputs = [rng.normal(size=(frames, 1)) for frames in (5, 3, 1)]
    y = [rng.poisson(1.0, (len(each), 3)).astype(float) for each in inputs]
    y = [each.clip(0, 1) for each in y] if fitted.model.observations == "binary" else y
    y[0][2] = y[0][4, 1] = y[1][0, 0] = np.nan
    return y, inputs


@pytest.mark.parametrize("observations", MEANS)
def test_the_posterior_is_the_best_gaussian_over_the_whole_path(observations):
    params = params_of(0)
    fitted = cx.Fitted.from_params(cx.LDS(2, observations=observations), params)
    y, inputs = ragged(fitted, 0)
    posteriors, filled = fitted.posterior(y, inputs=inputs), fitted.impute(y, inputs=inputs)
    total = 0
    for frames, known, posterior, imputed in zip(y, inputs, posteriors, filled, strict=True):
        prior = dense_prior(params, known)
        bound, mean, covariance, cells = best_gaussian(observations, params, frames, known, prior)
        total += bound
        assert_allclose(posterior.mean.ravel(), mean, atol=3e-3)
        blocks = np.einsum("titj->tij", covariance.reshape(len(frames), 2, len(frames), 2))
        assert_allclose(posterior.covariance, blocks, atol=3e-3)
        assert_allclose(imputed, np.where(np.isnan(frames), cells, frames), rtol=5e-3)
    score = fitted.log_likelihood(y, inputs=inputs)
    assert (score.kind, score.total) == ("bound", pytest.approx(total, abs=1e-4))


def test_with_known_states_an_slds_has_the_best_gaussian_too():
    chain = {"initial": np.array([0.3, 0.7]), "transition": np.array([[0.8, 0.2], [0.4, 0.6]])}
    params = params_of(1, states=(2,))
    fitted = cx.Fitted.from_params(cx.SLDS(2, 2, observations="count"), params | chain)
    (y, *_), (inputs, *_) = ragged(fitted, 1)
    path = np.array([1, 0, 0, 1, 1])
    bound = best_gaussian("count", params, y, inputs, dense_prior(params, inputs, path))[0]
    of_path = np.log(chain["initial"][path[0]] * chain["transition"][path[:-1], path[1:]].prod())
    assert fitted.log_likelihood(y, inputs=inputs, labels=path).total == pytest.approx(
        bound + of_path, abs=1e-4
    )


def on_a_line(slopes, drifts, biases):
    """The params of a latent of one dimension."""
    return {
        "start_mean": [0.0],
        "start_covariance": [[0.5]],
        "dynamics_weights": np.array(slopes)[..., None, None],
        "dynamics_biases": np.array(drifts)[..., None],
        "dynamics_covariance": np.full((*np.shape(slopes), 1, 1), 0.1),
        "readout_weights": np.array([[1.0], [-0.7], [0.5], [0.8]]),
        "readout_biases": np.array(biases),
    }


def grid_filter(observations, params, y):
    """By quadrature: the log likelihood, each frame's filtered p(state, x), and its cells' predicted moments."""
    slopes, drifts = (params[f"dynamics_{name}"].reshape(-1, 1, 1) for name in ("weights", "biases"))
    moves = norm.pdf(GRID, slopes * GRID[:, None] + drifts, 0.1**0.5) * (GRID[1] - GRID[0])
    means = MEANS[observations](GRID[:, None] @ params["readout_weights"].T + params["readout_biases"])
    ahead = np.outer(params.get("initial", 1), norm.pdf(GRID, 0, 0.5**0.5)) * (GRID[1] - GRID[0])
    squares = LAWS[observations].var(means) + means**2
    total, filtered, predicted = 0, [], []
    for frame in y:
        predicted.append((ahead.sum(0) @ means, ahead.sum(0) @ squares - (ahead.sum(0) @ means) ** 2))
        joint = ahead * np.exp(np.nansum(LAWS[observations].logpmf(frame, means), 1))
        total += np.log(joint.sum())
        filtered.append(joint / joint.sum())
        ahead = np.vecmat(params.get("transition", np.ones((1, 1))).T @ filtered[-1], moves)
    return total, np.array(filtered), *np.swapaxes(predicted, 0, 1)


@pytest.mark.parametrize("observations", MEANS)
def test_the_filter_and_the_forecast_are_near_those_of_quadrature(observations):
    params = on_a_line(0.9, 0.0, [0.5, 0.0, -3.0, 1.0])
    fitted = cx.Fitted.from_params(cx.LDS(1, observations=observations), params)
    y = fitted.sample(40, seed=1).astype(float)
    y[10:13] = y[20, 1] = np.nan
    total, filtered, means, variances = grid_filter(
        observations, params, np.vstack([y, np.full((3, 4), np.nan)])
    )

    assert total - 0.3 < fitted.log_likelihood(y).total < total
    assert_allclose(fitted.predict(y), means[:40], rtol=0.04)
    forecast = fitted.forecast(y, 3, draws=4000)
    assert_allclose(forecast.mean, means[40:], rtol=0.02)
    assert_allclose(forecast.variance, variances[40:], rtol=0.04)
    assert np.all(np.abs(forecast.draws.mean(0) - forecast.mean) < 4 * np.sqrt(forecast.variance / 4000))
    if observations == "count":
        assert_allclose(fitted.filter(y).mean[:, 0], filtered[:40, 0] @ GRID, atol=0.02)


def test_the_switching_filter_is_near_that_of_quadrature():
    params = on_a_line([0.6, 0.6], [-0.5, 0.5], [0.5, 0.0, -3.0, 1.0])
    params |= {"initial": np.array([0.5, 0.5]), "transition": np.array([[0.9, 0.1], [0.1, 0.9]])}
    fitted = cx.Fitted.from_params(cx.SLDS(2, 1, observations="count"), params)
    y = fitted.sample(40, seed=0)
    filtered = grid_filter("count", params, y)[1]
    found = fitted.filter(y)
    assert_allclose(found.probabilities, filtered.sum(-1), atol=0.04)
    assert_allclose(found.mean[:, 0], filtered.sum(1) @ GRID, atol=0.04)


def test_large_counts_are_drawn_with_their_own_variance_and_overflow_is_an_error():
    model = cx.LDS(1, observations="count")
    still = on_a_line(0.9, 0.0, np.log([3, 5e3, 1e6, 1e11])) | {"readout_weights": np.zeros((4, 1))}
    y = np.concatenate([cx.Fitted.from_params(model, still).sample(40, seed=seed) for seed in range(50)])
    scores = (y - np.exp(still["readout_biases"])) / np.exp(still["readout_biases"] / 2)
    assert_allclose(scores.mean(0), 0, atol=0.1)
    assert_allclose(scores.std(0), 1, atol=0.07)
    with pytest.raises(FitError, match="unstable"):
        cx.Fitted.from_params(model, on_a_line(1.5, 1.0, np.zeros(4))).sample(40)


def test_a_count_far_from_its_rate_is_followed_without_overflow():
    params = on_a_line(0.9, 0.0, [-8.0, -8.0, -8.0, -8.0])
    y = np.zeros((40, 4))
    y[10:13] = y[20, 1] = np.nan
    y[30, 0] = 1e7
    fitted = cx.Fitted.from_params(cx.LDS(1, observations="count"), params)
    assert fitted.predict(y)[31, 0] > 1e5
    assert np.isfinite(fitted.log_likelihood(y).total)


def turning(angles, biases, seed=0):
    """An SLDS whose latent turns by one of the angles a step."""
    count = len(angles)
    params = {
        "start_covariance": np.eye(2),
        "dynamics_weights": [0.98 * rotation(angle) for angle in angles],
        "dynamics_covariance": [0.04 * np.eye(2)] * count,
        "readout_weights": 0.6 * np.random.default_rng(seed).normal(size=(len(biases), 2)),
        "readout_biases": biases,
        "initial": np.full(count, 1 / count),
        "transition": 0.96 * np.eye(count) + 0.04 / count,
    }
    return cx.Fitted.from_params(cx.SLDS(count, 2, observations="count"), params)


@pytest.mark.slow
def test_a_fit_finds_the_states_among_silent_sparse_and_huge_counts():
    truth = turning([0.35, -0.35], np.array([-30, -30, -6, -3, 12, *np.zeros(7)]))
    y, states = truth.sample(500, return_states=True)
    y = np.where(np.random.default_rng(0).random(y.shape) < 0.1, np.nan, y)
    y[7, 1] = 1
    fitted = cx.fit(truth.model, y, method=cx.EM(40))
    assert_never_falls(fitted.history)
    assert "readout_variances" not in fitted.params
    assert fitted.log_likelihood(y).total > truth.log_likelihood(y).total
    assert accuracy(fitted.states(y), states) > 0.85
    turns = np.abs(np.angle(np.linalg.eigvals(fitted.params["dynamics_weights"])))
    assert_allclose(turns, 0.35, atol=0.05)
    assert fitted.reconstruct(y)[:, 0].sum() < 0.5


def test_the_manuals_example():
    page = pages.python("docs/reference/models/counts.md")
    assert accuracy(page.states, np.arange(500) // 50 % 2) > 0.95
    assert np.corrcoef(page.smoothed.ravel(), page.rates.ravel())[0, 1] > 0.95
    seen = page.spikes[:, :3]
    assert page.held_out > np.nansum(poisson.logpmf(seen, np.nanmean(seen, 0)))


class CountFactors(AbstractEnergyModel):
    columns: int = 2

    @property
    def needs(self):
        return Needs("count", independent=True)

    def energy(self, schema):
        blocks = {
            "weights": Optimized(np.full((schema.features, self.columns), 0.1)),
            "factors": Local(Gaussian.from_standard(np.zeros(1), np.eye(1))),
        }
        return Energy(blocks, [CountReadout("count", blocks=("factors", "weights"))])


def test_a_model_of_ones_own_can_use_the_factor():
    rng = np.random.default_rng(0)
    weights = np.array([[0.8, 1.0], [0.5, 0.0], [-0.6, 2.0], [0.3, -1.0]])
    y = rng.poisson(np.exp(rng.normal(size=(600, 1)) * weights[:, 0] + weights[:, 1]))
    fitted = cx.fit(CountFactors(), y)
    assert_never_falls(fitted.history)
    found = fitted.params["weights"]
    assert_allclose(found * [np.sign(found[0, 0]), 1], weights, atol=0.15)
    rates = np.exp(GRID[:, None] * found[:, 0] + found[:, 1])
    joint = poisson.logpmf(y[:, None], rates).sum(-1) + norm.logpdf(GRID) + np.log(GRID[1] - GRID[0])
    exact = logsumexp(joint, 1).mean()
    assert exact - 0.02 < fitted.log_likelihood(y).per_frame < exact
    with pytest.raises(ModelError, match=r"shape \(4, 2\)"):
        cx.fit(dataclasses.replace(CountFactors(), columns=3), y)


def test_what_does_not_suit_counts_is_refused():
    y = np.arange(20.0).reshape(10, 2)
    with pytest.raises(ModelError, match="'real', 'count', 'binary'"):
        cx.SLDS(2, 2, observations="poisson")
    with pytest.raises(DataError, match="whole numbers"):
        cx.fit(cx.LDS(1, observations="count"), y / 3)
    with pytest.raises(DataError, match="0 or 1"):
        cx.fit(cx.LDS(1, observations="binary"), y)
    with pytest.raises((ModelError, DataError), match="noise"):
        cx.fit(cx.LDS(1, observations="count"), y, noise=np.ones_like(y))
    with pytest.raises(ModelError, match="Gibbs cannot fit"):
        cx.fit(cx.LDS(1, observations="count"), y, method=cx.Gibbs())
    with pytest.raises(ModelError, match="real values"):
        cx.SVAE(cx.LDS(1, observations="count"))
