"""`conjugax states`."""

from typing import Annotated, Any

import typer

from conjugax.cli.models.options import Columns, Files, Inputs, Model, Noise, Output, Plot, Samples, Variable
from conjugax.cli.options import Quiet, Seed
from conjugax.cli.outputs import writing
from conjugax.cli.scale_options import Memory
from conjugax.cli.terminal import tell
from conjugax.errors import ModelError


def states(
    model: Model,
    files: Files,
    output: Output = None,
    posterior: Annotated[
        bool, typer.Option("--posterior", help="Add the states' probabilities, and any continuous latents.")
    ] = False,
    filtered: Annotated[
        bool,
        typer.Option("--filtered", help="Give probabilities and latents from only the frames so far."),
    ] = False,
    plot: Plot = None,
    variable: Variable = None,
    columns: Columns = None,
    inputs: Inputs = None,
    noise: Noise = None,
    samples: Samples = None,
    memory: Memory = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Label each frame with its state, or with its latents if the model has no discrete states."""
    from conjugax.cli.models.fields import posterior_fields, state_fields
    from conjugax.cli.models.saved import Saved
    from conjugax.io.tables.write import Field, Results

    saved = Saved.load(model)
    data = saved.read(files, variable, columns, inputs, noise, memory=memory)
    with writing([output, plot], [model, *data.files]):

        def ask(**arguments: Any) -> dict[str, Field]:
            if filtered:
                return posterior_fields(saved.fitted.filter(**arguments))
            try:
                fields = state_fields(saved.fitted.states(**arguments), saved)
            except ModelError:
                return posterior_fields(saved.fitted.posterior(**arguments))
            return fields | (posterior_fields(saved.fitted.posterior(**arguments)) if posterior else {})

        fields = data.answers(ask, quiet, samples=samples, seed=seed)
        if not filtered and "states" not in fields:
            tell(f"Note: {model} has no discrete states, so each frame gets its latents instead.")
        if plot is not None:
            from conjugax.cli.models.figures import draw_states

            draw_states(plot, saved, data, fields)
        Results(data.names, data.index, fields).write(output)
