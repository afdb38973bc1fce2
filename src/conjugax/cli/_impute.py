"""`conjugax impute`."""

from typing import Annotated

import typer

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


def impute(
    model: Model,
    files: Files,
    output: Output = None,
    draws: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Give N ways to fill the gaps, for an autoencoder.")
    ] = None,
    variable: Variable = None,
    columns: Columns = None,
    inputs: Inputs = None,
    noise: Noise = None,
    samples: Samples = None,
    seed: Seed = 0,
) -> None:
    """Fill each missing cell with its expected value, from all the observed ones."""
    from conjugax.cli._query import Saved
    from conjugax.io._results import Field, Results

    saved = Saved.load(model)
    data = saved.read(files, variable, columns, inputs, noise)
    check_outputs([output], [model, *data.files])
    names, index = data.names, data.index
    with data.naming_files():
        if draws is None:
            filled = saved.fitted.impute(**data.arguments(), samples=samples, seed=seed)
        else:
            saved.check_size(draws * sum(map(len, index)), "Ask for fewer --draws.")
            ways = saved.fitted.completions(**data.arguments(), draws=draws, seed=seed)
            filled, index = (
                [way for each in ways for way in each],
                [each for each in index for _ in range(draws)],
            )
            names = [f"{name}_{draw}" for name in names for draw in range(1, draws + 1)]
    Results(names, index, {"values": Field(filled, data.headings)}, data.columns).write(output)
