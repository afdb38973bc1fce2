"""The figures of `--plot`."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from conjugax.cli.models.data import Data
from conjugax.cli.models.saved import Saved
from conjugax.cli.terminal import tell
from conjugax.fitting.results import Forecast
from conjugax.io.tables.write import Field
from conjugax.report import plots
from conjugax.report.topic_summary import Topics


def draw_states(path: Path, saved: Saved, data: Data, fields: Mapping[str, Field]) -> None:
    first = {key: np.asarray(field.arrays[0]) for key, field in fields.items()}
    frames = _first_sequence(data)
    names = saved.layout.state_names
    needs = saved.fitted.model.needs
    if needs.independent and needs.support == "real" and "states" in first and frames.shape[1] > 1:
        figure = plots.clusters(frames, first["states"], names=names)
    elif "chains" in first:
        figure = plots.states(frames, first["chains"])
    else:
        latents = first.get("latents", None if "states" in first else first.get("probabilities"))
        figure = plots.states(frames, first.get("states"), latents=latents, names=names)
    plots.save(figure, path)


def draw_forecast(path: Path, data: Data, forecasts: list[Forecast]) -> None:
    plots.save(plots.forecast(_first_sequence(data), forecasts[0]), path)


def draw_topics(path: Path, data: Data, found: Topics) -> None:
    course = found.course[0].set_axis(_first_clock(data)).sort_index()
    plots.save(plots.topics(found._replace(course=course)), path)


def _first_sequence(data: Data) -> pd.DataFrame:
    return pd.DataFrame(next(data.dense()), _first_clock(data), data.headings)


def _first_clock(data: Data) -> pd.Index:
    """The last of the first sequence's time columns that is in order and never repeats, or else its frames."""
    if len(data.sequences) > 1:
        tell(f"Note: the plot shows only the first sequence, {data.names[0]}.")
    clocks = [pd.Index(column) for _, column in data.index[0].items() if column.dtype.kind in "iuf"]
    ordered = (
        clock
        for clock in reversed(clocks)
        if clock.is_unique and (clock.is_monotonic_increasing or clock.is_monotonic_decreasing)
    )
    return next(ordered, data.index[0].index)
