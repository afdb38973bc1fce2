"""Structured VAEs beside their cheap rivals: python -m benchmarks.svae RESULTS [PROBLEM...] [--data FOLDER].

Each fit adds a line to the file RESULTS, and one that is there already is not made again. The tables are of the whole
file, so with no problems this only prints them.
"""

import argparse
import collections
import contextlib
import dataclasses
import json
import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import conjugax as cx
from benchmarks.svae_problems import GROUPS, PROBLEMS
from benchmarks.timing import print_header, print_machine, print_row
from conjugax.models.autoencoders import priors, starts
from conjugax.models.autoencoders.floor import FlooredTrainer
from conjugax.models.autoencoders.linear_start import linear_networks, principal_codes, regressed_readout
from conjugax.models.init.guesses import numpy_rng

DEFAULT = "svae"
UNTRAINED = "no-training"
RIVALS = "rivals"


def principal_start(prior, blank, sample, key):
    """The prior fitted to principal components, in place of the linear model's own fit."""
    blocks, components = prior.fit(sample.data, principal_codes(sample, prior.size, numpy_rng(key)), key)
    return blocks, linear_networks(*blank, sample, regressed_readout(sample, components.latents))


def plain_gradients(step_size):
    return mock.patch.object(cx.SVAE, "default_method", cx.NaturalGradient(step_size, natural=False))


ABLATIONS = {
    "no-clusters": mock.patch.object(starts, "propose_clusters", return_value=None),
    "no-surface": mock.patch.object(starts, "unrolled", return_value=None),
    "no-movements": mock.patch.object(priors, "find_movements", return_value=None),
    "no-linear-fit": mock.patch.object(starts, "linear", principal_start),
    "plain-gradients": plain_gradients(0.05),
    "long-plain-gradients": plain_gradients(50.0),
}
# Other models with networks. They have no states, so they suit only the problems that are scored by likelihood.
BASELINES = {"flds": cx.FLDS, "deep-markov": cx.DeepMarkov, "vae": cx.VAE}


# Measuring


def measured(fit, score):
    """The fit's scores, processor seconds and warnings. One that raises is a result too."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", cx.errors.ConjugaxWarning)
        began = time.process_time()
        try:
            fitted = fit()
        except cx.errors.FitError as error:
            return None, {"error": str(error)}
        seconds = time.process_time() - began
    said = [str(warning.message) for warning in caught]
    return fitted, {"scores": score(fitted), "seconds": seconds, "warnings": said}


def svae_results(problem, name, seed):
    """By name. The default's start is scored too, as the ablation of training."""
    model = problem.model
    if name in BASELINES:
        model = BASELINES[name](model.latent_dim, observations=model.observations)

    def fit():
        return cx.fit(model, problem.data, validation=problem.validation, seed=seed)

    watched = mock.patch.object(
        FlooredTrainer, "conclude", autospec=True, side_effect=FlooredTrainer.conclude
    )
    with ABLATIONS.get(name, contextlib.nullcontext()), watched as conclude:
        fitted, result = measured(fit, problem.score)
    if fitted is None:
        return {name: result}
    result |= {"converged": fitted.converged, "diagnostics": dict(fitted.diagnostics)}
    if name != DEFAULT:
        return {name: result}
    *_, start = conclude.call_args.args
    with jax.enable_x64(True):
        params = jax.device_get(model.to_params(start, fitted.schema))
    return {name: result, UNTRAINED: {"scores": problem.score(dataclasses.replace(fitted, params=params))}}


def run(path, name, methods, seeds, folder):
    """Makes those of one problem's fits that the file lacks."""
    done = {(row["seed"], row["method"]) for row in read(path) if row["problem"] == name}

    def save(seed, method, result):
        line = json.dumps({"problem": name, "seed": seed, "method": method, **result})
        with path.open("a") as file:
            print(line, file=file)
        print(line, flush=True)

    for seed in seeds:
        problem = PROBLEMS[name](seed, folder)
        for rival, fit in problem.rivals.items():
            if RIVALS in methods and (seed, rival) not in done:
                save(seed, rival, measured(fit, dict)[1] | {"rival": True})
        for method in methods:
            if method != RIVALS and (seed, method) not in done:
                for own, result in svae_results(problem, method, seed).items():
                    save(seed, own, result)


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


# Tables


def figures(rows, score=None):
    """Of the fits that did not raise. The score is by default the first."""
    scored = [row["scores"] for row in rows if "scores" in row]
    return [scores[score or next(iter(scores))] for scores in scored if score in (None, *scores)]


def summary(rows, score=None):
    """The median, the range and the number of seeds."""
    found = figures(rows, score)
    raised = sum("error" in row for row in rows)
    text = f"{np.median(found):.3f} ({min(found):.3f} to {max(found):.3f}), n = {len(found)}" if found else ""
    return f"{text}; {raised} raised" if raised else text


def print_results(table):
    print_header("Problem", "Score", "SVAE", "Best rival", "Its score", "First fit, s", "Later fits, s")
    for problem, methods in table.items():
        own = [row for row in methods[DEFAULT] if "scores" in row]
        rivals = [name for name, rows in methods.items() if rows and "rival" in rows[0] and figures(rows)]
        if not methods[DEFAULT] or not rivals:
            continue
        if not own:
            print_row(problem, "", summary(methods[DEFAULT]))
            continue
        best = max(rivals, key=lambda name: np.median(figures(methods[name])))
        first, *later = (row["seconds"] for row in own)
        seconds = f"{first:.0f}", f"{np.median(later):.0f}" if later else ""
        for score in own[0]["scores"]:
            scores = summary(methods[DEFAULT], score), best, summary(methods[best], score)
            print_row(problem, score, *scores, *seconds)


def print_ablations(table):
    print_header("Method", "Problem", "Its score", "The default's, on the same seeds")
    for ablation in (*ABLATIONS, UNTRAINED, *BASELINES):
        for problem, methods in table.items():
            if seeds := {row["seed"] for row in methods[ablation]}:
                paired = [row for row in methods[DEFAULT] if row["seed"] in seeds]
                print_row(ablation, problem, summary(methods[ablation]), summary(paired))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("problems", nargs="*", help=f"any of {', '.join([*GROUPS, *PROBLEMS])}")
    parser.add_argument("--data", type=Path, help="the folder of real data")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument(
        "--methods", nargs="+", choices=[DEFAULT, RIVALS, *ABLATIONS, *BASELINES], default=[DEFAULT, RIVALS]
    )
    arguments = parser.parse_args()
    names = [name for given in arguments.problems for name in GROUPS.get(given, [given])]
    if unknown := set(names) - set(PROBLEMS):
        parser.error(f"no such problem: {', '.join(sorted(unknown))}")

    print_machine()
    # A problem's seeds share one process and so its compiled programs, which are freed with it.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in names:
            pool.submit(
                run, arguments.results, name, arguments.methods, arguments.seeds, arguments.data
            ).result()

    table = {name: collections.defaultdict(list) for name in PROBLEMS}
    for row in read(arguments.results):
        table[row["problem"]][row["method"]].append(row)
    print_results(table)
    print()
    print_ablations(table)


if __name__ == "__main__":
    main()
