"""The commands that put a question to a saved model about some data."""

import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from conjugax import report
from conjugax.cli.models.options import (
    TABLE_ENDINGS,
    Columns,
    Figure,
    Files,
    Inputs,
    Model,
    Noise,
    Output,
    Plot,
    Samples,
    Shape,
    Subjects,
    Variable,
)
from conjugax.cli.options import Json, Memory, Quiet, Seed, ending_in, output_option, picture_shape
from conjugax.cli.outputs import writing
from conjugax.cli.terminal import show
from conjugax.errors import DataError, ModelError
from conjugax.runtime.messages import note
from conjugax.runtime.settings import check_output


def params(
    model: Model,
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILES", help="The data that were fitted, for standard errors."),
    ] = None,
    output: Annotated[
        Path | None, output_option(TABLE_ENDINGS, "A .csv or .tsv file.  [default: CSV on standard output]")
    ] = None,
    variable: Variable = None,
    columns: Columns = None,
    inputs: Inputs = None,
    noise: Noise = None,
    subjects: Subjects = None,
    memory: Memory = None,
    quiet: Quiet = False,
) -> None:
    """List the params of a model and of each of its subjects. Given its data, add their standard errors."""
    from conjugax.cli.models.saved import Saved
    from conjugax.io.tables.write import write_csv, write_table

    saved = Saved.load(model)
    data = None
    if files:
        data = saved.read(files, variable, columns, inputs, noise, memory=memory, subjects=subjects)
    elif any((variable, columns, inputs, noise, subjects)):
        raise ModelError(
            "These flags say how to read data. Name the files that were fitted, or leave them out."
        )
    with writing([output], [model, *(data.read_from if data else [])]):
        errors = None
        if data:
            with data.naming_files():
                errors = saved.fitted.standard_errors(**data.arguments(), memory=memory)
        table = saved.fitted.to_pandas(errors)
        if output is None:
            write_csv(sys.stdout, table)
        else:
            write_table(output, table)


def evaluate(
    model: Model,
    files: Files,
    as_json: Json = False,
    estimator: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For a model with networks: bound, or an estimate such as importance or particle.",
        ),
    ] = None,
    samples: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The draws or particles of the estimator.")
    ] = None,
    variable: Variable = None,
    columns: Columns = None,
    inputs: Inputs = None,
    noise: Noise = None,
    subjects: Subjects = None,
    labels: Annotated[
        str | None, typer.Option(metavar="NAME", help="For a CRF, the column or variable of the true states.")
    ] = None,
    memory: Memory = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Score a model on data: its log likelihood and its error one step ahead, pooled over the files."""
    from conjugax.cli.models.prediction_error import prediction_error
    from conjugax.cli.models.saved import Saved

    saved = Saved.load(model)
    data = saved.read(
        files, variable, columns, inputs, noise, saved.scored_labels(labels), memory=memory, subjects=subjects
    )
    with data.naming_files():
        score = saved.fitted.log_likelihood(
            **data.arguments(), estimator=estimator, samples=samples, seed=seed, memory=memory
        )
        if score.total == -math.inf:
            raise DataError(f"{model} gives these data a probability of zero. Fit it on data like them.")
        error = prediction_error(saved.fitted, data, seed)
    if as_json:
        scores: dict[str, Any] = {"log_likelihood": float(score.total), "per_frame": float(score.per_frame)}
        scores |= {"frames": int(score.frames), "kind": score.kind, "prediction_error": error}
        typer.echo(json.dumps(scores))
        return
    lines = {
        "Log likelihood": f"{score.total:.2f} nats ({score.kind}); higher is better",
        "Per frame": f"{score.per_frame:.4f} nats, over {score.frames:,} frames",
    }
    if error is not None and saved.fitted.model.needs.conditional:
        lines["Prediction error"] = f"{error:.2%} of the labelled frames are given another state"
    elif error is not None:
        lines["Prediction error"] = f"{error:.6g} (squared, summed over the columns, one step ahead)"
    show(lines)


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
    subjects: Subjects = None,
    samples: Samples = None,
    memory: Memory = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Label each frame with its state, or with its latents if the model has no discrete states."""
    from conjugax.cli.models.results import draw_states, posterior_fields, state_fields
    from conjugax.cli.models.saved import Saved
    from conjugax.io.tables.write import Field, Results

    saved = Saved.load(model)
    data = saved.read(files, variable, columns, inputs, noise, memory=memory, subjects=subjects)
    with writing([output, plot], [model, *data.read_from]):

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
            note(f"{model} has no discrete states, so each frame gets its latents instead.")
        if plot is not None:
            draw_states(plot, saved, data, fields)
        Results(data.names, data.index, fields).write(output)


def _frame_command(query: str, key: str, summary: str, heading: str | None = None) -> Callable[..., None]:
    """The command for a method of `Fitted`.

    Args:
        key: the name of its answers in a .npz file.
        heading: that of their numbered columns, unless they have the data's.
    """

    def command(
        model: Model,
        files: Files,
        output: Output = None,
        variable: Variable = None,
        columns: Columns = None,
        inputs: Inputs = None,
        noise: Noise = None,
        subjects: Subjects = None,
        samples: Samples = None,
        memory: Memory = None,
        seed: Seed = 0,
        quiet: Quiet = False,
    ) -> None:
        from conjugax.cli.models.results import numbered
        from conjugax.cli.models.saved import Saved
        from conjugax.io.tables.write import Field, Results

        saved = Saved.load(model)
        data = saved.read(files, variable, columns, inputs, noise, memory=memory, subjects=subjects)
        with writing([output], [model, *data.read_from]):

            def ask(**arguments: Any) -> dict[str, Field]:
                answers = getattr(saved.fitted, query)(**arguments)
                return {key: numbered(heading, answers) if heading else Field(answers, data.headings)}

            fields = data.answers(ask, quiet, samples=samples, seed=seed)
            Results(data.names, data.index, fields, None if heading else data.columns).write(output)

    command.__name__ = query
    command.__doc__ = summary
    return command


predict = _frame_command(
    "predict", "predictions", "Give each frame's expected value, from only the frames before it."
)
encode = _frame_command(
    "encode", "codes", "Give each frame's code: its latents, or else its states' probabilities.", "code"
)
reconstruct = _frame_command(
    "reconstruct",
    "reconstructions",
    "Denoise the data: give each frame's expected value from its own latents.",
)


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
    subjects: Subjects = None,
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
    data = saved.read(files, variable, columns, inputs, noise, memory=memory, subjects=subjects)
    with writing([output], [model, *data.read_from]):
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


def topics(
    model: Model,
    files: Files,
    output: Annotated[
        Path | None,
        output_option(TABLE_ENDINGS, "A .csv or .tsv file of words.  [default: CSV on standard output]"),
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="Words to list for each topic.")] = 10,
    course: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Also write each topic's strength in each row, as .csv or .tsv.",
            callback=lambda path: ending_in(path, TABLE_ENDINGS),
        ),
    ] = None,
    plot: Plot = None,
    variable: Variable = None,
    columns: Columns = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """List each topic's top words, and follow it through the rows, for a model of word counts."""
    from conjugax.cli.models.results import course_table, draw_topics
    from conjugax.cli.models.saved import Saved
    from conjugax.io.tables.write import write_csv, write_table

    saved = Saved.load(model)
    data = saved.read(files, variable, columns, None, None)
    with writing([output, course, plot], [model, *data.read_from]):
        with data.naming_files():
            found = report.topics(
                saved.fitted, data.arguments()["data"], top=top, words=data.headings, seed=seed
            )
        if plot is not None:
            draw_topics(plot, data, found)
        if course is not None:
            write_table(course, course_table(data, found.course))
        if output is None:
            write_csv(sys.stdout, found.words)
        else:
            write_table(output, found.words)


def filters(model: Model, output: Figure, shape: Shape = None, quiet: Quiet = False) -> None:
    """Draw what each hidden unit of a sigmoid belief network adds to a picture."""
    from conjugax.cli.models.data import blaming
    from conjugax.cli.models.saved import Saved

    saved = Saved.load(model)
    with writing([output], [model]):
        with blaming(str(model)):
            figure = report.plots.filters(saved.fitted, shape=picture_shape(shape) or saved.picture)
        report.plots.save(figure, output)
