import numpy as np
import pytest

from conjugax.data.prepare import for_query, for_training
from conjugax.data.schema import Needs
from conjugax.errors import ConjugaxWarning

REAL = Needs(standardize=True)


@pytest.fixture
def y():
    return np.random.default_rng(0).standard_normal((2000, 2))


def test_a_glitch_is_set_aside_in_training_only(y):
    y[500, 1] = 1e6
    with pytest.warns(ConjugaxWarning, match="1 gross outlier .* frame 500, column 1"):
        data = for_training(REAL, y, {})
    assert np.argwhere(np.isnan(data.frames(data.pieces[0]))).tolist() == [[500, 1]]
    np.testing.assert_allclose(data.schema.scaling.scale, 1, atol=0.05)
    assert y[500, 1] == 1e6
    assert not for_query(REAL, data.schema, y, {}).schema.gaps
    assert not for_training(REAL, y, {}, keep_outliers=True).schema.gaps


def test_a_sustained_excursion_is_kept(y):
    y[500:506] += 100
    assert not for_training(REAL, y, {}).schema.gaps


def test_a_constant_column_gets_faint_noise(y):
    y[:, 0] = 7
    with pytest.warns(ConjugaxWarning, match="Column 0 never changes"):
        data = for_training(REAL, y, {})
    frames = data.schema.scaling.undo(data.frames(data.pieces[0]))
    assert 0 < frames[:, 0].std() < 0.01
    np.testing.assert_allclose(frames[:, 1], y[:, 1], atol=1e-12)
