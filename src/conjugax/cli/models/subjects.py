"""`--subjects`: a column of the data files, or a table that says whose each sequence is."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from conjugax.data.subjects import subject_name
from conjugax.errors import DataError
from conjugax.io.labels.groups import read_subjects
from conjugax.io.labels.matching import match_names
from conjugax.io.sequences.sequence import Chosen
from conjugax.io.source import listing
from conjugax.io.tables.table import plain_number

_TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".gz", ".xlsx", ".xls")


def column_or_table(flag: str | None) -> tuple[dict[str, tuple[str, ...]], Path | None]:
    """The covariate to read, if the flag names a column, and the table, if it names one."""
    if flag is None:
        return {}, None
    return ({}, Path(flag)) if flag.lower().endswith(_TABLE_ENDINGS) else ({"subjects": (flag,)}, None)


def from_table(sequences: Sequence[Chosen], path: Path) -> list[Chosen]:
    """The sequences, each with the subject of its own row or else of its file's. The table may list others too."""
    table = read_subjects(path)
    names = [each.name for each in sequences]
    files = [str(each.source) for each in sequences]
    by_name, by_file = (
        table["subject"]
        .groupby(np.array(match_names(table["recording"], str(path), set(each)), object))
        .unique()
        for each in (names, files)
    )
    named = []
    for sequence, name, file in zip(sequences, names, files, strict=True):
        subjects = by_name.get(name, by_file.get(file, ()))
        if len(subjects) != 1:
            problem = f"the subjects {listing(subjects)}" if len(subjects) else "no subject"
            raise DataError(f"{path}: it gives {name} {problem}. Give each recording one row.")
        own = Chosen("subjects", np.array([subjects], object))
        named.append(dataclasses.replace(sequence, covariates={**sequence.covariates, "subjects": own}))
    return named


def subject_of(sequence: Chosen) -> str:
    """Only a table is divided by its subjects, so an array must have one throughout."""
    cells = set(np.ravel(sequence.covariates["subjects"].values).tolist())
    names = {plain_number(subject_name(cell)) for cell in cells}
    if len(names) > 1:
        raise DataError(
            f"{sequence.source}: {sequence.name} has several subjects. Save each one's frames apart."
        )
    return names.pop()
