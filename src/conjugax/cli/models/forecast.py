"""`conjugax forecast`."""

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
    Variable,
)
from conjugax.cli.options import Quiet, Seed
from conjugax.cli.outputs import writing
from conjugax.cli.scale_options import Memory
from conjugax.cli.terminal import tell
from conjugax.errors import DataError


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
    import dataclasses

    import numpy as np

    from conjugax.cli.models.fields import continued, forecast_fields
    from conjugax.cli.models.media import media_writer
    from conjugax.cli.models.saved import Saved
    from conjugax.io.tables.write import Results

    saved = Saved.load(model)
    data = saved.read(files, variable, columns, inputs, noise, memory=memory)
    coming, steps = saved.new_inputs(inputs_from, steps, default=30)
    with writing([output, plot], [model, *data.files, *(coming.files if coming else ())]):
        if coming and len(coming.sequences) != len(data.sequences):
            raise DataError(
                f"{coming.files[0]}: --inputs-from gives {len(coming.sequences)} sequences, and the data have "
                f"{len(data.sequences)}. Give the inputs of each, in the same order."
            )
        if write_media := media_writer(saved, output, bpm, shape):
            if len(data.sequences) > 1:
                tell(f"Note: {output} continues only the first sequence, {data.names[0]}.")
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
            from conjugax.cli.models.figures import draw_forecast

            draw_forecast(plot, data, forecasts)
        if write_media:
            write_media(np.concatenate([next(data.dense()), forecasts[0].draws[0]]))
            return
        index = [continued(each, steps) for each in data.index]
        futures = {"draws": np.concatenate([each.draws for each in forecasts], axis=1)}
        Results(data.names, index, forecast_fields(forecasts, data.headings), data.columns, futures).write(
            output
        )
