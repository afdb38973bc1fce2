"""Skeletons as the coordinates of SVG shapes."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from conjugax.behavior.prepare.body import Body
from conjugax.report.run.movement import Movement


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """SVG path data for one pose."""

    bones: str
    joints: str
    opacity: float


@dataclasses.dataclass(frozen=True)
class View:
    """One movement from one side."""

    caption: str
    box: str
    snapshots: list[Snapshot]
    front: str


def views(movements: Mapping[int, Movement], body: Body, common: np.ndarray) -> dict[int, list[View]]:
    """Draws every syllable from above, and in 3-D from the side too, at a scale that fits the `common` ones."""
    bones, front = bones_of(body), body.shape[:, 0].argmax()
    in_space = next(iter(movements.values())).poses.shape[-1] == 3
    # In SVG, as in a video, y points down. In space, y and height point up.
    sides = {"from above": (1, -1), "from the side": (2, -1)} if in_space else {"from above": (1, 1)}
    width = 1.15 * max(np.ptp(each.poses[..., 0]) for key, each in movements.items() if common[key]) or 1.0
    drawn: dict[int, list[View]] = {syllable: [] for syllable in movements}
    for caption, (axis, sign) in sides.items():
        flat = {
            key: each.poses[..., [0, axis]] * [100 / width, 100 * sign / width]
            for key, each in movements.items()
        }
        size = np.array(
            [100, max(30, *(np.ptp(poses[..., 1]) + 12 for key, poses in flat.items() if common[key]))]
        )
        for syllable, poses in flat.items():
            corner = (poses.min((0, 1)) + poses.max((0, 1)) - size) / 2
            opacities = np.r_[np.linspace(0.15, 0.4, len(poses) - 1), 1]
            snapshots = [_snapshot(*each, bones) for each in zip(poses - corner, opacities, strict=True)]
            head = _snapshot(poses[-1, [front]] - corner, 1, []).joints
            drawn[syllable].append(View(caption, f"0 0 {size[0]:.0f} {size[1]:.0f}", snapshots, head))
    return drawn


def bones_of(body: Body) -> list[tuple[int, int]]:
    """Joins two keypoints unless a third is clearly nearer to both. That connects them all, symmetrically."""
    apart = np.linalg.norm(body.shape[:, None] - body.shape, axis=-1)
    detour = np.maximum(apart[:, None], apart).min(-1)
    return list(zip(*np.nonzero(np.triu(detour >= 0.9 * apart, 1)), strict=True))


def _snapshot(pose: np.ndarray, opacity: float, bones: Sequence[tuple[int, int]]) -> Snapshot:
    places = [f"{x:.1f} {y:.1f}" for x, y in pose]
    lines = "".join(f"M{places[one]}L{places[other]}" for one, other in bones)
    return Snapshot(lines, "".join(f"M{place}h0" for place in places), round(opacity, 2))
