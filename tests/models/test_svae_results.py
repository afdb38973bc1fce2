"""Short versions of the results in docs/benchmarks/svae.md, with smaller networks, data and fits."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import conjugax as cx
from tests.models.autoencoders import SMALL


def brief_fit(prior, data, iterations, latent_dim=None, network=SMALL, rate=0.01, **options):
    model = cx.SVAE(prior, latent_dim, encoder=network, decoder=network, **options)
    return cx.fit(
        model, data, method=cx.NaturalGradient(iterations=iterations, holdout=0.0, learning_rate=rate)
    )


@pytest.fixture
def brief_start(monkeypatch):
    """The stage with the first labels held has a length of its own, whatever the method's."""
    monkeypatch.setattr("conjugax.models.svae.model._STRAIGHTENING", 0.15)


def test_the_pinwheel_gets_one_component_for_each_arm():
    points, arms = cx.simulate.pinwheel(seed=0)
    fitted = brief_fit(cx.GMM(15), points, 800, latent_dim=2, pretraining=0)
    assert np.count_nonzero(fitted.usage) == 5
    assert adjusted_rand_score(arms, fitted.states(points)) > 0.95
    assert -6.59 < fitted.history[-50:].mean() / len(points) < -4.85
    assert fitted.diagnostics["fallbacks"] < 0.01


def test_a_forecast_dot_keeps_bouncing():
    fitted = brief_fit(
        cx.LDS(4), cx.simulate.bouncing_dot(64), 1000, network=cx.nets.MLP((64, 64)), rate=None
    )
    clean, new = (np.array(cx.simulate.bouncing_dot(4, 75, noise=noise, seed=1)) for noise in (0, 0.06))
    ahead = np.array([each.mean for each in fitted.forecast(list(new[:, :25]), 50, draws=30)])
    assert np.var((ahead - clean[:, 25:])[:, 40:]) < 0.3 * clean.var()
    assert 600 < fitted.history[-50:].mean() / 64 < 697


def test_the_speeds_of_a_dot_are_found(brief_start):
    videos, speeds = cx.simulate.switching_dots(6)
    found = brief_fit(cx.SLDS(2, 5), videos, 50).states(videos)
    assert adjusted_rand_score(np.concatenate(speeds), np.concatenate(found)) > 0.8


@pytest.mark.filterwarnings("ignore:.*states are unused")
def test_the_syllables_of_a_rendered_animal_are_found(brief_start):
    videos, syllables = cx.simulate.depth_video(3, size=16)
    found = brief_fit(cx.SLDS(8, 8), videos, 50).states(videos)
    assert adjusted_rand_score(np.concatenate(syllables), np.concatenate(found)) > 0.8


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
