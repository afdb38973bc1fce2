import dataclasses
import io
import subprocess
import sys

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import conjugax as cx
from conjugax.errors import DataError
from conjugax.fitting.results import Forecast
from conjugax.report import plots

STATES = np.array([0, 0, 2, 2, 2, 0])
BAD_MATH = r"$\nonsense{$ a_b"


def frames(columns=2, rows=6):
    return np.random.default_rng(0).normal(size=(rows, columns))


def texts(figure):
    """Draws the figure, and returns its SVG with the text left as text."""
    file = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, format="svg")
    return file.getvalue()


def spans(collection):
    return [(path.vertices[:, 0].min(), path.vertices[:, 0].max()) for path in collection.get_paths()]


def test_each_state_has_a_row_whose_bars_cover_its_frames():
    data = pd.DataFrame(frames(), pd.Index(10 + 2 * np.arange(6), name="seconds"), ["a", "b"])
    first, _, rows = plots.states(data, STATES, names=["rest", "walk", "run"]).axes
    np.testing.assert_array_equal(first.lines[0].get_xydata(), np.c_[data.index, data.a])
    assert [label.get_text() for label in rows.get_yticklabels()] == ["rest", "run"]
    assert list(map(spans, rows.collections)) == [[(9, 13), (19, 21)], [(13, 19)]]
    assert list(map(spans, first.collections)) == list(map(spans, rows.collections))
    assert rows.get_xlabel() == "seconds"


def test_many_columns_become_a_heat_map_with_gaps_masked():
    data = 100 + 5 * frames(20)
    data[1, 3] = np.nan
    heat, _, latents = plots.states(data, STATES, latents=frames(3)).axes
    expected = (data - np.nanmean(data, 0)) / np.nanstd(data, 0)
    np.testing.assert_allclose(heat.images[0].get_array().filled(np.nan), expected.T)
    assert len(latents.lines) == 3


@pytest.mark.parametrize("columns", [2, 9])
def test_names_are_never_read_as_mathematics(columns):
    names = [BAD_MATH, *(f"$x_{number}$" for number in range(1, columns))]
    data = pd.DataFrame(frames(columns), pd.Index(range(6), name="$t$"), names)
    drawn = texts(plots.states(data, STATES, names=["$0$", "", "_$2^$"]))
    assert all(f">{name}<" in drawn for name in (BAD_MATH, "$x_1$", "$t$", "$0$", "_$2^$"))


def test_clusters_differ_in_marker_where_colours_repeat():
    data = pd.DataFrame(frames(rows=12), columns=[BAD_MATH, "b"])
    figure = plots.clusters(data, np.arange(12), names=[f"_${state}$" for state in range(12)])
    lines = figure.axes[0].lines
    np.testing.assert_array_equal(np.concatenate([line.get_xydata() for line in lines]), data)
    assert len({(line.get_color(), line.get_marker()) for line in lines}) == 12
    assert f">{BAD_MATH}<" in (drawn := texts(figure)) and ">_$11$<" in drawn


@pytest.mark.parametrize("steps", [1, 3])
def test_forecast_bands_are_quantiles_of_the_draws_after_the_data(steps):
    draws = np.tile(norm.ppf(np.linspace(0.0005, 0.9995, 1000), 5, 2)[:, None], steps)
    data = pd.Series(frames(1)[:, 0], 1990 + np.arange(6), name="flow")
    (axes,) = plots.forecast(data, Forecast(np.full(steps, 5.0), np.full(steps, 4.0), draws), history=4).axes
    assert list(axes.lines[0].get_xdata()) == [1992, 1993, 1994, 1995] and axes.get_ylabel() == "flow"
    for band, level in zip(axes.collections, (0.9, 0.5), strict=True):
        heights = band.get_paths()[0].vertices[:, 1]
        assert (heights.min(), heights.max()) == pytest.approx(norm.interval(level, 5, 2), abs=0.02)
        assert spans(band) == [(1996, 1998) if steps == 3 else (1995.5, 1996.5)]


def test_training_shows_both_histories(tmp_path):
    given = cx.Fitted.from_params(
        cx.HMM(1, emission="poisson"), {"initial": [1.0], "transition": [[1.0]], "rates": [[2.0]]}
    )
    with pytest.raises(DataError, match="no training"):
        plots.training(given)
    histories = {"history": np.array([-9.0, -5, -4]), "validation_history": np.array([-3.0, -2, -2.5])}
    figure = plots.training(dataclasses.replace(given, method=cx.EM(), converged=False, **histories))
    for axes, history in zip(figure.axes, histories.values(), strict=True):
        np.testing.assert_array_equal(axes.lines[0].get_xydata(), np.c_[[1, 2, 3], history])
    assert "did not converge" in figure.axes[0].get_title("left")
    plots.save(figure, tmp_path / "curve.png")
    assert [path.name for path in tmp_path.iterdir()] == ["curve.png"]


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: plots.states([frames(), frames()], STATES), "one sequence"),
        (lambda: plots.states(frames(), STATES[1:]), "6 frames"),
        (lambda: plots.states(frames(), STATES / 2), "must be integers"),
        (lambda: plots.clusters(frames(1), STATES), "two columns"),
        (lambda: plots.forecast(frames(3), Forecast(frames(), frames(), frames()[None])), "2 columns"),
    ],
)
def test_results_that_do_not_match_the_data_are_refused(draw, cause):
    with pytest.raises(DataError, match=cause):
        draw()


def test_matplotlib_loads_only_with_the_plots_and_pyplot_never():
    script = (
        "import sys, conjugax as cx; cx.fit; assert 'matplotlib' not in sys.modules; "
        "cx.plots.states([1.0, 2.0], [0, 1]); assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
