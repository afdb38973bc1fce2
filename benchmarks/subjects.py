"""Subjects, at the defaults: python -m benchmarks.subjects simulated mice rat coverage [--folder FOLDER]."""

import argparse
import itertools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import conjugax as cx
from benchmarks.timing import print_machine

SUBJECTS = 8
HELD_OUT = 4  # sequences of each simulated subject


def markov_path(rng, transition, length):
    thresholds = transition.cumsum(1)
    states = [rng.integers(len(transition))]
    for draw in rng.random(length - 1):
        states.append(np.searchsorted(thresholds[states[-1]], draw))
    return np.array(states)


def own_transition(rng, count, stay, size):
    """A subject's logits differ from the shared ones by `size`. So the truth is not the model's Dirichlet."""
    shared = np.where(np.eye(count), stay, (1 - stay) / (count - 1))
    return softmax(np.log(shared) + size * rng.normal(size=shared.shape), 1)


def gaussian_subject(rng, size):
    """Three states in four columns. Means differ by `size` deviations, and deviations by a third of that in log."""
    means = 2.5 * np.eye(3, 4) + size * rng.normal(size=(3, 4))
    deviations = np.exp(size / 3 * rng.normal(size=(3, 4)))
    transition = own_transition(rng, 3, 0.9, size)

    def sequence():
        states = markov_path(rng, transition, 150)
        return {"data": means[states] + deviations[states] * rng.normal(size=(150, 4))}

    return sequence


def choosing_subject(rng, size):
    """An engaged state, which follows the first input, and a biased one, which repeats the second."""
    weights = np.array([[4.0, 0, 0], [0.5, 1, 1]]) + 2 * size * rng.normal(size=(2, 3))
    transition = own_transition(rng, 2, 0.97, size)

    def sequence():
        inputs = rng.normal(size=(400, 2))
        logits = np.sum(weights[markov_path(rng, transition, 400)] * np.c_[inputs, np.ones(400)], 1)
        return {"data": (rng.random(400) < expit(logits)).astype(float), "inputs": inputs}

    return sequence


def together(sequences):
    return {key: [each[key] for each in sequences] for key in sequences[0]}


def compared(model, training, held_out, seed=0):
    """Held-out nats a frame, and two of the fits. Both sets are dicts from a subject to its list of sequences.

    The other fits start from the pooled one, as that with subjects would in any case.
    """

    def everyone(study):
        return together([each for own in study.values() for each in own])

    def names(study):
        return [name for name, own in study.items() for _ in own]

    pooled = cx.fit(model, **everyone(training), seed=seed)
    alike = pooled.log_likelihood(**everyone(held_out))
    separate = sum(
        cx.fit(model, **together(own), init=pooled).log_likelihood(**together(held_out[name])).total
        for name, own in training.items()
    )
    fitted = cx.fit(model, **everyone(training), subjects=names(training), init=pooled)
    own = fitted.log_likelihood(**everyone(held_out), subjects=names(held_out))
    scores = {"Pooled": alike.per_frame, "Separate": separate / alike.frames, "Subjects": own.per_frame}
    return scores, fitted, pooled


def show(title, rows):
    """The mean of each column, with the range of the gains."""
    table = pd.DataFrame(rows)
    print(f"{title}: " + ", ".join(f"{name} {mean:.4f}" for name, mean in table.mean().items()))
    for other in ("Pooled", "Separate"):
        gain = table["Subjects"] - table[other]
        print(
            f"    gain over {other.lower()}: {gain.mean():.4f} ({gain.min():.4f} to {gain.max():.4f})",
            flush=True,
        )


def simulated(arguments):
    """Each subject has one training sequence. As many new subjects are scored too."""
    studies = [(cx.HMM(3), gaussian_subject, size) for size in (0, 0.3, 0.6)]
    for model, subject, size in [*studies, (cx.GLMHMM(2), choosing_subject, 0.3)]:
        rows = []
        for seed in range(arguments.seeds):
            rng = np.random.default_rng(seed)
            draws = [subject(rng, size) for _ in range(2 * SUBJECTS)]
            training = {name: [draws[name]()] for name in range(SUBJECTS)}
            held_out = {name: [draws[name]() for _ in range(HELD_OUT)] for name in range(SUBJECTS)}
            scores, fitted, pooled = compared(model, training, held_out, seed)
            new = together([draw() for draw in draws[SUBJECTS:]])
            score = fitted.log_likelihood(**new, subjects=range(SUBJECTS, 2 * SUBJECTS)).per_frame
            rows.append(
                scores | {"New subjects, above pooled": score - pooled.log_likelihood(**new).per_frame}
            )
        show(f"{model!r}, size {size}", rows)


def mice(arguments):
    """The first minute, or four, of each mouse is fitted, and its last four minutes are scored."""
    folder = arguments.folder / "pose" / "subtle" / "coords"
    tracks = {
        file.stem: np.loadtxt(file, delimiter=",").reshape(-1, 9, 3) for file in sorted(folder.glob("*.csv"))
    }
    # The heights of the nose and the chest, the body's length, and the logarithm of its speed, at 5 frames a second.
    features = {}
    for name, points in tracks.items():
        nose, anus, chest = points[::4, 0], points[::4, 2], points[::4, 3]
        speed = np.linalg.norm(np.diff(chest[:, :2], axis=0), axis=1)
        length = np.linalg.norm(nose - anus, axis=1)
        features[name] = np.c_[nose[1:, 2], chest[1:, 2], length[1:], np.log(speed + 0.01)]
    held_out = {name: [{"data": frames[-1200:]}] for name, frames in features.items()}
    for model, minutes in itertools.product((cx.HMM(5), cx.ARHMM(5)), (1, 4)):
        training = {name: [{"data": frames[: 300 * minutes]}] for name, frames in features.items()}
        show(f"{model!r}, {minutes} minutes", [compared(model, training, held_out)[0]])


def rat(arguments):
    """Every fourth session is held out. The rat learns, so each stage of 10 sessions may serve as a subject."""
    import statsmodels.api

    table = pd.read_csv(arguments.folder / "series" / "rat_choices.csv")
    columns = ["tone_a", "tone_b", "last_tones", "last_choice", "last_answer"]
    sessions = [{"data": own["choice"], "inputs": own[columns]} for _, own in table.groupby("session")]
    stages = np.arange(len(sessions)) // 10
    scored = np.arange(len(sessions)) % 4 == 3
    training = together(list(itertools.compress(sessions, ~scored)))
    held_out = together(list(itertools.compress(sessions, scored)))

    def flat(part):
        return pd.concat(part["data"]), statsmodels.api.add_constant(pd.concat(part["inputs"]))

    peer = statsmodels.api.Logit(*flat(training)).fit(disp=False)
    score = statsmodels.api.Logit(*flat(held_out)).loglike(peer.params) / len(flat(held_out)[0])
    print(
        f"statsmodels' Logit: {score:.4f}\n{pd.DataFrame({'weight': peer.params, 'error': peer.bse}).round(3).T}"
    )
    for count in (1, 2):
        fitted = cx.fit(cx.GLMHMM(count), **training)
        staged = cx.fit(cx.GLMHMM(count), **training, subjects=stages[~scored])
        print(
            f"GLMHMM({count}): {fitted.log_likelihood(**held_out).per_frame:.4f}, and with stages as subjects "
            f"{staged.log_likelihood(**held_out, subjects=stages[scored]).per_frame:.4f}; usage {fitted.usage.round(2)}"
        )
        for arrays in (fitted.params, fitted.standard_errors(**training).params):
            print(np.c_[arrays["input_weights"][:, 0], arrays["biases"]].round(3), flush=True)


def coverage(arguments):
    """How often the true weight lies within 1.96 standard errors, with and without allowing for the unknown states."""
    truth = np.array([[4.0, 0, 0], [0.5, 1, 1]])
    start = {"input_weights": truth[:, None, :2], "biases": truth[:, 2:]}
    start |= {"initial": [0.5, 0.5], "transition": [[0.97, 0.03], [0.03, 0.97]]}
    covered = []
    ratios = []
    for seed in range(arguments.studies):
        rng = np.random.default_rng(seed)
        draw = choosing_subject(rng, 0)
        study = together([draw() for _ in range(SUBJECTS)])
        fitted = cx.fit(cx.GLMHMM(2), **study, init=start)
        weights, errors = (
            np.c_[arrays["input_weights"][:, 0], arrays["biases"]]
            for arrays in (fitted.params, fitted.standard_errors(**study).params)
        )
        # A weighted logistic regression for each state, as if its probabilities were known.
        inputs = np.c_[np.concatenate(study["inputs"]), np.ones(400 * SUBJECTS)]
        shares = np.concatenate([each.probabilities for each in fitted.posterior(**study)])
        variances = shares * expit(inputs @ weights.T) * expit(-inputs @ weights.T)
        known = np.linalg.inv(np.einsum("tk,ti,tj->kij", variances, inputs, inputs)).diagonal(0, 1, 2) ** 0.5
        covered.append(np.abs(weights - truth) < 1.96 * np.array([errors, known]))
        ratios.append(errors / known)
    print(f"Median ratio of the errors, for each weight:\n{np.median(ratios, 0).round(2)}")
    ours, naive = np.mean(covered, (0, 2, 3))
    print(f"Covered: {ours:.3f}; with the states taken as known: {naive:.3f}; of {truth.size * len(covered)}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (simulated, mice, rat, coverage)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--studies", type=int, default=50)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cx.errors.UnusedStatesWarning)
    print_machine()
    for part in arguments.parts:
        parts[part](arguments)
