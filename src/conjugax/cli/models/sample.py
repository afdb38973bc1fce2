"""`conjugax sample`."""

from typing import Annotated

import typer

from conjugax.cli.models.options import Bpm, InputsFrom, Model, NewFrames, Shape
from conjugax.cli.models.wording import blaming
from conjugax.cli.options import Quiet, Seed
from conjugax.cli.outputs import writing
from conjugax.errors import DataError, ModelError


def sample(
    model: Model,
    output: NewFrames = None,
    steps: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Frames to draw.  [default: 100, or the rows of inputs]"),
    ] = None,
    state: Annotated[int | None, typer.Option(min=0, metavar="K", help="Stay in this state.")] = None,
    with_states: Annotated[bool, typer.Option("--with-states", help="Add each frame's state.")] = False,
    inputs_from: InputsFrom = None,
    bpm: Bpm = None,
    shape: Shape = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Draw a new sequence from a model."""
    import pandas as pd

    from conjugax.cli.models.fields import state_fields
    from conjugax.cli.models.media import media_writer
    from conjugax.cli.models.saved import Saved
    from conjugax.io.tables.write import Field, Results

    saved = Saved.load(model)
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
