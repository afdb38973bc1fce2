"""What every query starts with: a saved model, and files read as its fit read them."""

import dataclasses
from pathlib import Path
from typing import Any, Self

from conjugax.cli.models.data import Data, Names, check_roles, listed
from conjugax.cli.models.subjects import column_or_table, subject_of
from conjugax.errors import DataError, FileError, ModelError
from conjugax.fitting import Fitted, Section, load
from conjugax.io.midi import STEPS_PER_BEAT
from conjugax.io.sequences.sequence import Choice
from conjugax.io.source import listing
from conjugax.io.tables.table import plain_number
from conjugax.runtime.memory import Memory
from conjugax.runtime.messages import note

_SECTION = "files"
_VERSION = 1
_SINGLE: dict[str, Any] = {
    "variable": str,
    "steps_per_beat": int,
    "bpm": float,
    "picture": lambda sides: tuple(map(int, sides)),
}


@dataclasses.dataclass(frozen=True)
class SavedChoice:
    """How a fit read its files, as its model file keeps it. A model fitted in Python has the defaults.

    Attributes:
        numbers: the columns that were chosen, from 1, if they had no names.
        inputs, noise, labels, subjects: the columns or variables that held them.
        state_names: the words of the labels, in the order of their states.
        steps_per_beat, bpm: for music, the frames in a beat and the tunes' median tempo.
        picture: the shape of a frame, if it was one.
    """

    variable: str | None = None
    numbers: Names = None
    inputs: Names = None
    noise: Names = None
    state_names: Names = None
    steps_per_beat: int | None = None
    bpm: float | None = None
    labels: Names = None
    picture: tuple[int, ...] | None = None
    subjects: Names = None

    def kept_in(self, fitted: Fitted) -> Fitted:
        return fitted.with_section(_SECTION, Section(_VERSION, dataclasses.asdict(self), {}))

    @classmethod
    def of(cls, fitted: Fitted, path: Path) -> Self:
        version, settings, _ = fitted.sections.get(_SECTION, Section(_VERSION, {}, {}))
        try:
            if version > _VERSION:
                raise FileError(f"{path}: a newer conjugax wrote it. Upgrade conjugax.")
            given = {name: value for name, value in settings.items() if value}
            return cls(**{name: _SINGLE.get(name, _names)(value) for name, value in given.items()})
        except (TypeError, ValueError, AttributeError) as error:
            raise FileError(f"{path}: the model file is damaged ({error}). Copy or fit it again.") from error


def _names(names: list[Any]) -> Names:
    return tuple(map(str, names))


@dataclasses.dataclass(frozen=True)
class Saved:
    """A model file, opened."""

    path: Path
    fitted: Fitted
    choice: SavedChoice

    @classmethod
    def load(cls, path: Path) -> Self:
        fitted = load(path)
        if "preparation" in fitted.sections:
            note(f"{path} models the features that `segment` makes. To label poses, use `conjugax apply`.")
        return cls(path, fitted, SavedChoice.of(fitted, path))

    @property
    def headings(self) -> list[str]:
        numbers = self.choice.numbers or range(1, self.fitted.schema.features + 1)
        return list(self.fitted.columns or (f"column{number}" for number in numbers))

    @property
    def picture(self) -> tuple[int, ...] | None:
        """The shape of a frame, if it is one."""
        return self.fitted.schema.image or self.choice.picture

    def read(
        self,
        files: list[str],
        variable: str | None,
        columns: str | None,
        inputs: str | None,
        noise: str | None,
        labels: Names = None,
        memory: Memory = None,
        subjects: str | None = None,
    ) -> Data:
        """The flags that are given override what the model file says. Labels are read only if they are named."""
        schema = self.fitted.schema
        given = listed(columns=columns, inputs=inputs, noise=noise)
        wanted = given.pop("columns", schema.columns or self.choice.numbers)
        usual = {"inputs": self._inputs, "noise": self.choice.noise, "labels": labels}
        column, subject_table = column_or_table(subjects)
        if subjects is None:
            usual["subjects"] = self.choice.subjects
        roles = {role: names for role, names in usual.items() if names} | given | column
        check_roles(self.fitted.model.needs, roles, str(self.path))
        if schema.inputs and "inputs" not in roles:
            raise ModelError(f"{self.path} needs inputs. Name their columns or their variable with --inputs.")
        choice = Choice(
            variable, wanted, roles, self.choice.variable, self.choice.steps_per_beat, self.picture
        )
        data = Data.read(files, choice, schema.columns, memory).with_subjects(subject_table)
        self._note_subjects(data)
        if self.choice.steps_per_beat is None and any(each.bpm for each in data.sequences):
            note(
                f"{self.path} does not know how long a frame is, so tunes are read at {STEPS_PER_BEAT} steps "
                "a beat. If it was fitted on others, fit it with --steps-per-beat."
            )
        if (width := data.sequences[0].values.shape[1]) != schema.features:
            raise DataError(
                f"{listing(data.files)}: it gives {width} columns, and {self.path} was fitted on "
                f"{schema.features}. Choose that many with --columns."
            )
        return data.labelled_as(self.choice.state_names) if labels else data

    def _note_subjects(self, data: Data) -> None:
        known = self.fitted.subjects
        if known and "subjects" not in data.sequences[0].covariates:
            note(f"{self.path} has subjects, but without --subjects every sequence gets the shared params.")
        elif known and (new := sorted(set(map(subject_of, data.sequences)) - known.keys())):
            note(f"{self.path} has not seen {listing(new)}, so each is taken as a new subject.")

    def of_subject(self, name: str | None) -> Self:
        """The model of one subject, or else of them all."""
        if name is None:
            return self
        known = self.fitted.subjects
        if (own := known.get(name, known.get(plain_number(name)))) is None:
            raise ModelError(f"{self.path} has no subject {name!r}. It has {listing(known, 12) or 'none'}.")
        return dataclasses.replace(self, fitted=own)

    def scored_labels(self, labels: str | None) -> Names:
        """Where the labels are that the model scores, if it is one that does."""
        if not self.fitted.model.needs.conditional:
            if labels is not None:
                raise ModelError(
                    f"--labels does not apply to {self.path}, which scores frames. Leave it out."
                )
            return None
        if names := listed(labels=labels).get("labels", self.choice.labels):
            return names
        raise ModelError(f"{self.path} scores labels. Name their column or their variable with --labels.")

    def new_inputs(self, files: list[str] | None, steps: int | None, default: int) -> tuple[Data | None, int]:
        """The inputs of frames that are yet to be drawn, if the model has any, and how many frames to draw."""
        if bool(files) != bool(width := self.fitted.schema.inputs):
            raise ModelError(
                f"{self.path} needs inputs. Give a file of them, one row a frame, with --inputs-from."
                if width
                else f"--inputs-from does not apply to {self.path}, which has no inputs. Leave it out."
            )
        if not files:
            return None, steps or default
        names = self._inputs or ()
        if self.fitted.schema.input_columns or (names and all(map(str.isdecimal, names))):
            choice = Choice(columns=names, usual_variable=self.choice.variable)
        else:
            choice = Choice(usual_variable=names[0] if len(names) == 1 else None)
        data = Data.read(files, choice)
        steps = steps or data.sequences[0].values.shape[0]
        for each in data.sequences:
            if each.values.shape[0] < steps or each.values.shape[1] != width:
                raise DataError(
                    f"{each.source}: it has {each.values.shape[0]} rows of {each.values.shape[1]} inputs, and "
                    f"{steps} rows of {width} are needed. Give a row of every input for each step."
                )
        return data, steps

    @property
    def _inputs(self) -> Names:
        return self.choice.inputs or self.fitted.schema.input_columns
