"""The highest category may occur in held-out data alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import conjugax as cx
from conjugax.errors import DataError
from tests.cli.running import succeed

COMMON = np.array([0, 1, 1, 0, 1, 1, 1, 0])
RARE = np.array([0, 1, 2, 0, 1, 1, 1, 0])
MODEL = cx.HMM(1, emission="categorical")


def log_likelihood(training, held_out):
    """Of one state, whose prior is one imaginary frame spread over three categories."""
    probabilities = (np.bincount(training, minlength=3) + 1 / 3) / (len(training) + 1)
    return np.log(probabilities[held_out]).mean()


def test_validation_data_may_hold_a_new_category():
    fitted = cx.fit(MODEL, COMMON, validation=RARE)
    assert_allclose(fitted.validation_history, log_likelihood(COMMON, RARE))


def test_one_fold_may_hold_a_new_category():
    result = cx.cross_validate([MODEL], [COMMON, RARE], folds=2)
    assert_allclose(result.scores[0], [log_likelihood(RARE, COMMON), log_likelihood(COMMON, RARE)])


def test_init_may_hold_a_category_that_the_data_lack():
    fitted = cx.fit(MODEL, COMMON, init=cx.fit(MODEL, RARE), validation=COMMON[::-1])
    assert fitted.log_likelihood(RARE).per_frame == pytest.approx(log_likelihood(COMMON, RARE))


def test_a_regression_on_categories_has_room_for_it_too():
    inputs = np.linspace(-1, 1, 8)[:, None]
    validation = {"data": RARE, "inputs": inputs}
    fitted = cx.fit(cx.GLMHMM(1, "category"), COMMON, inputs=inputs, validation=validation, method=cx.EM(2))
    assert fitted.params["biases"].shape == (1, 1, 3)


def test_a_number_that_the_model_fixes_still_holds():
    with pytest.raises(DataError, match="category 2, but the model knows only 0 to 1"):
        cx.fit(cx.HMM(1, emission=cx.emissions.Categorical(2)), COMMON, validation=RARE)


def test_the_command_lines_held_out_files_may_hold_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("common.npy", COMMON)
    np.save("rare.npy", RARE)
    succeed("fit hmm common.npy --states 1 --observations category --validation rare.npy -o m.cjx")
    assert_allclose(cx.load("m.cjx").validation_history, log_likelihood(COMMON, RARE))
