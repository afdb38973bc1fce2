"""Topics, each with its words above its course."""

import math
import textwrap

from matplotlib.figure import Figure

from conjugax.errors import DataError
from conjugax.report.plots.panels import BLUE, PLAIN, Series
from conjugax.report.topic_summary import Topics

_MOST_TOPICS = 30
_MOST_WORDS = 8
_COLUMNS = 3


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
    columns = min(_COLUMNS, len(shown))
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
