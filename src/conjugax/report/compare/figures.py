"""The figures of a comparison. They show each animal, and are drawn to be printed."""

import math
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from conjugax.behavior import Comparison
from conjugax.report.compare.page import label_of, p_value, tests_of

# Users' names are text, not formulas, and stay editable in the PDF.
STYLE: dict[Any, Any] = {"text.parse_math": False, "pdf.fonttype": 42, "font.size": 9}

# These are colour-blind safe.
_DISTINCT = ("#59636d", "#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_RULE = "#b4bcc4"
_INK = "#1d2730"

_MOST_PANELS = 8
_LONGEST_LABEL = 28


def figures(comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    """Each figure that the comparison has the data for, with the name of its files."""
    for measure, tests in tests_of(comparison).items():
        if tests["p"].notna().any():
            draw = _transitions if measure == "transitions" else _by_syllable
            yield measure, draw(comparison, measure, tests[tests["p"].notna()])
    if comparison.trend.query("measure == 'usage'")["p"].notna().any():
        yield "trend", _trend(comparison)
    yield "animals", _animals(comparison)
    if len(comparison.classifier):
        yield "classifier", _classifier(comparison)


def _by_syllable(comparison: Comparison, measure: str, tests: pd.DataFrame) -> Figure:
    """Above, the animals and each group's mean. Below, each group's difference from the reference."""
    groups = comparison.roster.groups
    colours = _colours(comparison)
    place = pd.Series(np.arange(len(tests)), tests["syllable"])
    offsets = pd.Series((np.arange(len(groups)) - (len(groups) - 1) / 2) * 0.8 / len(groups), groups)
    width = np.clip(1.4 + len(tests) * (0.12 + 0.09 * len(groups)), 5, 20)
    figure = Figure((width, 5.2), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=(2, 1))

    def rows(table: pd.DataFrame) -> pd.DataFrame:
        table = table[(table["measure"] == measure) & table["syllable"].isin(place.index)]
        return table.assign(x=table["syllable"].map(place).astype(float) + table["group"].map(offsets))

    animals = rows(comparison.animals)
    means = rows(comparison.means)
    reference = groups[comparison.roster.pairs[0][0]]
    pairs = rows(comparison.pairs[comparison.pairs["reference"] == reference])
    if comparison.roster.kind != "independent":
        lines = animals.sort_values("x").groupby(["animal", "syllable"])[["x", "value"]]
        segments = [each.to_numpy() for _, each in lines]
        above.add_collection(mpl.collections.LineCollection(segments, color=_RULE, lw=0.4, zorder=0))
    else:
        animals["x"] += np.random.default_rng(0).uniform(-0.25, 0.25, len(animals)) / len(groups)
    for group, colour in colours.items():
        own, mean, pair = (table[table["group"] == group] for table in (animals, means, pairs))
        above.scatter(own["x"], own["value"], 7, color=colour, alpha=0.4, linewidths=0)
        _estimates(above, mean["x"], mean[["low", "mean", "high"]], colour)
        interval = pair[["difference_low", "difference", "difference_high"]]
        _estimates(below, pair["x"], interval, colour, filled=pair["significant"].to_numpy())
    top = above.get_xaxis_transform()
    for x in place[tests["significant"].to_numpy()]:
        above.text(x, 1, "*", transform=top, ha="center", va="center_baseline", size=15)

    unit = tests["unit"].iloc[0]
    above.set_ylabel(f"{measure.capitalize()} ({unit})")
    low, high = above.get_ylim()
    above.set_ylim(bottom=max(low, min(0, animals["value"].min()) - 0.02 * high))
    below.axhline(0, color=_RULE, lw=0.8, zorder=0)
    below.set(
        ylabel=f"Difference from\n{_short(reference)}", xlabel="Syllable", xlim=(-0.6, len(tests) - 0.4)
    )
    _ticks(below, [label_of(row) for _, row in tests.iterrows()], upright=len(tests) > 50)
    for axes in (above, below):
        for x in place[1::2]:
            axes.axvspan(x - 0.5, x + 0.5, color="#f4f6f8", lw=0, zorder=-1)
        if measure == "usage":
            _as_percent(axes)
    _legend(figure, comparison)
    return figure


def _transitions(comparison: Comparison, measure: str, tests: pd.DataFrame) -> Figure:
    """Each group's transitions less the reference's, with a dot on those that differ."""
    reference = comparison.roster.groups[comparison.roster.pairs[0][0]]
    pairs = comparison.pairs.query("measure == @measure and reference == @reference")
    usage = comparison.usage[comparison.usage["syllable"].isin([*tests["syllable"], *tests["next"]])]
    index = pd.Index(usage["syllable"])
    labels = [label_of(row) for _, row in usage.iterrows()]
    pairs = pairs[pairs["syllable"].isin(index) & pairs["next"].isin(index)]
    limit = np.nan_to_num(pairs["difference"].abs().max()) or 0.01
    side = np.clip(2.4 + 0.12 * len(index), 4, 12)
    figure, panels = _panels(pairs["group"].nunique(), 2, (1.15 * side, side))
    for axes, (group, own) in zip(panels, pairs.groupby("group", sort=False), strict=True):
        row = index.get_indexer(own["syllable"])
        column = index.get_indexer(own["next"])
        matrix = np.full((len(index), len(index)), np.nan)
        matrix[row, column] = own["difference"]
        axes.patch.set(hatch="/////", edgecolor="#dfe4e8")  # It shows through where nothing was tested.
        image = axes.imshow(matrix, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="none")
        axes.scatter(column[own["significant"]], row[own["significant"]], 22, _INK, edgecolors="white")
        axes.set(title=f"{_short(group)} − {_short(reference)}", xlabel="Next syllable", ylabel="Syllable")
        _ticks(axes, labels, upright=len(labels) > 12)
        axes.set_yticks(range(len(labels)), list(map(_short, labels)))
        axes.tick_params(labelsize=8 if len(labels) <= 30 else 6, length=0)
    label = f"Difference in {tests['unit'].iloc[0]}"
    figure.colorbar(image, ax=panels, format=PercentFormatter(1), shrink=0.6, label=label)
    return figure


def _trend(comparison: Comparison) -> Figure:
    """The usage, from the lowest dose to the highest, of the syllables with the clearest trends."""
    order = comparison.roster.order
    colours = _colours(comparison)
    tests = comparison.trend.query("measure == 'usage'").dropna(subset="p")
    count = np.clip(tests["significant"].sum(), 4, _MOST_PANELS)
    tests = tests.sort_values("correlation", key=np.abs, ascending=False).head(count)
    figure, panels = _panels(len(tests), 4, (2.4, 2.6))
    for axes, (_, test) in zip(panels, tests.iterrows(), strict=True):
        animals, means = (
            table[(table["measure"] == "usage") & (table["syllable"] == test["syllable"])].set_index("group")
            for table in (comparison.animals, comparison.means)
        )
        axes.plot(means.loc[list(order), "mean"].to_numpy(), color=_RULE, zorder=0)
        for x, group in enumerate(order):
            values = animals.loc[[group], "value"]
            axes.scatter(
                x + np.linspace(0.1, 0.3, len(values)), values, 9, color=colours[group], alpha=0.5, lw=0
            )
            _estimates(axes, [x], means.loc[[group], ["low", "mean", "high"]], colours[group])
        axes.set_title(
            f"Syllable {_short(label_of(test))}\nadjusted p = {p_value(test['p_adjusted'])}", size=9
        )
        _ticks(axes, list(order))
        _as_percent(axes)
    figure.supylabel(f"Usage ({tests['unit'].iloc[0]})", size=9)
    return figure


def _animals(comparison: Comparison) -> Figure:
    """The two principal components of the animals' usage. Unlike a discriminant, they do not know the groups."""
    usage = comparison.animals.query("measure == 'usage'")
    usage = usage.pivot(index=["animal", "group"], columns="syllable", values="value")
    roots = np.pad(np.sqrt(usage.to_numpy()), ((0, 0), (0, 1)))  # So that one syllable has two components.
    left, strengths, _ = np.linalg.svd((roots - roots.mean(0)).round(9), full_matrices=False)
    points = pd.DataFrame(left[:, :2] * strengths[:2], usage.index)
    shares = strengths**2 / (np.sum(strengths**2) or 1)
    figure = Figure((5, 4), layout="constrained")
    axes = figure.add_subplot(
        xlabel=f"First component of usage ({shares[0]:.0%})", ylabel=f"Second component ({shares[1]:.0%})"
    )
    for _, own in points.groupby("animal"):
        axes.plot(own[0], own[1], color=_RULE, lw=0.6, zorder=0)
    for group, colour in _colours(comparison).items():
        own = points.xs(group, level="group")
        axes.scatter(own[0], own[1], 30, color=colour, edgecolors="white", linewidths=0.5)
    _legend(figure, comparison)
    return figure


def _classifier(comparison: Comparison) -> Figure:
    scores = comparison.classifier
    groups = list(comparison.roster.groups)
    side = 3.2 + 0.2 * len(groups)
    figure = Figure((4 + side, side - 0.3), layout="constrained")
    bars, matrix = figure.subplots(1, 2, width_ratios=(3.2, side - 0.8))
    bars.bar(scores["features"].str.capitalize(), scores["f1"], 0.6, color=["#31688e", "#8fb0c6", "#ccd2d8"])
    bars.vlines(range(len(scores)), scores["f1_low"], scores["f1_high"], _INK, lw=1)
    bars.set(ylabel="Mean F1 on unseen animals", ylim=(0, 1.02))
    confusion = comparison.confusion.query("features == 'syllables'")
    shares = confusion["share"].to_numpy().reshape(len(groups), -1)
    matrix.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    for (row, column), share in np.ndenumerate(shares):
        colour = "white" if share > 0.55 else _INK
        matrix.text(
            column, row, f"{share:.0%}", ha="center", va="center", color=colour, size=9 - len(groups) // 5
        )
    matrix.set(xlabel="Group predicted from syllables", ylabel="True group")
    matrix.set_yticks(range(len(groups)), list(map(_short, groups)))
    _ticks(matrix, groups)
    return figure


def _colours(comparison: Comparison) -> dict[str, Any]:
    """Doses run from light to dark. Other groups get distinct hues, the first being grey."""
    groups = comparison.roster.groups
    order = comparison.roster.order
    if len(order) == len(groups) > 2:
        return dict(zip(groups, mpl.colormaps["viridis"](np.linspace(0.8, 0, len(groups))), strict=True))
    if len(groups) > len(_DISTINCT):
        return dict(zip(groups, mpl.colormaps["turbo"](np.linspace(0, 1, len(groups))), strict=True))
    return dict(zip(groups, _DISTINCT, strict=False))


def _estimates(axes: Axes, x: Any, intervals: pd.DataFrame, colour: Any, filled: Any = True) -> None:
    """Points with bars, from the columns low, middle and high."""
    low, middle, high = intervals.to_numpy(float).T
    faces = np.where(np.reshape(filled, (-1, 1)), mpl.colors.to_rgba(colour), mpl.colors.to_rgba("white"))
    axes.vlines(x, low, high, color=colour, lw=1.3)
    axes.scatter(x, middle, 20, facecolors=faces, edgecolors=colour, zorder=3)


def _panels(count: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure((columns * size[0], rows * size[1]), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, at + 1) for at in range(count)]


def _ticks(axes: Axes, labels: list[str], upright: bool = False) -> None:
    turn: dict[str, Any] = {}
    if max(map(len, labels)) > 3 and max(map(len, labels)) * len(labels) > 24:
        turn = {"rotation": 90} if upright else {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(labels)), list(map(_short, labels)), **turn)


def _as_percent(axes: Axes) -> None:
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%".replace("-", "−"))


def _legend(figure: Figure, comparison: Comparison) -> None:
    sizes = np.bincount(comparison.roster.design.group)
    colours = _colours(comparison)
    labels = [f"{_short(group)} (n = {size})" for group, size in zip(colours, sizes, strict=True)]
    marks = [Line2D([], [], marker="o", ls="", color=colour) for colour in colours.values()]
    columns = max(1, int(figure.get_figwidth() / (0.6 + 0.065 * max(map(len, labels)))))
    figure.legend(marks, labels, loc="outside upper center", ncols=columns, frameon=False, handletextpad=0.2)


def _short(text: str) -> str:
    """Long names lose their middle, since those of one study tend to differ at an end."""
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"
