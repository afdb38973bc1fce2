"""`conjugax predict`."""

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


def predict(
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
    """Give each frame's expected value, from only the frames before it."""
    from conjugax.cli._query import Saved
    from conjugax.io._results import Field, Results

    saved = Saved.load(model)
    data = saved.read(files, variable, columns, inputs, noise, memory=memory)
    check_outputs([output], [model, *data.files])
    fields = data.answers(
        lambda **given: {"predictions": Field(saved.fitted.predict(**given), data.headings)},
        samples=samples,
        seed=seed,
    )
    Results(data.names, data.index, fields, data.columns).write(output)
