"""What the commands that write or change a run do, as Python functions."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from conjugax import behavior, simulate
from conjugax.behavior import Segmentation, Segmenter
from conjugax.behavior.cohort import COHORT_ENTRIES, require_no_recordings, write_cohort
from conjugax.behavior.prepare.study import Inputs
from conjugax.errors import FileError
from conjugax.io.labels.groups import read_names
from conjugax.io.source import Source
from conjugax.report.plots.style import DEFAULT_STYLE, FigureStyle
from conjugax.report.revision import revising
from conjugax.report.run.folder import LABEL_ENTRIES, RUN_ENTRIES, new_run, run_output
from conjugax.report.run.record import MODEL, command_of
from conjugax.report.run.summary import summary
from conjugax.runtime import swap
from conjugax.runtime.progress import Progress, no_progress

_DEMO_FPS = 30


def segment_into(
    folder: str | os.PathLike[str],
    recordings: Inputs,
    *,
    overwrite: bool = False,
    progress: Progress = no_progress,
    **settings: Any,
) -> dict[str, str]:
    """Finds syllables and writes their run, as `conjugax segment` does. If it is interrupted, it carries on next time.

    Args:
        folder: Where to write. `read_run` opens it afterwards.
        recordings: As for `behavior.segment`.
        overwrite: Replace the files of an earlier run there.
        progress: Called with a stage's name, the work done and the total.
        **settings: Any others of `behavior.segment`, except `scratch`.

    Returns:
        The summary that the command prints, by heading.
    """
    inputs = _paths_among(recordings, settings.get("labels"))
    with new_run(Path(folder), "segment", RUN_ENTRIES, overwrite, inputs) as run:
        result = behavior.segment(recordings, scratch=run.scratch, progress=progress, **settings)
        run.write(result, progress)
        return summary(result)


def apply_into(
    folder: str | os.PathLike[str],
    run: str | os.PathLike[str],
    recordings: Inputs,
    *,
    overwrite: bool = False,
    progress: Progress = no_progress,
    **settings: Any,
) -> dict[str, str]:
    """Labels new recordings with the syllables of a saved run, as `conjugax apply` does.

    Args:
        folder: Where to write. `read_run` opens it afterwards.
        run: The folder that `segment` wrote, or its model.cjx.
        recordings: As for `Segmenter.apply`.
        overwrite: Replace earlier results there.
        progress: Called with a stage's name, the work done and the total.
        **settings: Any others of `Segmenter.apply`, except `scratch`.

    Returns:
        The summary that the command prints, by heading.
    """
    model = model_file_of(run)
    inputs = _paths_among(model, recordings, settings.get("labels"))
    with new_run(Path(folder), "apply", LABEL_ENTRIES, overwrite, inputs) as new:
        with Source(model).hashed() as digest:
            segmenter = Segmenter.load(model)
        result = segmenter.apply(recordings, scratch=new.scratch, progress=progress, **settings)
        new.write(result, progress, {"model": {"path": str(model.absolute()), "sha256": digest}})
        return summary(result)


def model_file_of(run: str | os.PathLike[str]) -> Path:
    """The model file of a run that is named by its folder, or by that file."""
    # Unlike Path's methods, those of os.path do not raise for a folder that may not be read.
    model = Path(run, MODEL) if not os.path.isfile(run) else Path(run)  # noqa: PTH113
    swap.settle(model.parent)
    if not os.path.isfile(model):  # noqa: PTH113
        raise FileError(
            f"{run} is not a run: {model} cannot be found. Name the folder that `conjugax segment` wrote."
        )
    return model


def demo_into(
    folder: str | os.PathLike[str],
    *,
    kind: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> dict[str, str]:
    """Simulates two groups of mice, segments them and scores the result, as `conjugax demo` does.

    Args:
        folder: Where to write the recordings and their run. An earlier demo there is replaced.
        kind: As for `behavior.segment`.
        seed: Of the simulation and the fit.
        overwrite: Replace the files of any other run there.
        progress: Called with a stage's name, the work done and the total.

    Returns:
        The summary that the command prints, by heading.
    """
    folder = Path(folder)
    mice = simulate.mice(fps=_DEMO_FPS, seed=seed)
    entries = RUN_ENTRIES + COHORT_ENTRIES
    swap.settle(folder)
    require_no_recordings(folder, run_output(folder, "demo", entries).earlier)
    with new_run(folder, "demo", entries, overwrite or command_of(folder) == "demo") as run:
        files = write_cohort(mice, run.staging)
        result = behavior.segment(
            files, fps=_DEMO_FPS, kind=kind, num_states=12, seed=seed, progress=progress
        )
        found = [result.syllables[each.name] for each in mice]
        scores = behavior.agreement(found, [each.syllables for each in mice])
        recovery = {
            "Recovery": f"the {len(simulate.Mouse.syllable_names)} true syllables are recovered with accuracy "
            f"{scores['accuracy']:.2f} and normalised mutual information {scores['nmi']:.2f}, where 1 is perfect"
        }
        run.write(result, progress, {"recovery": scores, "remarks": recovery})
        return summary(result) | recovery


def compare_into(
    folder: str | os.PathLike[str],
    run: str | os.PathLike[str],
    groups: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    style: FigureStyle = DEFAULT_STYLE,
    progress: Progress = no_progress,
    **settings: Any,
) -> "behavior.Comparison":
    """Compares groups and writes the results, as `conjugax compare` does. The run is locked meanwhile.

    Args:
        folder: Where to write. An earlier comparison there is replaced.
        run: A run, or a folder or a file of labels from any tool.
        groups: The table of recordings and their groups.
        overwrite: Add the figures to a `figures` folder that is not from a comparison.
        style: The figures' syllables, colours and width.
        progress: Called with a stage's name, the work done and the total.
        **settings: Any others of `behavior.compare`.
    """
    from conjugax.report.compare.folder import new_comparison, write_new  # Its statistics are slow to import.

    with new_comparison(Path(folder), overwrite, Path(run), Path(groups)) as staging:
        comparison = behavior.compare(run, groups, progress=progress, **settings)
        progress("Writing", 0, 1)
        write_new(staging, comparison, Path(folder), style)
        progress("Writing", 1, 1)
    return comparison


def name_syllables(
    run: str | os.PathLike[str],
    names: Mapping[int, str] | str | os.PathLike[str] | None = None,
    *,
    exclude: Collection[int] = (),
    include: Collection[int] = (),
    progress: Progress = no_progress,
) -> Segmentation:
    """Names a run's syllables, merges those that share a name, and leaves some out of statistics.

    See `Segmentation.named` and `Segmentation.excluding`. The run's tables, model and report, and every
    folder in it that was made from them, change together or not at all.

    Args:
        run: The folder that `segment` or `apply` wrote.
        names: By syllable, or a table with the columns `syllable` and `name`.
        exclude: The numbers of syllables for comparisons and exports to leave out.
        include: Those to count again.
        progress: Called with a stage's name, the work done and the total.
    """
    with revising(run, "name") as revision:
        given = read_names(Path(names)) if isinstance(names, str | os.PathLike) else names or {}
        result = revision.before.excluding(exclude, include).named(given)
        revision.write(result, progress)
    return result


def _paths_among(*given: object) -> list[Path]:
    """The inputs that are files, folders or globs, each given alone or in a list."""
    items = [item for each in given for item in (each if isinstance(each, list | tuple) else [each])]
    return [Path(item) for item in items if isinstance(item, str | os.PathLike)]
