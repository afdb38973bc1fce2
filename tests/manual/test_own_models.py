"""The tutorial on a model of one's own, run as written."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import conjugax as cx
from conjugax import experimental as ex
from conjugax.errors import ModelError
from conjugax.families import Gamma
from tests.manual import pages
from tests.models.oracles import forward


@pytest.fixture(scope="module")
def guide():
    return pages.python("docs/guide/first-model.md")


def test_the_tutorials_figures_hold(guide):
    assert adjusted_rand_score(guide.truth, guide.found) > 0.95
    assert guide.negative == pytest.approx(1 / 7, abs=0.03)
    assert guide.gain == pytest.approx(0.4, abs=0.05)


def test_the_gaussian_chain_agrees_with_dense_mean_field(guide):
    y, drift, noise = guide.readings, guide.walk.params["drift"], guide.walk.params["noise"]
    np.testing.assert_allclose([drift**-0.5, noise**-0.5], [0.2, 0.5], rtol=0.2)

    steps = np.diff(np.eye(len(y)), axis=0)
    prior, trust = drift * steps.T @ steps, np.ones(len(y))
    prior[0, 0] += 1 / 100
    for _ in range(12):
        covariance = np.linalg.inv(prior + np.diag(noise * trust))
        mean = covariance @ (noise * trust * y)
        trust = 2.5 / (2 + noise * ((y - mean) ** 2 + np.diag(covariance)) / 2)
    np.testing.assert_allclose(guide.smoothed, mean, atol=0.01)


def test_the_guide_defines_a_model_that_every_method_fits(guide, tmp_path):
    for fitted in guide.fits:
        assert adjusted_rand_score(guide.truth, fitted.states(guide.track)) > 0.95
        np.testing.assert_allclose(np.sort(fitted.params["rates"]), [1 / 3, 1], rtol=0.12)
        np.testing.assert_allclose(np.sort(fitted.params["headings"]), [-1, 1], atol=0.08)

    params = fitted.params
    evidence = stats.expon.logpdf(guide.track[:, :1], scale=1 / params["rates"])
    evidence += stats.vonmises.logpdf(guide.track[:, 1:], 4, params["headings"])
    score = fitted.log_likelihood(guide.track)
    assert score.kind == "exact"
    assert score.total == pytest.approx(forward(params["initial"], params["transition"], evidence)[0])

    fitted.save(tmp_path / "track.cjx")
    assert cx.load(tmp_path / "track.cjx").log_likelihood(guide.track) == score
    with pytest.raises(ModelError, match="does not define `sample`"):
        fitted.sample(5)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda batch, t: t[1] ** 2 * batch.values[..., 0], "affine in the statistics of 'rate'"),
        (lambda batch, t: t[1] * batch.values, "one term for each frame"),
    ],
)
def test_a_wrong_factor_is_named(term, message):
    class Wrong(ex.AbstractEnergyModel):
        def energy(self, schema):
            return ex.Energy(
                {"rate": ex.Global(Gamma((jnp.ones(()), -jnp.ones(()))))}, [ex.Factor(term, ["rate"])]
            )

    with pytest.raises(ModelError, match=message):
        cx.fit(Wrong(), np.arange(8.0))
