"""The one way in which a report saves a figure: as SVG and PDF, with its numbers, and for its page."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.collections import Collection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from conjugax.io.tables.write import write_table
from conjugax.report.pages import FIGURES, data_uri
from conjugax.report.plots.fonts import fonts_for
from conjugax.report.plots.marks import refit_labels
from conjugax.report.plots.style import MM_PER_INCH, house_style

_DENSE = 10_000  # A layer with more points than this is slow to open as shapes, and is saved as pixels.
_DPI = 300


class Chart(NamedTuple):
    """A figure, the name of its files, and the numbers that it draws."""

    name: str
    figure: Figure
    numbers: pd.DataFrame


class Picture(NamedTuple):
    """A saved figure, for the macro `figure` of parts.html. Its width is in millimetres."""

    name: str
    uri: str
    width: float


def save_charts(folder: Path, charts: Iterable[Chart]) -> dict[str, Picture]:
    """Writes `figures/NAME.svg`, `.pdf` and `.csv` in `folder`. The same charts give the same bytes.

    Pass a generator, so that each chart is drawn in the house style, and only one is held at a time.
    """
    (folder / FIGURES).mkdir(exist_ok=True)
    pictures = {}
    with house_style():
        for name, figure, numbers in charts:
            svg = folder / FIGURES / f"{name}.svg"
            pdf = folder / FIGURES / f"{name}.pdf"
            with fonts_for(figure):
                _lay_out(figure)
                figure.savefig(svg, dpi=_DPI, metadata={"Date": None, "Creator": None})
                figure.savefig(pdf, dpi=_DPI, metadata={"CreationDate": None})
            write_table(folder / FIGURES / f"{name}.csv", numbers)
            width = round(figure.get_figwidth() * MM_PER_INCH, 1)
            pictures[name] = Picture(name, data_uri("image/svg+xml", svg.read_bytes()), width)
    return pictures


def _lay_out(figure: Figure) -> None:
    """Places the panels. With a layout engine, `savefig` would place and draw them again for each file."""
    for axes in figure.axes:
        layers: list[Collection | Line2D] = [*axes.collections, *axes.lines]
        for layer in layers:
            if _points(layer) > _DENSE:
                layer.set_rasterized(True)
    if (engine := figure.get_layout_engine()) is not None:
        engine.execute(figure)
        if refit_labels(figure):
            engine.execute(figure)
        figure.set_layout_engine(None)


def _points(layer: Collection | Line2D) -> int:
    if isinstance(layer, Line2D):
        return len(layer.get_path())
    return len(np.asarray(layer.get_offsets())) + sum(map(len, layer.get_paths()))
