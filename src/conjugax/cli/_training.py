"""What `conjugax fit` checks, runs, records and prints."""

import contextlib
import dataclasses
import functools
import statistics
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from conjugax import hosts
from conjugax.cli._data import Data
from conjugax.cli._kinds import method_name
from conjugax.cli._layout import Layout
from conjugax.cli._terminal import progress, tell
from conjugax.errors import DataError
from conjugax.fitting import Fitted, cross_validate, fit
from conjugax.fitting.cross_validation import CrossValidation
from conjugax.inference.stochastic import AbstractStochastic
from conjugax.io._midi import KEYS, STEPS_PER_BEAT, USUAL_BPM
from conjugax.io._on_disk import blocks
from conjugax.io._sequence import Choice
from conjugax.io._source import listing
from conjugax.io._table import fold
from conjugax.models.model import AbstractModel


def count_labels(data: Data) -> int:
    """The fewest states, and at least two, that hold every label."""
    labels = (np.ravel(each).astype(float) for each in data.arguments()["labels"])
    return max(hosts.gather(max(int(each.max(initial=1, where=np.isfinite(each))) for each in labels))) + 1


def check_labels(data: Data, num_states: int) -> None:
    files, names = listing(data.files), data.state_names or ()
    if all(
        hosts.gather(
            all(pd.isna(np.asarray(each.covariates["labels"].values)).all() for each in data.sequences)
        )
    ):
        raise DataError(f"{files}: every label is empty. Label some frames, or leave out --labels.")
    if len(names) > num_states:
        raise DataError(
            f"{files}: there are {len(names)} different labels ({listing(map(repr, names), 12)}). "
            "Correct any that are misspelt, or set --states to at least that."
        )
    spellings = Counter(map(fold, names))
    if alike := [repr(name) for name in names if spellings[fold(name)] > 1]:
        tell(f"Note: {files}: the labels {listing(alike)} look alike, and are taken as different states.")


def check_frames(data: Data, choice: Choice, support: str, observations: str | None) -> None:
    """Refuses a beat for what is not music, and points out grey values that nobody asked for."""
    tunes = any(each.bpm for each in data.sequences)
    if choice.steps_per_beat is not None and not tunes and len(data.headings) != len(KEYS):
        raise DataError(
            f"{listing(data.files)}: --steps-per-beat is for MIDI files and piano rolls of 88 columns. Leave it out."
        )
    if support == "unit" and observations is None:
        outside = grey = False
        for block in (block for each in data.sequences for block in blocks(each.values)):
            outside |= bool(((block < 0) | (block > 1)).any())
            grey |= bool((block % 1 > 0).any())
        if grey and not outside:
            tell("Note: values between 0 and 1 are taken as grey. For measurements, use --observations real.")


def train(
    models: Mapping[str, AbstractModel],
    data: Data,
    held_out: Data | None,
    folds: int,
    keep_outliers: bool,
    options: Mapping[str, Any],
) -> tuple[str, Fitted, list[str]]:
    """Fits the model or, of several, the best. Returns its name, the fit and what to print of the comparison."""
    arguments, lines = {**data.arguments(), **options}, []
    name, model = next(iter(models.items()))
    if data.picture and model.needs.images:
        frames = data.dense() if data.sparse else (each.values for each in data.sequences)
        arguments["data"] = [values.reshape(-1, *data.picture) for values in frames]
    shown = progress() if hosts.is_first() else contextlib.nullcontext(lambda *_: None)
    with data.naming_files(), shown as advance:
        if len(models) > 1:
            comparing = functools.partial(advance, "Comparing")
            comparison = cross_validate(list(models.values()), **arguments, folds=folds, progress=comparing)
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
    tempi = [bpm for part in hosts.gather([each.bpm for each in data.sequences]) for bpm in part if bpm]
    if not tempi and choice.steps_per_beat is None:
        return None, None
    return choice.steps_per_beat or STEPS_PER_BEAT, statistics.median(tempi or [USUAL_BPM])


def describe(title: str, fitted: Fitted, data: Data) -> list[str]:
    assert fitted.method is not None
    count, frames = hosts.total((len(data.sequences), sum(each.values.shape[0] for each in data.sequences)))
    iterations = f"{len(fitted.history)} iterations"
    # One minibatch says little about the objective of all the data.
    last = len(fitted.history) // 20 + 1 if isinstance(fitted.method, AbstractStochastic) else 1
    lines = {
        "Model": title,
        "Data": f"{frames:,} frames in {count} sequence{'s' * (count > 1)}",
        "Columns": listing(data.headings, 12),
        "Method": f"{method_name(fitted.method)}, which "
        + (f"converged in {iterations}" if fitted.converged else f"had not converged after {iterations}"),
        "Objective": f"{fitted.history[-last:].mean() / frames:.4f} nats a frame",
    }
    if len(fitted.validation_history):
        lines["Held out"] = (
            f"{fitted.validation_history.max():.4f} nats a frame, for the parameters that were kept"
        )
    if not fitted.converged:
        lines["Method"] += "; raise --iterations"
    if fitted.usage is not None:
        names = dict(enumerate(data.state_names or ()))
        shares = (f"{names.get(state, state)}: {share:.0%}" for state, share in enumerate(fitted.usage))
        lines["States"] = listing(shares, 12)
    return [f"{heading:<10}{text}" for heading, text in lines.items()]


def describe_comparison(names: list[str], comparison: CrossValidation) -> list[str]:
    width = max(map(len, names))
    lines = [f"Held-out log likelihood in nats a frame, over {comparison.scores.shape[1]} folds:"]
    for name, model, mean, error, kind in zip(
        names, comparison.models, comparison.mean, comparison.standard_error, comparison.kinds, strict=True
    ):
        remarks = f"  ({kind})" * (kind != "exact") + "  chosen" * (model is comparison.best)
        lines.append(f"  {name:<{width}}  {mean:10.4f} +/- {error:.4f}{remarks}")
    return [*lines, ""]
