"""Every algorithm of DiscreteChain against enumeration, and on the inputs that break scaled recursions."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from conjugax.chains import DiscreteChain
from conjugax.errors import DataError, ModelError
from tests.chains.discrete_oracles import NATIVE, enumerate_markov, forward_backward
from tests.compiling import quick_jit
from tests.manual import pages

T, K = 6, 3
every_algorithm = pytest.mark.parametrize("algorithm", [NATIVE, "scan", "pieces", "parallel"])


@quick_jit
def _answers(chain, path):
    return {
        "log_normalizer": chain.log_normalizer(),
        "moments": chain.moments(),
        "filter": chain.filter(),
        "entropy": chain.entropy(),
        "log_prob": chain.log_prob(path),
        "mode": chain.mode(),
        "draws": jax.vmap(chain.sample)(jax.random.split(jax.random.key(0), 3000)),
    }


def answers(algorithm, initial, transition, evidence, length=T, path=(0,) * T):
    """Every query in float32, from one compilation for each algorithm and shape."""
    chain = DiscreteChain(initial, transition, evidence, length, algorithm=algorithm)
    return jax.device_get(_answers(chain, np.array(path)))


def potentials(seed, varying=False):
    rng = np.random.default_rng(seed)
    transition = rng.normal(size=(T - 1, K, K) if varying else (K, K))
    transition[..., 0, 2] = -np.inf
    return rng.normal(size=K), transition, rng.normal(size=(T, K))


@every_algorithm
@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("length", [1, 2, 5, T])
def test_agrees_with_enumeration_whatever_the_padding_holds(algorithm, varying, length):
    initial, transition, evidence = potentials(length, varying)
    evidence[length:] = np.nan
    if varying:
        transition[length - 1 :] = np.nan
    exact = enumerate_markov(initial, transition, evidence[:length])
    found = answers(algorithm, initial, transition, evidence, length, [*exact.mode, *[7] * (T - length)])

    def padded(rows, count=T):
        return np.concatenate([rows, np.zeros((count - len(rows), *np.shape(rows)[1:]))])

    close = partial(assert_allclose, atol=1e-5)
    for total in (found["log_normalizer"], found["moments"].log_normalizer, found["filter"].log_normalizer):
        close(total, exact.log_normalizer)
    close(found["moments"].marginals, padded(exact.marginals))
    close(found["moments"].transitions, padded(exact.pairs, T - 1) if varying else exact.pairs.sum(0))
    for name, last in (("filtered", 1), ("predicted", 0)):
        prefixes = [np.vstack([evidence[:t], last * evidence[t]]) for t in range(length)]
        rows = [enumerate_markov(initial, transition, prefix).marginals[-1] for prefix in prefixes]
        close(getattr(found["filter"], name), padded(rows))
    close(found["entropy"], exact.entropy)
    close(found["log_prob"], exact.log_probs.max())
    assert found["mode"].dtype == found["draws"].dtype == np.int32
    assert_array_equal(found["mode"], padded(exact.mode))
    assert not found["draws"][:, length:].any()
    exact.assert_drawn(found["draws"][:, :length])


@every_algorithm
def test_a_filler_row_is_all_zeros(algorithm):
    initial, transition, evidence = potentials(0)
    found = answers(algorithm, initial, transition, evidence * np.nan, length=0)
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(found))


@every_algorithm
@pytest.mark.parametrize("frame", [0, 2, 5])
def test_an_impossible_sequence_has_no_path_and_no_nan(algorithm, frame):
    initial, transition, evidence = potentials(0)
    evidence[frame] = -np.inf
    found = answers(algorithm, initial, transition, evidence)
    assert found["log_normalizer"] == found["log_prob"] == found["filter"].log_normalizer == -np.inf
    assert not found["moments"].marginals.any() and not found["moments"].transitions.any()
    assert_allclose(found["filter"].filtered.sum(1), np.arange(T) < frame, atol=1e-6)
    assert (found["mode"] == -1).all() and (found["draws"] == -1).all()
    assert not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(found))


@every_algorithm
@pytest.mark.parametrize("part", [0, 1, 2])
def test_nan_in_a_real_frame_is_not_hidden(algorithm, part):
    arrays = potentials(0)
    arrays[part].flat[-1] = np.nan
    found = answers(algorithm, *arrays)
    assert np.isnan(found["log_normalizer"]) and np.isnan(found["moments"].marginals).all()
    assert (found["mode"] == -1).all() and (found["draws"] == -1).all()


@every_algorithm
@pytest.mark.parametrize("path", [(0, 2, 2, 2, 2, 2), (0, 0, 3, 0, 0, 0), (0, 0, -1, 0, 0, 0)])
def test_a_forbidden_or_unknown_label_has_probability_zero(algorithm, path):
    assert answers(algorithm, *potentials(0), path=path)["log_prob"] == -np.inf


def left_to_right(frame, state, nats):
    """A chain that must run from its first state to its last, with an outlier; and its answers without it."""
    with np.errstate(divide="ignore"):
        initial, transition = np.log([1, 0, 0]), np.log([[0.6, 0.4, 0], [0, 0.6, 0.4], [0, 0, 1]])
    evidence = potentials(1)[2]
    evidence[-1, :2] = -np.inf
    exact = enumerate_markov(initial, transition, evidence)
    evidence[frame, state] += nats
    return (initial, transition, evidence), exact


TOO_EARLY, TOO_LATE = (1, 2), (4, 0)


@every_algorithm
@pytest.mark.parametrize("nats", [50, 120, 800])
@pytest.mark.parametrize("outlier", [TOO_EARLY, TOO_LATE])
def test_an_outlier_that_favours_an_unreachable_state_changes_nothing(algorithm, nats, outlier):
    arrays, exact = left_to_right(*outlier, nats)
    found = answers(algorithm, *arrays)
    assert_allclose(found["log_normalizer"], exact.log_normalizer, atol=2e-4)
    assert_allclose(found["moments"].marginals, exact.marginals, atol=1e-4)
    assert_allclose(found["moments"].transitions, exact.pairs.sum(0), atol=2e-4)
    assert_array_equal(found["mode"], exact.mode)
    exact.assert_drawn(found["draws"])


@every_algorithm
@pytest.mark.usefixtures("x64")
def test_an_outlier_of_a_million_nats_costs_only_rounding(algorithm):
    # A message that deep has no decimals left in float32, so this is a test for float64.
    moments = quick_jit(lambda arrays: DiscreteChain(*arrays, algorithm=algorithm).moments())
    for outlier in (TOO_EARLY, TOO_LATE):
        arrays, exact = left_to_right(*outlier, 1e6)
        expected = exact.marginals, exact.pairs.sum(0), exact.log_normalizer
        for found, wanted in zip(moments(arrays), expected, strict=True):
            assert_allclose(found, wanted, atol=1e-9)


@pytest.mark.parametrize("algorithm", [NATIVE, "scan"])
def test_a_state_that_the_filter_has_ruled_out_costs_no_digits(algorithm):
    arrays, exact = left_to_right(*TOO_EARLY, 1e6)
    assert_allclose(answers(algorithm, *arrays)["moments"].marginals, exact.marginals, atol=1e-5)


@every_algorithm
def test_a_state_comes_back_from_far_below_the_smallest_float(algorithm):
    transition = np.where(np.eye(K), 0, -5000.0)
    evidence = np.zeros((T, K))
    evidence[[0, 5], 0] = 800
    evidence[[1, 4], 1] = 800.5
    exact = enumerate_markov(np.zeros(K), transition, evidence)
    found = answers(algorithm, np.zeros(K), transition, evidence)
    assert_allclose(found["moments"].marginals, exact.marginals, atol=1e-4)
    exact.assert_drawn(found["draws"])


@every_algorithm
@pytest.mark.parametrize(("frames", "states"), [(1, 2), (3, 1)])
def test_one_frame_or_one_state(algorithm, frames, states):
    arrays = (
        np.ones(states),
        np.ones((frames - 1, states, states)),
        np.arange(frames * states).reshape(frames, -1),
    )
    chain, exact = DiscreteChain(*arrays, algorithm=algorithm), enumerate_markov(*arrays)
    moments, mode = quick_jit(lambda chain: (chain.moments(), chain.mode()))(chain)
    for found, expected in zip(moments, (exact.marginals, exact.pairs, exact.log_normalizer), strict=True):
        assert_allclose(found, expected, atol=1e-6)
    assert_array_equal(mode, exact.mode)


@pytest.mark.parametrize("algorithm", [NATIVE, "scan", "pieces"])
def test_float32_does_not_drift_over_a_long_sequence(algorithm):
    # Away from its ends, a chain with constant evidence is stationary: a short one gives each step's share.
    frames, (initial, transition, evidence) = 200_000, potentials(2)
    short, longer = (forward_backward(initial, transition, np.tile(evidence[0], (n, 1))) for n in (200, 201))
    chain = DiscreteChain(initial, transition, np.tile(evidence[0], (frames, 1)), algorithm=algorithm)
    # Optimised as users have it, since an optimiser could undo the compensated sums.
    moments = jax.jit(DiscreteChain.moments, compiler_options={"xla_backend_optimization_level": 3})(chain)
    assert_allclose(moments.log_normalizer, short[0] + (frames - 200) * (longer[0] - short[0]), rtol=2e-6)
    assert_allclose(moments.transitions, short[3].sum(0) + (frames - 200) * short[3][100], rtol=3e-6)
    assert_allclose(moments.marginals[:100], short[2][:100], atol=1e-6)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"evidence": np.zeros((2, T, K))}, DataError, "jax.vmap"),
        ({"evidence": np.zeros((0, K))}, DataError, "at least one"),
        ({"initial": np.zeros(K + 1)}, DataError, "`initial` has shape"),
        ({"transition": np.zeros((T, K, K))}, DataError, r"\(3, 3\) or \(5, 3, 3\)"),
        ({"length": T + 1}, DataError, "from 0 to the chain's 6 steps"),
        ({"length": 2.5}, DataError, "one integer"),
        ({"algorithm": "fast"}, ModelError, "auto, native, scan, pieces, parallel"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    arguments = dict(zip(("initial", "transition", "evidence"), potentials(0), strict=True))
    with pytest.raises(error, match=message):
        DiscreteChain(**arguments | change)


def test_the_examples_in_the_manual_run_and_give_the_paths_that_it_shows():
    names = vars(pages.python("docs/reference/chains.md"))
    assert [names[name].mode().tolist() for name in ("chain", "visits")] == [[0, 0, 0, 1, 1, 1]] * 2
