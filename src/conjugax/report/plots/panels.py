"""The panels that `plots` puts together."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from conjugax.data.sequences import Sequences, read
from conjugax.errors import DataError

# Okabe and Ito's colours, which colour-blind readers can tell apart. They repeat after eight states, so a
# state is always shown by its row or its marker as well.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#333333")
BLUE = COLOURS[0]
ORANGE = COLOURS[5]
INK = "#222222"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
MOST_TRACES = 8

_MOST_TICKS = 16
_LONGEST_NAME = 30


class Series(NamedTuple):
    """One sequence: `values` (T, D), the names of its columns, and its `time`, which `clock` names."""

    values: np.ndarray
    columns: list[str]
    time: np.ndarray
    clock: str

    @classmethod
    def of(cls, data: Any) -> "Series":
        sequences = Sequences.of(data)
        if sequences.many:
            raise DataError("A figure shows one sequence. Pass one item of the list, and its results.")
        values = read(sequences.sources[0], slice(None))
        columns = sequences.columns or [f"column {number}" for number in range(values.shape[1])]
        if hasattr(data, "iloc"):
            columns = [str(data.name)] if data.ndim == 1 and data.name is not None else columns
            if data.index.dtype.kind in "iuf" and (np.diff(time := data.index.to_numpy(float)) > 0).all():
                return cls(values, list(columns), time, str(data.index.name or "frame"))
        return cls(values, list(columns), np.arange(len(values), dtype=float), "frame")

    @property
    def step(self) -> float:
        return float(np.median(np.diff(self.time))) if len(self.time) > 1 else 1.0

    @property
    def edges(self) -> np.ndarray:
        """Where each frame starts, and where the last one ends."""
        return np.append(self.time, self.time[-1] + self.step) - self.step / 2

    def last(self, frames: int) -> "Series":
        start = max(0, len(self.time) - frames)
        return self._replace(values=self.values[start:], time=self.time[start:])

    def standardised(self) -> np.ma.MaskedArray:
        values = np.ma.masked_invalid(self.values)
        deviation = values.std(0).filled(0)
        return (values - values.mean(0)) / np.where(deviation > 0, deviation, 1)

    def beside(self, given: Any, name: str) -> np.ndarray:
        """Values that go with each frame, as (T, M). `name` is for the error."""
        array = np.asarray(given)
        if array.shape[:1] != self.time.shape:
            raise DataError(
                f"The {name} have the shape {array.shape}, and the data have {len(self.time)} frames."
            )
        return array.reshape(len(array), -1)

    def states(self, given: Any) -> np.ndarray:
        states = self.beside(given, "states")
        if states.dtype.kind not in "iu":
            raise DataError(f"The states must be integers, not {states.dtype}.")
        return states

    def draw(self, axes: Axes, name: str, values: np.ndarray) -> None:
        """A line, with a dot for each value that has no neighbour to be joined to."""
        seen = np.pad(~np.isnan(values), 1)
        alone = seen[1:-1] & ~seen[:-2] & ~seen[2:]
        axes.plot(self.time, values, ".-", color=INK, linewidth=0.7, markersize=2, markevery=alone)
        axes.set_ylabel(_short(name), rotation=0, ha="right", va="center", **PLAIN)


def stacked_panels(heights: Sequence[float], label: str, width: float = 10) -> tuple[Figure, list[Axes]]:
    """Panels of these heights in inches, stacked over one horizontal axis."""
    figure = Figure((width, sum(heights) + 0.8), layout="constrained")
    axes = list(figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0])
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    axes[-1].set_xlabel(label, **PLAIN)
    return figure, axes


def shade(axes: Axes, edges: np.ndarray, states: np.ndarray) -> None:
    """Tints the whole height of a panel by state."""
    style: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "alpha": 0.3, "linewidth": 0}
    for state in np.unique(states):
        axes.broken_barh(_spans(edges, states == state), (0, 1), color=COLOURS[state % len(COLOURS)], **style)


def draw_bouts(axes: Axes, edges: np.ndarray, states: np.ndarray, names: Sequence[str] | None) -> None:
    """A row for each state in use, with a bar wherever it holds."""
    used = np.unique(states)
    for row, state in enumerate(used):
        colour = COLOURS[state % len(COLOURS)]
        axes.broken_barh(_spans(edges, states == state), (row - 0.45, 0.9), color=colour, linewidth=0.2)
    _label_rows(axes, [state_name(state, names) for state in used])


def draw_heat_map(axes: Axes, series: Series) -> None:
    """A row for each column of the data, standardised."""
    image = axes.pcolorfast(
        series.edges,
        np.arange(len(series.columns) + 1) - 0.5,
        series.standardised().T,
        cmap=mpl.colormaps["RdBu_r"].with_extremes(bad="#999999"),
        vmin=-3,
        vmax=3,
    )
    axes.figure.colorbar(image, cax=axes.inset_axes((1.01, 0, 0.012, 1)), label="standard deviations")
    _label_rows(axes, series.columns)


def state_name(state: int, names: Sequence[str] | None) -> str:
    return _short(str(names[state] if names is not None and 0 <= state < len(names) else state))


def _spans(edges: np.ndarray, holds: np.ndarray) -> list[tuple[float, float]]:
    """The start and the length of each run of true values."""
    changes = edges[np.diff(holds, prepend=False, append=False)]
    return list(zip(changes[::2], changes[1::2] - changes[::2], strict=True))


def _label_rows(axes: Axes, labels: Sequence[str]) -> None:
    rows = range(0, len(labels), -(-len(labels) // _MOST_TICKS))
    axes.set_yticks(rows, [_short(labels[row]) for row in rows], fontsize="small", **PLAIN)
    axes.set_ylim(len(labels) - 0.5, -0.5)


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 10]}…{name[-9:]}"
