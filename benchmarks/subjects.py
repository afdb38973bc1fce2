"""Subjects and standard errors, at the defaults: python -m benchmarks.subjects PART... [--folder FOLDER]."""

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
# An engaged state follows the first input. A biased one follows the second, and prefers one side.
WEIGHTS = np.array([[4.0, 0, 0], [0.5, 1, 1]])
STRATEGIES = {"input_weights": WEIGHTS[:, None, :2], "biases": WEIGHTS[:, 2:]}
STRATEGIES |= {"initial": [0.5, 0.5], "transition": [[0.97, 0.03], [0.03, 0.97]]}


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
    """Its `weights` differ from the shared ones by twice `size`."""
    weights = WEIGHTS + 2 * size * rng.normal(size=(2, 3))
    transition = own_transition(rng, 2, 0.97, size)

    def sequence():
        inputs = rng.normal(size=(400, 2))
        logits = np.sum(weights[markov_path(rng, transition, 400)] * np.c_[inputs, np.ones(400)], 1)
        return {"data": (rng.random(400) < expit(logits)).astype(float), "inputs": inputs}

    sequence.weights = weights
    return sequence


def together(sequences):
    return {key: [each[key] for each in sequences] for key in sequences[0]}


def everyone(study):
    """The arguments of a study, which is a dict from each subject to its list of sequences."""
    return together([each for own in study.values() for each in own])


def named(study):
    return everyone(study) | {"subjects": [name for name, own in study.items() for _ in own]}


def weights_in(params):
    """A row for each state, with the bias last."""
    return np.c_[params["input_weights"][:, 0], params["biases"]]


def compared(model, training, held_out, new, seed=0):
    """Held-out nats a frame, for the pooled fit, and the gains over it. The subjects in `new` are in no fit.

    The other fits start from the pooled one, as that with subjects would in any case.
    """
    new_training, new_held_out = ({name: study[name] for name in new} for study in (training, held_out))
    training, held_out = (
        {name: own for name, own in study.items() if name not in new} for study in (training, held_out)
    )
    pooled = cx.fit(model, **everyone(training), seed=seed)
    known = pooled.log_likelihood(**everyone(held_out))
    unknown = pooled.log_likelihood(**everyone(new_held_out))
    separate = sum(
        cx.fit(model, **together(own), init=pooled).log_likelihood(**together(held_out[name])).total
        for name, own in training.items()
    )
    fitted = cx.fit(model, **named(training), init=pooled)
    adapted = fitted.adapted(**named(new_training))
    return {
        "pooled": known.per_frame,
        "separate": separate / known.frames - known.per_frame,
        "subjects": fitted.log_likelihood(**named(held_out)).per_frame - known.per_frame,
        "new": fitted.log_likelihood(**named(new_held_out)).per_frame - unknown.per_frame,
        "adapted": adapted.log_likelihood(**named(new_held_out)).per_frame - unknown.per_frame,
    }


def show(title, rows):
    table = pd.DataFrame(rows)
    table["subjects - separate"] = table["subjects"] - table["separate"]
    print(f"{title}\n{table.agg(['mean', 'min', 'max']).round(4).to_string()}", flush=True)


def simulated(arguments):
    """Each subject has one training sequence. Half of them are left out of the fit, as new ones."""
    studies = [(cx.HMM(3), gaussian_subject, size) for size in (0, 0.3, 0.6)]
    for model, subject, size in [*studies, (cx.GLMHMM(2), choosing_subject, 0.3)]:
        rows = []
        for seed in range(arguments.seeds):
            rng = np.random.default_rng(seed)
            draws = [subject(rng, size) for _ in range(2 * SUBJECTS)]
            training = {name: [draw()] for name, draw in enumerate(draws)}
            held_out = {name: [draw() for _ in range(HELD_OUT)] for name, draw in enumerate(draws)}
            rows.append(compared(model, training, held_out, range(SUBJECTS, 2 * SUBJECTS), seed))
        show(f"{model!r}, size {size}", rows)


def mice(arguments):
    """The first minute, or four, of each recording is fitted, and its last four minutes are scored."""
    # The heights of the nose and the chest, the body's length, and the logarithm of its speed, at 5 frames a second.
    features = {}
    for file in sorted((arguments.folder / "pose" / "subtle" / "coords").glob("*.csv")):
        points = np.loadtxt(file, delimiter=",").reshape(-1, 9, 3)
        nose, anus, chest = points[::4, 0], points[::4, 2], points[::4, 3]
        speed = np.linalg.norm(np.diff(chest[:, :2], axis=0), axis=1)
        length = np.linalg.norm(nose - anus, axis=1)
        features[file.stem] = np.c_[nose[1:, 2], chest[1:, 2], length[1:], np.log(speed + 0.01)]
    animals = {name: name.partition("_")[2] for name in features}
    new = [name for name in features if animals[name] in sorted(set(animals.values()))[:3]]
    held_out = {name: [{"data": frames[-1200:]}] for name, frames in features.items()}
    for model, minutes in ((cx.HMM(5), 1), (cx.HMM(5), 4), (cx.ARHMM(5), 4)):
        training = {name: [{"data": frames[: 300 * minutes]}] for name, frames in features.items()}
        show(f"{model!r}, {minutes} minutes", [compared(model, training, held_out, new)])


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

    def regression(part):
        inputs = statsmodels.api.add_constant(pd.concat(part["inputs"]), prepend=False)
        return statsmodels.api.Logit(pd.concat(part["data"]), inputs)

    peer = regression(training).fit(disp=False)
    print(f"statsmodels' Logit: {regression(held_out).loglikeobs(peer.params).mean():.4f}")
    print(pd.DataFrame({"weight": peer.params, "error": peer.bse}).round(3).T.to_string())
    for count in (1, 2, 3):
        fitted = cx.fit(cx.GLMHMM(count), **training)
        staged = cx.fit(cx.GLMHMM(count), **training, subjects=stages[~scored], init=fitted)
        print(
            f"GLMHMM({count}): {fitted.log_likelihood(**held_out).per_frame:.4f}, and with stages as subjects "
            f"{staged.log_likelihood(**held_out, subjects=stages[scored]).per_frame:.4f}; "
            f"usage {fitted.usage.round(2)}, staying {np.diag(fitted.params['transition']).round(4)}"
        )
        for params in (fitted.params, fitted.standard_errors(**training).params):
            print(weights_in(params).round(3), flush=True)


def is_covered(truth, params, errors):
    return np.abs(weights_in(params) - truth) < 1.96 * weights_in(errors)


def coverage(arguments):
    """How often the true weight lies within 1.96 standard errors, with and without allowing for the unknown states."""
    covered = []
    naively = []
    ratios = []
    for seed in range(arguments.studies):
        draw = choosing_subject(np.random.default_rng(seed), 0)
        study = together([draw() for _ in range(SUBJECTS)])
        fitted = cx.fit(cx.GLMHMM(2), **study, init=STRATEGIES)
        errors = fitted.standard_errors(**study).params
        covered.append(is_covered(WEIGHTS, fitted.params, errors))

        # A weighted logistic regression for each state, as if its probabilities were known.
        weights = weights_in(fitted.params)
        inputs = np.c_[np.concatenate(study["inputs"]), np.ones(400 * SUBJECTS)]
        shares = np.concatenate([each.probabilities for each in fitted.posterior(**study)])
        variances = shares * expit(inputs @ weights.T) * expit(-inputs @ weights.T)
        known = np.linalg.inv(np.einsum("tk,ti,tj->kij", variances, inputs, inputs)).diagonal(0, 1, 2) ** 0.5
        naively.append(np.abs(weights - WEIGHTS) < 1.96 * known)
        ratios.append(weights_in(errors) / known)
    print(f"Median ratio of the errors, for each weight:\n{np.median(ratios, 0).round(2)}")
    print(
        f"Of {np.size(covered)}, covered: {np.mean(covered):.3f}; with known states: {np.mean(naively):.3f}"
    )


def coverage_with_subjects(arguments):
    """The same, for the shared weights and each subject's own. Each has two sequences."""
    shared = []
    own = []
    spreads = []
    for seed in range(arguments.studies):
        rng = np.random.default_rng(seed)
        draws = [choosing_subject(rng, 0.3) for _ in range(SUBJECTS)]
        study = named({name: [draw(), draw()] for name, draw in enumerate(draws)})
        fitted = cx.fit(cx.GLMHMM(2), **study, init=STRATEGIES)
        errors = fitted.standard_errors(**study)
        shared.append(is_covered(WEIGHTS, fitted.params, errors.params))
        spreads.append(weights_in(fitted.spread()))
        for draw, (name, subject) in zip(draws, fitted.subjects.items(), strict=True):
            own.append(is_covered(draw.weights, subject.params, errors.subjects[name]))
    print(f"Median spread of each weight, which is truly 0.6:\n{np.median(spreads, 0).round(2)}")
    for title, covered in {"shared": shared, "own": own}.items():
        print(f"Of {np.size(covered)} {title} weights, covered: {np.mean(covered):.3f}")
        print(np.mean(covered, 0).round(2))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (simulated, mice, rat, coverage, coverage_with_subjects)}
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
