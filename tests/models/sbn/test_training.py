import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import conjugax as cx
from conjugax.errors import DataError, FileError, FitError, ModelError
from conjugax.inference.checkpoint import Checkpoint
from tests.manual import pages


def shapes(seed, lengths=(60,) * 20):
    """Two sticky hidden bits, each of which lights four noisy pixels."""
    rng = np.random.default_rng(seed)
    bits = [np.cumsum(rng.random((length, 2)) < 0.1, 0) % 2 for length in lengths]
    return [(np.repeat(each, 4, 1) ^ (rng.random((len(each), 8)) < 0.03)).astype(float) for each in bits]


@pytest.fixture(scope="module")
def autoregressive():
    method = cx.Backprop(batch_size=40, learning_rate=0.1, weight_decay=0, holdout=0)
    return cx.fit(cx.TSBN(()), shapes(0), method=method)


def test_the_autoregressive_baseline_is_logistic_regression(autoregressive):
    before, after = (np.vstack([y[cut] for y in shapes(0)]) for cut in (slice(-1), slice(1, None)))
    peers = [LogisticRegression(C=np.inf, tol=1e-8).fit(before, column) for column in after.T]
    weights = autoregressive.params["emission.own"][:, 0]
    np.testing.assert_allclose(weights, [peer.coef_[0] for peer in peers], atol=0.01)


@pytest.mark.parametrize(
    "method",
    [None, cx.NVIL(), cx.LeaveOneOut(), cx.VIMCO(window=4), cx.WakeSleep(window=4)],
    ids=lambda method: type(method).__name__,
)
@pytest.mark.slow
def test_every_method_finds_the_hidden_bits(method, autoregressive):
    fitted, test = cx.fit(cx.TSBN(4), shapes(0), method=method), shapes(1)
    assert fitted.log_likelihood(test).per_frame > autoregressive.log_likelihood(test).per_frame + 0.7


def test_real_values_give_the_same_fit_in_any_units():
    y = shapes(0, [300])[0] + np.random.default_rng(0).normal(0, 0.2, (300, 8))
    scale, method = 2.0 ** np.arange(-8, 8, 2), cx.Backprop(iterations=50)
    plain, scaled = (cx.fit(cx.TSBN((), 2, "real"), data, method=method) for data in (y, scale * (y + 30)))
    np.testing.assert_allclose(scaled.predict(scale * (y + 30)) / scale - 30, plain.predict(y), atol=1e-3)
    limits = [scaled.params[f"draws.{end}"] / scale - 30 for end in ("lowest", "highest")]
    np.testing.assert_allclose(limits, [y.min(0) - np.ptp(y, 0) / 4, y.max(0) + np.ptp(y, 0) / 4], atol=1e-4)
    expected = plain.log_likelihood(y).per_frame - np.log(scale).sum()
    assert scaled.log_likelihood(scale * (y + 30)).per_frame == pytest.approx(expected, abs=1e-3)


def test_a_fit_stops_early_and_keeps_what_validated_best():
    opposite = [np.abs(y - np.arange(len(y))[:, None] % 2) for y in shapes(1)]
    fitted = cx.fit(cx.TSBN(()), shapes(0), method=cx.Backprop(iterations=600), validation=opposite)
    assert len(fitted.history) < 300
    assert fitted.validation_history[-1] < fitted.validation_history.max() - 1
    assert fitted.log_likelihood(opposite).per_frame == pytest.approx(
        fitted.validation_history.max(), rel=1e-5
    )


def test_an_interrupted_fit_resumes_to_the_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoint, "due", lambda self: True)
    file, reports = tmp_path / "progress", []

    def fit(data=None, **options):
        return cx.fit(cx.TSBN(4), data or shapes(0), method=cx.NVIL(), **options)

    def interrupt(done, total):
        if done > total / 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=file, progress=interrupt)
    with pytest.raises(FileError, match="whose data differed"):
        fit(shapes(1), checkpoint=file)
    resumed, whole = fit(checkpoint=file, progress=lambda done, total: reports.append(done / total)), fit()
    assert reports[0] > 1 / 3
    assert not file.exists()
    np.testing.assert_equal(dict(resumed.params), dict(whole.params))
    np.testing.assert_array_equal(resumed.history, whole.history)


def test_a_fit_that_diverges_says_so():
    with pytest.raises(FitError, match="Lower the learning_rate"):
        cx.fit(cx.TSBN(()), shapes(0), method=cx.Backprop(iterations=20, learning_rate=1e37))


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: cx.fit(cx.TSBN(2), 2 * shapes(0)[0]), DataError, "takes 0 or 1"),
        (lambda: cx.fit(cx.TSBN(2), shapes(0), method=cx.EM()), ModelError, r"These can: .*NVIL\(\)"),
        (lambda: cx.fit(cx.TSBN(2), shapes(0), method=cx.Backprop()), ModelError, "discrete draws"),
        (lambda: cx.fit(cx.HMM(2), shapes(0), method=cx.NVIL()), ModelError, r"These can: EM\(\)"),
        (lambda: cx.TSBN(5, middle="deterministic"), ModelError, "two hidden sizes"),
        (lambda: cx.TSBN(5, observations="real", within_frame=3), ModelError, "needs binary"),
        (lambda: cx.HMSBN(()), ModelError, "needs a hidden layer"),
        (lambda: cx.NVIL(discount=1.5), ModelError, "from 0 to 1"),
    ],
)
def test_mistakes_are_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


def test_the_manuals_example():
    blocks = pages.python("docs/reference/models/sbn.md").new.reshape(100, 2, 4)
    assert np.mean(blocks.min(-1) == blocks.max(-1)) > 0.9
