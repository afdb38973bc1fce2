"""Autoencoders on real data, at their defaults: python -m benchmarks.svae_real FOLDER DATA... [--only MODEL...]."""

import argparse
import warnings
from pathlib import Path

import numpy as np

import conjugax as cx
from benchmarks.svae import report
from benchmarks.timing import print_machine

PREFIX, STEPS = 125, 50


def models(size, observations):
    return {
        "svae-lds": cx.SVAE(cx.LDS(size), observations=observations),
        "svae-slds": cx.SVAE(cx.SLDS(4, size), observations=observations),
        "flds": cx.FLDS(size, observations=observations),
        "tridiagonal": cx.FLDS(size, observations=observations, inference="tridiagonal"),
        "dmm": cx.DeepMarkov(size, observations=observations),
        "vae": cx.VAE(size, observations=observations),
    }


def likelihood(fitted, test):
    if isinstance(fitted.model, cx.LDS):
        return {"Exact": fitted.log_likelihood(test).per_frame}
    return {
        name.title(): fitted.log_likelihood(test, estimator=name).per_frame
        for name in ("bound", "importance")
    }


def mocap(folder):
    """Errors are root mean squares, in the deviations of the training columns."""
    file = np.load(folder / "mocap" / "cmu35" / "mocap35.npz")
    training, validation, test = (file[part] for part in ("train", "validation", "test"))
    hidden, gap = test.copy(), slice(PREFIX, PREFIX + STEPS)
    hidden[:, gap] = np.nan

    def error(guess):
        return np.sqrt(np.mean(((guess - test[:, gap]) / training.std((0, 1))) ** 2))

    def score(fitted):
        scores = likelihood(fitted, list(test)) | {
            "Gap": error(np.array(fitted.impute(list(hidden)))[:, gap])
        }
        if not fitted.model.needs.independent:
            ahead = fitted.forecast(list(test[:, :PREFIX]), STEPS, draws=100)
            scores["Forecast"] = error(np.array([each.mean for each in ahead]))
        return scores

    return {"lds": cx.LDS(10), **models(10, "real")}, list(training), list(validation), score


def spikes(folder):
    """The blocks are those of `benchmarks.real_data`."""
    counts = np.load(folder / "series" / "spikes_linear_track.npz")["counts"].astype(int)
    blocks, turn = counts.reshape(24, -1, counts.shape[1]), np.arange(24) % 6
    training, validation, test = (
        list(blocks[part]) for part in ((turn != 2) & (turn != 5), turn == 2, turn == 5)
    )
    linear = cx.FLDS(8, observations="count", decoder=cx.nets.MLP(()))  # a Poisson LDS
    candidates = {"lds": linear, **models(8, "count")}
    return candidates, training, validation, lambda fitted: likelihood(fitted, test)


def main():
    sets = {data.__name__: data for data in (mocap, spikes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("data", nargs="+", choices=sets)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", category=cx.errors.ConjugaxWarning)
    print_machine()
    for data in arguments.data:
        candidates, training, validation, score = sets[data](arguments.folder)
        for name in filter(candidates.__contains__, arguments.only or candidates):
            fits = (
                cx.fit(candidates[name], training, validation=validation, seed=seed)
                for seed in range(arguments.seeds)
            )
            report(f"{data}, {name}", list(map(score, fits)))


if __name__ == "__main__":
    main()
