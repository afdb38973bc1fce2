"""`conjugax reconstruct`."""

from conjugax.cli._model_options import (
    Columns,
    Files,
    Inputs,
    Model,
    Noise,
    Output,
    Samples,
    Seed,
    Variable,
    check_outputs,
)


def reconstruct(
    model: Model,
    files: Files,
    output: Output = None,
    variable: Variable = None,
    columns: Columns = None,
    inputs: Inputs = None,
    noise: Noise = None,
    samples: Samples = None,
    seed: Seed = 0,
) -> None:
    """Give each frame's expected value from its own code, for a model with networks."""
    from conjugax.cli._query import Saved
    from conjugax.io._results import Field, Results

    saved = Saved.load(model)
    data = saved.read(files, variable, columns, inputs, noise)
    check_outputs([output], [model, *data.files])
    with data.naming_files():
        rebuilt = Field(
            saved.fitted.reconstruct(**data.arguments(), samples=samples, seed=seed), data.headings
        )
    Results(data.names, data.index, {"reconstructions": rebuilt}, data.columns).write(output)
