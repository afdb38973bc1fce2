"""Data frames and xarray in, and their names on the results."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal, assert_index_equal, assert_series_equal

import conjugax as cx
from conjugax.data.schema import Schema
from conjugax.errors import DataError
from conjugax.fitting.export import Names
from conjugax.fitting.results import Posterior
from tests.models.oracles import separated

Y = separated()[0].copy()
Y[5:9, 1] = np.nan
TIMES = pd.date_range("2020-01-01", periods=len(Y), freq="h", name="when")
TABLE = pd.DataFrame(Y, TIMES, ["x", "y"])
ARRAY = xr.DataArray(Y, {"time": np.arange(len(Y)) / 4, "axis": ["x", "y"]}, name="position")


@pytest.fixture(scope="module")
def fitted():
    return cx.fit(cx.HMM(3), TABLE)


class OtherFrame:
    """As much of a Polars frame as is used."""

    columns = ("y", "x")

    def __getitem__(self, name):
        return TABLE[name].tolist()


@pytest.mark.parametrize(
    "data",
    [ARRAY, ARRAY.T, ARRAY[:, ::-1], ARRAY.drop_vars("axis"), TABLE[["y", "x"]].to_xarray(), OtherFrame()],
)
def test_every_table_is_matched_by_name_and_gives_numpy_unless_asked(fitted, data):
    filled = fitted.impute(data)
    assert type(filled) is np.ndarray
    assert_array_equal(filled, fitted.impute(Y))


def test_a_fit_of_xarray_data_keeps_its_columns_and_names_its_params(fitted):
    again = cx.fit(cx.HMM(3), ARRAY.T)
    assert again.columns == ("x", "y")
    params = again.to_xarray()
    assert_array_equal(params["means"].sel(features="y"), fitted.params["means"][:, 1])
    covariances = params["covariances"].sel(features="x", features_2="y")
    assert_array_equal(covariances, fitted.params["covariances"][:, 0, 1])
    with pytest.raises(DataError, match="needs one column named 'y'; it has x, z"):
        again.states(ARRAY.assign_coords(axis=["x", "z"]))
    with pytest.raises(DataError, match="Dataset with the dimensions time, axis"):
        again.states(ARRAY.to_dataset())


def test_pandas_results_have_the_index_and_columns_of_their_data(fitted):
    data = TABLE[["y", "x"]].assign(who="me")
    assert_series_equal(
        fitted.states(data, keep_names=True), pd.Series(fitted.states(Y), TIMES, name="state")
    )
    for query in (fitted.predict, fitted.impute):
        assert_frame_equal(query(data, keep_names=True), pd.DataFrame(query(Y), TIMES, TABLE.columns))
    posterior = fitted.posterior(data, keep_names=True)
    assert posterior.mean is None
    assert_array_equal(posterior.probabilities.loc[TIMES[7]], fitted.posterior(Y).probabilities[7])

    coming, plain = fitted.forecast(data, 3, draws=4, keep_names=True), fitted.forecast(Y, 3, draws=4)
    last = TIMES[-1] + pd.Timedelta(hours=3)
    assert coming.variance.loc[last, "y"] == plain.variance[2, 1]
    assert coming.draws.loc[(1, last), "x"] == plain.draws[1, 2, 0]

    first, second = fitted.impute([data, Y], keep_names=True)
    assert_index_equal(first.index, TIMES)
    assert list(second.columns) == ["x", "y"]
    frames, states = fitted.sample(5, return_states=True, keep_names=True)
    assert_array_equal(frames[["x", "y"]], fitted.sample(5))
    assert_index_equal(states.index, frames.index)


def test_xarray_results_have_the_coordinates_of_their_data(fitted):
    data = ARRAY.assign_coords(
        trial=("time", np.arange(len(Y)) // 10), unit=("axis", ["cm", "mm"]), mouse="m1"
    )
    xr.testing.assert_identical(
        fitted.impute(data.T[::-1], keep_names=True), data.copy(data=fitted.impute(Y))
    )
    assert_array_equal(fitted.states(data, keep_names=True)["trial"], data["trial"])

    coming = fitted.forecast(data, 3, draws=4, keep_names=True)
    assert coming.draws.dims == ("draw", "time", "axis")
    assert coming.mean.sel(time=len(Y) / 4, axis="y") == fitted.forecast(Y, 3, draws=4).mean[0, 1]

    filled = fitted.impute(TABLE.to_xarray(), keep_names=True)
    xr.testing.assert_identical(filled, fitted.impute(TABLE, keep_names=True).to_xarray())


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.Index([2001, 2003, 2005], name="year"), pd.Index([2007, 2009], name="year")),
        (pd.Index([0, 0.033, 0.067, 0.1]), pd.Index([0.4 / 3, 0.5 / 3])),
        (
            pd.to_datetime(["2020-01-31", "2020-02-29", "2020-03-31"]),
            pd.date_range("2020-04-30", periods=2, freq="ME"),
        ),
        (pd.period_range("2020Q1", periods=3, freq="Q"), pd.period_range("2020Q4", periods=2, freq="Q")),
        (pd.to_timedelta([0, 2, 4], "s"), pd.to_timedelta([6, 8], "s")),
        (pd.Index([0, 1, 5]), pd.Index([1, 2], name="steps_ahead")),
        (pd.Index(["a", "b", "c"]), pd.Index([1, 2], name="steps_ahead")),
        (pd.MultiIndex.from_product([["a"], [0, 1, 2]]), pd.Index([1, 2], name="steps_ahead")),
    ],
)
def test_a_forecast_continues_only_an_index_of_equal_steps(fitted, index, expected):
    coming = fitted.forecast(TABLE[: len(index)].set_axis(index), 2, draws=4, keep_names=True)
    assert_index_equal(coming.mean.index, expected, exact=False, check_exact=False)


def test_series_pictures_covariances_and_columns_of_several_levels():
    def names(data):
        return Names.of(data, 4, dataclasses.replace(Schema.unscaled(2), columns=None))

    series, values = pd.Series(np.arange(4.0), list("abcd"), name="speed"), np.arange(24.0).reshape(4, 2, 3)
    assert_series_equal(names(series).frames(series.to_numpy()), series)
    assert names(values).frames(values).loc[3, (1, 2)] == values[3, 1, 2]
    video = xr.DataArray(values, {"v": [10, 20]}, ("t", "v", "u"))
    xr.testing.assert_identical(names(video).frames(values), video)

    table = pd.DataFrame(values[..., 0], columns=pd.MultiIndex.from_product([["nose"], ["x", "y"]]))
    assert_frame_equal(names(table).frames(values[..., 0]), table)
    posterior = Posterior(values, values[..., 0], values[..., :2])
    assert names(table).posterior(posterior).probabilities.columns.names == ["chain", "state"]
    assert names(video).posterior(posterior).covariance.dims == ("t", "latent", "latent_2")
