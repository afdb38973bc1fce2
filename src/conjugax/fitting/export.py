"""Results, params and draws under the names of the data, as pandas, xarray and ArviZ objects."""

import dataclasses
import importlib
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from conjugax.data.schema import Schema
from conjugax.data.sequences import column_index, in_order, is_xarray, time_first
from conjugax.errors import ModelError
from conjugax.fitting.results import Forecast, Posterior
from conjugax.models.parameters import Parameter, Params

if TYPE_CHECKING:
    import pandas as pd

_EVEN = 0.05  # how far a step of the index may be from their mean, as with times rounded to a millisecond


@dataclasses.dataclass(frozen=True)
class Names:
    """What one sequence calls its rows and columns. Each of the last methods puts one kind of result in them.

    Attributes:
        source: the sequence, with time first and the model's columns.
        columns: the model's names, for a sequence that has none.
        dataset: whether it came as an xarray Dataset.
    """

    source: Any
    rows: "pd.Index"
    columns: tuple[str, ...] | None
    dataset: bool = False

    @classmethod
    def of(cls, sequence: Any, length: int, schema: Schema) -> Self:
        import pandas as pd

        source = in_order(time_first(sequence, "data"), "data", schema.columns)
        if is_xarray(source):
            rows = source.get_index(source.dims[0])
        else:
            rows = source.index if hasattr(source, "iloc") else pd.RangeIndex(length, name="frame")
        return cls(source, rows, schema.columns, is_xarray(sequence) and not is_xarray(source))

    def states(self, states: np.ndarray) -> Any:
        return self._labelled(states, {}, "state")

    def codes(self, codes: np.ndarray) -> Any:
        return self._labelled(codes, {"code": None})

    def posterior(self, posterior: Posterior) -> Posterior:
        axes = ("chain", "state"), ("latent",), ("latent", "latent_2")
        return Posterior._make(
            None if part is None else self._labelled(part, dict.fromkeys(names[1 - part.ndim :]))
            for part, names in zip(posterior, axes, strict=True)
        )

    def frames(self, frames: np.ndarray, drawn: bool = False) -> Any:
        """Values shaped like the data or, if `drawn`, several of those along a first axis."""
        rank = frames.ndim - (2 if drawn else 1)
        name = getattr(self.source, "name", None)
        if is_xarray(self.source):
            named = self._labelled(frames, dict.fromkeys(self.source.dims[1:]), name, drawn)
            across = {key: coord for key, coord in self.source.coords.items() if self._time not in coord.dims}
            return named.assign_coords(across)
        own = column_index(self.source)
        table = {getattr(own, "name", None) or "column": self.columns if own is None else own}
        axes = table if rank == 1 else dict.fromkeys(("row", "column", "channel")[:rank])
        named = self._labelled(frames, axes, None if rank else name, drawn)
        if self.dataset:
            return named.to_dataset("column")
        return named.set_axis(own, axis=1) if own is not None else named

    def completions(self, frames: np.ndarray) -> Any:
        return self.frames(frames, drawn=True)

    def forecast(self, forecast: Forecast) -> Forecast:
        ahead = dataclasses.replace(self, rows=_continued(self.rows, len(forecast.mean)))
        return Forecast(
            ahead.frames(forecast.mean), ahead.frames(forecast.variance), ahead.completions(forecast.draws)
        )

    @property
    def _time(self) -> Any:
        return self.source.dims[0] if is_xarray(self.source) else self.rows.name

    def _labelled(
        self, values: np.ndarray, axes: Mapping[Any, Any], name: Any = None, drawn: bool = False
    ) -> Any:
        """`axes` are those after time, each with its labels or None."""
        if self.dataset or is_xarray(self.source):
            return self._as_xarray(values, axes, name, drawn)
        import pandas as pd

        rows = self.rows
        shape = values.shape[2 if drawn else 1 :]
        if drawn:
            rows = pd.concat([rows.to_series()] * len(values), keys=range(len(values)), names=["draw"]).index
        if not shape:
            return pd.Series(values.ravel(), rows, name=name)
        levels = [
            pd.Index(range(size) if labels is None else list(labels), name=axis, tupleize_cols=False)
            for (axis, labels), size in zip(axes.items(), shape, strict=True)
        ]
        columns = levels[0] if len(levels) == 1 else pd.MultiIndex.from_product(levels)
        return pd.DataFrame(values.reshape(-1, math.prod(shape)), rows, columns)

    def _as_xarray(self, values: np.ndarray, axes: Mapping[Any, Any], name: Any, drawn: bool) -> Any:
        import xarray

        time = self.rows.name or self._time
        coords = {axis: list(labels) for axis, labels in axes.items() if labels is not None}
        named = xarray.DataArray(values, coords, ["draw", time, *axes] if drawn else [time, *axes], name)
        if (
            is_xarray(self.source)
            and time in self.source.dims
            and self.rows.equals(self.source.get_index(time))
        ):
            along = self.source.isel(dict.fromkeys(self.source.dims[1:], 0), drop=True)
            return named.assign_coords(along.coords)
        return named.assign_coords({time: self.rows})


def _continued(index: "pd.Index", steps: int) -> "pd.Index":
    """The index of the coming frames, if it has equal steps; otherwise how many steps ahead each is."""
    import pandas as pd

    ahead = np.arange(1, steps + 1)
    if isinstance(index, pd.PeriodIndex) and index.equals(pd.period_range(index[0], periods=len(index))):
        return pd.period_range(index[-1] + 1, periods=steps, name=index.name)
    if isinstance(index, pd.DatetimeIndex) and (
        frequency := index.freq or pd.DatetimeIndex(index, freq="infer").freq
    ):
        return pd.date_range(index[-1], periods=steps + 1, freq=frequency, name=index.name)[1:]
    if index.dtype.kind in "iufmM" and len(index) > 1 and index[-1] > index[0]:
        gaps = index[1:] - index[:-1]
        step = gaps[0] if index.dtype.kind in "iu" else (index[-1] - index[0]) / len(gaps)
        if np.allclose(gaps / step, 1, atol=_EVEN):
            return pd.Index([index[-1] + step * count for count in ahead], name=index.name)
    return pd.Index(ahead, name="steps_ahead")


def _dimensions(declared: Mapping[str, Parameter]) -> dict[str, list[str]]:
    """The names of each param's axes. An xarray cannot have two of one name, so the second ends in `_2`."""
    return {
        name: [f"{axis}_2" if axis in axes[:index] else axis for index, axis in enumerate(axes)]
        for name, (axes, *_) in declared.items()
    }


def _coordinates(schema: Schema) -> dict[str, list[str]]:
    """The names of the data's columns, along those axes."""
    known = {"features": schema.columns, "inputs": schema.input_columns}
    return {axis + end: list(names) for axis, names in known.items() if names for end in ("", "_2")}


def to_xarray(params: Params, declared: Mapping[str, Parameter], schema: Schema) -> Any:
    xarray = _imported("xarray")
    axes = _dimensions(declared)
    named = xarray.Dataset(
        {
            name: (axes.get(name, [f"{name}_dim_{index}" for index in range(array.ndim)]), array)
            for name, array in params.items()
        }
    )
    return named.assign_coords(
        {axis: names for axis, names in _coordinates(schema).items() if axis in named.dims}
    )


def to_pandas(
    shared: Mapping[str, Params],
    own: Mapping[str, Mapping[str, Params]],
    declared: Mapping[str, Parameter],
    schema: Schema,
) -> "pd.DataFrame":
    """See `Fitted.to_pandas`. The columns of numbers are given by heading, and those in `own` by subject first."""
    import pandas as pd

    params = shared["value"]
    axes = _dimensions(declared)
    labels = _coordinates(schema)
    places = []
    for name, array in params.items():
        place = pd.DataFrame({"param": [name] * array.size})
        names = axes.get(name, [f"axis_{index}" for index in range(array.ndim)])
        for axis, indices in zip(names, np.indices(array.shape), strict=True):
            numbers = indices.ravel()
            place[axis] = np.take(labels[axis], numbers) if axis in labels else pd.array(numbers, "Int64")
        places += [place] if array.size else []
    entries = pd.concat(places, ignore_index=True)

    def rows(columns: Mapping[str, Params]) -> "pd.DataFrame":
        numbers = {
            heading: np.concatenate([np.ravel(arrays[name]) for name in params])
            for heading, arrays in columns.items()
        }
        return entries.assign(**numbers)

    table = pd.concat(map(rows, [shared, *own.values()]), ignore_index=True)
    if own:
        table.insert(0, "subject", np.repeat(np.array([None, *own]), len(entries)))
    return table


def to_arviz(draws: Params, declared: Mapping[str, Parameter], schema: Schema) -> Any:
    arviz = _imported("arviz")
    names = {"dims": _dimensions(declared), "coords": _coordinates(schema)}
    groups = {
        "posterior": {name: each for name, each in draws.items() if name != "log_likelihood" and each.size},
        "sample_stats": {"total_log_likelihood": draws["log_likelihood"]},
    }
    if arviz.__version__.startswith("0."):  # ArviZ 1 needs Python 3.12
        return arviz.from_dict(**groups, **names)
    return arviz.from_dict(groups, **names)


def _imported(extra: str) -> Any:
    try:
        return importlib.import_module(extra)
    except ImportError as error:
        raise ModelError(f"This export needs {extra}; install conjugax with the extra [{extra}].") from error
