import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import conjugax as cx
from conjugax.errors import ModelError
from conjugax.sklearn import Estimator
from tests.models.oracles import separated

Y, STATES = separated()


def test_a_grid_search_over_sequences_scores_what_fit_does():
    sequences = [separated(seed=seed)[0] for seed in range(2)]
    search = GridSearchCV(Estimator(cx.HMM(1)), {"model__num_states": [2, 3]}, cv=2, refit=False).fit(
        sequences
    )
    assert search.best_params_ == {"model__num_states": 3}
    by_hand = cx.fit(cx.HMM(3), sequences[1:]).log_likelihood(sequences[:1]).per_frame
    assert search.cv_results_["split0_test_score"][1] == by_hand


def test_in_a_pipeline_it_labels_frames_without_seeing_y():
    pipeline = make_pipeline(StandardScaler(), Estimator(cx.HMM(3)))
    with pytest.raises(NotFittedError):
        pipeline[-1].predict(Y)
    pipeline = pickle.loads(pickle.dumps(pipeline.fit(Y, np.zeros(len(Y)))))
    assert adjusted_rand_score(pipeline.predict(Y), STATES) > 0.95
    assert adjusted_rand_score(pipeline.predict_proba(Y).argmax(1), STATES) > 0.95
    np.testing.assert_array_equal(pipeline.transform(Y), pipeline.predict_proba(Y))


def test_inputs_are_split_with_the_rows():
    inputs = np.random.default_rng(0).normal(size=(128, 1))
    frames = 3 * inputs + 0.1 * np.random.default_rng(1).normal(size=(128, 1))
    estimator = Estimator(cx.GMM(1, emission="linear"), method=cx.EM(3))
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(estimator, frames, params={"inputs": inputs}, cv=2)
    assert scores.min() > -0.5  # without the inputs, no Gaussian scores above −2.4


def test_nested_parameters_are_read_set_and_cloned():
    estimator = Estimator(cx.SVAE(cx.HMM(2, transition="sticky"), 2), method=cx.NaturalGradient())
    changes = {"model__prior__transition__stickiness": 7, "model__encoder__hidden": (4,), "method__sweeps": 2}
    changed = clone(estimator).set_params(seed=3, **changes)
    prior = cx.HMM(2, transition=cx.transitions.Sticky(7))
    assert changed.model == cx.SVAE(prior, 2, encoder=cx.nets.MLP(4))
    assert (changed.method, changed.seed) == (cx.NaturalGradient(sweeps=2), 3)
    assert changes.items() <= changed.get_params().items()
    assert estimator.get_params()["model__prior__transition__stickiness"] == 100
    assert changed.set_params(model__lags=2, model=cx.ARHMM(4)).model == cx.ARHMM(4, 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model__states": 2}, "no parameter 'model__states'. There are num_states, transition, emission"),
        ({"method__iterations": 2}, "Give method as an object first"),
        ({"model__num_states": 0}, "num_states must be a whole number"),
    ],
)
def test_a_wrong_parameter_is_named(changes, message):
    with pytest.raises(ModelError, match=message):
        Estimator(cx.HMM(2)).set_params(**changes)


@pytest.mark.parametrize(("model", "width"), [(cx.HMM(3), 3), (cx.PPCA(1), 1)])
def test_a_pipeline_names_the_columns_that_it_gives(model, width):
    table = pd.DataFrame(Y).add_prefix("channel")
    pipeline = make_pipeline(StandardScaler(), Estimator(model)).set_output(transform="pandas")
    with pytest.raises(NotFittedError):
        pipeline[-1].get_feature_names_out()
    codes = pipeline.fit_transform(table)
    assert list(codes) == list(pipeline.get_feature_names_out()) == [f"estimator{k}" for k in range(width)]
    assert list(pipeline[-1].feature_names_in_) == list(table)
