"""Draws the guide's pictures from simulated data. Run it from the root, as `python -m docs.pictures [NAME...]`."""

import contextlib
import functools
import io
import itertools
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from scipy import signal

import conjugax as cx
from conjugax import behavior, simulate
from conjugax.behavior.cohort import write_cohort
from conjugax.report.compare.figures import figures
from conjugax.report.compare.subject import Subject
from conjugax.report.measure.figures import Figures
from conjugax.report.measure.maps import track_charts
from conjugax.report.plots.style import DEFAULT_STYLE, FigureStyle, house_style
from tests.manual import pages
from tests.manual.test_study_tutorial import name_for

FOLDER = Path(__file__).resolve().parent / "guide" / "pictures"
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#c9bb1e", "#444444"]
BLUE, ORANGE = COLOURS[:2]
NAMES = simulate.Mouse.syllable_names
# Pairs of the simulated mouse's keypoints.
BONES = [(0, 1), (0, 2), (1, 3), (2, 3), (3, 4), (3, 5), (4, 6), (5, 6)]


@functools.cache
def study():
    """The demo's mice, their syllables, and the same under the names of the movements that they mostly hold."""
    mice = simulate.mice()
    recordings = [cx.io.Recording(m.name, m.keypoints, m.positions, m.confidence) for m in mice]
    found = behavior.segment(recordings, fps=30, num_states=12, check=False)
    scores = found.score({m.name: np.array(NAMES)[m.syllables] for m in mice})
    names = {number: scores.names[row.argmax()] for number, row in enumerate(scores.confusion) if row.any()}
    return mice, scores, found.named(names)


@functools.cache
def tutorial():
    return pages.python("docs/guide/first-model.md")


def panels(rows=1, columns=1, height=2.6, **options):
    figure, axes = plt.subplots(rows, columns, figsize=(8, height), layout="constrained", **options)
    for each in figure.axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def shade(axes, states, alpha=0.25, fps=1):
    edges = [0, *np.flatnonzero(np.diff(states)) + 1, len(states)]
    for start, stop in itertools.pairwise(edges):
        axes.axvspan(start / fps, stop / fps, color=COLOURS[states[start]], alpha=alpha, linewidth=0)
    axes.set_xlim(0, len(states) / fps)


def syllables():
    """The typical movement of each syllable, above the syllables of three mice."""
    mice, _, found = study()
    figure = plt.figure(figsize=(8, 3.4), layout="constrained")
    above, below = figure.subfigures(2, height_ratios=[1.2, 1])
    bouts = found.bouts().query("frames >= 10")
    numbers = np.unique(bouts["syllable"])
    poses = {m.name: found.poses(m.name) @ [1, 1j] for m in mice}
    for axes, number, colour in zip(above.subplots(1, len(numbers)), numbers, COLOURS, strict=True):
        chosen = bouts[bouts["syllable"] == number]
        clips = np.array([poses[row.recording][row.frame : row.frame + 10] for row in chosen.itertuples()])
        body = clips[:, :1, [3]] - clips[:, :1, [6]]
        clips = 1j * (clips - clips[:, :1, [3]]) / body
        typical = np.median(clips.real, 0) + 1j * np.median(clips.imag, 0)
        for pose, alpha in zip(typical[::3], [0.15, 0.25, 0.4, 1], strict=True):
            bones = pose[np.transpose(BONES)]
            axes.plot(bones.real, bones.imag, ".-", color=colour, alpha=alpha, linewidth=1, markersize=4)
        axes.set(title=found.names[number], xlim=(-1.05, 1.05), ylim=(-1.1, 2), aspect="equal")
        axes.set_axis_off()
    for axes, mouse in zip(below.subplots(3, sharex=True), mice[::5], strict=True):
        shade(axes, np.searchsorted(numbers, found.syllables[mouse.name][:900]), alpha=1, fps=30)
        axes.set_yticks([0.5], [mouse.name])
    axes.set_xlabel("seconds")
    return figure


def poses():
    """What goes in, and what comes out."""
    mice, _, found = study()
    mouse, frames = mice[0], slice(0, 240)
    figure, (above, below) = panels(2, height=3.2, sharex=True, height_ratios=[3, 1])
    for point, colour in [(0, "black"), (6, "grey")]:
        above.plot(
            np.arange(240) / 30, mouse.positions[frames, point, 0], colour, label=mouse.keypoints[point]
        )
    above.set_ylabel("x in pixels")
    above.legend(frameon=False)
    numbers = np.unique(found.bouts()["syllable"])
    shade(below, np.searchsorted(numbers, found.syllables[mouse.name][frames]), alpha=0.5, fps=30)
    for bout in found.bouts().query(f"recording == '{mouse.name}' and frame + frames <= 240").itertuples():
        if bout.frames > 5:
            middle = (bout.frame + bout.frames / 2) / 30
            below.text(middle, 0.5, bout.name, rotation=90, ha="center", va="center", fontsize=8)
    below.set(yticks=[], xlabel="seconds", ylabel="syllable")
    return figure


def usage():
    """The figure that `conjugax compare` writes."""
    mice, _, found = study()
    comparison = behavior.compare(found, {m.name: m.group for m in mice}, classifier=False)
    with house_style():
        return next(figures(Subject(comparison, DEFAULT_STYLE))).figure


@functools.cache
def factorial():
    """The second tutorial's comparison, by the names of its figures."""
    mice = simulate.mice(design="factorial", per_group=8, seconds=180)
    found = behavior.segment(write_cohort(mice, Path("factorial")), fps=30, check=False)
    found = found.named({number: name_for(words) for number, words in found.descriptions.items()})
    design = {"factors": "genotype,sex", "covariates": "batch", "cluster": "cage", "bins": 30}
    comparison = behavior.compare(found, "factorial/groups.csv", permutations=9999, **design)
    with house_style():
        return {each.name: each.figure for each in figures(Subject(comparison, FigureStyle(width="double")))}


def terms():
    return factorial()["terms"]


def fingerprints():
    return factorial()["fingerprints"]


def confusion():
    _, scores, _ = study()
    counts = scores.confusion[scores.confusion.any(1)]
    figure, axes = panels(height=3)
    picture = axes.imshow((counts / counts.sum(1, keepdims=True)).T, cmap="Blues", vmin=0, aspect="auto")
    axes.set(xlabel="syllable", ylabel="label", xticks=range(len(counts)))
    axes.set_yticks(range(len(scores.names)), scores.names)
    figure.colorbar(picture, label="share of the syllable's frames")
    return figure


def shuffles():
    rng = np.random.default_rng(1)
    values = np.concatenate([rng.normal(12, 2.5, 8), rng.normal(14.3, 2.5, 8)])
    shuffled = rng.permuted(np.tile(values, (10_000, 1)), axis=1)
    figure, (left, right) = panels(1, 2, width_ratios=[1, 2.5])
    left.scatter(np.repeat([0, 1], 8) + rng.uniform(-0.15, 0.15, 16), values, c=np.repeat([BLUE, ORANGE], 8))
    left.set(ylabel="% of time grooming", xlim=(-0.5, 1.5))
    left.set_xticks([0, 1], ["control", "treated"])
    right.hist(shuffled[:, 8:].mean(1) - shuffled[:, :8].mean(1), 40, color="silver", label="groups shuffled")
    right.axvline(values[8:].mean() - values[:8].mean(), color=ORANGE, label="real groups")
    right.set(xlabel="difference between the groups", yticks=[])
    right.legend(frameon=False, loc="upper left")
    return figure


def zones():
    mice = simulate.mice(design="factorial", per_group=3, seconds=180)
    found = behavior.segment(write_cohort(mice, Path()), fps=30, num_states=8, check=False)
    measured = behavior.measure(found, {m.name: m.name.partition("_")[0] for m in mice}, zones="center")
    floors = {name: each.floor for name, each in measured.traces.recordings.items()}
    with house_style():
        return next(track_charts(Figures(measured, DEFAULT_STYLE), floors)).figure


def crops():
    truth = simulate.depth_recording(seconds=4, interruptions=False)
    frames = np.array(list(truth.frames()))
    frames.tofile("depth.dat")
    pictures = behavior.extract("depth.dat", "depth.h5", fps=truth.fps, preview=False).pictures
    figure, (above, below) = panels(2, 5, height=2.9)
    floor = np.median(frames[0, 180:240, 220:290])
    for whole, cropped, frame in zip(above, below, range(10, 120, 25), strict=True):
        whole.imshow(np.where(frames[frame] > 0, floor - frames[frame], np.nan), vmin=0, vmax=70)
        whole.set_title(f"frame {frame}", fontsize=10)
        cropped.imshow(pictures[frame], vmin=0, vmax=70)
    for axes in figure.axes:
        axes.set_axis_off()
    return figure


def track():
    return tutorial().figure


def steps():
    page = tutorial()
    figure, axes = panels(height=2.3)
    bins = np.arange(-6, 15, 0.5)
    axes.hist(page.track[:, 0], bins, color="silver", label="the data")
    axes.hist(page.simulated[:, 0], bins, histtype="step", color=BLUE, linewidth=2, label="the Gaussian HMM")
    axes.set(xlabel="step length", ylabel="frames")
    axes.legend(frameon=False)
    return figure


def blocks():
    return cx.graphs.draw(tutorial().fits[1])


def models():
    """Data of the kind that each of four models describes."""
    rng = np.random.default_rng(0)
    states = np.repeat([0, 1, 2, 0, 2, 1], 50)
    swing = np.cos(np.cumsum(np.array([0.15, 0.45, 1.1])[states]))
    drift = signal.lfilter([1], [1, -1.9, 0.92], rng.normal(0, 0.05, 300))
    figure, axes = panels(2, 2, height=3.8, sharex=True)
    levels, rhythms, smooth, both = axes.flat
    levels.plot(np.array([0, 3, -3])[states] + rng.normal(0, 0.7, 300), "black", linewidth=0.7)
    rhythms.plot(swing, "black", linewidth=0.7)
    for panel, latent in [(smooth, drift), (both, swing)]:
        panel.plot(latent + rng.normal(0, 0.35, 300), ".", color="grey", markersize=2)
        panel.plot(latent, "black", linewidth=0.7)
        panel.set_xlabel("frame")
    for panel in (levels, rhythms, both):
        shade(panel, states)
    titles = ["HMM: levels", "ARHMM: rhythms", "LDS: a smooth path in noise", "SLDS: rhythms in noise"]
    for panel, title in zip(axes.flat, titles, strict=True):
        panel.set(title=title, yticks=[])
    return figure


def queries():
    """A gap that is filled and a forecast, from an LDS of a slow oscillation."""
    cos, sin = np.cos(0.2), np.sin(0.2)
    params = {
        "start_covariance": np.eye(2),
        "dynamics_weights": 0.99 * np.array([[cos, -sin], [sin, cos]]),
        "dynamics_covariance": 0.01 * np.eye(2),
        "readout_weights": np.eye(1, 2),
        "readout_variances": np.array([0.05]),
    }
    fitted = cx.Fitted.from_params(cx.LDS(2), params)
    y = fitted.sample(150, seed=1)
    y[60:90] = np.nan
    future = fitted.forecast(y, steps=60)
    mean, spread = future.mean[:, 0], 1.645 * np.sqrt(future.variance[:, 0])
    figure, axes = panels()
    axes.plot(y, ".", color="grey", markersize=4, label="data")
    axes.plot(fitted.reconstruct(y), "black", linewidth=1, label="reconstruct")
    axes.plot(range(60, 90), fitted.impute(y)[60:90], color=ORANGE, linewidth=2.5, label="impute")
    axes.plot(range(150, 210), mean, color=BLUE, linewidth=2.5, label="forecast")
    axes.fill_between(range(150, 210), mean - spread, mean + spread, color=BLUE, alpha=0.2, linewidth=0)
    axes.set(xlabel="frame", yticks=[])
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def turns():
    page = pages.python("docs/guide/emissions.md")
    figure, (track, lengths, angles) = panels(1, 3)
    heading = np.cumsum(page.table["turn"].fillna(0))
    places = np.cumsum(page.table["step"] * np.exp(1j * heading)).to_numpy()[:300]
    track.plot(places.real, places.imag, color="0.7", linewidth=0.6, zorder=0)
    track.scatter(places.real, places.imag, 6, np.take(COLOURS, page.states[:300]))
    track.set(title="The track", aspect="equal")
    track.axis("off")
    for state, name in enumerate(["encamped", "travelling"]):
        own = page.table[page.states == state]
        lengths.hist(own["step"], np.linspace(0, 2.5, 36), color=COLOURS[state], alpha=0.7, label=name)
        angles.hist(own["turn"], np.linspace(-np.pi, np.pi, 25), color=COLOURS[state], alpha=0.7)
    lengths.set(title="Steps", xlabel="km", ylabel="frames")
    lengths.legend(frameon=False)
    angles.set(title="Turns")
    angles.set_xticks([-np.pi, 0, np.pi], ["−π", "0", "π"])
    return figure


def pinwheel():
    points, _ = simulate.pinwheel()
    fitted = cx.fit(cx.SVAE(cx.GMM(15), 2), points)
    states = fitted.states(points)
    shown = {
        "A Gaussian mixture": (points, cx.fit(cx.GMM(15), points).states(points)),
        "An SVAE": (points, states),
        "The SVAE's latent": (fitted.encode(points), states),
    }
    figure, row = panels(1, 3)
    for axes, (title, (places, labels)) in zip(row, shown.items(), strict=True):
        _, used = np.unique(labels, return_inverse=True)
        axes.scatter(*places.T, 6, used, cmap="tab20", vmin=0, vmax=19)
        axes.set(title=title, aspect="equal")
        axes.axis("off")
    return figure


def save(figure, name):
    """With a palette, which makes the file a third of the size."""
    drawn = io.BytesIO()
    figure.savefig(drawn, format="png", dpi=110)
    Image.open(drawn).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(
        FOLDER / f"{name}.png", optimize=True
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for draw in [
            models,
            shuffles,
            syllables,
            poses,
            usage,
            terms,
            fingerprints,
            confusion,
            zones,
            crops,
            track,
            steps,
            blocks,
            queries,
            turns,
            pinwheel,
        ]:
            if draw.__name__ in sys.argv or len(sys.argv) == 1:
                save(draw(), draw.__name__)
