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

_MOTION = ("travel", "turn", "energy")
_MOTION_WEIGHT = 0.5  # of each, against the first component of the picture


def footage(stretch: Stretch, norms: Norms) -> Blocks:
    """The default kind's measures of motion, which a crop hides, and then the picture, unsmoothed."""
    moving = movement(stretch, norms)
    return {name: moving[name] for name in _MOTION} | aligned_pose(stretch)


def learn_footage(stretches: Callable[[], Iterable[Stretch]]) -> Projection:
    """The picture's components keep their sizes, in units of the first. A motion that never varies is left out."""
    norms = learn_norms(stretches())
    moments = block_moments(footage(stretch, norms) for stretch in stretches())
    variances, axes = principal_axes(moments["picture"].covariance)
    pictured = np.sqrt(variances[variances > NO_VARIATION**2])
    if len(pictured) == 0:
        return Projection(np.zeros(0), np.zeros((0, 0)), np.zeros(0), norms)

    moving = np.concatenate([moments[name].deviation for name in _MOTION])
    units = np.maximum(moving, [LEAST_DEVIATION[name] for name in _MOTION])
    motion = np.diag(1 / units)[:, moving > NO_VARIATION]
    return Projection(
        mean=np.concatenate([own.mean for own in moments.values()]),
        matrix=linalg.block_diag(motion, with_fixed_signs(axes[:, : len(pictured)]) / pictured),
        deviations=np.r_[np.full(motion.shape[1], _MOTION_WEIGHT), pictured / pictured[0]],
        norms=norms,
        pictured=len(pictured),
    )
