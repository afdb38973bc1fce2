"""`conjugax encode`."""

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


def encode(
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
    """Give each frame's hidden code, for a model with networks."""
    from conjugax.cli._fields import numbered
    from conjugax.cli._query import Saved
    from conjugax.io._results import Results

    saved = Saved.load(model)
    data = saved.read(files, variable, columns, inputs, noise)
    check_outputs([output], [model, *data.files])
    with data.naming_files():
        codes = saved.fitted.encode(**data.arguments(), samples=samples, seed=seed)
    Results(data.names, data.index, {"codes": numbered("code", codes)}).write(output)
