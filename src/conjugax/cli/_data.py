"""The sequences of the user's files, in the form that the library takes."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse

from conjugax.cli._layout import Names
from conjugax.cli._wording import reworded
from conjugax.data.prepare import Needs
from conjugax.errors import DataError, ModelError
from conjugax.io import Sequence
from conjugax.io._data import names_in, read_chosen
from conjugax.io._sequence import Choice
from conjugax.io._source import listing


def listed(**flags: str | None) -> dict[str, tuple[str, ...]]:
    """The names in each flag that was given."""
    return {flag: names_in(text, f"--{flag}") for flag, text in flags.items() if text is not None}


def check_roles(needs: Needs, roles: Mapping[str, object], model: str) -> None:
    usable = {*needs.accepts, *needs.requires, *["labels"] * bool(needs.num_labels)}
    for role in roles:
        if role not in usable:
            raise ModelError(f"--{role} does not apply to {model}, which takes no {role}. Leave it out.")
    for role in needs.requires:
        if role not in roles:
            raise ModelError(f"{model} needs {role}. Name their columns or their variable with --{role}.")


@dataclasses.dataclass(frozen=True)
class Data:
    """Sequences, and what their columns are called in results: the model's names, if it has any."""

    sequences: list[Sequence]
    columns: Names
    taught: Names = None  # the states' names, if other data settled them
    picture: tuple[int, ...] | None = None  # the shape of a frame whose pixels are the columns

    @classmethod
    def read(cls, files: list[str], choice: Choice, columns: Names = None) -> Self:
        sequences = read_chosen(files, choice)
        own = sequences[0].values.shape[1:]
        picture = choice.shape or (own if len(own) > 1 else None)
        if picture and (len(picture) > 3 or own not in (picture, (math.prod(picture),))):
            wanted = f"pictures of the shape {picture}" if choice.shape else "rows or pictures"
            raise DataError(
                f"{sequences[0].source}: its frames have the shape {own}, and the model takes {wanted}. "
                "Save each sequence as (frames, columns) or (frames, height, width)."
            )
        if len(own) > 1:
            sequences = [
                dataclasses.replace(each, values=each.values.reshape(len(each.values), -1))
                for each in sequences
            ]
        names = columns or next((each.columns for each in sequences if each.columns), None)
        return cls(sequences, names, picture=picture)

    def labelled_as(self, names: Names) -> Self:
        """The same data, with their labels numbered as those that a model was fitted on."""
        if names or self.state_names:
            for each, words in zip(self.sequences, self._label_words(), strict=True):
                if strange := set(words) - {*(names or ()), None}:
                    usual = listing(map(repr, names), 12) if names else "numbers"
                    raise DataError(
                        f"{each.source}: the label {min(map(repr, strange))} is not among those of the training "
                        f"data, which are {usual}. Correct it, or leave its cells empty."
                    )
        return dataclasses.replace(self, taught=names)

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(each.source for each in self.sequences if each.source))

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.sequences]

    @property
    def headings(self) -> list[str]:
        first = self.sequences[0]
        numbers = first.numbers or range(1, first.values.shape[1] + 1)
        return list(self.columns or (f"column{number}" for number in numbers))

    @property
    def index(self) -> list[pd.DataFrame]:
        return [
            pd.DataFrame(index=range(each.values.shape[0]))
            if each.index is None
            else each.index.reset_index(drop=True)
            for each in self.sequences
        ]

    def dense(self) -> Iterator[np.ndarray]:
        for each in self.sequences:
            yield each.values.toarray() if scipy.sparse.issparse(each.values) else each.values

    def arguments(self) -> dict[str, Any]:
        """`data` and its covariates. The data are data frames, so that the library's messages name columns."""
        headings = self.headings
        arguments: dict[str, list[Any]] = {"data": []}
        for each in self.sequences:
            sparse = scipy.sparse.issparse(each.values)
            arguments["data"].append(
                each.values if sparse else pd.DataFrame(each.values, columns=headings, copy=False)
            )
            for role, covariate in each.covariates.items():
                arguments.setdefault(role, []).append(covariate.values)
        if names := self.state_names:
            arguments["labels"] = [pd.Index(names).get_indexer(words) for words in self._label_words()]
        return arguments

    @property
    def state_names(self) -> Names:
        """The distinct labels in alphabetical order, if any are words."""
        if self.taught:
            return self.taught
        labels = [each.covariates["labels"] for each in self.sequences if "labels" in each.covariates]
        if not any(each.values.dtype == object for each in labels):
            return None
        return tuple(sorted({word for words in self._label_words() for word in words if word is not None}))

    def _label_words(self) -> Iterator[list[str | None]]:
        for each in self.sequences:
            cells = each.covariates["labels"].values[:, 0]
            yield [
                None if pd.isna(cell) else cell if isinstance(cell, str) else f"{cell:g}" for cell in cells
            ]

    def naming_files(self) -> contextlib.AbstractContextManager[None]:
        """A block in which the library's messages speak of these files."""
        shared = len(self.files) < len(self.sequences)
        places = [f"{each.source}" + f", sequence {each.name}" * shared for each in self.sequences]
        return reworded(places, listing(self.files))
