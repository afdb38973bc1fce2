"""What `conjugax fit` checks of its flags and its data, beyond what the library does."""

from collections import Counter

import numpy as np
import pandas as pd

from conjugax.cli.models.data import Data
from conjugax.cli.terminal import tell
from conjugax.data.schema import Needs
from conjugax.errors import DataError, ModelError
from conjugax.io.midi import KEYS
from conjugax.io.sequences.sequence import Choice
from conjugax.io.source import listing
from conjugax.io.tables.table import fold
from conjugax.runtime import hosts
from conjugax.runtime.storage import row_chunks


def check_flags(kind: str, needs: Needs, comparing: bool, labels: str | None, folds: int | None) -> None:
    if needs.conditional and labels is None:
        raise ModelError(
            f"{kind} learns from known states. Name their column or their variable with --labels."
        )
    if comparing and labels is not None:
        raise ModelError("Sizes cannot be compared with --labels. Give one size, or leave the labels out.")
    if comparing and hosts.count() > 1:
        raise ModelError(
            "Sizes cannot be compared on several processes. Give one size, or start one process."
        )
    if not comparing and folds is not None:
        raise ModelError(
            "--folds is for comparing sizes. List several, as in --states 2,3,4, or leave it out."
        )


def count_labels(data: Data) -> int:
    """The fewest states, and at least two, that hold every label."""
    labels = (np.ravel(each).astype(float) for each in data.arguments()["labels"])
    return max(hosts.gather(max(int(each.max(initial=1, where=np.isfinite(each))) for each in labels))) + 1


def check_labels(data: Data, num_states: int) -> None:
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
        for block in (block for each in data.sequences for block in row_chunks(each.values)):
            outside |= bool(((block < 0) | (block > 1)).any())
            grey |= bool((block % 1 > 0).any())
        if grey and not outside:
            tell("Note: values between 0 and 1 are taken as grey. For measurements, use --observations real.")
