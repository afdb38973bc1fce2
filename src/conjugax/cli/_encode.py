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
from conjugax.cli._scale_options import Memory


def encode(
    model: Model,
    files: Files,
    output: Output = None,
    variable: Variable = None,
    columns: Columns = None,
    inputs: Inputs = None,
    noise: Noise = None,
    samples: Samples = None,
    memory: Memory = None,
    seed: Seed = 0,
) -> None:
    """Give each frame's hidden code, for a model with networks."""
    from conjugax.cli._fields import numbered
    from conjugax.cli._query import Saved
    from conjugax.io._results import Results

    saved = Saved.load(model)
    data = saved.read(files, variable, columns, inputs, noise, memory=memory)
    check_outputs([output], [model, *data.files])
    fields = data.answers(
        lambda **given: {"codes": numbered("code", saved.fitted.encode(**given))}, samples=samples, seed=seed
    )
    Results(data.names, data.index, fields).write(output)
