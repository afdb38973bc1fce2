"""Training speed of a TSBN beside NumPy, and the memory that 4,000 videos take. See docs/benchmarks/sbn.md."""

import argparse
import itertools
import resource
import time

import numpy as np
from scipy.special import expit

import conjugax as cx
from benchmarks.timing import print_header, print_machine, print_row

HIDDEN, FRAMES = 100, 100
UPDATES = 150


def numpy_nvil(videos, lags, rng):
    """Yields the bound a frame of each update. As in the authors' release: logits by step, gradients by sequence."""
    pixels = videos[0].shape[1]
    past_h, past_v = lags * HIDDEN, lags * pixels
    shapes = {"W1": (HIDDEN, past_h), "W2": (pixels, HIDDEN), "W3": (HIDDEN, past_v), "W4": (pixels, past_v)}
    shapes |= {"U1": (HIDDEN, past_h), "U2": (HIDDEN, pixels), "U3": (HIDDEN, past_v)}
    shapes |= {"A": (100, pixels), "w": (100,)}
    p = {name: rng.normal(0, 1e-3, shape) for name, shape in shapes.items()}
    p |= {"b": np.zeros(HIDDEN), "c": np.zeros(pixels), "d": np.zeros(HIDDEN)}
    running, moments = {}, None
    while True:
        v = videos[rng.integers(len(videos))].astype(float)
        (h, prior, proposal), emission = np.zeros((3, FRAMES, HIDDEN)), np.zeros_like(v)
        hs, vs = np.zeros((FRAMES + 1, past_h)), np.zeros((FRAMES + 1, past_v))
        for t in range(FRAMES):
            proposal[t] = p["d"] + p["U2"] @ v[t] + p["U1"] @ hs[t] + p["U3"] @ vs[t]
            h[t] = rng.random(HIDDEN) < expit(proposal[t])
            prior[t] = p["b"] + p["W1"] @ hs[t] + p["W3"] @ vs[t]
            emission[t] = p["c"] + p["W2"] @ h[t] + p["W4"] @ vs[t]
            hs[t + 1], vs[t + 1] = np.append(h[t], hs[t, :-HIDDEN]), np.append(v[t], vs[t, :-pixels])
        hs, vs = hs[:-1], vs[:-1]

        bound = log_bits(v, emission) + log_bits(h, prior) - log_bits(h, proposal)
        units = np.tanh(v @ p["A"].T)
        signal = bound - units @ p["w"]
        latest = np.array([signal.mean(), signal.var(ddof=1)])
        moments = latest if moments is None else 0.8 * moments + 0.2 * latest
        signal = ((signal - moments[0]) / max(1, np.sqrt(moments[1])))[:, None] / FRAMES
        da, de, dr = (
            (h - expit(prior)) / FRAMES,
            (v - expit(emission)) / FRAMES,
            signal * (h - expit(proposal)),
        )
        gradient = {"W1": da.T @ hs, "W3": da.T @ vs, "b": da.sum(0), "W2": de.T @ h, "W4": de.T @ vs}
        gradient |= {"c": de.sum(0), "U1": dr.T @ hs, "U2": dr.T @ v, "U3": dr.T @ vs, "d": dr.sum(0)}
        gradient |= {"w": signal[:, 0] @ units, "A": (signal * p["w"] * (1 - units**2)).T @ v}
        for name, g in gradient.items():
            mean, square, step = running.get(name) or (g, g**2, 0)
            mean, square = 0.95 * mean + 0.05 * g, 0.95 * square + 0.05 * g**2
            step = 0.9 * step + 1e-4 * (g - 1e-4 * p[name]) / np.sqrt(square - mean**2 + 1e-4)
            running[name] = mean, square, step
            p[name] += step
        yield bound.mean()


def log_bits(bits, logits):
    return np.sum(bits * logits - np.logaddexp(0, logits), 1)


def ours(model, videos, method):
    """The fit, and its frames a second after the first report, which follows compilation."""
    reports = []
    fitted = cx.fit(
        model, videos, method=method, progress=lambda done, _: reports.append((done, time.perf_counter()))
    )
    updates, seconds = np.subtract(reports[-2], reports[0])
    return fitted, updates * fitted.method.batch_size * min(fitted.method.window, FRAMES) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lags", type=int, nargs="+", default=[1, 2, 4])
    options = parser.parse_args()
    print_machine()
    videos = cx.simulate.bouncing_balls(4000)
    cx.fit(cx.TSBN((100, 100), 2), videos, method=cx.StraightThrough(iterations=UPDATES))
    size, peak = (
        sum(video.nbytes for video in videos),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    )
    print(
        f"Videos {size / 1e9:.2f} GB; the whole process at its peak {peak / 1e9:.2f} GB, {peak / size:.2f} times\n"
    )

    print_header("Order", "NumPy, frames/s", "NVIL.published()", "Ratio", "Default", "Ratio")
    for lags in options.lags:
        start = time.perf_counter()
        bounds = list(itertools.islice(numpy_nvil(videos, lags, np.random.default_rng(0)), UPDATES))
        baseline = UPDATES * FRAMES / (time.perf_counter() - start)
        fitted, published = ours(
            cx.TSBN(HIDDEN, lags, published=True), videos, cx.NVIL.published(iterations=UPDATES)
        )
        reached = np.mean(fitted.history[-50:]) / (len(videos) * FRAMES)
        np.testing.assert_allclose(reached, np.mean(bounds[-50:]), rtol=0.03)
        _, default = ours(
            cx.TSBN(HIDDEN, lags), videos, cx.StraightThrough(iterations=2 * UPDATES, holdout=0)
        )
        cells = [
            text for speed in (published, default) for text in (f"{speed:,.0f}", f"{speed / baseline:.1f}")
        ]
        print_row(lags, f"{baseline:,.0f}", *cells)


if __name__ == "__main__":
    main()
