"""How one recording was tracked and what was corrected in it, as plain values for run.json, and in words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from conjugax.behavior.prepare.track import Coverage

NOTABLE_OFFSET = 0.03  # body lengths; animals of one strain differ by less
SWAPS = {"head_tail": "head and tail", "left_right": "left and right", "identity": "animals"}


def tracking_record(coverage: Coverage, keypoints: Sequence[str]) -> dict[str, Any]:
    """A recording's `tracking` in run.json. See docs/reference/run-folder.md."""
    present = max(coverage.present, 1)
    record: dict[str, Any] = {"lost": float(np.mean(coverage.missing + coverage.outlying) / present)}
    if coverage.noise is not None and np.isfinite(coverage.noise).any():
        record["jitter"] = float(np.nanmedian(coverage.noise))
    if (made := coverage.corrections) is not None:
        record["mirrored"] = bool(made.mirrored)
        record["inverted"] = bool(made.inverted)
        record["absent"] = float(made.absent / max(coverage.frames, 1))
        record |= {key: float(getattr(made, key) / present) for key in SWAPS}
        if made.offsets is not None:
            record["offsets"] = dict(
                zip(keypoints, np.nan_to_num(made.offsets).round(4).tolist(), strict=True)
            )
    return record


def corrections(record: Mapping[str, Any]) -> dict[str, str]:
    """Each sort of correction that a `tracking_record` shows, and its amount in words."""
    found = {}
    if record.get("mirrored"):
        found["a mirrored camera"] = "the camera mirrors left and right"
    if record.get("inverted"):
        found["a downward vertical"] = "the vertical points down"
    if record.get("absent"):
        found["points with no animal"] = f"points but no animal in {_share(record['absent'])} of frames"
    for key, pair in SWAPS.items():
        if record.get(key):
            found[f"swapped {pair}"] = f"{pair} swapped in {_share(record[key])} of frames"
    sizes = {name: float(np.linalg.norm(offset)) for name, offset in record.get("offsets", {}).items()}
    if moved := [f"{name} by {size:.0%}" for name, size in sizes.items() if size >= NOTABLE_OFFSET]:
        found["marker offsets"] = f"moved {', '.join(moved)} of the body's length"
    return found


def _share(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else "under 0.1%"
