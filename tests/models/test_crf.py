import dataclasses
import itertools

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import conjugax as cx
from conjugax.data.minibatches import cut, hold_out
from conjugax.data.prepare import for_query
from conjugax.errors import DataError, FileError, ModelError
from conjugax.nets import MLP, ConvNet

STATES = 3
RNG = np.random.default_rng(0)
PARAMS = {
    "center": np.array([5.0, -1.0]),
    "scale": np.array([2.0, 0.5]),
    **{name: RNG.normal(size=STATES) for name in ("missing", "initial", "final")},
    "transition": RNG.normal(size=(STATES, STATES)),
    "network.layers.0.weight": RNG.normal(size=(2 * 3, 4)),
    "network.layers.0.bias": RNG.normal(size=4),
    "network.layers.1.weight": RNG.normal(size=(4, STATES)),
    "network.layers.1.bias": RNG.normal(size=STATES),
}
KNOWN = cx.Fitted.from_params(cx.CRF(STATES, MLP(4, "tanh"), neighbors=1), PARAMS)
FRAMES = [RNG.normal(PARAMS["center"], PARAMS["scale"], (length, 2)) for length in (6, 1, 4)]
FRAMES[0][2] = FRAMES[2][1, 0] = np.nan
LABELS = [np.array([0, 2, -1, 1, -1, 1]), np.array([2]), np.array([1, 1, 0, 2])]


def enumerated(frames, labels=None):
    """Every path, and its log probability: −inf if it disagrees with the labels."""
    padded = np.pad(np.nan_to_num((frames - PARAMS["center"]) / PARAMS["scale"]), [(1, 1), (0, 0)])
    windows = np.array([padded[t : t + 3].T.ravel() for t in range(len(frames))])
    hidden = np.tanh(windows @ PARAMS["network.layers.0.weight"] + PARAMS["network.layers.0.bias"])
    nodes = hidden @ PARAMS["network.layers.1.weight"] + PARAMS["network.layers.1.bias"]
    nodes[np.isnan(frames).all(1)] = PARAMS["missing"]
    paths = np.array(list(itertools.product(range(STATES), repeat=len(frames))))
    scores = nodes[np.arange(len(frames)), paths].sum(1) + PARAMS["transition"][
        paths[:, :-1], paths[:, 1:]
    ].sum(1)
    scores += PARAMS["initial"][paths[:, 0]] + PARAMS["final"][paths[:, -1]]
    agree = True if labels is None else np.all((labels < 0) | (paths == labels), 1)
    return paths, np.where(agree, scores - logsumexp(scores), -np.inf)


def cycling(length, seed):
    """States that stay or move to the next, and frames far from zero, from a model whose posterior is a CRF's."""
    params = {
        "initial": np.ones(STATES) / STATES,
        "transition": 0.9 * np.eye(STATES) + 0.1 * np.roll(np.eye(STATES), 1, 1),
        "means": 1e6 + np.array([[0, 0], [15, 0], [0, 15]]),
        "covariances": 100 * np.tile(np.eye(2), (STATES, 1, 1)),
    }
    rng = np.random.default_rng(seed)
    states = np.cumsum(rng.random(length) < 0.1) % STATES
    return params["means"][states] + rng.normal(0, 10, (length, 2)), states, params


@pytest.mark.parametrize("labels", [None, LABELS])
def test_a_ragged_batch_agrees_with_enumeration(labels):
    answers = KNOWN.states(FRAMES, labels=labels), KNOWN.posterior(FRAMES, labels=labels)
    for frames, known, states, posterior in zip(FRAMES, labels or [None] * 3, *answers, strict=True):
        paths, logs = enumerated(frames, known)
        np.testing.assert_array_equal(states, paths[logs.argmax()])
        wanted = np.tensordot(softmax(logs), np.eye(STATES)[paths], 1)
        np.testing.assert_allclose(posterior.probabilities, wanted, atol=1e-5)


def test_the_likelihood_sums_out_unknown_labels():
    score = KNOWN.log_likelihood(FRAMES, labels=LABELS)
    wanted = sum(logsumexp(enumerated(*pair)[1]) for pair in zip(FRAMES, LABELS, strict=True))
    assert (score.total, score.kind) == (pytest.approx(wanted, rel=1e-5), "exact")


def test_the_gradient_is_the_transitions_expected_with_the_labels_less_those_without():
    (batch,) = for_query(KNOWN.model.needs, KNOWN.schema, FRAMES, {"labels": LABELS})
    values = KNOWN.model.from_params(KNOWN.params, KNOWN.schema)
    gradient = jax.jit(jax.grad(KNOWN.model.objective))(values, batch, jax.random.key(0))
    wanted = np.zeros((STATES, STATES))
    for frames, labels in zip(FRAMES, LABELS, strict=True):
        (paths, held), (_, free) = enumerated(frames, labels), enumerated(frames)
        np.add.at(wanted, (paths[:, :-1], paths[:, 1:]), (softmax(held) - softmax(free))[:, None])
    np.testing.assert_allclose(gradient["transition"], wanted.ravel(), atol=1e-5)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_the_windows_of_a_long_sequence_add_up_to_the_whole():
    rng = np.random.default_rng(1)
    frames, labels = rng.normal(size=(200, 2)), rng.integers(-1, STATES, 200)
    whole = for_query(KNOWN.model.needs, KNOWN.schema, frames, {"labels": labels})
    windows = cut(whole, 50, *KNOWN.model.context)
    (spec,), values = windows.specs, KNOWN.model.from_params(KNOWN.params, KNOWN.schema)
    total = jax.jit(KNOWN.model.validation_score)(values, windows.load(spec), jax.random.key(0))
    assert total == pytest.approx(KNOWN.log_likelihood(frames, labels=labels).total, abs=1e-2)


@pytest.mark.parametrize(("spacing", "validates"), [(1, True), (10, False)])
def test_a_holdout_needs_labels_to_validate_on(spacing, validates):
    labels = np.where(np.arange(20) % spacing, -1, 0)
    data = for_query(KNOWN.model.needs, KNOWN.schema, [np.ones((20, 2))] * 40, {"labels": [labels] * 40})
    kept, left = hold_out(data, 0.05, np.random.default_rng(0))
    assert (len(kept.pieces), left is not None) == (40 - 2 * validates, validates)


def test_without_a_chain_it_is_softmax_regression():
    weight = np.array([[1.0, -2, 0], [0.5, 0, 3]])
    fitted = cx.Fitted.from_params(cx.CRF(STATES, chain=False), {"network.layers.0.weight": weight})
    frames = np.random.default_rng(0).normal(size=(8, 2))
    np.testing.assert_allclose(fitted.posterior(frames).probabilities, softmax(frames @ weight, 1), atol=1e-6)


def test_a_fit_to_a_partly_labelled_sequence_nears_the_true_posterior(tmp_path):
    (frames, labels, params), (new, truth, _) = cycling(4000, 0), cycling(2000, 1)
    labels = np.where(np.random.default_rng(0).random(len(labels)) < 0.3, -1, labels)
    # A constant column must be neither dithered nor blown up when it later varies.
    frames, wider = np.pad(frames, [(0, 0), (0, 1)]), np.pad(new, [(0, 0), (0, 1)], constant_values=0.5)
    fitted = cx.fit(cx.CRF(STATES), frames, labels=labels, validation={"data": wider, "labels": truth})

    true = cx.Fitted.from_params(cx.HMM(STATES), params)
    best = (true.log_likelihood(new, labels=truth).total - true.log_likelihood(new).total) / len(new)
    score = fitted.log_likelihood(wider, labels=truth)
    assert score.per_frame == pytest.approx(best, abs=0.015)
    assert score.per_frame == pytest.approx(fitted.validation_history.max(), abs=1e-5)
    assert np.abs([fitted.params["initial"], fitted.params["final"]]).max() < 0.5  # seen just once
    assert np.mean(fitted.states(wider) == true.states(new)) > 0.96

    fitted.save(tmp_path / "crf.cjx")
    loaded = cx.load(tmp_path / "crf.cjx")
    assert loaded.model == fitted.model
    assert loaded.log_likelihood(wider, labels=truth) == score

    # An earlier fit keeps its own units when it starts a fit to data that are standardised otherwise.
    schema = dataclasses.replace(
        fitted.schema, scaling=fitted.schema.scaling._replace(scale=np.arange(1, 4.0))
    )
    again = fitted.model.to_params(fitted.model.from_params(fitted.params, schema), schema)
    for name, array in fitted.params.items():
        np.testing.assert_allclose(again[name], array, rtol=1e-6)


def test_a_module_of_ones_own_learns_what_no_line_can_and_loads_with_like(tmp_path):
    frames = np.random.default_rng(0).uniform(-1, 1, (600, 2))
    labels = (frames.prod(1) > 0).astype(int)
    model = cx.CRF(2, eqx.nn.MLP(2, 2, 16, 1, key=jax.random.key(0)), dropout=0.01)
    method = cx.Backprop(iterations=100, learning_rate=0.05)
    held_out = {"data": frames[500:], "labels": labels[500:]}
    fitted = cx.fit(model, frames[:500], labels=labels[:500], validation=held_out, method=method)
    assert np.mean(fitted.states(frames[500:]) == labels[500:]) > 0.9

    fitted.save(tmp_path / "own.cjx")
    with pytest.raises(FileError, match="like="):
        cx.load(tmp_path / "own.cjx")
    like = cx.CRF(2, eqx.nn.MLP(2, 2, 16, 1, key=jax.random.key(1)))
    score = cx.load(tmp_path / "own.cjx", like=like).log_likelihood(**held_out)
    assert score.per_frame == pytest.approx(fitted.validation_history.max(), abs=1e-5)  # so no dropout there


def test_pictures_reach_a_convolutional_network(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=64)
    pictures = rng.normal(size=(64, 4, 6)) + labels[:, None, None] * np.arange(6)
    method = cx.Backprop(iterations=60, holdout=0)
    cx.fit(cx.CRF(2, ConvNet(2, ())), pictures, labels=labels, method=method).save(tmp_path / "conv.cjx")
    assert np.mean(cx.load(tmp_path / "conv.cjx").states(pictures) == labels) > 0.95


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: cx.fit(cx.CRF(3), FRAMES), DataError, "Give them as labels"),
        (lambda: cx.fit(cx.CRF(3), FRAMES[2], labels=np.full(4, -1)), DataError, "no frame has one"),
        (lambda: cx.fit(cx.CRF(2), FRAMES, labels=LABELS), DataError, "from 0 to 1"),
        (lambda: cx.fit(cx.CRF(3), FRAMES, labels=LABELS[::-1]), DataError, "frame for frame"),
        (lambda: cx.fit(cx.CRF(3), FRAMES, labels=LABELS, method=cx.EM()), ModelError, r"Backprop\(\)"),
        (lambda: cx.fit(cx.CRF(3), FRAMES, labels=LABELS, validation=FRAMES), ModelError, "'labels'"),
        (lambda: KNOWN.log_likelihood(FRAMES), ModelError, "Give the labels too"),
        (lambda: KNOWN.sample(3), ModelError, "does not define `sample`"),
        (lambda: cx.CRF(3, np.tanh), ModelError, "Equinox module"),
        (lambda: cx.CRF(3, dropout=1), ModelError, "dropout"),
        (lambda: cx.CRF(1), ModelError, "num_states"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
