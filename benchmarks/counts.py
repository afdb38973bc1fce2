"""LDS and SLDS of counts, at their defaults: python -m benchmarks.counts recovery speed spikes [--folder FOLDER]."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import poisson

import conjugax as cx
from benchmarks.timing import print_machine, report
from tests.models.state_space_oracles import accuracy, rotation

NEURONS, BINS = 40, 3000
FOLDS = 4


def simulated(seed, rate, observations="count"):
    """Three rotations of a latent of unit variance, in bouts of 50 bins. `rate` is a typical neuron's at the origin."""
    rng = np.random.default_rng(seed)
    params = {
        "start_covariance": np.eye(2),
        "dynamics_weights": [0.98 * rotation(angle) for angle in (0.1, -0.2, 0.4)],
        "dynamics_covariance": [0.04 * np.eye(2)] * 3,
        "readout_weights": rng.normal(0, 0.5, (NEURONS, 2)),
        "readout_biases": rng.normal(np.log(rate), 0.5, NEURONS),
        "initial": np.full(3, 1 / 3),
        "transition": 0.97 * np.eye(3) + 0.01,
    }
    truth = cx.Fitted.from_params(cx.SLDS(3, 2, observations=observations), params)
    return truth, *truth.sample(BINS, seed=seed, return_states=True)


def recovered(seed, rate, observations="count"):
    truth, y, states = simulated(seed, rate, observations)
    wall, processor = time.perf_counter(), time.process_time()
    fitted = cx.fit(truth.model, y, seed=seed)
    seconds = {"Seconds": time.perf_counter() - wall, "Processor seconds": time.process_time() - processor}
    return {
        "Accuracy": accuracy(fitted.states(y), states),
        "With the true params": accuracy(truth.states(y), states),
        "Nats above the truth": fitted.log_likelihood(y).total - truth.log_likelihood(y).total,
        "Iterations": len(fitted.history),
        **seconds,
    }


def speed(arguments):
    """The first fit compiles, and is not counted."""
    report("Compiling", [recovered(0, 1.0)])
    report("Compiled", [recovered(seed, 1.0) for seed in range(arguments.seeds)])


def recovery(arguments):
    for observations, rate in ("count", 0.1), ("count", 1.0), ("count", 1000.0), ("binary", 0.3):
        scores = [recovered(seed, rate, observations) for seed in range(arguments.seeds)]
        report(f"{observations}, {rate}", scores)


def held_out_neurons(fitted, training, test):
    """Bits a spike above constant rates, when each quarter of the neurons is predicted from the others."""
    rates = np.zeros(test.shape)
    for fold in range(FOLDS):
        hidden = test.astype(float)
        hidden[..., fold::FOLDS] = np.nan
        rates[..., fold::FOLDS] = np.array(fitted.impute(list(hidden)))[..., fold::FOLDS]
    gain = poisson.logpmf(test, rates) - poisson.logpmf(test, training.mean((0, 1)))
    return gain.sum() / test.sum() / np.log(2)


def spikes(arguments):
    """The blocks are those of `benchmarks.real_data`."""
    counts = np.load(arguments.folder / "series" / "spikes_linear_track.npz")["counts"].astype(int)
    blocks, turn = counts.reshape(24, -1, counts.shape[1]), np.arange(24) % 6
    training, validation, test = (blocks[part] for part in ((turn != 2) & (turn != 5), turn == 2, turn == 5))
    models = {
        "lds": cx.LDS(8, observations="count"),
        "slds": cx.SLDS(4, 8, observations="count"),
        "rslds": cx.SLDS(4, 8, recurrent=True, observations="count"),
        "amortised": cx.FLDS(8, observations="count", decoder=cx.nets.MLP(())),
        "hmm": cx.HMM(40, emission="poisson"),
    }

    def score(model, seed):
        fitted = cx.fit(model, list(training), validation=list(validation), seed=seed)
        likelihood = fitted.log_likelihood(list(test))
        return {
            likelihood.kind.title(): likelihood.per_frame,
            "Held-out neurons": held_out_neurons(fitted, training, test),
            "Iterations": len(fitted.history),
        }

    for name in arguments.only or models:
        report(name, [score(models[name], seed) for seed in range(arguments.seeds)])


def main():
    parts = {part.__name__: part for part in (recovery, speed, spikes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", category=cx.errors.ConjugaxWarning)
    print_machine()
    for name in arguments.parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
