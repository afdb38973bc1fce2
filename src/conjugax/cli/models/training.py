"""What `conjugax fit` does: it checks the files, fits a model to them, saves it and describes it."""

import contextlib
import dataclasses
import functools
import hashlib
import statistics
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from conjugax import report
from conjugax.cli.models.data import Data, check_roles
from conjugax.cli.models.kinds import SIZES, candidates, flags_of, method_name
from conjugax.cli.models.saved import SavedChoice
from conjugax.cli.options import flag
from conjugax.cli.outputs import check_outputs, output_lock, writing
from conjugax.cli.process import Process
from conjugax.cli.terminal import progress
from conjugax.data.prepare import for_training, for_validation
from conjugax.data.schema import Needs
from conjugax.errors import ConjugaxWarning, DataError, FileError, ModelError
from conjugax.fitting import Fitted, cross_validate, fit
from conjugax.fitting.cross_validation import CrossValidation
from conjugax.inference.checkpoint import Kept, discard
from conjugax.inference.gradient.stochastic import AbstractStochastic
from conjugax.io.files import DATA_SUFFIXES
from conjugax.io.midi import KEYS, STEPS_PER_BEAT, USUAL_BPM
from conjugax.io.sequences.sequence import Choice, Chosen
from conjugax.io.source import listing
from conjugax.io.tables.table import fold
from conjugax.runtime.messages import calling, note
from conjugax.runtime.storage import row_chunks

_FOLDS = ".folds"  # ends the name of the checkpoint of a comparison of sizes


def fit_files(
    kind: str,
    settings: Mapping[str, Any],
    files: list[str],
    choice: Choice,
    output: Path,
    *,
    subject_table: Path | None,
    validation: list[str] | None,
    validation_variable: str | None,
    checkpoint: Path | None,
    overwrite: bool,
    init: Mapping[str, Any] | None,
    folds: int | None,
    keep_outliers: bool,
    plot: Path | None,
    quiet: bool,
    process: Process,
    **options: Any,
) -> tuple[list[str], dict[str, str]]:
    """Fits the model or, of several sizes, the best. The keyword arguments are the command's flags.

    Args:
        settings: The flags that shape the model, as `candidates` takes them.
        choice: What to read from the files.
        **options: Those that `fit` and `cross_validate` both take.

    Returns:
        The lines of any comparison of sizes, and a summary of the fit by heading.
    """
    models = candidates(kind, settings)
    needs = next(iter(models.values())).needs
    check_roles(needs, choice.covariates, kind)
    _check_flags(kind, needs, len(models) > 1, "labels" in choice.covariates, folds, process)
    if init is not None and len(models) > 1:
        raise ModelError("Sizes cannot be compared with --init. Give one size, or leave it out.")
    if output.name.lower().endswith(DATA_SUFFIXES) or output == plot:
        raise FileError(f"{output}: that is no name for a model file. End it in .cjx.")
    kept = Kept(checkpoint or Path(f"{output}.checkpoint"), overwrite, announce=True)

    with _saving(output, plot, kept, overwrite) if process.is_first else contextlib.nullcontext():
        data = Data.read_share(files, choice, options["memory"]).with_subjects(subject_table)
        _check_frames(data, choice, needs.support, settings["observations"])
        if needs.conditional and settings["states"] is None:
            settings = {**settings, "states": (data.count_labels(),)}
            with data.naming_files():
                models = candidates(kind, settings)
        name, model = next(iter(models.items()))
        if "labels" in choice.covariates:
            _check_labels(data, model.needs.num_labels)
        held_out = None
        if validation or validation_variable is not None:
            if "subjects" in data.sequences[0].covariates:
                raise ModelError("--subjects does not go with --validation. Leave one out.")
            held_out = _read_validation(validation or files, validation_variable, data, choice, model.needs)
            _check_validation(held_out, data, model.needs, process)
        check_outputs([output, plot, kept.path], data.read_from + (held_out.files if held_out else []))
        for size in flags_of(kind):
            if size in SIZES and settings[size] is None and process.is_first:
                note(
                    f"{flag(size)} is {SIZES[size]} by default. Give a list, such as 2,3,4, to compare sizes."
                )

        arguments = data.arguments() | options
        if data.picture and needs.images:
            frames = data.dense() if data.sparse else (each.values for each in data.sequences)
            arguments["data"] = [values.reshape(-1, *data.picture) for values in frames]
        lines = []
        with data.naming_files(), progress(quiet or not process.is_first) as advance:
            if len(models) > 1:
                own: dict[str, Any] = {
                    "checkpoint": kept.beside(_FOLDS),
                    "progress": functools.partial(advance, "Comparing"),
                }
                comparison = cross_validate(list(models.values()), **arguments | own, folds=folds or 4)
                name, model = next(pair for pair in models.items() if pair[1] is comparison.best)
                lines = _describe_comparison(list(models), comparison)
            arguments.update(validation=held_out and held_out.arguments(), keep_outliers=keep_outliers)
            advance("Fitting", 0, 1)
            counter = functools.partial(advance, "Fitting")
            fitted = fit(model, **arguments, init=init, checkpoint=kept, distributed=True, progress=counter)
        fitted = _with_choice(fitted, data, choice)
        summary = _describe(f"{kind} {name}".strip(), fitted, data)
        if process.is_first:
            if plot is not None:
                report.plots.save(report.plots.training(fitted), plot)
            fitted.save(output)
    return lines, summary


@contextlib.contextmanager
def _saving(output: Path, plot: Path | None, kept: Kept, overwrite: bool) -> Iterator[None]:
    """A block that writes the model and its plot. The checkpoints are kept until it has succeeded."""
    check_outputs([output, plot, kept.path, kept.beside(_FOLDS).path], [])
    with output_lock(output, overwrite), writing([plot], []):
        yield
        discard(kept.beside(_FOLDS))
        discard(kept)


def _with_choice(fitted: Fitted, data: Data, choice: Choice) -> Fitted:
    """The fit, with the names and the places of its columns in the files."""
    first = data.sequences[0]
    # Without a choice, the reader's own rule finds the columns, whether or not a later file has an index.
    numbered = data.columns is None and (choice.columns or choice.covariates)
    saved = SavedChoice(
        choice.variable,
        tuple(map(str, first.numbers)) if numbered else None,
        choice.covariates.get("inputs"),
        choice.covariates.get("noise"),
        data.state_names,
        *_grid(data, choice),
        labels=choice.covariates.get("labels"),
        picture=data.picture,
        subjects=choice.covariates.get("subjects"),
    )
    inputs = first.covariates["inputs"].columns if "inputs" in first.covariates else None
    schema = dataclasses.replace(fitted.schema, columns=data.columns, input_columns=inputs)
    return saved.kept_in(dataclasses.replace(fitted, schema=schema))


def _grid(data: Data, choice: Choice) -> tuple[int | None, float | None]:
    """The steps a beat and the tempo, if the data are known to be music."""
    tempi = [bpm for bpm in data.across_job(lambda each: each.bpm) if bpm]
    if not tempi and choice.steps_per_beat is None:
        return None, None
    return choice.steps_per_beat or STEPS_PER_BEAT, statistics.median(tempi or [USUAL_BPM])


def _check_flags(
    kind: str, needs: Needs, comparing: bool, labelled: bool, folds: int | None, process: Process
) -> None:
    if needs.conditional and not labelled:
        raise ModelError(
            f"{kind} learns from known states. Name their column or their variable with --labels."
        )
    if comparing and labelled:
        raise ModelError("Sizes cannot be compared with --labels. Give one size, or leave the labels out.")
    if comparing and not process.is_alone:
        raise ModelError(
            "Sizes cannot be compared on several processes. Give one size, or start one process."
        )
    if not comparing and folds is not None:
        raise ModelError(
            "--folds is for comparing sizes. List several, as in --states 2,3,4, or leave it out."
        )


def _check_labels(data: Data, num_states: int) -> None:
    files = listing(data.files)
    names = data.state_names or ()
    if all(data.across_job(lambda each: pd.isna(np.asarray(each.covariates["labels"].values)).all())):
        raise DataError(f"{files}: every label is empty. Label some frames, or leave out --labels.")
    if len(names) > num_states:
        raise DataError(
            f"{files}: there are {len(names)} different labels ({listing(map(repr, names), 12)}). "
            "Correct any that are misspelt, or set --states to at least that."
        )
    spellings = Counter(map(fold, names))
    if alike := [repr(name) for name in names if spellings[fold(name)] > 1]:
        note(f"{files}: the labels {listing(alike)} look alike, and are taken as different states.")


def _check_frames(data: Data, choice: Choice, support: object, observations: str | None) -> None:
    """Refuses a beat for what is not music, and points out grey values that nobody asked for."""
    tunes = any(each.bpm for each in data.sequences)
    if choice.steps_per_beat is not None and not tunes and len(data.headings) != len(KEYS):
        raise DataError(
            f"{listing(data.files)}: --steps-per-beat is for MIDI files and piano rolls of 88 columns. Leave it out."
        )
    if support == "unit" and observations is None:
        outside = False
        grey = False
        for block in (block for each in data.sequences for block in row_chunks(each.values)):
            outside |= bool(((block < 0) | (block > 1)).any())
            grey |= bool((block % 1 > 0).any())
        if grey and not outside:
            note("values between 0 and 1 are taken as grey. For measurements, use --observations real.")


def _read_validation(
    files: list[str], variable: str | None, training: Data, choice: Choice, needs: Needs
) -> Data:
    """Reads the files as a query would. Every process reads them all."""
    first = training.sequences[0]
    numbers = tuple(map(str, first.numbers)) if choice.columns or choice.covariates else None
    choice = dataclasses.replace(
        choice,
        variable=variable,
        columns=training.columns or numbers,
        covariates={
            role: names for role, names in choice.covariates.items() if role != "labels" or needs.conditional
        },
        usual_variable=choice.variable,
        shape=training.picture,
    )
    with calling({"variable": "--validation-variable"}):
        held_out = Data.read(files, choice, training.columns, training.memory)
    if (width := held_out.sequences[0].values.shape[1]) != first.values.shape[1]:
        raise DataError(
            f"{listing(held_out.files)}: it gives {width} columns, and the training data have "
            f"{first.values.shape[1]}. Validate on data with the same columns."
        )
    return held_out.labelled_as(training.state_names) if needs.conditional else held_out


def _check_validation(held_out: Data, training: Data, needs: Needs, process: Process) -> None:
    trained_on = set(training.across_job(_identity))
    if all(_identity(each) in trained_on for each in held_out.sequences):
        raise DataError(
            f"{listing(held_out.files)}: these validation data are among the training data. "
            "Name other files with --validation, or another variable with --validation-variable."
        )
    # `fit` makes these checks too, but its messages could not say which files are at fault.
    with training.naming_files(), warnings.catch_warnings(action="ignore", category=ConjugaxWarning):
        schema = for_training(needs, *_data_and_covariates(training), distributed=not process.is_alone).schema
    with held_out.naming_files():
        for_validation(needs, schema, *_data_and_covariates(held_out))


def _identity(sequence: Chosen) -> str:
    values = sequence.values
    digest = hashlib.sha256()
    for block in [values.data] if scipy.sparse.issparse(values) else row_chunks(values):
        digest.update(block.tobytes())
    return digest.hexdigest()


def _data_and_covariates(data: Data) -> tuple[Any, dict[str, Any]]:
    arguments = data.arguments()
    return arguments.pop("data"), arguments


def _describe(title: str, fitted: Fitted, data: Data) -> dict[str, str]:
    assert fitted.method is not None
    lengths = data.across_job(lambda each: each.values.shape[0])
    count = len(lengths)
    frames = sum(lengths)
    iterations = f"{len(fitted.history)} iterations"
    # One minibatch says little about the objective of all the data.
    last = len(fitted.history) // 20 + 1 if isinstance(fitted.method, AbstractStochastic) else 1
    lines = {
        "Model": title,
        "Data": f"{frames:,} frames in {count} {'sequences' if count > 1 else 'sequence'}",
        "Columns": listing(data.headings, 12),
        "Method": f"{method_name(fitted.method)}, which "
        + (f"converged in {iterations}" if fitted.converged else f"had not converged after {iterations}"),
        "Objective": f"{fitted.history[-last:].mean() / frames:.4f} nats a frame",
    }
    if fitted.subjects:
        lines["Subjects"] = listing(fitted.subjects, 12)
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
    return lines


def _describe_comparison(names: list[str], comparison: CrossValidation) -> list[str]:
    width = max(map(len, names))
    lines = [f"Held-out log likelihood in nats a frame, over {comparison.scores.shape[1]} folds:"]
    for name, model, mean, error, kind in zip(
        names, comparison.models, comparison.mean, comparison.standard_error, comparison.kinds, strict=True
    ):
        remarks = "" if kind == "exact" else f"  ({kind})"
        if model is comparison.best:
            remarks += "  chosen"
        lines.append(f"  {name:<{width}}  {mean:10.4f} +/- {error:.4f}{remarks}")
    return [*lines, ""]
