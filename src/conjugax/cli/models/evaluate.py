"""`conjugax evaluate`."""

import json
import math
from typing import Annotated

import typer

from conjugax.cli.models.options import Columns, Files, Inputs, Model, Noise, Variable
from conjugax.cli.options import Json, Quiet, Seed
from conjugax.cli.scale_options import Memory
from conjugax.cli.terminal import show
from conjugax.errors import DataError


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
    data = saved.read(files, variable, columns, inputs, noise, saved.scored_labels(labels), memory=memory)
    with data.naming_files():
        score = saved.fitted.log_likelihood(
            **data.arguments(), estimator=estimator, samples=samples, seed=seed, memory=memory
        )
        if score.total == -math.inf:
            raise DataError(f"{model} gives these data a probability of zero. Fit it on data like them.")
        error = prediction_error(saved.fitted, data, seed)
    if as_json:
        scores = {"log_likelihood": float(score.total), "per_frame": float(score.per_frame)}
        typer.echo(
            json.dumps(scores | {"frames": int(score.frames), "kind": score.kind, "prediction_error": error})
        )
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
