"""The starts of the LDS and the SLDS.

An LDS guesses its latent path by linear algebra. An SLDS takes the path from a single LDS, and then lets several
guesses at the states compete.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np
import scipy
from jaxtyping import PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import subsample
from conjugax.data.schema import Needs
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.energy import Energy
from conjugax.inference.conjugate.em import Ascent, converge_em, run_em
from conjugax.inference.conjugate.sweep import State, estimates, points
from conjugax.models.base import Values
from conjugax.models.init.arrays import (
    impose_labels,
    kmeans,
    principal_axes,
    random_bouts,
    regress_out,
    whitener,
)
from conjugax.models.init.guesses import (
    SAMPLE_FRAMES,
    by_piece,
    default_values,
    known_labels,
    latent_dataset,
    likeliest_states,
    numpy_rng,
    stack_frames,
    state_from_guess,
)
from conjugax.models.state_space.basis import in_best_basis
from conjugax.models.switching.emissions import Autoregressive
from conjugax.models.switching.start import parameter_cost, sample_for_states, search_labels
from conjugax.runtime.compiling import jit

_LDS_SWEEPS = 15
_CLIMB = 30  # iterations between changes of basis
_MOST_BASES = 4
_WINDOW_CELLS = 32  # in the past, and in the future, unless the latent needs more
_WINDOW_RIDGE = 1e-9  # of the largest variance, which a trend makes far greater than the noise
_LEAST_NOISE = 0.25  # of the variance between neighbouring frames; EM is slow to raise a variance from zero

_SLDS_SWEEPS = 4  # in a round, which begins by placing the switches afresh
_STAGES = (3, 2), (4, 1)  # the rounds that every remaining guess gets, and how many guesses go on
_REGRESSION_WINDOWS = 15, 40  # frames
_RIDGE = 0.02  # of the latent's variance, so that a window near the origin says little
_RARE_SHARE = 0.1  # of the frames
_MOST_REVISIONS = 3  # merges, and then splits
_REVISION_ROUNDS = 4
_RANDOM_GUESSES = 3
_LONGEST_RANDOM_BOUT = 50  # frames

_local_start = jit(Energy.local_start)


def lds_start(energy: Energy, sample: Dataset, rng: np.random.Generator, at_random: bool = False) -> State:
    """The best guess after more EM, with a change of basis whenever that crawls. The latent's statistics are kept."""
    ascent = converge_em(energy, _best_guess(energy, sample, rng, at_random), sample, _CLIMB)
    for _ in range(_MOST_BASES):
        if ascent.levelled:
            break
        values = in_best_basis(energy, estimates(energy, ascent.state.beliefs))
        ascent = converge_em(energy, State(points(energy, values)), sample, _CLIMB)
    return ascent.state


def rough_lds_start(energy: Energy, data: Dataset, key: PRNGKeyArray) -> Values:
    """The values of the best guess alone, whose latent has about unit variance."""
    rng = numpy_rng(key)
    return estimates(energy, _best_guess(energy, subsample(data, SAMPLE_FRAMES, rng), rng).beliefs)


def _best_guess(energy: Energy, sample: Dataset, rng: np.random.Generator, at_random: bool = False) -> State:
    """The better of two guesses at the path, or a random blend of them, after a few sweeps of EM."""
    block = energy.locals["latent"]
    assert isinstance(block, LatentChain)
    guesses = _guess_paths(sample, block.size)
    if at_random:
        leading = np.hstack([_first_columns(features, 2 * block.size, rng) for features in guesses])
        guesses = [leading @ rng.standard_normal((leading.shape[1], block.size))]
    candidates = []
    for features in guesses:
        path = _first_columns(features, block.size, rng)
        values = estimates(energy, state_from_guess(energy, sample, {"latent": path}).beliefs)
        if sample.schema.noise:
            noise = np.ma.masked_invalid(stack_frames(sample, "noise"))
            values["precision"] = 1 / np.ma.median(noise, 0).filled(1)
        else:
            least = _LEAST_NOISE * sample.schema.local_variance
            values["precision"] = np.minimum(values["precision"], 1 / least)
        candidates.append(run_em(energy, State(points(energy, values)), sample, _LDS_SWEEPS))
    return max(candidates, key=lambda candidate: candidate.objective).state


def _guess_paths(sample: Dataset, size: int) -> list[np.ndarray]:
    """Two sets of features of the frames, whose first columns may be the latent.

    The frames' principal components serve when each frame shows the whole latent. Otherwise it takes the
    directions of the past that best predict the future: canonical variate analysis (Larimore 1990).
    """
    frames = np.concatenate([_interpolate(sample.frames(piece)) for piece in sample.pieces])
    inputs = stack_frames(sample, "inputs") if "inputs" in sample.covariates else frames[:, :0]
    components = _components(frames)[:, : 2 * size + 2]
    width = max(2, math.ceil(max(_WINDOW_CELLS, 2 * size) / components.shape[1]))
    lags = np.arange(width)

    def window(features: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Each frame's neighbours at these offsets, side by side. Beyond its ends, a piece carries on its trend."""
        rows = []
        for piece in by_piece(sample, features):
            padded = np.pad(piece, ((width, width), (0, 0)), "reflect", reflect_type="odd")
            rows.append(np.hstack(padded[width + np.arange(len(piece)) + offsets[:, None]]))
        return np.concatenate(rows)

    # A reflected window is foretold exactly by the frames that it reflects, so it must not choose the directions.
    inside = np.concatenate([np.minimum(np.arange(p.size), np.arange(p.size)[::-1]) for p in sample.pieces])
    rows = inside >= min(width, np.median(inside))
    future_inputs = window(inputs, lags + 1)[rows]
    past = np.hstack([window(components, -lags), window(inputs, -lags)])
    predictors = regress_out(past[rows], future_inputs)
    future = regress_out(window(components, lags + 1)[rows], future_inputs)
    whiten_past = whitener(predictors, ridge=_WINDOW_RIDGE)
    correlations = (predictors @ whiten_past).T @ (future @ whitener(future, ridge=_WINDOW_RIDGE))
    directions = np.linalg.svd(correlations, full_matrices=False).U
    return [_components(regress_out(frames, inputs)), past @ (whiten_past @ directions)]


def _interpolate(frames: np.ndarray) -> np.ndarray:
    filled = np.zeros(frames.shape)
    for column, seen in enumerate(~np.isnan(frames.T)):
        if seen.any():
            filled[:, column] = np.interp(np.arange(len(frames)), np.flatnonzero(seen), frames[seen, column])
    return filled


def _components(features: np.ndarray) -> np.ndarray:
    """The principal components, each with the sign that skews it to the right."""
    _, axes = principal_axes(features.T @ features)
    scores = features @ axes
    return np.where(np.sum(scores**3, 0) < 0, -scores, scores)


def _first_columns(features: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """The first `size` columns with unit mean square. Noise stands in for any that are absent or empty."""
    path = 1e-6 * rng.standard_normal((len(features), size))
    path[:, : features.shape[1]] += features[:, :size]
    return path / np.sqrt(np.mean(path**2, 0))


def slds_start(
    target: Energy, markov: Energy, single: Energy, num_states: int, data: Dataset, key: PRNGKeyArray
) -> Values:
    """Starting values for an SLDS. The three energies have the same latent block and readout.

    Args:
        target: the model's own.
        markov: the one under which guesses compete, whose transitions are quick to fit.
        single: the one with no states.
    """
    rng = numpy_rng(key)
    sample = sample_for_states(data, num_states, rng)
    share = sample.num_frames / data.num_frames
    lds = _best_guess(single, sample.without("labels"), rng)
    assert lds.locals is not None
    paths = sample.unpad(np.asarray(statistics["latent"].mean) for statistics in lds.locals)

    def with_labels(energy: Energy, labels: np.ndarray, source: Energy, fitted: State) -> State:
        """The global blocks that best explain these states and the latent that `source` was fitted with."""
        values = default_values(energy) | {"precision": estimates(source, fitted.beliefs)["precision"]}
        return state_from_guess(energy, sample, {"states": labels}, values=values, inferred=fitted.locals)

    def improve(state: State, rounds: int) -> Ascent:
        for _ in range(rounds):
            switches = [_local_start(markov, state.beliefs, batch) for batch in sample]
            candidate = run_em(markov, state._replace(locals=switches), sample, _SLDS_SWEEPS)
            state = candidate.state
        return candidate

    def penalized(candidate: Ascent) -> float:
        weights, precision = candidate.state.beliefs["dynamics"].value
        used = np.unique(likeliest_states(candidate.state, sample))
        parameters = len(used) * (weights.size + precision.size / 2) / len(weights)
        return candidate.log_likelihood - parameter_cost(share) * parameters

    # The latent keeps the uncertainty of the single LDS, so a state starts with too much noise, never too little.
    guesses = _guess_labels(paths, sample, num_states, share, rng)
    states = [with_labels(markov, labels, single, lds) for labels in guesses]
    for rounds, survivors in _STAGES:
        candidates = sorted((improve(state, rounds) for state in states), key=penalized, reverse=True)
        states = [candidate.state for candidate in candidates[:survivors]]
    winner = candidates[0]
    if num_states > 2 and "labels" not in sample.covariates:
        for revise in (_merges, functools.partial(_splits, paths=paths, rng=rng)):
            source = winner.state
            for labels in revise(likeliest_states(source, sample), num_states):
                other = improve(with_labels(markov, labels, markov, source), _REVISION_ROUNDS)
                winner = max(winner, other, key=penalized)
    best = winner.state
    return estimates(target, with_labels(target, likeliest_states(best, sample), markov, best).beliefs)


def _guess_labels(
    paths: list[np.ndarray], sample: Dataset, num_states: int, share: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """Several guesses at the states of a sample that is this `share` of the data, from each piece's latent path.

    An AR-HMM's search is the best guess where the path is clear. Under heavy noise the single LDS has smoothed
    the switches away, and k-means on running regressions, or a guess at random, often ends higher.
    """
    known = known_labels(sample)
    if known is not None and np.all(known >= 0):
        return [known]

    # Where a frame shows nothing, the smoother's mean would look like a state without noise.
    blank = np.isnan(stack_frames(sample)).all(1, keepdims=True)
    seen = by_piece(sample, np.where(blank, np.nan, np.concatenate(paths)))
    latents = latent_dataset(
        sample, seen, Needs(standardize=True, accepts=("inputs",), num_labels=num_states)
    )
    searched = search_labels(Autoregressive(1), num_states, latents, share, rng)
    if num_states == 1:
        return [searched]

    regressions = [
        np.concatenate([_running_regression(path, width) for path in paths]) for width in _REGRESSION_WINDOWS
    ]
    others = [kmeans(weights, num_states, rng) for weights in regressions]
    others.append(_exceptions(paths, regressions[0], num_states, rng))
    for _ in range(_RANDOM_GUESSES):
        others.append(random_bouts(sample.num_frames, num_states, _LONGEST_RANDOM_BOUT, rng))
    return [searched, *(impose_labels(labels, known, num_states) for labels in others)]


def _merges(labels: np.ndarray, num_states: int) -> Iterator[np.ndarray]:
    """Guesses in which the largest state takes over one of the next largest, which may be just a part of it."""
    sizes = np.bincount(labels, minlength=num_states)
    largest, *others = np.argsort(-sizes, kind="stable")
    for state in [state for state in others if sizes[state]][:_MOST_REVISIONS]:
        yield np.where(labels == state, largest, labels)


def _splits(
    labels: np.ndarray, num_states: int, paths: list[np.ndarray], rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Guesses in which the least used state, if it is rare, takes over some bouts of another, the smallest first.

    Two rare states tend to be found as one, and EM cannot part them.
    """
    sizes = np.bincount(labels, minlength=num_states)
    spare, *others = np.argsort(sizes, kind="stable")
    if sizes[spare] > _RARE_SHARE * len(labels):
        return
    features = np.concatenate([_running_regression(path, _REGRESSION_WINDOWS[0]) for path in paths])
    bouts = np.cumsum(np.diff(labels, prepend=labels[0]) != 0)
    means = np.stack([np.bincount(bouts, column) / np.bincount(bouts) for column in features.T], 1)
    for state in [state for state in others if sizes[state]][:_MOST_REVISIONS]:
        members = labels == state
        guess = np.where(labels == spare, -1, labels)
        guess[members] = np.where(kmeans(means[bouts[members]], 2, rng), spare, state)
        yield guess


def _exceptions(
    paths: list[np.ndarray], features: np.ndarray, num_states: int, rng: np.random.Generator
) -> np.ndarray:
    """State 0, but for the frames that one law of motion explains worst, which cluster by `features`.

    The other guesses have states of like size, and so divide a state that holds nearly all the frames.
    """
    before = np.concatenate([np.concatenate([path[:1], path[:-1]]) for path in paths])
    errors = regress_out(np.concatenate(paths) - before, np.column_stack([before, np.ones(len(before))]))
    squares = np.sum((errors @ whitener(errors, ridge=1e-6)) ** 2, 1)
    surprise = scipy.ndimage.uniform_filter1d(squares, _REGRESSION_WINDOWS[0])
    rare = surprise >= np.quantile(surprise, 1 - _RARE_SHARE)
    labels = np.zeros(len(rare), int)
    labels[rare] = 1 + kmeans(features[rare], num_states - 1, rng)
    return labels


def _running_regression(path: np.ndarray, width: int) -> np.ndarray:
    """The weights of the regression of each step on (where it began, 1), within a window around each frame."""
    before = np.concatenate([path[:1], path[:-1]])
    regressors = np.column_stack([before, np.ones(len(path))])
    gram = scipy.ndimage.uniform_filter1d(regressors[:, :, None] * regressors[:, None], width, 0)
    cross = scipy.ndimage.uniform_filter1d(regressors[:, :, None] * (path - before)[:, None], width, 0)
    return np.linalg.solve(gram + _RIDGE * np.eye(gram.shape[-1]), cross).reshape(len(path), -1)
