"""Reading pose files."""

import glob
from pathlib import Path
from typing import Any

import numpy as np

from conjugax.io._recording import Recording


def find_files(inputs: Any) -> list[Path]:
    """Expands files, folders and globs."""
    found: list[Path] = []
    for item in [inputs] if isinstance(inputs, str | Path) else inputs:
        if Path(item).is_dir():
            found += sorted(p for p in Path(item).iterdir() if p.suffix in (".csv", ".h5"))
        else:
            found += [Path(p) for p in sorted(glob.glob(str(item))) or [item]]  # noqa: PTH207
    return found


def read_poses(inputs: Any, *, keypoints: Any = None) -> list[Recording]:
    """Reads plain tables, DeepLabCut files and SLEAP analysis files."""
    return [_read(path, keypoints) for path in find_files(inputs)]


def _read(path: Path, keypoints: Any) -> Recording:
    import h5py
    import pandas as pd

    confidence = None
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            if "node_names" in file:
                names = tuple(name.decode() for name in file["node_names"])
                scores = np.nan_to_num(file["point_scores"][0].T)
                return Recording(path.stem, names, file["tracks"][0].T, scores, None, path)
        table = pd.read_hdf(path)
    elif path.read_bytes().startswith(b"scorer"):
        table = pd.read_csv(path, header=[0, 1, 2], index_col=0)
    else:
        values = pd.read_csv(path, header=None).to_numpy(float)
        names = tuple(keypoints or (f"point{i + 1}" for i in range(values.shape[1] // 3)))
        return Recording(path.stem, names, values.reshape(len(values), len(names), -1), source=path)
    names = tuple(table.columns.get_level_values(-2).unique())
    values = table.to_numpy(float).reshape(len(table), len(names), 3)
    confidence = np.nan_to_num(values[..., 2])
    return Recording(path.stem, names, values[..., :2], confidence, None, path)
