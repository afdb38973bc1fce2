"""Datasets of the `movement` package, in memory or saved as netCDF. Neither it nor xarray is imported."""

import dataclasses
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from conjugax.io.files import name_parts
from conjugax.io.hdf5 import as_text
from conjugax.io.poses.recording import Recording, animal_tracks, at_frames, at_times, clean_tracks, prefixed
from conjugax.io.source import Source, listing, report_notes
from conjugax.io.stamps import checked_times, infer_unit, seconds_in
from conjugax.io.timeline import count_frames

_AXES = ("individual", "time", "keypoint", "space")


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
    names = name_parts({Source(cited): [track.name for track in tracks]})
    report_notes([source])
    origin = cited if "source_file" in dataset.attrs and cited.is_file() else None
    return [
        dataclasses.replace(each, name=own, source=origin) for own, each in zip(names, tracks, strict=True)
    ]


def is_saved_dataset(file: h5py.File) -> bool:
    return "position" in file and "DIMENSION_LIST" in file["position"].attrs


def saved_tracks(source: Source, file: h5py.File) -> list[Recording]:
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


def _tracks(
    source: Source, variables: Mapping[str, _Variable], attributes: Mapping[str, Any]
) -> list[Recording]:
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
    animals = names("individual", "individual")
    tracks = animal_tracks(tuple(names("keypoint", "point")), positions, confidence, animals)
    if "individual" in variables and not variables["individual"].dimensions:
        # One animal that was selected from several keeps its name, so that its fellows can be given too.
        tracks = prefixed(animals[0], tracks)
    tracks = [dataclasses.replace(track, fps=float(attributes.get("fps") or np.nan)) for track in tracks]
    if "time" not in variables or positions.shape[1] < 2:
        return tracks
    unit = as_text(attributes.get("time_unit", ""))
    return [_timed(source, track, variables["time"].values, unit) for track in tracks]


def _arranged(source: Source, variable: _Variable, axes: tuple[str, ...]) -> np.ndarray:
    """The values with their dimensions in this order, and of length one where they have none."""
    sizes = dict(zip(variable.dimensions, variable.values.shape, strict=True))
    if extra := [name for name, size in sizes.items() if name not in axes and size != 1]:
        raise source.error(
            f"it also has the dimension {listing(extra)}. Choose one, as with .isel({extra[0]}=0)."
        )
    order = np.argsort([axes.index(name) if name in axes else -1 for name in sizes])
    return variable.values.astype(float).transpose(order).reshape([sizes.get(name, 1) for name in axes])


def _timed(source: Source, rows: Recording, time: np.ndarray, unit: str) -> Recording:
    """Puts the rows at their frames. The times decide the rate, since `fps` outlives any thinning of the rows."""
    if time.dtype.kind == "M":
        time = time - time[0].astype("datetime64[D]")
    if time.dtype.kind == "m":
        time = time / np.timedelta64(1, "s")
        unit = "seconds"
    time = checked_times(source, time.astype(float))
    if seconds := seconds_in(unit):
        return at_times(source, rows, time * seconds)
    if unit != "frames" and (time % 1).any():
        return at_times(source, rows, time * infer_unit(source, time, "time"))
    frames = count_frames(time)
    fps = rows.fps and round(rows.fps * float(frames[-1] / (time[-1] - time[0])), 6)
    return dataclasses.replace(at_frames(source, rows, frames), fps=fps)
