"""What `conjugax fit` runs, and what it records with the model."""

import dataclasses
import functools
import statistics
from collections.abc import Mapping
from typing import Any

from conjugax.cli.models.data import Data
from conjugax.cli.models.layout import Layout
from conjugax.cli.models.output_lock import FOLDS
from conjugax.cli.models.summary import describe_comparison
from conjugax.cli.terminal import progress
from conjugax.fitting import Fitted, cross_validate, fit
from conjugax.io.midi import STEPS_PER_BEAT, USUAL_BPM
from conjugax.io.sequences.sequence import Choice
from conjugax.models.base import AbstractModel
from conjugax.runtime import hosts


def train(
    models: Mapping[str, AbstractModel],
    data: Data,
    held_out: Data | None,
    folds: int,
    keep_outliers: bool,
    options: Mapping[str, Any],
    quiet: bool,
) -> tuple[str, Fitted, list[str]]:
    """Fits the model or, of several, the best. Returns its name, the fit and what to print of the comparison."""
    arguments = {**data.arguments(), **options}
    lines = []
    name, model = next(iter(models.items()))
    if data.picture and model.needs.images:
        frames = data.dense() if data.sparse else (each.values for each in data.sequences)
        arguments["data"] = [values.reshape(-1, *data.picture) for values in frames]
    with data.naming_files(), progress(quiet or not hosts.is_first()) as advance:
        if len(models) > 1:
            comparing = functools.partial(advance, "Comparing")
            own = arguments | {"checkpoint": options["checkpoint"].beside(FOLDS)}
            comparison = cross_validate(list(models.values()), **own, folds=folds, progress=comparing)
            name, model = next(pair for pair in models.items() if pair[1] is comparison.best)
            lines = describe_comparison(list(models), comparison)
        arguments.update(validation=held_out and held_out.arguments(), keep_outliers=keep_outliers)
        advance("Fitting", 0, 1)
        fitted = fit(model, **arguments, distributed=True, progress=functools.partial(advance, "Fitting"))
    return name, fitted, lines


def with_layout(fitted: Fitted, data: Data, choice: Choice) -> Fitted:
    """The fit, with the names and the places of its columns in the files."""
    first = data.sequences[0]
    # Without a choice, the reader's own rule finds the columns, whether or not a later file has an index.
    numbered = data.columns is None and (choice.columns or choice.covariates)
    layout = Layout(
        choice.variable,
        tuple(map(str, first.numbers)) if numbered else None,
        choice.covariates.get("inputs"),
        choice.covariates.get("noise"),
        data.state_names,
        *_grid(data, choice),
        labels=choice.covariates.get("labels"),
        picture=data.picture,
    )
    inputs = first.covariates["inputs"].columns if "inputs" in first.covariates else None
    schema = dataclasses.replace(fitted.schema, columns=data.columns, input_columns=inputs)
    return layout.kept_in(dataclasses.replace(fitted, schema=schema))


def _grid(data: Data, choice: Choice) -> tuple[int | None, float | None]:
    """The steps a beat and the tempo, if the data are known to be music."""
    tempi = [bpm for bpm in data.across_job(lambda each: each.bpm) if bpm]
    if not tempi and choice.steps_per_beat is None:
        return None, None
    return choice.steps_per_beat or STEPS_PER_BEAT, statistics.median(tempi or [USUAL_BPM])
