"""The commands that draw new frames from a saved model: `sample` and `forecast`."""

import dataclasses
from typing import Annotated

import typer

from conjugax.cli.models.options import (
    Bpm,
    Columns,
    Files,
    Inputs,
    InputsFrom,
    Model,
    NewFrames,
    Noise,
    Plot,
    Samples,
    Shape,
    Subjects,
    Variable,
)
from conjugax.cli.options import Memory, Quiet, Seed
from conjugax.cli.outputs import writing
from conjugax.errors import DataError, ModelError
from conjugax.runtime.messages import note


def sample(
    model: Model,
    output: NewFrames = None,
    steps: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Frames to draw.  [default: 100, or the rows of inputs]"),
    ] = None,
    state: Annotated[int | None, typer.Option(min=0, metavar="K", help="Stay in this state.")] = None,
    subject: Annotated[
        str | None, typer.Option(metavar="NAME", help="Draw from this subject's params, not the shared ones.")
    ] = None,
    with_states: Annotated[bool, typer.Option("--with-states", help="Add each frame's state.")] = False,
    inputs_from: InputsFrom = None,
    bpm: Bpm = None,
    shape: Shape = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Draw a new sequence from a model."""
    import pandas as pd

    from conjugax.cli.models.data import blaming
    from conjugax.cli.models.results import media_writer, state_fields
    from conjugax.cli.models.saved import Saved
    from conjugax.io.tables.write import Field, Results

    saved = Saved.load(model).of_subject(subject)
    coming, steps = saved.new_inputs(inputs_from, steps, default=100)
    with writing([output], [model, *(coming.files if coming else ())]):
        write_media = media_writer(saved, output, bpm, shape)
        if write_media and with_states:
            raise ModelError(f"{output} has no place for states. Write a table, or leave out --with-states.")
        if coming and len(coming.sequences) > 1:
            raise DataError(
                f"{coming.files[0]}: --inputs-from gives several sequences. Give the inputs of one."
            )
        if state is not None and 0 < (count := saved.fitted.model.needs.num_labels) <= state:
            raise ModelError(f"{model} has the states 0 to {count - 1}. Give --state one of them.")
        inputs = next(coming.dense())[:steps] if coming else None
        with coming.naming_files() if coming else blaming(str(model)):
            drawn = saved.fitted.sample(
                steps, seed=seed, states=state, inputs=inputs, return_states=with_states
            )
        frames, states = drawn if with_states else (drawn, None)
        if write_media:
            write_media(frames.reshape(steps, -1))
            return
        fields = {"samples": Field([frames.reshape(steps, -1)], saved.headings)}
        if states is not None:
            fields |= state_fields([states], saved)
        Results(["sample"], [pd.DataFrame(index=range(steps))], fields, saved.fitted.columns).write(output)


def forecast(
    model: Model,
    files: Files,
    output: NewFrames = None,
    steps: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Frames to forecast.  [default: 30, or the rows of inputs]"),
    ] = None,
    draws: Annotated[int, typer.Option(min=1, metavar="N", help="Futures to simulate.")] = 1000,
    inputs_from: InputsFrom = None,
    plot: Plot = None,
    variable: Variable = None,
    columns: Columns = None,
    inputs: Inputs = None,
    noise: Noise = None,
    subjects: Subjects = None,
    bpm: Bpm = None,
    shape: Shape = None,
    samples: Samples = None,
    memory: Memory = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Forecast the frames after each sequence, with their variances and 90% intervals.

    A .mid or .gif file gets the first sequence, and then one future drawn for it.
    """
    import numpy as np

    from conjugax.cli.models.results import continued, draw_forecast, forecast_fields, media_writer
    from conjugax.cli.models.saved import Saved
    from conjugax.io.tables.write import Results

    saved = Saved.load(model)
    data = saved.read(files, variable, columns, inputs, noise, memory=memory, subjects=subjects)
    coming, steps = saved.new_inputs(inputs_from, steps, default=30)
    with writing([output, plot], [model, *data.read_from, *(coming.files if coming else ())]):
        if coming and len(coming.sequences) != len(data.sequences):
            raise DataError(
                f"{coming.files[0]}: --inputs-from gives {len(coming.sequences)} sequences, and the data have "
                f"{len(data.sequences)}. Give the inputs of each, in the same order."
            )
        if write_media := media_writer(saved, output, bpm, shape):
            if len(data.sequences) > 1:
                note(f"{output} continues only the first sequence, {data.names[0]}.")
            data = dataclasses.replace(data, sequences=data.sequences[:1])
            draws = draws if plot else 1
        future = coming and [values[:steps] for values in coming.dense()][: len(data.sequences)]
        with data.naming_files():
            forecasts = saved.fitted.forecast(
                **data.arguments(),
                steps=steps,
                draws=draws,
                samples=samples,
                seed=seed,
                future_inputs=future,
                memory=memory,
            )
        if plot is not None:
            draw_forecast(plot, data, forecasts)
        if write_media:
            write_media(np.concatenate([next(data.dense()), forecasts[0].draws[0]]))
            return
        index = [continued(each, steps) for each in data.index]
        futures = {"draws": np.concatenate([each.draws for each in forecasts], axis=1)}
        fields = forecast_fields(forecasts, data.headings)
        Results(data.names, index, fields, data.columns, futures).write(output)
