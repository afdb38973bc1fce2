"""Structured VAEs on simulated data, at their defaults: python -m benchmarks.svae RESULT... [--seeds N].

A seed sets both the data and the fit. With --figures FOLDER, the first seed's result is drawn there.
"""

import argparse
import statistics
import time
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

import conjugax as cx
from benchmarks.timing import print_header, print_machine, print_row


def pinwheel(seed, draw, arms=5, twist=0.25, scale=10.0):
    points, truth = cx.simulate.pinwheel(arms, 500 // arms, twist=twist, scale=scale, seed=seed)
    fitted = cx.fit(cx.SVAE(cx.GMM(15), latent_dim=2), points, seed=seed)
    states, plain = fitted.states(points), cx.fit(cx.GMM(15), points, seed=seed)
    if draw:
        vae = cx.fit(cx.VAE(2), points, seed=seed)
        panels = {
            "GMM": (points, plain.states(points)),
            "VAE: samples": (vae.sample(500), 0 * truth + 7),
            "VAE: latent, by true arm": (vae.encode(points), truth),
            "SVAE": (points, states),
            "SVAE: latent": (fitted.encode(points), states),
        }
        figure = Figure((13, 2.9), layout="constrained")
        for axes, (title, (places, colours)) in zip(figure.subplots(1, 5), panels.items(), strict=True):
            axes.scatter(*places.T, 6, colours % 10, cmap="tab10", vmin=0, vmax=9)
            axes.set(title=title, xticks=[], yticks=[])
        draw(figure)
    return {
        "Adjusted Rand index": adjusted_rand_score(truth, states),
        "Components in use": np.count_nonzero(fitted.usage),
        "Negative bound, nats a point": -fitted.history[-200:].mean() / len(points),
        "Adjusted Rand index of the plain GMM": adjusted_rand_score(truth, plain.states(points)),
    }


def other_pinwheels(seed, draw):
    shapes = {
        "3 arms, scale 0.1": (3, 0.25, 0.1),
        "7 arms, scale 1000": (7, 0.25, 1e3),
        "twist 0.5": (5, 0.5, 10),
    }
    return {name: pinwheel(seed, None, *shape)["Adjusted Rand index"] for name, shape in shapes.items()}


def bouncing_dot(seed, draw):
    videos = cx.simulate.bouncing_dot(seed=seed)
    fitted = cx.fit(cx.SVAE(cx.LDS(4)), videos, seed=seed)
    clean, new = (
        np.array(cx.simulate.bouncing_dot(32, 75, noise=noise, seed=seed + 100)) for noise in (0, 0.06)
    )
    ahead = np.array([each.mean for each in fitted.forecast(list(new[:, :25]), 50, draws=100)])
    if draw:
        hidden = np.where(np.arange(75)[:, None] < 25, new[0], np.nan)
        figure = Figure((9, 4.5), layout="constrained")
        data, predictions, latents = figure.subplots(3, sharex=True)
        for axes, frames in ((data, new[0]), (predictions, fitted.reconstruct(hidden))):
            axes.imshow(frames.T, "gray", aspect="auto", vmin=0, vmax=1)
        latents.plot(fitted.encode(hidden))
        for axes, name in ((data, "data"), (predictions, "predictions"), (latents, "latent")):
            axes.axvline(24.5, color="tab:red")
            axes.set(ylabel=name, yticks=[])
        latents.set_xlabel("frame; the model sees those left of the line")
        draw(figure)
    return {
        "Bound, nats a sequence": fitted.history[-200:].mean() / len(videos),
        "Share of the variance forecast, 41 to 50 frames ahead": 1
        - np.var((ahead - clean[:, 25:])[:, 40:]) / clean.var(),
    }


def gradients(seed, draw):
    videos, curves = cx.simulate.bouncing_dot(seed=seed), {}
    methods = {
        "Natural, step 0.05": cx.NaturalGradient(iterations=1000),
        "Plain, step 0.05": cx.NaturalGradient(iterations=1000, natural=False),
        "Plain, step 50": cx.NaturalGradient(50.0, iterations=1000, natural=False),
    }
    for name, method in methods.items():
        history = cx.fit(cx.SVAE(cx.LDS(4)), videos, method=method, seed=seed).history
        curves[name] = history.reshape(-1, 20).mean(1) / len(videos)
    if draw:
        figure = Figure((6, 3.2), layout="constrained")
        axes = figure.subplots()
        for name, curve in curves.items():
            axes.plot(20 * np.arange(1, len(curve) + 1), curve, label=name)
        axes.set(xlabel="update", ylabel="bound, nats a sequence", ylim=(0, 700))
        axes.legend(frameon=False)
        draw(figure)
    return {name: curve[-5:].mean() for name, curve in curves.items()}


def segmentation(videos, truth, num_states, latent_dim, seed, draw):
    fitted = cx.fit(cx.SVAE(cx.SLDS(num_states, latent_dim)), videos, seed=seed)
    rows = [video.reshape(len(video), -1) for video in videos]
    scores = list(map(PCA(latent_dim, random_state=0).fit(np.concatenate(rows)).transform, rows))
    found = {"SLDS-SVAE": fitted.states(videos)}
    for lags in (1, 3):
        linear = cx.fit(cx.ARHMM(num_states, lags, transition="sticky"), scores, seed=seed)
        found[f"PCA and AR-HMM, lags={lags}"] = linear.states(scores)
    if draw:
        figure = Figure((10, 4), layout="constrained")
        top, *strips = figure.subplots(2 + len(found), sharex=True, height_ratios=[4, 1, *[1] * len(found)])
        shown = videos[0][:500]
        top.imshow((shown if shown.ndim == 2 else shown.max(1)).T, "gray", aspect="auto")
        top.set(yticks=[], ylabel="pixel")
        for axes, (name, paths) in zip(strips, {"Truth": truth, **found}.items(), strict=True):
            axes.imshow(paths[0][None, :500], "tab10", aspect="auto", vmin=0, vmax=9, interpolation="nearest")
            axes.set_yticks([0], [name])
        strips[-1].set_xlabel("frame")
        draw(figure)
    return {
        name: adjusted_rand_score(np.concatenate(truth), np.concatenate(paths))
        for name, paths in found.items()
    }


def switching_dots(seed, draw):
    return segmentation(*cx.simulate.switching_dots(seed=seed), 2, 5, seed, draw)


def animal(seed, draw):
    return segmentation(*cx.simulate.depth_video(seed=seed), 10, 10, seed, draw)


RESULTS = {
    result.__name__.replace("_", "-"): result
    for result in (pinwheel, other_pinwheels, bouncing_dot, gradients, switching_dots, animal)
}


def report(title, rows):
    """Prints each figure's median over the seeds, and the seeds' own."""
    print_header(title, "Median", "Each seed")
    for name in rows[0]:
        figures = [row[name] for row in rows]
        print_row(name, f"{statistics.median(figures):.4g}", ", ".join(f"{figure:.4g}" for figure in figures))
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", choices=RESULTS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--figures", type=Path)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", category=cx.errors.ConjugaxWarning)
    print_machine()
    for name in arguments.results:

        def draw(figure, name=name):
            figure.savefig(arguments.figures / f"svae-{name}.png", dpi=80)

        rows = []
        for seed in range(arguments.seeds):
            start = time.process_time()
            figures = RESULTS[name](seed, draw if arguments.figures and not seed else None)
            rows.append(figures | {"Processor seconds, of all the fits": round(time.process_time() - start)})
        report(name, rows)


if __name__ == "__main__":
    main()
