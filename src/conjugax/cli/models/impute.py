"""`conjugax impute`."""

from typing import Annotated, Any

import typer

from conjugax.cli.models.options import Columns, Files, Inputs, Model, Noise, Output, Samples, Variable
from conjugax.cli.options import Quiet, Seed
from conjugax.cli.outputs import writing
from conjugax.cli.scale_options import Memory
from conjugax.errors import ModelError
from conjugax.runtime.settings import check_output


def impute(
    model: Model,
    files: Files,
    output: Output = None,
    draws: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Give N ways to fill the gaps, each from one draw.")
    ] = None,
    variable: Variable = None,
    columns: Columns = None,
    inputs: Inputs = None,
    noise: Noise = None,
    samples: Samples = None,
    memory: Memory = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Fill each missing cell with its expected value, from all the observed ones."""
    from conjugax.cli.models.saved import Saved
    from conjugax.io.tables.write import Field, Results

    if draws is not None and samples is not None:
        raise ModelError("--draws gives single draws, and --samples their average. Leave one out.")
    saved = Saved.load(model)
    data = saved.read(files, variable, columns, inputs, noise, memory=memory)
    with writing([output], [model, *data.files]):
        names = data.names
        index = data.index
        if draws is not None:
            check_output(draws * sum(map(len, index)) * len(data.headings), "draws")
            index = [each for each in index for _ in range(draws)]
            names = [f"{name}_{draw}" for name in names for draw in range(1, draws + 1)]

        def ask(**arguments: Any) -> dict[str, Field]:
            if draws is None:
                return {"values": Field(saved.fitted.impute(**arguments, samples=samples), data.headings)}
            ways = saved.fitted.completions(**arguments, draws=draws)
            return {"values": Field([way for each in ways for way in each], data.headings)}

        Results(names, index, data.answers(ask, quiet, seed=seed), data.columns).write(output)
