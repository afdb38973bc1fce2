from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hmmlearn.hmm import GaussianHMM

import conjugax as cx
from conjugax.errors import DataError, ModelError

RANDOM = np.random.default_rng(0)
STATES = {"initial": [0.3, 0.7], "transition": [[0.9, 0.1], [0.2, 0.8]]}
COVARIANCES = np.array([[[1.0, 0.5], [0.5, 2.0]], [[0.5, -0.2], [-0.2, 1.0]]])
GAUSSIANS = STATES | {"means": [[0.0, 1.0], [2.0, -1.0]], "covariances": COVARIANCES}
LATENT = {
    "start_covariance": np.eye(2),
    "readout_weights": RANDOM.normal(size=(2, 2)) / 2,
    "dynamics_weights": 0.4 * RANDOM.normal(size=(2, 2, 2)),
    "dynamics_covariance": COVARIANCES,
}
ONE_LATENT = LATENT | {name: LATENT[name][0] for name in ("dynamics_weights", "dynamics_covariance")}
NOISE = {"readout_variances": [0.3, 0.6]}
GATE = {"transition_weights": RANDOM.normal(size=(2, 2, 1)), "transition_biases": np.eye(2)}
WIDE = {"means": RANDOM.normal(size=(2, 6)), "covariances": [np.eye(6) + 0.5, 2 * np.eye(6) - 0.2]}


class Laplace(cx.emissions.Density):
    support = "real"
    params: ClassVar = {"centres": "real"}

    def log_density(self, y, centres):
        return -jnp.abs(y - centres) - jnp.log(2)

    def draw(self, key, centres):
        return centres + jax.random.laplace(key)


CASES = {
    "wide": (cx.HMM(2), STATES | WIDE),
    "input-driven": (cx.HMM(2, transition="input-driven"), GAUSSIANS | GATE),
    "arhmm": (
        cx.ARHMM(2, lags=2),
        STATES
        | {
            "weights": 0.3 * RANDOM.normal(size=(2, 2, 2, 2)),
            "biases": np.eye(2),
            "covariances": COVARIANCES,
        },
    ),
    "lds": (cx.LDS(2), ONE_LATENT | NOISE | {"dynamics_input_weights": [[1.0], [-1.0]]}),
    "slds": (cx.SLDS(2, 2), STATES | LATENT | NOISE),
    "slds of counts": (cx.SLDS(2, 2, observations="count"), STATES | LATENT),
    "own emission": (cx.HMM(2, emission=Laplace()), STATES | {"centres": GAUSSIANS["means"]}),
}


@pytest.fixture(scope="module")
def hmm():
    """Fitted to named columns far from zero, so that the stream must match names and units."""
    frames = cx.Fitted.from_params(cx.HMM(2), GAUSSIANS).sample(200) * [1, 30] + 100
    table = pd.DataFrame(frames, columns=["a", "b"])
    fitted = cx.fit(cx.HMM(2), table)
    return fitted, table, fitted.stream()


@pytest.mark.parametrize("name", CASES)
def test_a_stream_gives_what_filter_gives_through_gaps(name):
    model, params = CASES[name]
    fitted = cx.Fitted.from_params(model, {key: params[key] for key in params if key in model.parameters()})
    inputs = RANDOM.normal(size=(30, fitted.schema.inputs))
    known = {"inputs": inputs} if inputs.size else {}
    y = fitted.sample(30, **known).astype(float)
    y[[1, 9, 20], [0, 1, 0]] = y[12:15] = y[25, 1:] = np.nan
    live = fitted.stream()
    with jax.no_tracing():  # so that no frame waits for the compiler
        found = [live.update(*frame) for frame in zip(y, inputs, strict=True)]
    for expected, rows in zip(fitted.filter(y, **known), zip(*found, strict=True), strict=True):
        if expected is None:
            assert rows == (None,) * 30
        else:
            np.testing.assert_allclose(rows, expected, atol=1e-9)


def test_a_stream_of_named_rows_agrees_with_hmmlearn_and_starts_again(hmm):
    fitted, table, live = hmm
    peer = GaussianHMM(2, "full")
    peer.startprob_, peer.transmat_, peer.means_, peer.covars_ = map(fitted.params.get, GAUSSIANS)
    for start in (0, 50):
        live.reset()
        for t in range(start, start + 10):
            found = live.update(table.iloc[t, ::-1]).probabilities
            np.testing.assert_allclose(found, peer.predict_proba(table.iloc[start : t + 1])[-1], atol=1e-9)


@pytest.mark.parametrize(
    "frame", [np.ma.array([101, 500], mask=[0, 1]), pd.Series({"a": 101, "b": None}, dtype="Float64")]
)
def test_a_cell_is_missing_wherever_it_is_for_fit(hmm, frame):
    fitted, _, live = hmm
    live.reset()
    wanted = fitted.filter(np.array([[101, np.nan]])).probabilities[0]
    np.testing.assert_allclose(live.update(frame).probabilities, wanted)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2, 3],), "takes 2 numbers as its frame, but was given 3"),
        (({"a": 1},), "no column 'b'"),
        (([1, np.inf],), "Column 'b' of frame 1 is inf"),
        ((["one", 2],), "must be numbers"),
        (([1, 2], [3]), "takes no numbers as its inputs"),
    ],
)
def test_a_refused_frame_leaves_the_stream_as_it_was(hmm, arguments, message):
    fitted, table, live = hmm
    live.reset()
    live.update(table.iloc[0])
    with pytest.raises(DataError, match=message):
        live.update(*arguments)
    np.testing.assert_allclose(
        live.update(table.iloc[1]).probabilities, fitted.filter(table).probabilities[1]
    )


def test_an_impossible_frame_and_a_model_without_time_are_refused():
    model = cx.HMM(2, emission="poisson")
    live = cx.Fitted.from_params(model, STATES | {"rates": [[0.0, 1.0], [0.0, 5.0]]}).stream()
    with pytest.raises(DataError, match="probability of zero"):
        live.update([1, 1])
    with pytest.raises(DataError, match=r"Column 1 of frame 0 is 0\.5, but the model takes counts"):
        live.update([0, 0.5])
    np.testing.assert_allclose(live.update([0, np.nan]).probabilities, STATES["initial"])
    mixture = {"proportions": [0.5, 0.5], "means": GAUSSIANS["means"], "covariances": COVARIANCES}
    with pytest.raises(ModelError, match="needs a Markov chain"):
        cx.Fitted.from_params(cx.GMM(2), mixture).stream()


def test_a_category_that_the_model_does_not_know_is_refused():
    params = STATES | {"probabilities": [[[0.9, 0.1]], [[0.2, 0.8]]]}
    live = cx.Fitted.from_params(cx.HMM(2, emission="categorical"), params).stream()
    with pytest.raises(DataError, match="category 2, but the model knows only 0 to 1"):
        live.update(2)
    np.testing.assert_allclose(live.update(1).probabilities, np.array([0.03, 0.56]) / 0.59)
    np.testing.assert_allclose(
        live.update(np.nan).probabilities, [0.03, 0.56] @ np.array(STATES["transition"]) / 0.59
    )
