"""The folder of a run: the syllables, the report, the record of how they were made, and the model."""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from conjugax.behavior import Segmentation, Segmenter
from conjugax.behavior._disk import mapped
from conjugax.behavior._labels import Labels
from conjugax.behavior._notes import note
from conjugax.behavior._progress import Progress, no_progress
from conjugax.behavior._sharing import own_share, together
from conjugax.behavior._workspace import Workspace
from conjugax.errors import FileError
from conjugax.io._write import write_table
from conjugax.report._folder import SCRATCH, STAGING, staged
from conjugax.report._page import write_page
from conjugax.report._provenance import RUN_FORMAT, provenance
from conjugax.report._tracks import read_track, write_track
from conjugax.runtime import hosts
from conjugax.runtime.atomic import replacing
from conjugax.runtime.memory import Memory

MODEL, RECORD, REPORT, SYLLABLES, PREPARED = "model.cjx", "run.json", "report.html", "syllables", "prepared"
LABEL_ENTRIES = (SYLLABLES, PREPARED, REPORT, RECORD)
RUN_ENTRIES = (*LABEL_ENTRIES, MODEL)
# The output of `apply` keeps its own copy, so that it still opens when the run is moved or renamed.
BORROWED_MODEL = f"{PREPARED}/{MODEL}"
_DERIVED, _OUTDATED = ("compare", "export", "movies"), "outdated"


def write_run(segmentation: Segmentation, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Writes the folder that `conjugax segment` writes, whole or not at all."""
    with new_run(Path(folder), RUN_ENTRIES, overwrite) as run:
        run.write(segmentation, "segment")


def read_run(folder: str | os.PathLike[str], *, memory: Memory = None) -> Segmentation:
    """Opens the folder that `segment`, `apply` or `write_run` wrote. It does not need the recordings."""
    folder = Path(folder)
    record = read_record(folder)
    segmenter = Segmenter.load(folder / (MODEL if (folder / MODEL).exists() else BORROWED_MODEL))
    recordings, axes = record["recordings"], segmenter.preparation.axes
    workspace, stored, coverage = Workspace(memory), {}, {}
    for name in recordings:
        found = read_track(folder / PREPARED / f"{name}.npz", axes)
        stored[name], coverage[name] = workspace.keep(found), found.track.coverage()
    labelled = {name: each.labels[:] for name, each in stored.items() if each.labels is not None}
    unmerged = workspace.results({name: each.syllables for name, each in stored.items()})
    return Segmentation(
        segmenter,
        tracks=workspace.results({name: each.track for name, each in stored.items()}),
        coverage=coverage,
        syllables=mapped(segmenter.merge, unmerged),
        latents=workspace.results({name: each.latent for name, each in stored.items()}),
        unmerged=unmerged,
        sources={name: each["input"] and Path(each["input"]) for name, each in recordings.items()},
        videos={name: Path(each["video"]) for name, each in recordings.items() if each["video"]},
        notes=record["notes"],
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
        raise FileError(f"{folder / RECORD} is damaged ({error}). Restore it, or segment again.") from error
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


@dataclasses.dataclass(frozen=True)
class NewRun:
    """A run whose `entries` are being written in `staging`, and will then move to `folder`."""

    folder: Path
    entries: Collection[str]

    @property
    def staging(self) -> Path:
        return self.folder / STAGING

    @property
    def scratch(self) -> Path:
        """A folder that lasts until the run is whole."""
        return self.folder / SCRATCH

    def write(
        self,
        segmentation: Segmentation,
        command: str,
        progress: Progress = no_progress,
        record: Mapping[str, Any] | None = None,
    ) -> None:
        """Writes the results. `record` joins run.json."""
        facts = {"command": command, **provenance(segmentation, self._final_path), **(record or {})}
        self.write_with(segmentation, facts, progress)

    def write_with(self, segmentation: Segmentation, facts: Mapping[str, Any], progress: Progress) -> None:
        """Writes the results, with `facts` as run.json."""

        def write(name: str) -> None:
            self._check(name, segmentation.sources[name])
            write_table(self.staging / SYLLABLES / f"{name}.csv", segmentation.frames(name))
            write_track(segmentation, name, self.staging / PREPARED / f"{name}.npz")

        own_share(write, list(segmentation.sources), functools.partial(progress, "Writing"))
        progress("Reporting", 0, 1)
        with together():
            if hosts.is_first():
                segmentation.segmenter.save(
                    self.staging / (MODEL if MODEL in self.entries else BORROWED_MODEL)
                )
                write_page(segmentation, self.staging / REPORT, facts.get("remarks", {}))
                with replacing(self.staging / RECORD) as record:
                    record.write_text(json.dumps(facts, indent=2, allow_nan=False) + "\n")
        progress("Reporting", 1, 1)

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
    """In a job, the first process looks after the folder, and each writes its own recordings there."""
    with contextlib.ExitStack() as stack:
        with together():
            if hosts.is_first():
                stack.enter_context(_replacing_run(folder, entries, overwrite))
        yield NewRun(folder, entries)
        hosts.barrier()
        with together():
            stack.close()


@contextlib.contextmanager
def _replacing_run(folder: Path, entries: Collection[str], overwrite: bool) -> Iterator[None]:
    if MODEL not in entries and os.path.lexists(folder / MODEL):
        raise FileError(f"{folder} holds a run, whose syllables must stay with its model. Choose another -o.")
    with staged(folder, entries, overwrite):
        yield
    if stale := [place for _, place in derived_folders(folder) if place.parts[0] not in entries]:
        _set_aside(folder, stale)


def derived_folders(run: Path) -> list[tuple[str, Path]]:
    """The folders, up to two deep in a run, that were made from its syllables: each one's command and place."""
    records = [
        record
        for command in _DERIVED
        for depth in (1, 2)
        for record in sorted(run.glob(f"{'*/' * depth}{command}.json"))
    ]
    return [(record.stem, record.parent.relative_to(run)) for record in records if _is_of(run, record)]


def _is_of(run: Path, record: Path) -> bool:
    """A run may also hold the output of `apply`, another run, or a comparison of another tool's labels."""
    holder = run / record.relative_to(run).parts[0]
    if (holder / RECORD).exists():
        return False
    if record.stem != "compare":
        return True
    try:
        return (record.parent / json.loads(record.read_bytes())["labels"]).resolve() == (
            run / SYLLABLES
        ).resolve()
    except (OSError, ValueError, KeyError, TypeError):  # It was made in Python, or is damaged.
        return record.parent == run / "compare"


def _set_aside(folder: Path, stale: Collection[Path]) -> None:
    """Left in place, they would pass for results of the new syllables."""
    names = list(dict.fromkeys(each.as_posix() for each in stale if each.parent not in stale))
    places = (folder / _OUTDATED / str(number) for number in itertools.count(1))
    place = next(each for each in places if not os.path.lexists(each))
    try:
        for name in names:
            (place / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).rename(place / name)
    except OSError as error:
        raise FileError(
            f"{folder} has its new syllables, but {', '.join(names)} there are of the old ones, and cannot be "
            f"moved ({error.strerror}). Remove them."
        ) from error
    note(f"Moved {', '.join(names)} to {place}, as the syllables have changed. Make them again.")


def command_of(folder: Path) -> str | None:
    """The command that wrote `folder`, if one did."""
    try:
        return read_record(folder)["command"]
    except FileError:
        return None
