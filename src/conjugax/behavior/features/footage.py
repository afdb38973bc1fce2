"""What the `svae` kind sees of video: how the body moves over the floor, and how it looks in every step."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import linalg

from conjugax.behavior.features.kinematics import Blocks, aligned_pose
from conjugax.behavior.features.moments import block_moments
from conjugax.behavior.features.movement import LEAST_DEVIATION, NO_VARIATION, learn_norms, movement
from conjugax.behavior.features.projection import Norms, Projection
from conjugax.behavior.features.stretch import Stretch
from conjugax.models.init.arrays import principal_axes, with_fixed_signs

LEADING = 6  # The picture's components that have dynamics. The rest are mostly harmonics of these.
# The weight of each measure of activity, against the first component of the picture.
_ACTIVITY = {"travel": 0.5, "turn": 0.5, "energy": 0.5, "lasting_energy": 1.0, "lasting_posture": 0.25}


def footage(stretch: Stretch, norms: Norms) -> Blocks:
    """The default kind's measures of activity, which a crop hides; the picture a step before; and the picture.

    With the one before, a model that looks back a single step can follow a rhythm.
    """
    moving = movement(stretch, norms)
    picture = aligned_pose(stretch)["picture"]
    activity = {name: moving.get(name, np.zeros((len(picture), 1))) for name in _ACTIVITY}
    return activity | {"before": step_before(picture), "picture": picture}


def lasting_components(projection: Projection) -> np.ndarray:
    """Which of a projection's components are the lasting measures."""
    rows = [row for row, name in enumerate(_ACTIVITY) if name.startswith("lasting")]
    return np.flatnonzero(projection.matrix[rows].any(0))


def step_before(values: np.ndarray) -> np.ndarray:
    """Each row's predecessor. The first row stands in for its own."""
    return np.vstack([values[:1], values[:-1]])


def learn_footage(stretches: Callable[[], Iterable[Stretch]]) -> Projection:
    """The picture's components keep their sizes, in units of the first. A measure that never varies is left out."""
    norms = learn_norms(stretches())
    moments = block_moments(footage(stretch, norms) for stretch in stretches())
    variances, axes = principal_axes(moments["picture"].covariance)
    sizes = np.sqrt(variances[variances > NO_VARIATION**2])
    if len(sizes) == 0:
        return Projection(np.zeros(0), np.zeros((0, 0)), np.zeros(0), norms)
    whiten = with_fixed_signs(axes[:, : len(sizes)]) / sizes

    # A lasting measure has the unit of its brief form, as in the default kind. Posture has a deviation of 1 already.
    units = {
        name: max(moments[name].deviation[0], LEAST_DEVIATION[name]) for name in ("travel", "turn", "energy")
    }
    units |= {"lasting_energy": units["energy"], "lasting_posture": 1.0}
    varies = np.array([moments[name].deviation[0] > NO_VARIATION for name in _ACTIVITY])
    activity = np.diag([1 / units[name] for name in _ACTIVITY])[:, varies]
    weights = np.array(list(_ACTIVITY.values()))[varies]
    return Projection(
        mean=np.concatenate([moments[name].mean for name in (*_ACTIVITY, "picture", "picture")]),
        matrix=linalg.block_diag(activity, whiten[:, :LEADING], whiten),
        deviations=np.r_[weights, sizes[:LEADING] / sizes[0], sizes / sizes[0]],
        norms=norms,
        pictured=len(sizes),
    )
