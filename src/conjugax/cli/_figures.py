"""The figures of `--plot`."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from conjugax.cli._data import Data
from conjugax.cli._query import Saved
from conjugax.cli._terminal import tell
from conjugax.fitting.results import Forecast
from conjugax.io._results import Field
from conjugax.io._table import is_counter
from conjugax.report import plots


def draw_states(path: Path, saved: Saved, data: Data, fields: Mapping[str, Field]) -> None:
    first = {key: field.arrays[0] for key, field in fields.items()}
    frames, names = _first_sequence(data), saved.layout.state_names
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


def _first_sequence(data: Data) -> pd.DataFrame:
    """As a data frame, indexed by the last of its time columns that rises in equal steps."""
    if len(data.sequences) > 1:
        tell(f"Note: the plot shows only the first sequence, {data.names[0]}.")
    frames = pd.DataFrame(next(data.dense()), columns=data.headings)
    for _, column in data.index[0].items():
        if column.dtype.kind in "iuf" and is_counter(column.to_numpy(float)):
            frames.index = pd.Index(column)
    return frames
