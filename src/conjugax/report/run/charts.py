"""The report's charts, each as a data URI."""

import contextlib
import io
from collections.abc import Iterator

import matplotlib as mpl
import matplotlib.image
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy import optimize

from conjugax.behavior.measures.bouts import bouts
from conjugax.report.pages import data_uri
from conjugax.report.plots.fonts import save_figure

INK = "#46505a"
_BLUE = "#31688e"
_ORANGE = "#d55e00"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "conjugax",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#b4bcc4",
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK),
}


@contextlib.contextmanager
def house_style() -> Iterator[None]:
    """Charts made in this block ignore the user's own matplotlib settings, and leave them as they were."""
    with mpl.style.context(["default", _STYLE]):
        yield


def palette(speeds: np.ndarray) -> np.ndarray:
    """RGBA for each syllable, from dark for the slowest to light for the fastest, and clear for -1.

    No set of 25 hues can be told apart, so colour carries an order. Viridis is colour-blind safe.
    """
    rank = np.argsort(np.argsort(speeds)) / (len(speeds) - 1)
    return np.vstack([mpl.colormaps["viridis"](0.95 * rank), np.zeros(4)])


def strip(colours: np.ndarray) -> str:
    """An image one pixel high of the RGBA colours (N, 4)."""
    return _png(colours[None])


def portrait(pictures: np.ndarray) -> str:
    """Pictures (N, h, w) of values from 0 to 1, side by side."""
    return _png(mpl.colormaps["magma"](np.hstack(list(pictures)).clip(0, 1)))


def _png(colours: np.ndarray) -> str:
    file = io.BytesIO()
    mpl.image.imsave(file, colours, format="png", metadata={"Software": "conjugax"})
    return data_uri("image/png", file.getvalue())


def shades(shares: np.ndarray) -> np.ndarray:
    """RGBA from white for 0 to dark blue for 1."""
    return mpl.colormaps["Blues"](shares)


def close_up(syllables: np.ndarray, edges: np.ndarray, colours: np.ndarray) -> str:
    """Bouts over time. `edges` are the times at which each frame starts, and the last one ends."""
    axes = _axes("Time (s)", "Syllable", size=(10, 3))
    syllable, first, length = bouts(syllables)
    axes.barh(syllable, edges[first + length] - edges[first], 0.9, edges[first], color=colours[syllable])
    axes.set(xlim=(edges[0], edges[-1]), ylim=(len(colours) - 1.2, -0.8))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    return as_svg(axes.figure)


def usage(shares: np.ndarray, colours: np.ndarray) -> str:
    """A bar for each syllable's share of the time."""
    axes = _axes("Syllable", "Share of time")
    axes.bar(np.arange(len(shares)), shares, color=colours[:-1])
    axes.set_xlim(-0.8, len(shares) - 0.2)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return as_svg(axes.figure)


def durations(seconds: np.ndarray, bouts: np.ndarray, step: float, target: float) -> str:
    """A histogram of bouts, from how many last each number of `seconds`."""
    axes = _axes("Duration (s)", "Bouts", size=(4.6, 3.8))
    longest = max(np.quantile(seconds, 0.98, weights=bouts, method="inverted_cdf"), 2 * target)
    axes.hist(seconds, list((np.arange(longest / step + 1) + 0.5) * step), weights=bouts, color=_BLUE)
    axes.axvline(target, color=_ORANGE, linestyle="--", label="target median")
    axes.legend(frameon=False)
    return as_svg(axes.figure)


def transitions(counts: np.ndarray) -> str:
    """What follows each syllable, from the counts [from, to]."""
    axes = _axes("Next syllable", "Syllable", size=(4.6, 3.8))
    return _row_shares(axes, counts)


def _row_shares(axes: Axes, counts: np.ndarray) -> str:
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, interpolation="none")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    bar = axes.figure.colorbar(image, format=PercentFormatter(1, 0), shrink=0.8)
    bar.ax.spines["outline"].set_visible(False)
    return as_svg(axes.figure)


def between_fits(counts: np.ndarray) -> str:
    """What the second fit makes of each syllable. Its states are ordered to match."""
    axes = _axes("The second fit's syllable", "Syllable", size=(4.6, 3.8))
    matched = counts[:, optimize.linear_sum_assignment(counts, maximize=True)[1]]
    return _row_shares(axes, matched)


def _axes(x: str, y: str, size: tuple[float, float] = (4.6, 2.7)) -> Axes:
    axes = Figure(size, layout="constrained").add_subplot(xlabel=x, ylabel=y)
    if "(s)" not in x:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    return axes


def as_svg(figure: FigureBase) -> str:
    """A figure as an SVG picture for a page."""
    assert isinstance(figure, Figure)
    file = io.BytesIO()
    save_figure(figure, file, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
    return data_uri("image/svg+xml", file.getvalue())
