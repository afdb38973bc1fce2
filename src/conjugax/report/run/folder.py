"""The folder of a run: the syllables, the report, the record of how they were made, and the model."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from conjugax.behavior import Segmentation, Segmenter
from conjugax.behavior.cohort import cohort_files
from conjugax.behavior.quality.labels import Labels
from conjugax.errors import FileError
from conjugax.io.paths import found_from
from conjugax.io.tables.write import write_table
from conjugax.report.folder import SCRATCH, Change, Output, changing, listed, refuse_inputs
from conjugax.report.provenance import RUN_FORMAT, notes_of, provenance, relative_to
from conjugax.report.run.page import write_page
from conjugax.report.run.tracks import read_track, write_track
from conjugax.runtime import hosts, swap
from conjugax.runtime.atomic import replacing
from conjugax.runtime.memory import Memory, budget
from conjugax.runtime.messages import some_of
from conjugax.runtime.progress import Progress, no_progress
from conjugax.runtime.storage import SpillStore, mapped

MODEL, RECORD, REPORT, SYLLABLES, PREPARED = "model.cjx", "run.json", "report.html", "syllables", "prepared"
LABEL_ENTRIES = (SYLLABLES, PREPARED, REPORT, RECORD)
RUN_ENTRIES = (*LABEL_ENTRIES, MODEL)
# The output of `apply` keeps its own copy, so that it still opens when the run is moved or renamed.
BORROWED_MODEL = f"{PREPARED}/{MODEL}"
_DERIVED = ("compare", "export", "movies")


def write_run(segmentation: Segmentation, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Writes the folder that `conjugax segment` writes, whole or not at all."""
    with new_run(Path(folder), "segment", RUN_ENTRIES, overwrite) as run:
        run.write(segmentation)


def read_run(folder: str | os.PathLike[str], *, memory: Memory = None) -> Segmentation:
    """Opens the folder that `segment`, `apply` or `write_run` wrote. It does not need the recordings."""
    folder = Path(folder)
    swap.settle(folder)
    record = read_record(folder)
    segmentation = _read(folder, record, memory)
    if swap.has_begun(folder) or read_record(folder).get("files") != record.get("files"):
        raise FileError(f"{folder}: another command changed it while it was being read. Read it again.")
    return segmentation


def _read(folder: Path, record: Mapping[str, Any], memory: Memory) -> Segmentation:
    segmenter = Segmenter.load(folder / (MODEL if MODEL in files_of(record) else BORROWED_MODEL))
    recordings, axes = record["recordings"], segmenter.preparation.axes
    store = SpillStore(budget(memory) / 4)
    stored = {}
    coverage = {}
    for name in recordings:
        found = read_track(folder / PREPARED / f"{name}.npz", axes)
        stored[name] = store.keep(found)
        coverage[name] = found.track.coverage()
    labelled = {name: each.labels[:] for name, each in stored.items() if each.labels is not None}
    unmerged = store.loading({name: each.syllables for name, each in stored.items()})
    hashes = {each["path"]: each["sha256"] for each in record["inputs"]}
    return Segmentation(
        segmenter,
        tracks=store.loading({name: each.track for name, each in stored.items()}),
        coverage=coverage,
        syllables=mapped(segmenter.merge, unmerged),
        latents=store.loading({name: each.latent for name, each in stored.items()}),
        unmerged=unmerged,
        sources={
            name: each["input"] and found_from(folder, each["input"]) for name, each in recordings.items()
        },
        videos={
            name: found_from(folder, each["video"]) for name, each in recordings.items() if each["video"]
        },
        notes=notes_of(record),
        hashes={name: hashes.get(each["input"]) for name, each in recordings.items()},
        applied=record.get("applied", record["command"] == "apply"),
        labels=Labels(tuple(record["labels"]["names"]), labelled, {}) if labelled else None,
        label_shift=record["labels"]["shift"] if labelled else 0,
    )


def read_record(folder: Path) -> dict[str, Any]:
    """The contents of a run's run.json."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
    except OSError as error:
        raise FileError(
            f"{folder} is not a run: {folder / RECORD} cannot be read ({error.strerror}). "
            "Name the folder that `conjugax segment` or `conjugax apply` wrote."
        ) from error
    except ValueError as error:
        raise FileError(
            f"{folder / RECORD} is damaged ({error}). Restore it, or segment elsewhere."
        ) from error
    if (
        not isinstance(record, dict)
        or not {"format_version", "command", "recordings", "notes"} <= record.keys()
    ):
        raise FileError(f"{folder / RECORD} was not written by conjugax. Name the folder of a run.")
    if record["format_version"] not in range(1, RUN_FORMAT + 1):
        raise FileError(
            f"{folder / RECORD} has format version {record['format_version']}, and this conjugax reads up to "
            f"{RUN_FORMAT}. Upgrade conjugax."
        )
    return record


def files_of(record: Mapping[str, Any]) -> swap.Listing:
    """The files that were written with this run.json."""
    names = record["recordings"]
    implied = [REPORT, BORROWED_MODEL if record["command"] == "apply" else MODEL]
    implied += [f"{SYLLABLES}/{name}.csv" for name in names]
    implied += [f"{PREPARED}/{name}.npz" for name in names]
    if record["command"] == "demo":
        implied += cohort_files(names)
    return listed(record, RECORD, implied)


@dataclasses.dataclass(frozen=True)
class NewRun:
    """A run whose `entries` are being written in `staging`, and will then move to `folder`."""

    folder: Path
    command: str
    entries: Collection[str]

    @property
    def staging(self) -> Path:
        return self.folder / swap.STAGING

    @property
    def scratch(self) -> Path:
        """A folder that lasts until the run is whole."""
        return self.folder / SCRATCH

    def write(
        self,
        segmentation: Segmentation,
        progress: Progress = no_progress,
        record: Mapping[str, Any] | None = None,
    ) -> None:
        """Writes the results. `record` joins run.json."""
        annotations = segmentation.labels.files.values() if segmentation.labels else ()
        inputs = [*filter(None, segmentation.sources.values()), *segmentation.videos.values(), *annotations]
        self.refuse(inputs)
        facts = {"command": self.command, **provenance(segmentation, self._final_path), **(record or {})}
        self.write_with(segmentation, relative_to(self.folder, facts, inputs), progress)

    def write_with(self, segmentation: Segmentation, facts: Mapping[str, Any], progress: Progress) -> None:
        """Writes the results, with `facts` as run.json."""

        def write(name: str) -> None:
            if not swap.stays_inside(name):
                raise FileError(
                    f"A recording named {name!r} would be written outside {self.folder}. Rename it."
                )
            write_table(self.staging / SYLLABLES / f"{name}.csv", segmentation.frames(name))
            write_track(segmentation, name, self.staging / PREPARED / f"{name}.npz")

        hosts.map_own(write, list(segmentation.sources), progress, "Writing")
        progress("Reporting", 0, 1)
        with hosts.together():
            if hosts.is_first():
                segmentation.segmenter.save(
                    self.staging / (MODEL if MODEL in self.entries else BORROWED_MODEL)
                )
                write_page(segmentation, self.staging / REPORT, facts["notes"], facts.get("remarks", {}))
                with replacing(self.staging / RECORD) as record:
                    record.write_text(json.dumps(facts, allow_nan=False))
        progress("Reporting", 1, 1)

    def refuse(self, inputs: Iterable[str | os.PathLike[str]]) -> None:
        """Refuses inputs that lie where the results go, or in a folder that they would set aside."""
        refuse_inputs(inputs, [self.folder / each for each in (*self.entries, *self._stale())])

    def join(self, change: Change, overwrite: bool, inputs: Iterable[str | os.PathLike[str]] = ()) -> None:
        """Takes its place in `change`, or says why it cannot."""
        if MODEL not in self.entries and os.path.lexists(self.folder / MODEL):
            raise FileError(
                f"{self.folder} holds a run, whose syllables must stay with its model. Choose another -o."
            )
        self.refuse(inputs)
        taken = [name for name in self.entries if os.path.lexists(self.folder / name)]
        if taken and not overwrite:
            raise FileError(
                f"{self.folder} already holds {some_of(taken)}. Choose another -o, or replace an earlier "
                "run's files with --overwrite."
            )
        change.add(run_output(self.folder, self.command, self.entries))
        change.stale = self._stale()
        change.uses_scratch = True

    def _stale(self) -> list[str]:
        """Left in place, these folders would pass for results of the new syllables."""
        places = [place for _, place in derived_folders(self.folder) if str(place) not in self.entries]
        return list(dict.fromkeys(place.as_posix() for place in places if place.parent not in places))

    def _final_path(self, path: Path) -> Path:
        inside = path.is_relative_to(self.staging)
        return self.folder / path.relative_to(self.staging) if inside else path


@contextlib.contextmanager
def new_run(
    folder: Path,
    command: str,
    entries: Collection[str],
    overwrite: bool,
    inputs: Iterable[str | os.PathLike[str]] = (),
) -> Iterator[NewRun]:
    """In a job, the first process looks after the folder, and each writes its own recordings there."""
    run = NewRun(folder, command, entries)
    with contextlib.ExitStack() as stack:
        with hosts.together():
            if hosts.is_first():
                run.join(stack.enter_context(changing(folder)), overwrite, inputs)
        yield run
        hosts.barrier()
        with hosts.together():
            stack.close()


def run_output(folder: Path, command: str, entries: Collection[str]) -> Output:
    """A run that is to take the place of any that is in `folder`."""
    earlier = files_of(read_record(folder)) if command_of(folder) else {}
    return Output(folder, command, RECORD, [name for name in entries if name != RECORD], earlier)


def derived_folders(run: Path) -> list[tuple[str, Path]]:
    """The folders, up to two deep in a run, that were made from its syllables: each one's command and place."""
    records = [
        record
        for command in _DERIVED
        for depth in (1, 2)
        for record in sorted(run.glob(f"{'[!.]*/' * depth}{command}.json"))
    ]
    return [(record.stem, record.parent.relative_to(run)) for record in records if _is_of(run, record)]


def _is_of(run: Path, record: Path) -> bool:
    """A run may also hold the output of `apply`, another run, or what was made from other labels."""
    if any((folder / RECORD).exists() for folder in {*record.parents} - {run, *run.parents}):
        return False
    key, source = ("labels", run / SYLLABLES) if record.stem == "compare" else ("run", run)
    try:
        return found_from(record.parent, json.loads(record.read_bytes())[key]).resolve() == source.resolve()
    except (OSError, ValueError, KeyError, TypeError, AttributeError):  # It does not say, or is damaged.
        return record.stem != "compare" or record.parent == run / "compare"


def command_of(folder: Path) -> str | None:
    """The command that wrote `folder`, if one did."""
    try:
        return read_record(folder)["command"]
    except FileError:
        return None
