"""HMMs on three public data sets, beside hmmlearn, dynamax and plain baselines. See docs/benchmarks/real-data.md."""

import argparse
import functools
import logging
import warnings
from pathlib import Path

import jax
import numpy as np
import scipy.io
from dynamax import hidden_markov_model as dynamax
from hmmlearn import hmm as hmmlearn
from scipy.optimize import linear_sum_assignment
from scipy.stats import poisson
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

import conjugax as cx
from benchmarks.timing import print_header, print_machine, print_row

ITERATIONS = 100  # for the peers; conjugax keeps its defaults
STICKINESS = cx.transitions.Sticky().stickiness
TOLERANCE = 5  # frames between a found change point and a labelled one


# Segmenters: (sequences, states, seed) -> the labels of all frames, or None if the fit broke down.


def conjugax_arhmm(sequences, states, seed, transition="plain"):
    fitted = cx.fit(cx.ARHMM(states, transition=transition), sequences, seed=seed)
    return np.concatenate(fitted.states(sequences))


def conjugax_hmm(sequences, states, seed):
    return np.concatenate(cx.fit(cx.HMM(states), sequences, seed=seed).states(sequences))


def dynamax_arhmm(sequences, states, seed, stickiness=0.0):
    """dynamax needs sequences of one length, so they are joined, each with its own lagged frames."""
    frames = standardised(sequences)
    parts = np.split(frames, np.cumsum([len(each) for each in sequences])[:-1])
    lagged = np.concatenate([np.vstack([part[:1], part[:-1]]) for part in parts])
    with jax.enable_x64(True):
        model = dynamax.LinearAutoregressiveHMM(
            states, frames.shape[1], transition_matrix_stickiness=stickiness
        )
        start = model.initialize(jax.random.key(seed), method="kmeans", emissions=frames)
        params, history = model.fit_em(*start, frames, lagged, num_iters=ITERATIONS, verbose=False)
        return (
            np.asarray(model.most_likely_states(params, frames, lagged)) if np.isfinite(history[-1]) else None
        )


def hmmlearn_hmm(sequences, states, seed):
    frames, lengths = standardised(sequences), [len(each) for each in sequences]
    model = hmmlearn.GaussianHMM(states, "full", n_iter=ITERATIONS, random_state=seed)
    return model.fit(frames, lengths).predict(frames, lengths)


def k_means(sequences, states, seed):
    return KMeans(states, n_init=10, random_state=seed).fit_predict(standardised(sequences))


def standardised(sequences):
    frames = np.concatenate(sequences)
    return (frames - frames.mean(0)) / frames.std(0)


SEGMENTERS = {
    "conjugax ARHMM": conjugax_arhmm,
    "conjugax ARHMM, sticky": functools.partial(conjugax_arhmm, transition="sticky"),
    "dynamax AR-HMM": dynamax_arhmm,
    "dynamax AR-HMM, sticky": functools.partial(dynamax_arhmm, stickiness=STICKINESS),
    "conjugax HMM": conjugax_hmm,
    "hmmlearn Gaussian HMM": hmmlearn_hmm,
    "k-means": k_means,
}


def mocap6(folder, seeds, wanted):
    recordings = scipy.io.loadmat(folder / "mocap" / "mocap6.mat", simplify_cells=True)["DataBySeq"]
    sequences = [np.asarray(each["X"], float) for each in recordings]
    truth = np.concatenate([each["TrueZ"] for each in recordings])
    print_header("mocap6", "Accuracy", "NMI", "Failed fits")
    for name in filter(wanted, SEGMENTERS):
        found = [SEGMENTERS[name](sequences, 12, seed) for seed in seeds]
        found = [labels for labels in found if labels is not None]
        print_row(
            name,
            spread([matched_accuracy(truth, labels) for labels in found]),
            spread([normalized_mutual_info_score(truth, labels) for labels in found]),
            len(seeds) - len(found),
        )


def matched_accuracy(truth, labels):
    """The share of frames that agree when states and actions are paired one to one in the best way."""
    counts = contingency_matrix(truth, labels)
    return counts[linear_sum_assignment(counts, maximize=True)].sum() / len(truth)


def bees(folder, seeds, wanted):
    files = sorted((folder / "series" / "bees").glob("*.mat"))
    dances = [(each["Y"], np.flatnonzero(each["L"])) for each in map(scipy.io.loadmat, files)]
    print_header("Bees, F1", *(file.stem.replace("beedance-", "Dance ") for file in files), "Mean")
    for name in filter(wanted, SEGMENTERS):
        scores = np.array(
            [
                [f1(truth, changes(SEGMENTERS[name]([dance], 3, seed))) for dance, truth in dances]
                for seed in seeds
            ]
        )
        print_row(name, *(f"{score:.2f}" for score in np.median(scores, 0)), spread(scores.mean(1)))
    even = [f1(truth, np.linspace(0, len(dance), len(truth) + 2)[1:-1]) for dance, truth in dances]
    print_row("The true number, evenly spaced", *(f"{score:.2f}" for score in (*even, np.mean(even))))


def changes(labels):
    if labels is None:
        raise SystemExit("A fit broke down, so it has no change points to score.")
    return np.flatnonzero(np.diff(labels)) + 1


def f1(truth, found):
    """Each labelled change point may be claimed by one found change point within the tolerance."""
    near = np.abs(truth[:, None] - found) <= TOLERANCE
    return 2 * near[linear_sum_assignment(near, maximize=True)].sum() / (len(truth) + len(found))


# Poisson HMMs: (blocks, states, seed) -> (initial, transition, rates).


def conjugax_poisson(blocks, states, seed):
    fitted = cx.fit(cx.HMM(states, emission="poisson"), list(blocks), seed=seed)
    params = [fitted.params[name] for name in ("initial", "transition", "rates")]
    np.testing.assert_allclose(
        fitted.log_likelihood(list(blocks)).per_frame, score(params, blocks), rtol=1e-8
    )
    return params


def hmmlearn_poisson(blocks, states, seed):
    # With no prior, a rate or a transition of zero gives held-out data a likelihood of zero.
    priors = {"startprob_prior": 1.1, "transmat_prior": 1.1, "lambdas_prior": 0.1, "lambdas_weight": 0.1}
    model = hmmlearn.PoissonHMM(states, n_iter=ITERATIONS, random_state=seed, **priors)
    model.fit(np.concatenate(blocks), [len(block) for block in blocks])
    return model.startprob_, model.transmat_, model.lambdas_


def dynamax_poisson(blocks, states, seed):
    """Its default start draws the rates from a prior that ignores the data; these lie around each unit's mean."""
    rates = blocks.mean((0, 1)) * np.random.default_rng(seed).gamma(2, 0.5, (states, blocks.shape[-1]))
    with jax.enable_x64(True):
        model = dynamax.PoissonHMM(states, blocks.shape[-1])
        start = model.initialize(jax.random.key(seed), emission_rates=jax.numpy.asarray(rates + 1e-3))
        params, _ = model.fit_em(*start, blocks.astype(float), num_iters=ITERATIONS, verbose=False)
    parts = params.initial.probs, params.transitions.transition_matrix, params.emissions.rates
    return [np.asarray(part) for part in parts]


def score(params, blocks):
    """Nats a bin, by hmmlearn's forward pass whichever library fitted the parameters."""
    model = hmmlearn.PoissonHMM(len(params[0]))
    model.startprob_, model.transmat_, model.lambdas_ = params
    counts = np.concatenate(blocks)
    return model.score(counts, [len(block) for block in blocks]) / len(counts)


POISSON_HMMS = {"conjugax": conjugax_poisson, "dynamax": dynamax_poisson, "hmmlearn": hmmlearn_poisson}
SIZES = (5, 10, 20, 40)


def spikes(folder, seeds, wanted):
    counts = np.load(folder / "series" / "spikes_linear_track.npz")["counts"].astype(int)
    blocks = counts.reshape(24, -1, counts.shape[1])
    turn = np.arange(len(blocks)) % 6
    training, validation, test = blocks[(turn != 2) & (turn != 5)], blocks[turn == 2], blocks[turn == 5]
    constant = poisson.logpmf(test, training.mean((0, 1))).sum(-1).mean()
    bits = 1 / (test.sum(-1).mean() * np.log(2))

    print_header("Spikes", *(f"Validation, {size}" for size in SIZES), "States", "Test", "Bits a spike")
    for name in filter(wanted, POISSON_HMMS):
        fits = [POISSON_HMMS[name](training, size, seeds[0]) for size in SIZES]
        validated = [score(params, validation) for params in fits]
        best = int(np.argmax(validated))
        fits = [fits[best], *(POISSON_HMMS[name](training, SIZES[best], seed) for seed in seeds[1:])]
        tested = np.array([score(params, test) for params in fits])
        cells = [f"{each:.3f}" for each in validated]
        print_row(
            name, *cells, SIZES[best], spread(tested, 3), f"{(np.median(tested) - constant) * bits:.3f}"
        )
    print_row("A constant rate for each unit", *[""] * len(SIZES), 1, f"{constant:.3f}", 0)


def spread(values, digits=2):
    """The median over seeds, and the range."""
    if not len(values):
        return "none"
    median, low, high = (f"{each:.{digits}f}" for each in (np.median(values), min(values), max(values)))
    return f"{median} ({low} to {high})"


def main():
    benchmarks = {each.__name__: each for each in (mocap6, bees, spikes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds mocap/ and series/")
    parser.add_argument("--data", nargs="+", choices=benchmarks, default=list(benchmarks))
    parser.add_argument("--only", default="", help="run the methods whose names hold this text")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*states are unused")
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    print_machine()
    for name in options.data:
        benchmarks[name](options.folder, range(options.seeds), lambda method: options.only in method)
        print()


if __name__ == "__main__":
    main()
