"""What `conjugax fit` checks, records and prints."""

import dataclasses
from collections import Counter

import pandas as pd

from conjugax.cli._data import Data
from conjugax.cli._kinds import method_name
from conjugax.cli._layout import Layout
from conjugax.cli._terminal import tell
from conjugax.errors import DataError
from conjugax.fitting import Fitted
from conjugax.fitting.cross_validation import CrossValidation
from conjugax.io._sequence import Choice
from conjugax.io._source import listing
from conjugax.io._table import fold


def check_labels(data: Data, num_states: int) -> None:
    files, names = listing(data.files), data.state_names or ()
    if all(pd.isna(each.covariates["labels"].values).all() for each in data.sequences):
        raise DataError(f"{files}: every label is empty. Label some frames, or leave out --labels.")
    if len(names) > num_states:
        raise DataError(
            f"{files}: there are {len(names)} different labels ({listing(map(repr, names), 12)}). "
            "Correct any that are misspelt, or set --states to at least that."
        )
    spellings = Counter(map(fold, names))
    if alike := [repr(name) for name in names if spellings[fold(name)] > 1]:
        tell(f"Note: {files}: the labels {listing(alike)} look alike, and are taken as different states.")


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
    )
    inputs = first.covariates["inputs"].columns if "inputs" in first.covariates else None
    schema = dataclasses.replace(fitted.schema, columns=data.columns, input_columns=inputs)
    return layout.kept_in(dataclasses.replace(fitted, schema=schema))


def describe(title: str, fitted: Fitted, data: Data) -> list[str]:
    assert fitted.method is not None
    count, frames = len(data.sequences), sum(each.values.shape[0] for each in data.sequences)
    iterations = f"{len(fitted.history)} iterations"
    lines = {
        "Model": title,
        "Data": f"{frames:,} frames in {count} sequence{'s' * (count > 1)}",
        "Columns": listing(data.headings, 12),
        "Method": f"{method_name(fitted.method)}, which "
        + (f"converged in {iterations}" if fitted.converged else f"had not converged after {iterations}"),
        "Objective": f"{fitted.history[-1] / frames:.4f} nats a frame",
    }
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
