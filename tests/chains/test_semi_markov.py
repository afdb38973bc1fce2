"""SemiMarkovChain against enumeration, and against the Markov chain on (state, frames left)."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from conjugax.chains import SemiMarkovChain
from conjugax.errors import DataError
from tests.chains.discrete_oracles import (
    NATIVE,
    central_difference,
    enumerate_semi_markov,
    forward_backward,
    visits_of,
)
from tests.compiling import quick_jit

T, K, D = 5, 3, 3
every_algorithm = pytest.mark.parametrize("algorithm", [NATIVE, "scan"])
quick_moments = quick_jit(SemiMarkovChain.moments)


@quick_jit
def _answers(chain, path):
    return {
        "log_normalizer": chain.log_normalizer(),
        "moments": chain.moments(),
        "filter": chain.filter(),
        "last_visit": chain.last_visit(),
        "entropy": chain.entropy(),
        "log_prob": chain.log_prob(path),
        "mode": chain.mode(),
        "draws": jax.vmap(chain.sample)(jax.random.split(jax.random.key(0), 3000)),
    }


def answers(algorithm, arrays, length=T, path=(0, 0, 1, 1, 2)):
    return jax.device_get(_answers(SemiMarkovChain(*arrays, length, algorithm=algorithm), np.array(path)))


def potentials(seed):
    """State 1 cannot last one frame, state 2 cannot last three, and 0 cannot lead to 2."""
    rng = np.random.default_rng(seed)
    initial, transition, duration, evidence = (
        rng.normal(size=shape) for shape in ((K,), (K, K), (K, D), (T, K))
    )
    transition[0, 2] = duration[1, 0] = duration[2, 2] = -np.inf
    return [initial, transition, duration, evidence]


@every_algorithm
@pytest.mark.parametrize("length", [1, 2, 4, T])
def test_agrees_with_enumeration_whatever_the_padding_holds(algorithm, length):
    *rest, evidence = potentials(length)
    evidence[length:] = np.nan
    real = [*rest, evidence[:length]]
    exact = enumerate_semi_markov(*real)
    found = answers(algorithm, [*rest, evidence], length, [*exact.mode, *[7] * (T - length)])

    def padded(rows):
        return np.concatenate([rows, np.zeros((T - length, *np.shape(rows)[1:]))])

    close = partial(assert_allclose, atol=1e-5)
    for total in (found["log_normalizer"], found["moments"].log_normalizer, found["filter"].log_normalizer):
        close(total, exact.log_normalizer)
    close(found["moments"].marginals, padded(exact.marginals))
    close(found["moments"].transitions, exact.pairs.sum(0) * (1 - np.eye(K)))
    for index in np.ndindex(K, D):
        direction = [np.zeros_like(x) for x in real]
        direction[2][index] = 1
        slope = central_difference(lambda p: enumerate_semi_markov(*p).log_normalizer, real, direction)
        close(found["moments"].durations[index], slope)
    for name, last in (("filtered", 1), ("predicted", 0)):
        prefixes = [np.vstack([evidence[:t], last * evidence[t]]) for t in range(length)]
        rows = [enumerate_semi_markov(*rest, prefix).marginals[-1] for prefix in prefixes]
        close(getattr(found["filter"], name), padded(rows))
    last_visit = np.zeros((K, D))
    for path, probability in zip(exact.paths[exact.probs > 0], exact.probs[exact.probs > 0], strict=True):
        state, frames = visits_of(path)[-1]
        last_visit[state, frames - 1] += probability
    close(found["last_visit"], last_visit)
    close(found["entropy"], exact.entropy)
    close(found["log_prob"], exact.log_probs.max())
    assert_array_equal(found["mode"], padded(exact.mode))
    assert not found["draws"][:, length:].any()
    exact.assert_drawn(found["draws"][:, :length])


@every_algorithm
def test_a_filler_row_is_all_zeros(algorithm):
    *rest, evidence = potentials(0)
    found = answers(algorithm, [*rest, evidence * np.nan], length=0)
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(found))


@every_algorithm
def test_a_visit_longer_than_the_cap_is_impossible(algorithm):
    arrays = potentials(0)
    assert answers(algorithm, arrays, path=(0, 0, 0, 0, 1))["log_prob"] == -np.inf
    arrays[3][:4, 1:] = -np.inf
    found = answers(algorithm, arrays)
    assert found["log_normalizer"] == found["log_prob"] == -np.inf
    assert not any(np.any(leaf) for leaf in found["moments"][:3])
    assert (found["mode"] == -1).all() and (found["draws"] == -1).all()
    assert not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(found))


@every_algorithm
@pytest.mark.parametrize("part", range(4))
def test_nan_is_not_hidden(algorithm, part):
    arrays = potentials(0)
    arrays[part].flat[1] = np.nan
    found = answers(algorithm, arrays)
    assert np.isnan(found["log_normalizer"]) and np.isnan(found["moments"].marginals).any()
    assert (found["mode"] == -1).all()


@every_algorithm
@pytest.mark.parametrize("spread", [1, 100])
def test_agrees_with_the_markov_chain_on_state_and_frames_left(algorithm, spread):
    rng, frames, states, longest = np.random.default_rng(0), 150, 18, 5
    initial, transition, duration = (
        rng.normal(size=s) for s in (states, (states, states), (states, longest))
    )
    evidence = (spread * rng.normal(size=(frames, states))).astype("float32")
    np.fill_diagonal(transition, -np.inf)
    expanded = np.full((states, longest, states, longest), -np.inf)
    expanded[:, 0] = transition[:, :, None] + duration
    for k, left in np.ndindex(states, longest - 1):
        expanded[k, left + 1, k, left] = 0
    start, size = (initial[:, None] + duration).ravel(), states * longest
    total, _, marginals, pairs, _ = forward_backward(
        start, expanded.reshape(size, size), evidence.repeat(longest, 1)
    )
    entries = pairs.sum(0).reshape(expanded.shape)[:, 0]

    moments = quick_moments(SemiMarkovChain(initial, transition, duration, evidence, algorithm=algorithm))
    assert_allclose(moments.log_normalizer, total, rtol=1e-6)
    assert_allclose(moments.marginals, marginals.reshape(frames, states, longest).sum(2), atol=1e-4)
    assert_allclose(moments.transitions, entries.sum(2), atol=3e-4)
    assert_allclose(moments.durations, entries.sum(0) + marginals[0].reshape(states, longest), atol=3e-4)


@pytest.mark.usefixtures("x64")
def test_first_and_second_derivatives():
    point = potentials(0)
    rng = np.random.default_rng(1)
    direction = [rng.normal(size=x.shape) for x in point]

    def along(step):
        return SemiMarkovChain(
            *(p + step * d for p, d in zip(point, direction, strict=True))
        ).log_normalizer()

    first, second = quick_jit(jax.value_and_grad(jax.grad(along)))(0.0)

    def slope(at):
        return central_difference(lambda p: enumerate_semi_markov(*p).log_normalizer, at, direction, 1e-4)

    assert_allclose(
        [first, second], [slope(point), central_difference(slope, point, direction, 1e-4)], rtol=1e-5
    )


@pytest.mark.parametrize("shape", [(K,), (K + 1, D), (K, 0)])
def test_a_misshapen_duration_is_named(shape):
    initial, transition, _, evidence = potentials(0)
    with pytest.raises(DataError, match="`duration` has shape"):
        SemiMarkovChain(initial, transition, np.zeros(shape), evidence)
