"""A small budget changes how data are read, and for exact methods nothing else."""

import jax
import numpy as np
import pytest

import conjugax as cx
from conjugax.data import dataset
from conjugax.data.prepare import for_training
from conjugax.runtime import memory
from tests.scale import long_sequences

TINY = "64K"


def switching(frames, seed=0):
    rng = np.random.default_rng(seed)
    return np.repeat(rng.choice([-1.0, 0, 1], (frames // 10, 1)), 10, 0) + rng.normal(size=(frames, 2))


def assert_same(first, second):
    for one, other in zip(first, second, strict=True):
        if one is not None:
            np.testing.assert_allclose(one, other, rtol=1e-8, atol=1e-9)


@pytest.fixture
def times(monkeypatch):
    """The frames in each batch that is loaded."""
    seen, load = [], dataset.Dataset.load
    monkeypatch.setattr(
        dataset.Dataset, "load", lambda data, layout: seen.append(np.prod(layout.shape)) or load(data, layout)
    )
    return seen


ROTATION = 0.99 * np.array([[0.96, -0.28], [0.28, 0.96]])
KNOWN = {
    "arhmm": lambda: cx.Fitted.from_params(
        cx.ARHMM(2, lags=2),
        {
            "initial": [0.9, 0.1],
            "transition": [[0.99, 0.01], [0.03, 0.97]],
            "weights": np.array([0.3, 0.1])[:, None, None, None] * np.ones((2, 1, 1)) * ROTATION,
            "biases": [[0.1, 0], [-0.1, 0.1]],
            "covariances": [np.eye(2), 1.2 * np.eye(2)],
        },
    ),
    "lds": lambda: cx.Fitted.from_params(
        cx.LDS(2),
        {
            "start_mean": [1.0, 0],
            "start_covariance": np.eye(2),
            "dynamics_weights": ROTATION,
            "dynamics_biases": [0.1, 0],
            "dynamics_covariance": 0.01 * np.eye(2),
            "readout_weights": [[1.0, 0], [0.5, 1]],
            "readout_variances": [1.0, 2],
        },
    ),
}


@pytest.mark.parametrize("kind", KNOWN)
def test_a_sequence_longer_than_the_budget_gets_the_same_answers(kind, times):
    fitted, y = KNOWN[kind](), switching(250)
    if kind == "lds":
        y[50:140] = np.nan  # a whole piece has nothing but what its neighbours say

    def answers(**memory):
        forecast = fitted.forecast(y, 3, draws=2, **memory)
        parts = [
            fitted.log_likelihood(y, **memory).total,
            fitted.predict(y, **memory),
            *fitted.posterior(y, **memory),
            *fitted.filter(y, **memory),
        ]
        return [*parts, *(forecast[:2] if kind == "lds" else [fitted.states(y, **memory)])]

    cut = answers(memory=TINY)
    assert max(times) <= 64
    assert_same(cut, answers())


def test_completions_drawn_in_pieces_follow_the_posterior_of_the_whole():
    fitted, y = KNOWN["lds"](), switching(250)
    y[50:140] = np.nan
    frames = fitted.completions(y, 40, memory=TINY)[:, 50:140]
    latents = frames @ np.linalg.inv(fitted.params["readout_weights"]).T
    _, mean, covariance = fitted.posterior(y)
    scores = (latents - mean[50:140]) / np.sqrt(np.diagonal(covariance[50:140], 0, 1, 2))
    assert np.abs(scores.mean(0)).max() < 4 / 40**0.5 and scores.var() == pytest.approx(1, abs=0.25)
    # Two pieces that were drawn apart would meet with a jump of about 0.7.
    steps = latents[:, 1:] - latents[:, :-1] @ ROTATION.T - [0.1, 0]
    assert np.abs(steps).max() < 5 * 0.1


@pytest.mark.parametrize("case", [long_sequences.hmm, long_sequences.random_walk])
def test_a_long_sequence_is_smoothed_in_float32_and_in_pieces(case, times):
    """`benchmarks.scaling` does the same with ten million steps."""
    fitted, y, errors = case(500_000)
    posterior = fitted.posterior(y, memory="16M")
    assert max(times) < len(y) / 8
    assert {part.dtype.name for part in posterior if part is not None} == {"float32"}
    latent, likelihood = errors(posterior, fitted.log_likelihood(y, memory="16M").total)
    assert latent < 1e-4 and likelihood < 1e-6


def test_the_default_budget_grows_to_keep_a_sequence_whole_if_the_machine_has_room(times, monkeypatch):
    def fit(spare, **settings):
        monkeypatch.setattr(memory, "spare", lambda: spare)
        times.clear()
        return cx.fit(start.model, y, init=start, method=cx.EM(2, 0), **settings).history, max(times) >= len(
            y
        )

    start, y = KNOWN["arhmm"](), switching(1000)
    monkeypatch.setattr(memory, "DEFAULT", memory.budget(TINY))
    histories, whole = zip(fit(2**30), fit(2**17), fit(2**30, memory=TINY), strict=True)
    assert whole == (True, False, False)
    assert_same(histories[:2], histories[1:])


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_spare_memory_heeds_the_limit_of_a_job(line, file, tmp_path, monkeypatch):
    (tmp_path / "groups").write_text(f"1:cpu:/\n{line}\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("4000\n")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path / "groups")
    monkeypatch.setattr(memory, "_LIMITS", tmp_path)
    assert memory.spare() == 1000


def test_small_fits_of_other_lengths_have_the_same_shape(times):
    start, *_ = long_sequences.hmm(1000)
    for length in (1100, 2000, 4000):
        cx.fit(start.model, switching(length)[:, :1], init=start, method=cx.EM(1))
    assert set(times) == {4096}


def test_many_lengths_share_few_programs():
    fitted, y, _ = long_sequences.hmm(1000)
    events = []

    def listen(event, *_, **__):
        events.append(event)

    fitted.log_likelihood(y[:5])
    jax.monitoring.register_event_duration_secs_listener(listen)
    for length in range(10, 1000, 10):
        fitted.log_likelihood(y[:length])
    jax.monitoring.unregister_event_duration_listener(listen)
    assert sum(event.endswith("jaxpr_to_mlir_module_duration") for event in events) == 1


def test_pieces_stay_exact_when_a_state_that_seemed_lost_turns_out_right():
    """State 1 cannot be left, and the first frames favour it by thousands of nats. The rest overrule them."""
    params = {"initial": [0.5, 0.5], "transition": [[0.99, 0.01], [0, 1]], "means": [[0.0], [8.0]]}
    fitted = cx.Fitted.from_params(cx.HMM(2), params | {"covariances": np.ones((2, 1, 1))})
    y = np.repeat([8.0, 0.0], [300, 400])
    exact = np.log(0.5) + 699 * np.log(0.99) - 300 * 32 - 350 * np.log(2 * np.pi)
    assert fitted.log_likelihood(y, memory=TINY).total == pytest.approx(exact, abs=1e-6)
    np.testing.assert_allclose(fitted.posterior(y, memory=TINY).probabilities[:, 0], 1)


@pytest.mark.parametrize("kind", KNOWN)
def test_em_does_not_depend_on_the_budget(kind, times):
    start, sequences = KNOWN[kind](), [switching(250), switching(250, 1)]
    settings = {"method": cx.EM(3), "init": start, "weights": [2, 0.5]}
    cut = cx.fit(start.model, sequences, memory=TINY, **settings)
    assert max(times) <= 64
    whole = cx.fit(start.model, sequences, **settings)
    assert_same(
        [cut.history, cut.usage, *cut.params.values()], [whole.history, whole.usage, *whole.params.values()]
    )


def test_a_chain_that_sums_its_statistics_as_it_goes_is_cut_later(x64):
    model, complete = cx.LDS(8), np.tile(switching(2000), 5)
    gappy = np.where(np.arange(2000)[:, None] == 7, np.nan, complete)

    def pieces(frames, purpose):
        return len(model.batched(for_training(model.needs, frames, {}, False, "16M"), purpose).pieces)

    assert pieces(complete, "sums") == 1
    assert min(pieces(gappy, "sums"), pieces(complete, "frames")) > 1


def test_ten_minutes_under_a_hundred_switching_states_are_not_cut(x64):
    model, frames = cx.SLDS(100, 4), np.float32(switching(12_000))
    assert len(model.batched(for_training(model.needs, frames, {}, False, None), "sums").pieces) == 1
