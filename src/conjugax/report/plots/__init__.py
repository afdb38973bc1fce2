"""Figures of data, fits and results. Each is a Matplotlib `Figure` that pyplot does not manage.

`data` is one sequence: an array (T, D) or (T,), or a data frame, whose names label the figure and whose index,
if it holds rising numbers, is the time. Names are drawn as they are written, never as mathematics.
"""

import math
import os
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from conjugax.errors import DataError
from conjugax.fitting import Fitted
from conjugax.fitting.results import Forecast
from conjugax.models.init.arrays import principal_axes, with_fixed_signs
from conjugax.report.plots.fonts import save_figure
from conjugax.report.plots.images import animate, filters
from conjugax.report.plots.panels import (
    BLUE,
    COLOURS,
    INK,
    MOST_TRACES,
    ORANGE,
    PLAIN,
    Series,
    draw_bouts,
    draw_heat_map,
    shade,
    stacked_panels,
    state_name,
)
from conjugax.report.topic_summary import Topics
from conjugax.runtime.atomic import replacing

__all__ = ["animate", "clusters", "filters", "forecast", "save", "states", "topics", "training"]

_MARKERS = "osD^vP*X<>p"
_MOST_TOPICS = 30
_MOST_WORDS = 8
_TOPICS_A_ROW = 3


def states(
    data: Any, states: Any = None, *, latents: Any = None, names: Sequence[str] | None = None
) -> Figure:
    """The data over time, shaded by state, above a row for each state. Past eight columns they are a heat map.

    Args:
        data: one sequence.
        states: (T,) as `Fitted.states` gives them, or (T, chains).
        latents: (T, M) continuous latents to draw below, such as `Fitted.posterior(data).mean`.
        names: of the states, from state 0.
    """
    series = Series.of(data)
    chains = [] if states is None else list(series.states(states).T)
    traces = len(series.columns) <= MOST_TRACES
    heights = [1.0] * len(series.columns) if traces else [3.0]
    rows = [min(3, 0.5 + 0.16 * len(np.unique(chain))) for chain in chains]
    if latents is not None:
        rows.append(1.5)
    figure, axes = stacked_panels(heights + rows, series.clock)
    if traces:
        for panel, name, values in zip(axes, series.columns, series.values.T, strict=False):
            series.draw(panel, name, values)
            if len(chains) == 1:
                shade(panel, series.edges, chains[0])
    else:
        draw_heat_map(axes[0], series)
    for number, (panel, chain) in enumerate(zip(axes[len(heights) :], chains, strict=False)):
        draw_bouts(panel, series.edges, chain, names)
        panel.set_ylabel("state" if len(chains) == 1 else f"chain {number}")
    if latents is not None:
        _draw_latents(axes[-1], series, series.beside(latents, "latents"))
    axes[-1].set_xlim(series.edges[0], series.edges[-1])
    return figure


def _draw_latents(axes: Axes, series: Series, latents: np.ndarray) -> None:
    if latents.shape[1] > MOST_TRACES:
        draw_heat_map(axes, series._replace(values=latents, columns=list(map(str, range(latents.shape[1])))))
    else:
        for number, values in enumerate(latents.T):
            axes.plot(series.time, values, color=COLOURS[number], linewidth=1, label=str(number))
        axes.legend(
            loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, ncols=1 + latents.shape[1] // 5
        )
    axes.set_ylabel("latent")


def clusters(data: Any, states: Any, *, names: Sequence[str] | None = None) -> Figure:
    """Rows as points, with a colour and a marker for each state.

    Data of more than two columns are shown on the first two principal axes of the standardised columns, with
    a missing cell at its column's mean.

    Args:
        data: one sequence.
        states: (T,) as `Fitted.states` gives them.
        names: of the states, from state 0.
    """
    series = Series.of(data)
    points = series.values
    labels = series.columns
    chain, *others = series.states(states).T
    if len(labels) < 2 or others:
        raise DataError("`clusters` needs at least two columns and one state a row; use `states` instead.")
    if len(labels) > 2:
        points = series.standardised().filled(0)
        points = points @ with_fixed_signs(principal_axes(points.T @ points, 2)[1])
        labels = ["principal axis 1", "principal axis 2"]
    figure, (axes,) = stacked_panels([5], labels[0], width=6.5)
    used = np.unique(chain)
    for state in used:
        colour = COLOURS[state % len(COLOURS)]
        marker = _MARKERS[state % len(_MARKERS)]
        axes.plot(*points[chain == state].T, marker, color=colour, markersize=3.5, alpha=0.7)
    legend = figure.legend(
        axes.lines, [""] * len(used), loc="outside right upper", title="state", frameon=False, markerscale=2
    )
    for text, state in zip(legend.get_texts(), used, strict=True):
        text.set(text=state_name(state, names), **PLAIN)
    axes.set_ylabel(labels[1], **PLAIN)
    return figure


def forecast(data: Any, forecast: Forecast, *, history: int | None = None) -> Figure:
    """The end of the data, then the forecast's mean, with bands around the central 50% and 90% of its draws.

    It shows the first eight columns.

    Args:
        data: one sequence.
        forecast: what `Fitted.forecast` gave for these data.
        history: how many frames of the data to show; by default four times the steps, and at least 100.
    """
    series = Series.of(data)
    steps = len(forecast.mean)
    mean = np.reshape(forecast.mean, (steps, -1))
    if mean.shape[1] != len(series.columns):
        raise DataError(f"The forecast has {mean.shape[1]} columns, and the data have {len(series.columns)}.")
    draws = np.reshape(forecast.draws, (-1, *mean.shape))[..., :MOST_TRACES]
    bands = np.quantile(draws, [[0.05, 0.95], [0.25, 0.75]], axis=0)
    future = series.time[-1] + series.step * np.arange(1, steps + 1)
    # A single step is drawn a step wide, or it would not show.
    span = future if steps > 1 else future + series.step * np.array([-0.5, 0.5])
    past = series.last(max(100, 4 * steps) if history is None else history)

    figure, axes = stacked_panels([2.8 if len(series.columns) == 1 else 1.3] * draws.shape[-1], series.clock)
    for column, panel in enumerate(axes):
        past.draw(panel, series.columns[column], past.values[:, column])
        for (lower, upper), label, alpha in zip(bands[..., column], ("90%", "50%"), (0.2, 0.4), strict=True):
            panel.fill_between(span, lower, upper, color=BLUE, alpha=alpha, linewidth=0, label=label)
        panel.plot(span, np.broadcast_to(mean[:, column], span.shape), color=BLUE, label="mean")
        panel.axvline(series.edges[-1], color=INK, linewidth=0.6, linestyle=":")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False)
    if len(axes) < len(series.columns):
        figure.suptitle(f"The first {len(axes)} of {len(series.columns)} columns", x=0.01, ha="left")
    return figure


def training(fitted: Fitted) -> Figure:
    """The objective in each iteration and, if the fit had validation data, their log likelihood below it.

    Args:
        fitted: what `fit` returned.
    """
    if not len(fitted.history):
        raise DataError("This model was given its parameters, so it has no training to show.")
    curves = [("objective (nats)", fitted.history, BLUE)]
    if len(fitted.validation_history):
        curves.append(("validation (nats a frame)", fitted.validation_history, ORANGE))
    figure, axes = stacked_panels([2.6] * len(curves), "iteration", width=6.5)
    for panel, (label, values, colour) in zip(axes, curves, strict=True):
        # A method that takes minibatches validates at even intervals, not in every iteration.
        iterations = np.linspace(0, len(fitted.history), len(values) + 1)[1:]
        panel.plot(iterations, values, color=colour, marker="o" if len(values) < 40 else "", ms=3)
        panel.set_ylabel(label)
        if values is fitted.history and np.ptp(values) < 1:  # a flat curve should look flat
            panel.set_ylim(values[-1] - 1, values[-1] + 1)
        panel.ticklabel_format(axis="y", useOffset=False)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    outcome = "converged" if fitted.converged else "did not converge"
    title = f"{type(fitted.model).__name__} by {type(fitted.method).__name__}: {outcome}"
    axes[0].set_title(title, loc="left")
    return figure


def topics(found: Topics) -> Figure:
    """A panel for each topic, in the order of their places in time. Of more than 30, those that vary most.

    Args:
        found: what `conjugax.report.topics` gave for one sequence.
    """
    if isinstance(found.course, list):
        raise DataError("A figure shows one sequence. Find the topics of one item of the list.")
    series = Series.of(found.course)
    strengths = series.values
    centres = series.time @ strengths / (strengths.sum(0) + 1e-12)
    shown = sorted((-strengths.std(0)).argsort(kind="stable")[:_MOST_TOPICS], key=centres.__getitem__)
    columns = min(_TOPICS_A_ROW, len(shown))
    rows = math.ceil(len(shown) / columns)
    figure = Figure((4 * columns, 1.3 * rows + 0.6), layout="constrained")
    for place, column in enumerate(shown, 1):
        topic = found.course.columns[column]
        words = ", ".join(map(str, found.words.word[found.words.topic == topic][:_MOST_WORDS]))
        axes = figure.add_subplot(rows, columns, place, xlim=series.edges[[0, -1]], yticks=[0, 1])
        axes.stairs(strengths[:, column], series.edges, fill=True, color=BLUE)
        axes.set_ylim(0, max(1, strengths[:, column].max()))
        axes.set_title(textwrap.fill(f"{topic}: {words}", 52, max_lines=2), loc="left", fontsize=9, **PLAIN)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(series.clock, fontsize=10, **PLAIN)
    figure.supylabel("strength", fontsize=10)
    if len(shown) < len(centres):
        figure.suptitle(f"The {len(shown)} of {len(centres)} topics that vary most", x=0.01, ha="left")
    return figure


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Writes a figure whole or not at all.

    Args:
        figure: any Matplotlib figure.
        path: its ending gives the format, such as .png, .svg or .pdf.
    """
    with replacing(path) as temporary:
        save_figure(figure, temporary, dpi=150)
