"""Poses in arrays and tables that do not say what their axes or columns are."""

import dataclasses

import numpy as np
import scipy.sparse

from conjugax.io.poses.recording import Recording, animal_tracks, at_times, join_parts
from conjugax.io.source import Source
from conjugax.io.stamps import checked_times, counts_frames, infer_unit
from conjugax.io.variables import Variables, describe, find_names, leaf_name, load, numeric
from conjugax.runtime.messages import called

_POSITIONS = (
    "position",
    "keypoint",
    "coordinate",
    "coord",
    "point",
    "track",
    "pose",
    "pred",
)  # or their plurals
_CONFIDENCE = ("confidence", "confidences", "likelihood", "likelihoods", "scores", "pointscores")
_TIMES = ("time", "times", "timestamps")
_NAMES = ("keypoints", "keypointnames", "nodenames", "bodyparts", "jointnames")

# Orders of the axes (time, animal, point, dimension), the usual one first.
_ORDERS = {3: ("TPD", "TDP", "PDT", "DPT"), 4: ("TAPD", "TPDA", "TADP", "ATPD", "ADPT")}
_AXES = {"T": "frames", "A": "animals", "P": "points", "D": "coordinates"}


def array_tracks(source: Source, variables: Variables, keypoints: tuple[str, ...] | None) -> list[Recording]:
    arrays = numeric(variables)
    if "pred" in arrays and {"p_max", "sampleID"} & set(variables) and arrays["pred"][0].shape[-2:-1] == (3,):
        return _dannce_tracks(source, arrays, keypoints)
    if "com" in arrays and "sampleID" in arrays and not source.named:
        raise source.other_content(
            "it holds only the centres of mass that DANNCE found on its way to the poses."
        )
    candidates = {
        name: parts
        for name, parts in arrays.items()
        if leaf_name(name) not in _CONFIDENCE
        and all(2 <= len(part.shape) <= 4 and not scipy.sparse.issparse(part) for part in parts)
        and any(sorted(part.shape)[-2] > 1 for part in parts)
    }
    likely = {
        name: each for name, each in candidates.items() if leaf_name(name).removesuffix("s") in _POSITIONS
    }
    candidates = likely or candidates
    if not candidates:
        raise source.other_content("it holds no array of poses. Save one shaped (frames, points, 2 or 3).")
    if len(candidates) > 1:
        raise source.other_content(
            f"several of its arrays could be poses: {describe(candidates)}. "
            "Call the right one `positions`, or save each recording in its own file."
        )
    [(name, parts)] = candidates.items()
    scores = next((arrays[other] for other in arrays if leaf_name(other) in _CONFIDENCE), [])
    rates = [rate for other, (rate, *_) in variables.items() if leaf_name(other) in ("fps", "framerate")]
    fps = load(source, "fps", rates[0]).item() if rates else None
    keypoints = find_names(variables, _NAMES) or keypoints
    numbered = []
    for number, part in enumerate(parts):
        confidence = load(source, "the confidence", scores[number]) if len(scores) == len(parts) else None
        numbered.append(
            (str(number + 1), unnamed_tracks(source, load(source, name, part), keypoints, confidence))
        )
    tracks = [dataclasses.replace(track, fps=fps) for track in join_parts(numbered)]
    stamps = next((arrays[other] for other in arrays if leaf_name(other) in _TIMES), [])
    if len(stamps) != 1 or len(parts) != 1:
        return tracks
    return _timed(source, tracks, load(source, "the times", stamps[0]).astype(float).ravel())


def _dannce_tracks(source: Source, arrays: Variables, keypoints: tuple[str, ...] | None) -> list[Recording]:
    """`pred` is (frames, 3, points), or (frames, animals, 3, points) from social DANNCE."""
    values = load(source, "pred", arrays["pred"][0])
    peaks = load(source, "p_max", arrays["p_max"][0]) if "p_max" in arrays else np.zeros(1)
    order = "TDP" if values.ndim == 3 else "TADP"
    tracks = unnamed_tracks(source, values, keypoints, peaks if peaks.any() else None, order)
    # A score is the peak of a softmax over a whole volume. It has no threshold, and may be tiny at a sound point.
    return [dataclasses.replace(track, min_confidence=0.0) for track in tracks]


def _timed(source: Source, tracks: list[Recording], times: np.ndarray) -> list[Recording]:
    if len(times) != len(tracks[0].positions):
        raise source.error(
            f"it has {len(times):,} times for {len(tracks[0].positions):,} frames. Save one for each frame."
        )
    if counts_frames(times):
        return tracks
    times = checked_times(source, times * infer_unit(source, times, "time"))
    return [at_times(source, track, times) for track in tracks]


def unnamed_tracks(
    source: Source,
    values: np.ndarray,
    keypoints: tuple[str, ...] | None,
    confidence: np.ndarray | None = None,
    order: str | None = None,
) -> list[Recording]:
    """Reads (frames, columns), or an array with separate axes for points and coordinates, in a known `order` or not."""
    if values.ndim == 2:
        values = _split_columns(source, values, keypoints)
        order = "TPD"
    else:
        orders = (order,) if order else _ORDERS[values.ndim]
        order = _find_order(source, values, keypoints, confidence, orders)
    if confidence is not None:
        expected = tuple(np.delete(values.shape, order.index("D")).tolist())
        if confidence.shape != expected:
            raise source.error(f"its confidence has the shape {confidence.shape}. Save it as {expected}.")
        confidence = _arrange(np.expand_dims(confidence, order.index("D")), order)[..., 0]
    values = _arrange(values, order)
    if confidence is None and _ends_with_scores(values):
        confidence = values[..., -1]
        values = values[..., :-1]
        source.note("the last number of each point lies between 0 and 1, and is read as its confidence.")
    points, dimensions = values.shape[2:]
    if keypoints is None:
        keypoints = tuple(f"point{number + 1}" for number in range(points))
        source.note(
            f"its points have no names, so it is read as {points} in {dimensions}-D "
            f"({', '.join('xyz'[:dimensions])} of each in turn), called point1 to point{points}. "
            f"Name them with {called('keypoints')}."
        )
    return animal_tracks(keypoints, values, confidence)


def _split_columns(source: Source, values: np.ndarray, keypoints: tuple[str, ...] | None) -> np.ndarray:
    frames, width = values.shape
    if width < 2 or not frames:
        raise source.other_content("it has too few numbers to hold poses. Give a file of tracked points.")
    sizes = [size for size in (2, 3) if width % size == 0]
    if width % 4 == 0 and _ends_with_scores(values.reshape(frames, -1, 4)):
        sizes = [*sizes, 4] if keypoints else [4]
    if keypoints:
        sizes = [size for size in sizes if size * len(keypoints) == width]
        if not sizes:
            raise source.error(
                f"it has {width} columns, but the {len(keypoints)} names of {called('keypoints')} need "
                f"{2 * len(keypoints)} in 2-D or {3 * len(keypoints)} in 3-D. Give one name for each point."
            )
    if not sizes:
        raise source.other_content(
            f"its {width} unnamed columns do not divide into 2-D or 3-D points. "
            f"Add a header like nose_x,nose_y, or keep only the coordinates and give {called('keypoints')}."
        )
    if len(sizes) > 1:
        raise source.error(
            f"its {width} unnamed columns could be {width // 2} points in 2-D or {width // 3} in 3-D. "
            f"Name the points with {called('keypoints')}."
        )
    return values.reshape(frames, -1, sizes[0])


def _find_order(
    source: Source,
    values: np.ndarray,
    keypoints: tuple[str, ...] | None,
    confidence: np.ndarray | None,
    orders: tuple[str, ...],
) -> str:
    """Prefers an order that fits the confidence, then more frames than points, then more points than animals."""
    sizes = {order: dict(zip(order, values.shape, strict=True)) for order in orders}
    shaped = [
        order
        for order, size in sizes.items()
        if values.size
        and (size["D"] in (2, 3) or (size["D"] == 4 and _ends_with_scores(_arrange(values, order))))
    ]
    if not shaped:
        raise source.other_content(
            f"an array shaped {values.shape} is not a set of poses. Save it as (frames, points, 2 or 3)."
        )
    fitting = [order for order in shaped if keypoints is None or sizes[order]["P"] == len(keypoints)]
    if not fitting:
        raise source.error(
            f"an array shaped {values.shape} does not hold the {len(keypoints or ())} points named. "
            f"Give {called('keypoints')} one name for each point."
        )

    score_shape = None if confidence is None else confidence.shape

    def preference(order: str) -> tuple[bool, ...]:
        size = sizes[order]
        scored = score_shape == tuple(size[axis] for axis in order if axis != "D")
        return scored, size["T"] == max(values.shape), size["P"] >= size.get("A", 1)

    order = max(fitting, key=preference)
    if order != orders[0]:
        source.note(f"its axes are read as ({', '.join(_AXES[axis] for axis in order)}).")
    return order


def _arrange(values: np.ndarray, order: str) -> np.ndarray:
    """The array as (animals, frames, points, coordinates)."""
    if "A" not in order:
        return _arrange(values[None], "A" + order)
    return values.transpose([order.index(axis) for axis in "ATPD"])


def _ends_with_scores(values: np.ndarray) -> bool:
    """Whether the last of each point's numbers varies within [0, 1] while all the others span far more."""
    if values.shape[-1] < 3:
        return False
    last = values[..., -1]
    if (last < 0).any() or (last > 1).any() or not (last > 0).any():
        return False
    rows = values[..., :-1].reshape(-1, values.shape[-1] - 1)
    return bool((np.fmax.reduce(rows) - np.fmin.reduce(rows)).min() > 20)
