"""Datasets of the `movement` package, in memory or saved as netCDF. Neither it nor xarray is imported."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from conjugax.io._files import name_parts
from conjugax.io._poses.tracks import Track, clean_tracks
from conjugax.io._recording import Recording
from conjugax.io._source import Source, listing, report_notes

_AXES = ("individual", "time", "keypoint", "space")
_ON_THE_GRID = 0.25  # of a frame


class _Variable(NamedTuple):
    dimensions: tuple[str, ...]
    values: np.ndarray


def is_dataset(candidate: object) -> bool:
    """Whether this is an xarray Dataset or DataArray. Whoever has one has imported xarray."""
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(candidate, xarray.Dataset | xarray.DataArray)


def recordings_from(dataset: Any, name: str) -> list[Recording]:
    """One recording for each individual, named after the dataset's `source_file`, or else `name`."""
    cited = Path(str(dataset.attrs.get("source_file") or f"{name}.nc"))
    source = Source(cited if "source_file" in dataset.attrs else Path(name))
    arrays = dataset.data_vars if hasattr(dataset, "data_vars") else {"position": dataset}
    variables = {
        _singular(key): _Variable(tuple(map(_singular, array.dims)), array.values)
        for key, array in {**dataset.coords, **arrays}.items()
        if _singular(key) in (*_AXES, "position", "confidence")
    }
    tracks = clean_tracks(source, _tracks(source, variables, dataset.attrs))
    names = name_parts({Source(cited): [track.label for track in tracks]})
    report_notes([source])
    origin = cited if "source_file" in dataset.attrs and cited.is_file() else None
    return [
        Recording(own, track.keypoints, track.positions, track.confidence, track.fps, origin, track.times)
        for own, track in zip(names, tracks, strict=True)
    ]


def is_saved_dataset(file: h5py.File) -> bool:
    return "position" in file and "DIMENSION_LIST" in file["position"].attrs


def saved_tracks(source: Source, file: h5py.File) -> list[Track]:
    """Reads netCDF-4, which is HDF5 with a scale attached to each dimension."""
    variables = {}
    for key, stored in file.items():
        is_placeholder = "not a netCDF variable" in str(stored.attrs.get("NAME"))
        if _singular(key) in (*_AXES, "position", "confidence") and not is_placeholder:
            source.check_size(stored.size)
            dimensions = [key] if stored.is_scale else [Path(each[0].name).name for each in stored.dims]
            variables[_singular(key)] = _Variable(tuple(map(_singular, dimensions)), _decoded(stored))
    attributes = {key: np.ravel(file.attrs[key])[0] for key in ("fps", "time_unit") if key in file.attrs}
    return _tracks(source, variables, attributes)


def _decoded(stored: h5py.Dataset) -> np.ndarray:
    if h5py.check_string_dtype(stored.dtype):
        return np.asarray(stored.asstr("utf-8")[()])
    values = np.where(stored[()] == stored.attrs.get("_FillValue", np.nan), np.nan, stored[()])
    return values * stored.attrs.get("scale_factor", 1) + stored.attrs.get("add_offset", 0)


def _singular(name: object) -> str:
    """Versions before 0.17 say `keypoints` and `individuals`."""
    return str(name).removesuffix("s") if str(name) in ("keypoints", "individuals") else str(name)


def _tracks(source: Source, variables: Mapping[str, _Variable], attributes: Mapping[str, Any]) -> list[Track]:
    if "position" not in variables or not {"time", "space"} <= set(variables["position"].dimensions):
        raise source.other_content(
            "it has no `position` over `time` and `space`, as a dataset of the movement package does."
        )
    positions = _arranged(source, variables["position"], _AXES)
    confidence = None
    if "confidence" in variables:
        scores = _arranged(source, variables["confidence"], _AXES[:3])
        confidence = np.broadcast_to(scores, positions.shape[:3])

    def names(axis: str, prefix: str) -> list[str]:
        count = positions.shape[_AXES.index(axis)]
        given = variables[axis].values.ravel().tolist() if axis in variables else []
        return list(map(str, given)) if len(given) == count else [f"{prefix}{n + 1}" for n in range(count)]

    space = names("space", "")
    if sorted(space) in (["x", "y"], ["x", "y", "z"]):
        positions = positions[..., np.argsort(space)]
    rows, fps = _timing(source, variables.get("time"), positions.shape[1], attributes)
    source.check_size(positions.size // max(len(rows), 1) * (int(rows.max(initial=0)) + 1))

    def placed(values: np.ndarray) -> np.ndarray:
        whole = np.full((rows.max(initial=0) + 1, *values.shape[1:]), np.nan)
        whole[rows] = values
        return whole

    # One animal that was selected from several keeps its name, so that its fellows can be given too.
    selected = "individual" in variables and not variables["individual"].dimensions
    return [
        Track(
            label if len(positions) > 1 or selected else "",
            tuple(names("keypoint", "point")),
            placed(positions[number]),
            None if confidence is None else placed(confidence[number]),
            fps,
        )
        for number, label in enumerate(names("individual", "individual"))
    ]


def _arranged(source: Source, variable: _Variable, axes: tuple[str, ...]) -> np.ndarray:
    """The values with their dimensions in this order, and of length one where they have none."""
    sizes = dict(zip(variable.dimensions, variable.values.shape, strict=True))
    if extra := [name for name, size in sizes.items() if name not in axes and size != 1]:
        raise source.error(
            f"it also has the dimension {listing(extra)}. Choose one, as with .isel({extra[0]}=0)."
        )
    order = np.argsort([axes.index(name) if name in axes else -1 for name in sizes])
    return variable.values.astype(float).transpose(order).reshape([sizes.get(name, 1) for name in axes])


def _timing(
    source: Source, time: _Variable | None, count: int, attributes: Mapping[str, Any]
) -> tuple[np.ndarray, float | None]:
    """Each row's frame, and the frame rate. The times decide, since `fps` outlives any thinning of the rows."""
    stated = float(attributes.get("fps") or np.nan)
    if time is None or count < 2:
        return np.arange(count), stated
    elapsed, unit = time.values - time.values[0], attributes.get("time_unit", "")
    if elapsed.dtype.kind == "m":
        elapsed, unit = elapsed / np.timedelta64(1, "s"), "seconds"
    steps = np.diff(elapsed)
    if not (steps > 0).all():
        raise source.error("its times do not rise. Sort them, or give each recording as its own dataset.")
    strides = np.round(steps / np.median(steps))
    rows = np.append(0, strides.cumsum()).astype(int)
    if strides.min() < 1 or np.abs(steps / np.median(steps) - strides).max() > _ON_THE_GRID:
        source.note("its times are unevenly spaced, but its rows are read as equal steps.")
        rows = np.arange(count)
    step = elapsed[-1] / rows[-1]
    unit = unit.decode() if isinstance(unit, bytes) else unit
    fps = 1 / step if unit == "seconds" or (not unit and (elapsed % 1).any()) else stated / step
    return rows, stated if np.isclose(fps, stated) else round(float(fps), 6)
