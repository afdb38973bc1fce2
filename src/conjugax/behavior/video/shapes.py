"""The geometry of masks. A place in a picture is a complex number, x + iy."""

import dataclasses

import numpy as np
from scipy import ndimage

Window = tuple[slice, slice]


@dataclasses.dataclass(frozen=True)
class Ellipse:
    """The ellipse with a mask's first and second moments.

    Attributes:
        elongation: Its angle is twice the long axis's, and its size runs from 0 for a disc to 1 for a line.
    """

    centre: complex
    elongation: complex
    length: float
    width: float
    area: float

    @classmethod
    def of(cls, mask: np.ndarray) -> "Ellipse":
        rows, columns = np.nonzero(mask)
        places = columns + 1j * rows
        centre = places.mean()
        places -= centre
        # A pixel is a square, whose own variance is 1/12 each way.
        spread = np.vdot(places, places).real / len(places) + 1 / 6
        stretch = places @ places / len(places)
        length, width = (np.sqrt(8 * (spread + sign * abs(stretch))) for sign in (1, -1))
        return cls(centre, stretch / spread, length, width, len(places))


def shrunk(picture: np.ndarray, factor: int) -> np.ndarray:
    """The float32 means of square blocks. Rows and columns that fill no block are dropped."""
    height, width = (side - side % factor for side in picture.shape)
    for _ in range(2 if factor > 1 else 0):
        total = picture[:height:factor].astype(np.float32)
        for offset in range(1, factor):
            total += picture[offset:height:factor]
        picture = total.T
        height = width
    return np.multiply(picture, 1 / factor**2, dtype=np.float32, order="C")


def eroded(mask: np.ndarray, radius: int) -> np.ndarray:
    """Shrinks a mask by an octagon."""
    return ~dilated(~mask, radius)


def dilated(mask: np.ndarray, radius: int) -> np.ndarray:
    """Grows a mask by an octagon, with shifts, which are several times quicker than SciPy's general routine."""
    for step in range(radius):
        grown = mask.copy()
        grown[1:] |= mask[:-1]
        grown[:-1] |= mask[1:]
        across = grown.copy() if step % 2 else mask
        grown[:, 1:] |= across[:, :-1]
        grown[:, :-1] |= across[:, 1:]
        mask = grown
    return mask


def opened(mask: np.ndarray, radius: int) -> np.ndarray:
    """The mask less its thin parts, such as a tail or a cable."""
    return dilated(eroded(mask, radius), radius)


def closed(mask: np.ndarray, radius: int) -> np.ndarray:
    """The mask with its thin gaps filled."""
    return ~opened(~mask, radius)


def heaviest(mask: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The connected part of a mask that has the most weight or area. It is empty if the mask is."""
    labels, count = ndimage.label(mask)
    if count < 2:
        return mask
    totals = np.bincount(labels[mask], None if weights is None else weights[mask])
    return labels == 1 + totals[1:].argmax()


def trunk(mask: np.ndarray) -> np.ndarray:
    """The main part of a shape of unknown size, less whatever is much thinner than it."""
    return heaviest(opened(mask, int(0.35 * ndimage.distance_transform_edt(mask).max())))


def around(mask: np.ndarray, margin: int, stride: int = 1) -> Window:
    """The box around a mask, with a margin, in a picture of which the mask has every `stride`th pixel."""
    rows, columns = (np.flatnonzero(mask.any(axis)) * stride for axis in (1, 0))
    return tuple(slice(max(0, at[0] - margin), at[-1] + margin + 1) for at in (rows, columns))  # type: ignore[return-value]


def border_of(picture: np.ndarray) -> np.ndarray:
    """The pixels along a picture's four edges."""
    return np.concatenate([picture[0], picture[-1], picture[:, 0], picture[:, -1]])


def patched(picture: np.ndarray, holes: np.ndarray) -> np.ndarray:
    """The picture with its holes filled from their edges inwards, by the mean of the known pixels near each."""
    picture = np.where(holes, 0, picture)
    known = ~holes
    side = 3
    while known.any() and not known.all():
        total, share = ndimage.uniform_filter(np.stack([picture, known], dtype=np.float32), (0, side, side))
        reached = ~known & (share > 0.5 / side**2)
        picture[reached] = total[reached] / share[reached]
        known |= reached
        side = 2 * side - 1
    return picture
