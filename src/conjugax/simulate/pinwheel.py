"""Points on the curved arms of a pinwheel, after Johnson et al. (2016)."""

import numpy as np

from conjugax.runtime.settings import check_count, check_positive, check_seed

_ALONG, _ACROSS = 0.3, 0.05  # the deviations of a straight arm, whose middle is 1 from the centre


def pinwheel(
    arms: int = 5, points: int = 100, *, twist: float = 0.25, scale: float = 10.0, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Simulates Gaussian clusters that are bent around a common centre.

    Args:
        arms: How many clusters.
        points: How many in each.
        twist: A point at a distance a from the centre is turned by twist × exp(a) radians.
        scale: The distance of an arm's middle from the centre.

    Returns:
        The points (arms * points, 2), in random order, and the arm of each.
    """
    check_count("arms", arms)
    check_count("points", points)
    check_seed(seed)
    check_positive("twist", twist, or_zero=True)
    check_positive("scale", scale)
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(np.arange(arms), points))
    along, across = random.normal([[1], [0]], [[_ALONG], [_ACROSS]], (2, len(labels)))
    turned = scale * (along + 1j * across) * np.exp(-1j * (2 * np.pi * labels / arms + twist * np.exp(along)))
    return np.column_stack([turned.real, turned.imag]), labels
