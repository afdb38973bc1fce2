"""The pages on fitting. Their hidden Markov models share one shape of data, and so their compiled programs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score

import conjugax as cx
from tests.manual import pages


def assert_three_states(fitted):
    assert_allclose(np.sort(fitted.params["means"][:, 0]), [-4, 0, 4], atol=0.2)


def test_the_readme():
    pages.python("README.md")
    assert_three_states(cx.load("model.cjx"))


def test_fitting():
    page = pages.python("docs/guide/fitting.md")
    assert_three_states(page.fitted)
    assert page.best.num_states == 3


def test_scaling():
    assert_three_states(pages.python("docs/guide/large-data.md").fitted)


def test_coming_from_hmmlearn():
    page = pages.python("docs/guide/coming-from.md")
    np.testing.assert_array_equal(page.fitted.states(page.y), page.old.predict(page.y))


def test_the_command_line():
    levels = np.repeat([-4.0, 0, 4, 0, -4] * 8, 25)
    Path("trials").mkdir()
    for seed, name in enumerate(["trials/first.csv", "new.csv"]):
        y = levels[:, None] + np.random.default_rng(seed).standard_normal((1000, 2))
        pd.DataFrame(y, columns=["x", "y"]).to_csv(name, index=False)
    pages.shell("docs/guide/commands.md")
    assert_three_states(cx.load("model.cjx"))
    assert adjusted_rand_score(pd.read_csv("states.csv")["state"], levels) > 0.98
    assert_allclose(pd.read_csv("forecast.csv").loc[0, "x"], -4, atol=0.5)


@pytest.fixture(scope="module")
def ecosystem():
    return pages.python("docs/guide/ecosystem.md")


def test_names_and_scikit_learn(ecosystem):
    assert ecosystem.coming.index[0] == ecosystem.table.index[-1] + pd.Timedelta(hours=1)
    assert_allclose(np.sort(ecosystem.prices), [-4, 0, 4], atol=0.2)
    assert_three_states(ecosystem.best.fitted_)


def test_numpyro_draws_from_the_posterior(ecosystem):
    """Against importance sampling, with the forward algorithm in NumPy."""
    draws = ecosystem.mcmc.get_samples()
    draws = np.column_stack([np.log(draws["rates"]), special.logit(draws["stay"])])
    proposal = stats.multivariate_normal([0, np.log(6), 3], np.square([0.12, 0.05, 0.35]), seed=0)
    points = proposal.rvs(2000)
    rates, stay = np.exp(points[:, :2]), special.expit(points[:, 2:])

    log_density = stats.norm.logpdf(points[:, :2], [0, 2], 0.5).sum(1)
    log_density += (stats.beta.logpdf(stay, 9, 1) + np.log(stay * (1 - stay)))[:, 0]
    expected = np.full(2, 0.5)
    for count in ecosystem.counts:
        joint = expected * np.exp(-rates) * rates**count
        log_density += np.log(joint.sum(1))
        expected = (stay * joint + (1 - stay) * joint[:, ::-1]) / joint.sum(1, keepdims=True)

    weights = special.softmax(log_density - proposal.logpdf(points))
    mean = weights @ points
    spread = np.sqrt(weights @ (points - mean) ** 2)
    assert_allclose((draws.mean(0) - mean) / spread, 0, atol=0.35)
    assert_allclose(draws.std(0), spread, rtol=0.25)


def test_families():
    page = pages.python("docs/reference/families.md")
    assert_allclose(page.fitted.concentration, 2, rtol=0.15)
    assert_allclose([page.posterior.concentration, page.posterior.rate], [[9, 9], [4, 7]])
