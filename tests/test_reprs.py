"""What a notebook shows."""

import equinox as eqx
import jax
import numpy as np
import pytest

import conjugax as cx
from conjugax.fitting.cross_validation import CrossValidation
from conjugax.fitting.results import Forecast, LogLikelihood, Posterior

NAMESPACE = {
    name: getattr(part, name) for part in (cx.nets, cx.emissions, cx.transitions, cx) for name in part.__all__
}


@pytest.mark.parametrize(
    "value",
    [
        cx.HMM(5, transition=cx.transitions.Sticky(1e4), emission="diagonal"),
        cx.ARHMM(20, 3),
        cx.SLDS(4, 2, recurrent=True),
        cx.SVAE(cx.GMM(15), 2, decoder=cx.nets.MLP(8)),
        cx.TSBN(hidden=(100, 100), lags=2),
        cx.LDA(5),
        cx.CRF(3, cx.nets.MLP(4)),
        cx.Gibbs(50, chains=2),
        cx.NVIL(iterations=10),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_model_or_method_is_the_one_line_that_builds_it(value):
    assert "\n" not in repr(value)
    assert len(repr(value)) < 120
    assert eval(repr(value), NAMESPACE) == value


def test_results_give_shapes_and_not_numbers():
    assert repr(Posterior(np.zeros((900, 3)))) == "<Posterior: probabilities (900, 3)>"
    forecast = Forecast(np.zeros(5), np.zeros(5), np.zeros((100, 5)))
    assert repr(forecast) == "<Forecast: mean (5,), variance (5,), draws (100, 5)>"
    score = LogLikelihood(-10.0, -10 / 3, 3, "bound")
    assert repr(score) == "<LogLikelihood (bound): total -10, per_frame -3.3333, frames 3>"
    fitted = cx.Fitted.from_params(cx.PPCA(1), {"loadings": np.ones((4, 1)), "noise_variance": 1.0})
    assert repr(fitted) == "<Fitted PPCA(latent_dim=1) of 4 columns>"
    assert "weight" not in repr(cx.CRF(3, eqx.nn.Linear(2, 3, key=jax.random.key(0))))


def test_a_cross_validation_marks_its_best_model():
    result = CrossValidation((cx.LDS(1), cx.LDS(2)), np.array([[-3, -3.1], [-2, -2.1]]), ("exact", "exact"))
    assert repr(result).splitlines()[1:] == [
        "    -3.0500 ± 0.0000  exact     LDS(latent_dim=1)",
        "*   -2.0500 ± 0.0000  exact     LDS(latent_dim=2)",
    ]


def test_what_is_read_from_files_gives_its_name_and_shape():
    recording = cx.io.Recording("m1", ("nose", "tail"), np.zeros((900, 2, 3)), fps=30)
    assert repr(recording) == "<Recording m1: positions (900, 2, 3), fps 30>"
    assert repr(cx.io.Sequence("a", np.zeros((900, 2)), ("x", "y"))) == "<Sequence a: values (900, 2)>"
