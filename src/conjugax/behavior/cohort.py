"""A simulated cohort as the files that an experimenter would have."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from conjugax.errors import FileError
from conjugax.io.tables.write import write_table
from conjugax.simulate import Mouse

COHORT_ENTRIES = _RECORDINGS, _TRUTH, _GROUPS = "recordings", "truth", "groups.csv"


def cohort_files(names: Iterable[str]) -> list[str]:
    """The files of a cohort of mice with these names."""
    return [_GROUPS, *(f"{folder}/{name}.csv" for name in names for folder in (_RECORDINGS, _TRUTH))]


def require_no_recordings(folder: Path, simulated: Iterable[str]) -> None:
    """Keeps a cohort from mingling with real data. `simulated` are the files of any earlier one in `folder`."""
    ours = {name.partition("/")[0] for name in simulated}
    for entry in COHORT_ENTRIES:
        if entry not in ours and (folder / entry).exists():
            raise FileError(
                f"{folder / entry} is not from a demo, and this one would write there. Choose another -o."
            )


def write_cohort(mice: Sequence[Mouse], folder: Path) -> list[Path]:
    """Writes the pose tables, the true syllables and the table of groups. Returns the pose tables' paths."""
    paths = [folder / _RECORDINGS / f"{mouse.name}.csv" for mouse in mice]
    for mouse, path in zip(mice, paths, strict=True):
        cells = np.dstack([mouse.positions, mouse.confidence]).reshape(len(mouse.positions), -1).round(2)
        columns = [
            f"{keypoint}_{column}" for keypoint in mouse.keypoints for column in ("x", "y", "likelihood")
        ]
        write_table(path, pd.DataFrame(cells, columns=columns))
        truth = {"syllable": mouse.syllables, "name": np.take(mouse.syllable_names, mouse.syllables)}
        write_table(folder / _TRUTH / path.name, pd.DataFrame(truth).rename_axis("frame"))
    write_table(
        folder / _GROUPS, pd.DataFrame([{"recording": each.name, "group": each.group} for each in mice])
    )
    return paths
