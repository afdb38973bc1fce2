"""The folder of a run: the syllables, the report, the record of how they were made, and the model."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from conjugax.behavior import Segmentation
from conjugax.behavior._segmenter import Progress, no_progress
from conjugax.errors import FileError
from conjugax.io import write_table
from conjugax.report._folder import staged
from conjugax.report._page import write_page
from conjugax.report._provenance import provenance

MODEL, RECORD, REPORT, SYLLABLES = "model.cjx", "run.json", "report.html", "syllables"
LABEL_ENTRIES = (SYLLABLES, REPORT, RECORD)
RUN_ENTRIES = (*LABEL_ENTRIES, MODEL)


def write_run(segmentation: Segmentation, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Writes the folder that `conjugax segment` writes, whole or not at all."""
    with new_run(Path(folder), RUN_ENTRIES, overwrite) as run:
        run.write(segmentation, "segment")


@dataclasses.dataclass(frozen=True)
class NewRun:
    """A run whose `entries` are being written in `staging`, and will then move to `folder`."""

    folder: Path
    staging: Path
    entries: Collection[str]

    def write(
        self,
        segmentation: Segmentation,
        command: str,
        progress: Progress = no_progress,
        record: Mapping[str, Any] | None = None,
        remarks: Mapping[str, str] | None = None,
    ) -> None:
        """Writes the results. `record` joins run.json, and `remarks` the report's summary."""
        total = len(segmentation.recordings) + 1
        for done, recording in enumerate(segmentation.recordings):
            progress("Writing", done, total)
            self._check(recording.name, recording.source)
            write_table(
                self.staging / SYLLABLES / f"{recording.name}.csv", segmentation.frames(recording.name)
            )
        if MODEL in self.entries:
            segmentation.segmenter.save(self.staging / MODEL)
        write_page(segmentation, self.staging / REPORT, remarks or {})
        facts = {"command": command, **provenance(segmentation, self._final_path), **(record or {})}
        (self.staging / RECORD).write_text(json.dumps(facts, indent=2, allow_nan=False) + "\n")
        progress("Writing", total, total)

    def _check(self, name: str, source: Path | None) -> None:
        if Path(name).anchor or ".." in Path(name).parts:
            raise FileError(f"A recording named {name!r} would be written outside {self.folder}. Rename it.")
        if source and any(
            source.resolve().is_relative_to((self.folder / each).resolve()) for each in self.entries
        ):
            raise FileError(f"{source} is an input, and the results would replace it. Choose another -o.")

    def _final_path(self, path: Path) -> Path:
        inside = path.is_relative_to(self.staging)
        return self.folder / path.relative_to(self.staging) if inside else path


@contextlib.contextmanager
def new_run(folder: Path, entries: Collection[str], overwrite: bool) -> Iterator[NewRun]:
    if MODEL not in entries and os.path.lexists(folder / MODEL):
        raise FileError(f"{folder} holds a run, whose syllables must stay with its model. Choose another -o.")
    with staged(folder, entries, overwrite) as staging:
        yield NewRun(folder, staging, entries)


def command_of(folder: Path) -> str | None:
    """The command that wrote `folder`, if one did."""
    try:
        return json.loads((folder / RECORD).read_bytes())["command"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
