"""What the commands ask of a file, and what they get beyond the public `Sequence`."""

import dataclasses
from collections.abc import Mapping

from conjugax.io.sequences.sequence import Columns, Sequence


@dataclasses.dataclass(frozen=True)
class Choice:
    """What to read from each file.

    Attributes:
        covariates: For each role, the columns or the variables that play it, and so are not data. Only
            "labels" may be words, which are read as strings, with None where one is missing.
        usual_variable: Stands in for `variable` in the files that have it.
        steps_per_beat: The frames that a beat of a MIDI file becomes, if not the default.
        shape: The height and width of a frame that is a picture. A video is resized to it.
        index: Whether to keep the files' index and time columns.
    """

    variable: str | None = None
    columns: Columns = None
    covariates: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    usual_variable: str | None = None
    steps_per_beat: int | None = None
    shape: tuple[int, ...] | None = None
    index: bool = True


@dataclasses.dataclass(frozen=True, eq=False)
class Chosen(Sequence):
    """A sequence that was read by a `Choice`. Its values are a `LazyArray` if they found no room in memory.

    Attributes:
        numbers: Where each of its columns stands in the file, counting from 1.
        covariates: What was read beside the values, by its role, such as "inputs".
    """

    numbers: tuple[int, ...] = dataclasses.field(default=(), repr=False)
    covariates: Mapping[str, "Chosen"] = dataclasses.field(default_factory=dict, repr=False)
