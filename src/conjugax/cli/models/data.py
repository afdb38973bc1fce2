"""The sequences of the user's files, in the form that the library takes."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse

from conjugax.cli.models.subjects import from_table, subject_of
from conjugax.cli.terminal import progress
from conjugax.data.schema import Needs
from conjugax.errors import DataError, FitError, ModelError
from conjugax.io.sequences.read import find_sequence_files, names_in, read_chosen, read_sources
from conjugax.io.sequences.sequence import Choice, Chosen
from conjugax.io.source import listing
from conjugax.io.tables.write import Field
from conjugax.runtime import hosts
from conjugax.runtime.memory import Memory, budget
from conjugax.runtime.messages import calling
from conjugax.runtime.storage import LazyArray, SpillStore

_LEAST_WIDTH = 32  # of an answer, which may have more columns than the data


Names = tuple[str, ...] | None


@contextlib.contextmanager
def blaming(files: str, places: Sequence[str] = ()) -> Iterator[None]:
    """A block in which a fault in the data names its file.

    Args:
        files: what to blame for a fault that is in no one sequence.
        places: where each of the sequences given to the library came from.
    """
    names = {
        f"{role}[{number}]": place if role == "data" else f"{place}, {role}"
        for role in ("data", "inputs", "labels", "noise")
        for number, place in enumerate(places)
    }
    try:
        with calling(names):
            yield
    except (DataError, FitError) as error:
        if any(place in str(error) for place in places):
            raise
        raise type(error)(f"{files}: {error}") from error


def listed(**flags: str | None) -> dict[str, tuple[str, ...]]:
    """The names in each flag that was given."""
    return {flag: names_in(text, f"--{flag}") for flag, text in flags.items() if text is not None}


def check_roles(needs: Needs, roles: Mapping[str, object], model: str) -> None:
    """Refuses inputs, labels or noise that the model cannot use, and the lack of any that it needs."""
    usable = {*needs.accepts, *needs.requires, "subjects"}
    if needs.num_labels:
        usable.add("labels")
    for role in roles:
        if role not in usable:
            raise ModelError(f"--{role} does not apply to {model}, which takes no {role}. Leave it out.")
    for role in needs.requires:
        if role not in roles:
            raise ModelError(f"{model} needs {role}. Name their columns or their variable with --{role}.")


@dataclasses.dataclass(frozen=True)
class Data:
    """Sequences, and what their columns are called in results: the model's names, if it has any."""

    sequences: list[Chosen]
    columns: Names
    known_states: Names = None  # their names, if other data settled them
    picture: tuple[int, ...] | None = None  # the shape of a frame whose pixels are the columns
    memory: Memory = None
    subject_table: Path | None = None

    @classmethod
    def read(cls, files: list[str], choice: Choice, columns: Names = None, memory: Memory = None) -> Self:
        """An eighth of the budget is held in memory, and the rest stays on disk."""
        return cls._of(read_chosen(files, choice, SpillStore(budget(memory) // 8)), choice, columns, memory)

    @classmethod
    def read_share(cls, files: list[str], choice: Choice, memory: Memory) -> Self:
        """This process's files or, if there are too few to go round, its sequences in them."""
        sources = find_sequence_files(files)
        store = SpillStore(budget(memory) // 8)
        choice = dataclasses.replace(choice, index=False)
        if len(set(hosts.gather(len(sources)))) > 1:
            raise DataError(
                "The processes find different numbers of files. Give each the same list of them all."
            )
        if len(sources) < hosts.count():
            whole = cls._of(read_sources(sources, choice, store), choice, None, memory)
            if len(sizes := [each.values.shape[0] for each in whole.sequences]) < hosts.count():
                raise DataError(
                    f"{hosts.count()} processes cannot share {len(sizes)} sequences. Start fewer."
                )
            return dataclasses.replace(
                whole, sequences=list(hosts.share(whole.sequences, sizes)), known_states=whole.state_names
            )
        own = list(hosts.share(sources, hosts.from_first([source.path.stat().st_size for source in sources])))
        sequences = read_sources(own, choice, store)
        if (columns := hosts.from_first(sequences[0].columns)) and tuple(columns) != sequences[0].columns:
            sequences = read_sources(own, dataclasses.replace(choice, columns=tuple(columns)), store)
        data = cls._of(sequences, choice, None, memory)
        names = sorted({name for part in hosts.gather(data.state_names) for name in part or ()})
        return dataclasses.replace(data, known_states=tuple(names) or None)

    @classmethod
    def _of(cls, sequences: list[Chosen], choice: Choice, columns: Names, memory: Memory) -> Self:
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
        return cls(sequences, names, picture=picture, memory=memory)

    def with_subjects(self, table: Path | None) -> Self:
        """The same data, with the subjects that a table gives them, if there is one."""
        if table is None:
            return self
        return dataclasses.replace(self, sequences=from_table(self.sequences, table), subject_table=table)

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
        return dataclasses.replace(self, known_states=names)

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(each.source for each in self.sequences if each.source))

    @property
    def read_from(self) -> list[Path]:
        """Every file that was read, none of which an output may replace."""
        return [*self.files, self.subject_table] if self.subject_table else self.files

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

    @property
    def sparse(self) -> bool:
        return any(scipy.sparse.issparse(each.values) for each in self.sequences)

    def dense(self) -> Iterator[np.ndarray]:
        for each in self.sequences:
            yield each.values.toarray() if scipy.sparse.issparse(each.values) else np.asarray(each.values)

    def groups(self) -> Iterator[Self]:
        """Consecutive sequences, few enough that the answers for their frames fit the budget."""
        frames = np.cumsum([0] + [each.values.shape[0] for each in self.sequences[:-1]])
        most = budget(self.memory) // 64 // max(self.sequences[0].values.shape[1], _LEAST_WIDTH) + 1
        numbered = zip(frames // most, self.sequences, strict=True)
        for _, group in itertools.groupby(numbered, lambda pair: pair[0]):
            yield dataclasses.replace(
                self, sequences=[each for _, each in group], known_states=self.state_names
            )

    def answers(
        self, ask: Callable[..., Mapping[str, Field]], quiet: bool, **options: Any
    ) -> dict[str, Field]:
        """`ask(**arguments, **options)`, a group at a time. Answers that find no room in memory wait on disk."""
        store = SpillStore(budget(self.memory) // 8)
        fields: dict[str, Field] = {}
        groups = list(self.groups())
        with progress(quiet or len(groups) == 1) as advance:
            for done, group in enumerate(groups, 1):
                with group.naming_files():
                    answered = ask(**group.arguments(), **options, memory=self.memory)
                for key, (arrays, headings) in answered.items():
                    fields.setdefault(key, Field([], headings)).arrays.extend(map(store.keep, arrays))
                advance("Answering", done, len(groups))
        return fields

    def across_job(self, function: Callable[[Chosen], Any]) -> list[Any]:
        """`function` of each sequence, those of the job's other processes included."""
        return [value for part in hosts.gather(list(map(function, self.sequences))) for value in part]

    def arguments(self) -> dict[str, Any]:
        """`data` and its covariates. The data are data frames, so that the library's messages name columns."""
        headings = self.headings
        arguments: dict[str, list[Any]] = {"data": []}
        for each in self.sequences:
            if isinstance(values := each.values, LazyArray):
                values = dataclasses.replace(values, columns=headings)
            elif not scipy.sparse.issparse(values):
                values = pd.DataFrame(values, columns=headings, copy=False)
            arguments["data"].append(values)
            for role, covariate in each.covariates.items():
                arguments.setdefault(role, []).append(covariate.values)
        if "subjects" in arguments:
            arguments["subjects"] = list(map(subject_of, self.sequences))
        if names := self.state_names:
            arguments["labels"] = [pd.Index(names).get_indexer(words) for words in self._label_words()]
        return arguments

    @property
    def state_names(self) -> Names:
        """The distinct labels in alphabetical order, if any are words."""
        if self.known_states:
            return self.known_states
        labels = [each.covariates["labels"] for each in self.sequences if "labels" in each.covariates]
        if not any(each.values.dtype == object for each in labels):
            return None
        return tuple(sorted({word for words in self._label_words() for word in words if word is not None}))

    def count_labels(self) -> int:
        """The fewest states, and at least two, that hold every label in the job."""
        labels = (np.ravel(each).astype(float) for each in self.arguments()["labels"])
        highest = max(int(each.max(initial=1, where=np.isfinite(each))) for each in labels)
        return max(hosts.gather(highest)) + 1

    def _label_words(self) -> Iterator[list[str | None]]:
        for each in self.sequences:
            cells = np.asarray(each.covariates["labels"].values)[:, 0]
            yield [
                None if pd.isna(cell) else cell if isinstance(cell, str) else f"{cell:g}" for cell in cells
            ]

    def naming_files(self) -> contextlib.AbstractContextManager[None]:
        """A block in which the library's messages speak of these files."""
        shared = len(self.files) < len(self.sequences)
        places = [
            f"{each.source}, sequence {each.name}" if shared else str(each.source) for each in self.sequences
        ]
        return blaming(listing(self.files), places)
