"""Short versions of the results in docs/benchmarks/svae.md, with smaller networks, data and fits."""

import functools
import warnings

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import conjugax as cx
from conjugax import fit
from tests.manual import pages
from tests.models.autoencoders import SMALL


def brief_fit(prior, data, iterations, latent_dim=None, network=SMALL, rate=0.01, **options):
    model = cx.SVAE(prior, latent_dim, encoder=network, decoder=network, **options)
    return fit(model, data, method=cx.NaturalGradient(iterations=iterations, holdout=0.0, learning_rate=rate))


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The manual's two examples."""

    def briefly(model, data, seed):
        if isinstance(model.prior, cx.GMM):
            return brief_fit(model.prior, data, 800, model.latent_dim)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*states are unused")
            return brief_fit(model.prior, data, 50)

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("page"))
        patch.setattr(cx, "fit", briefly)
        patch.setattr(cx.simulate, "depth_video", functools.partial(cx.simulate.depth_video, 3, size=16))
        return pages.python("docs/guide/networks.md")


@pytest.mark.slow
def test_the_pinwheel_gets_one_component_for_each_arm(page):
    assert np.count_nonzero(page.clusters.usage) == 5
    assert np.count_nonzero(page.clusters.params["proportions"]) == 5
    assert adjusted_rand_score(page.arms, page.found_arms) > 0.95
    assert -6.59 < page.clusters.history[-50:].mean() / len(page.points) < -4.85
    assert page.clusters.diagnostics["fallbacks"] < 0.01


@pytest.mark.slow
def test_the_syllables_of_a_rendered_animal_are_found(page):
    assert adjusted_rand_score(np.concatenate(page.syllables), np.concatenate(page.found)) > 0.8


@pytest.mark.slow
def test_a_forecast_dot_keeps_bouncing():
    fitted = brief_fit(
        cx.LDS(4), cx.simulate.bouncing_dot(64), 1000, network=cx.nets.MLP((64, 64)), rate=None
    )
    clean, new = (np.array(cx.simulate.bouncing_dot(4, 75, noise=noise, seed=1)) for noise in (0, 0.06))
    ahead = np.array([each.mean for each in fitted.forecast(list(new[:, :25]), 50, draws=30)])
    assert np.var((ahead - clean[:, 25:])[:, 40:]) < 0.3 * clean.var()
    assert 600 < fitted.history[-50:].mean() / 64 < 697


@pytest.mark.slow
def test_the_speeds_of_a_dot_are_found():
    videos, speeds = cx.simulate.switching_dots(6)
    found = brief_fit(cx.SLDS(2, 5), videos, 50).states(videos)
    assert adjusted_rand_score(np.concatenate(speeds), np.concatenate(found)) > 0.8


@pytest.mark.slow
def test_a_gap_in_real_walking_is_filled_better_than_by_a_straight_line(shared_data):
    file = np.load(shared_data / "mocap" / "cmu35" / "mocap35.npz")
    test, hidden = file["test"], file["test"].copy()
    hidden[:, 125:175] = np.nan
    filled = np.array(brief_fit(cx.LDS(6), list(file["train"]), 300).impute(list(hidden)))
    line = np.linspace(test[:, 124], test[:, 175], 52, axis=1)[:, 1:-1]
    errors = [
        np.mean(((guess - test[:, 125:175]) / test.std((0, 1))) ** 2) for guess in (filled[:, 125:175], line)
    ]
    assert errors[0] < 0.8 * errors[1]
