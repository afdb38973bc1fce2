"""The library's answers as the columns of a table, a figure, a tune or an animation."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from conjugax import report
from conjugax.cli.models.data import Data, blaming
from conjugax.cli.models.options import MIDI_ENDINGS
from conjugax.cli.models.saved import Saved
from conjugax.cli.options import picture_shape
from conjugax.errors import ModelError
from conjugax.fitting.results import Forecast, Posterior
from conjugax.io.midi import KEYS, STEPS_PER_BEAT, check_grid, write_midi
from conjugax.io.tables.table import is_counter
from conjugax.io.tables.write import Field, Results
from conjugax.models.factorial.model import FactorialHMM
from conjugax.report.topic_summary import Topics
from conjugax.runtime.messages import note

Writer = Callable[[np.ndarray], None]

_SLOW_BPM = 60.0  # Rolls that are published as arrays have coarser steps than the reader's.


def state_fields(states: list[np.ndarray], saved: Saved) -> dict[str, Field]:
    """`state`; `label`, if the states have names; and the state of each `chain`, if there are several."""
    fields = {"states": numbered("state", states)}
    if isinstance(model := saved.fitted.model, FactorialHMM):
        shape = (model.num_states,) * model.num_chains
        fields["chains"] = numbered("chain", [np.stack(np.unravel_index(each, shape), 1) for each in states])
    if names := saved.choice.state_names:
        words = np.array([*names, ""])
        fields["labels"] = Field([words[np.minimum(each, len(names))] for each in states], ["label"])
    return fields


def posterior_fields(posteriors: list[Posterior]) -> dict[str, Field]:
    """The states' probabilities, and the mean and deviation of any continuous latents."""
    fields = {}
    if chances := [each.probabilities for each in posteriors if each.probabilities is not None]:
        fields["probabilities"] = numbered("probability", chances)
    if means := [each.mean for each in posteriors if each.mean is not None]:
        fields["latents"] = numbered("latent", means)
    if covariances := [each.covariance for each in posteriors if each.covariance is not None]:
        deviations = [np.sqrt(np.diagonal(each, axis1=-2, axis2=-1)) for each in covariances]
        fields["latent_sd"] = numbered("latent_sd", deviations)
    return fields


def forecast_fields(forecasts: list[Forecast], headings: list[str]) -> dict[str, Field]:
    """The mean under each column's own name, its variance, and the central 90% of the draws."""
    parts = {"variance": [each.variance for each in forecasts]}
    for key, level in (("lower", 0.05), ("upper", 0.95)):
        parts[key] = [np.quantile(each.draws, level, axis=0, method="inverted_cdf") for each in forecasts]
    return {
        "mean": Field([each.mean for each in forecasts], headings),
        **{key: Field(arrays, [f"{name}_{key}" for name in headings]) for key, arrays in parts.items()},
    }


def course_table(data: Data, courses: list[pd.DataFrame]) -> pd.DataFrame:
    """A row for each topic in each frame."""
    topics = courses[0].columns.to_numpy()
    index = [each.iloc[np.repeat(np.arange(len(each)), len(topics))] for each in data.index]
    fields = {
        "topics": Field([np.tile(topics, len(course)) for course in courses], ["topic"]),
        "strengths": Field([course.to_numpy().ravel() for course in courses], ["strength"]),
    }
    return Results(data.names, index, fields).table()


def continued(index: pd.DataFrame, steps: int) -> pd.DataFrame:
    """The frames after these, with each index or time column that rises in equal steps carried on."""
    future = pd.DataFrame(index=range(len(index), len(index) + steps))
    for name, column in index.items():
        if column.dtype.kind in "iuf" and is_counter(values := column.to_numpy(float)):
            coming = values[-1] + (values[-1] - values[0]) / (len(values) - 1) * np.arange(1, steps + 1)
            future[name] = coming if (coming % 1).any() else coming.astype(int)
    return future


def numbered(name: str, arrays: list[np.ndarray]) -> Field:
    """Arrays whose columns are headed `name`, `name_0` or `name_0_0`, by their number of axes."""
    return Field(arrays, ["_".join(map(str, (name, *place))) for place in np.ndindex(arrays[0].shape[1:])])


def draw_states(path: Path, saved: Saved, data: Data, fields: Mapping[str, Field]) -> None:
    """Draws the first sequence with its states or latents, or as clusters if its rows are independent."""
    first = {key: np.asarray(field.arrays[0]) for key, field in fields.items()}
    frames = _first_sequence(data)
    names = saved.choice.state_names
    needs = saved.fitted.model.needs
    if needs.independent and needs.support == "real" and "states" in first and frames.shape[1] > 1:
        figure = report.plots.clusters(frames, first["states"], names=names)
    elif "chains" in first:
        figure = report.plots.states(frames, first["chains"])
    else:
        latents = first.get("latents", None if "states" in first else first.get("probabilities"))
        figure = report.plots.states(frames, first.get("states"), latents=latents, names=names)
    report.plots.save(figure, path)


def draw_forecast(path: Path, data: Data, forecasts: list[Forecast]) -> None:
    report.plots.save(report.plots.forecast(_first_sequence(data), forecasts[0]), path)


def draw_topics(path: Path, data: Data, found: Topics) -> None:
    course = found.course[0].set_axis(_first_clock(data)).sort_index()
    report.plots.save(report.plots.topics(found._replace(course=course)), path)


def _first_sequence(data: Data) -> pd.DataFrame:
    return pd.DataFrame(next(data.dense()), _first_clock(data), data.headings)


def _first_clock(data: Data) -> pd.Index:
    """The last of the first sequence's time columns that is in order and never repeats, or else its frames."""
    if len(data.sequences) > 1:
        note(f"the plot shows only the first sequence, {data.names[0]}.")
    clocks = [pd.Index(column) for _, column in data.index[0].items() if column.dtype.kind in "iuf"]
    ordered = (
        clock
        for clock in reversed(clocks)
        if clock.is_unique and (clock.is_monotonic_increasing or clock.is_monotonic_decreasing)
    )
    return next(ordered, data.index[0].index)


def media_writer(saved: Saved, output: Path | None, bpm: float | None, shape: str | None) -> Writer | None:
    """What writes frames to `output`, unless that takes a table. Mistakes are found here, before the work."""
    ending = "" if output is None else output.suffix.lower()
    for flag, value, endings in (("--bpm", bpm, MIDI_ENDINGS), ("--shape", shape, (".gif",))):
        if value is not None and ending not in endings:
            raise ModelError(f"{flag} is for an output that ends in {endings[0]}. Leave it out.")
    with blaming(str(saved.path)):
        if output is not None and ending in MIDI_ENDINGS:
            return _midi_writer(saved, output, bpm)
        if output is not None and ending == ".gif":
            return _gif_writer(saved, output, picture_shape(shape) or saved.picture)
    return None


def _midi_writer(saved: Saved, output: Path, bpm: float | None) -> Writer:
    choice = saved.choice
    named = set(saved.headings) <= set(KEYS)
    has_keys = named or len(saved.headings) == len(KEYS)
    if saved.fitted.model.needs.support not in ("binary", "unit") or not has_keys:
        raise ModelError(
            f"{saved.path} is not a model of piano rolls, which have 88 binary columns, so it cannot write MIDI. "
            "Write a .csv file, or fit tunes with --observations binary."
        )
    keys = list(map(KEYS.index, saved.headings if named else KEYS))
    steps_per_beat = choice.steps_per_beat or STEPS_PER_BEAT
    tempo = (choice.bpm or _SLOW_BPM) if bpm is None else bpm
    check_grid(steps_per_beat, tempo)
    if choice.steps_per_beat is None:
        note(
            f"{saved.path} does not know how long a frame is, so it lasts {60 / tempo / steps_per_beat:.3g} s. "
            "Change that with --bpm, or fit with --steps-per-beat."
        )

    def write(frames: np.ndarray) -> None:
        roll = np.zeros((len(frames), len(KEYS)))
        roll[:, keys] = frames
        with blaming(str(output)):
            write_midi(output, roll, steps_per_beat=steps_per_beat, bpm=tempo)

    return write


def _gif_writer(saved: Saved, output: Path, shape: tuple[int, ...] | None) -> Writer:
    from conjugax.report.plots.images import animate, picture_shape

    shape = picture_shape(saved.fitted.schema.features, shape)
    return lambda frames: animate(frames, output, shape=shape)
