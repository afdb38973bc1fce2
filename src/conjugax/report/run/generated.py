"""What a model of video makes for the report: an animation of each syllable, and forecasts beside what happened."""

import io
from collections.abc import Iterator

import matplotlib as mpl
import numpy as np
import pandas as pd
from PIL import Image

from conjugax.behavior import Segmentation
from conjugax.behavior.generation import VideoForecasts, draw_video, forecast_video
from conjugax.report.pages import data_uri
from conjugax.report.plots.saving import Chart
from conjugax.report.plots.style import DISTINCT, DOUBLE_COLUMN, INK, SINGLE_COLUMN, FigureStyle

_PERFORMANCES = 3
_SLOWING = 3
_HOLD = 500  # milliseconds on the last picture
_SHADES = 64
_SHOWN_MOMENTS = 4
_SHOWN_STEPS = 5
_COLOURS = "magma"  # as on the cards


def animations(segmentation: Segmentation) -> dict[int, str]:
    """For each syllable that occurs, a GIF of a few performances side by side, as text for the page."""
    videos = {}
    for number in np.flatnonzero(segmentation.usage()).tolist():
        seeds = range(_PERFORMANCES * number, _PERFORMANCES * (number + 1))
        videos[number] = np.concatenate([draw_video(segmentation, number, seed=seed) for seed in seeds], -1)
    brightest = np.quantile(list(videos.values()), 0.999)
    return {
        number: _gif(video / brightest, segmentation.segmenter.clock.rate) for number, video in videos.items()
    }


def forecast_charts(segmentation: Segmentation, recording: str, style: FigureStyle) -> Iterator[Chart]:
    """Some forecasts in one recording, and the error of them all. Nothing, if it is too short."""
    if (forecasts := forecast_video(segmentation, recording)) is not None:
        yield _examples(forecasts, style)
        yield _errors(forecasts, style)


def _gif(video: np.ndarray, rate: float) -> str:
    palette = mpl.colormaps[_COLOURS](np.linspace(0, 1, _SHADES), bytes=True)[:, :3].tobytes()
    pictures = list(map(Image.fromarray, np.round((_SHADES - 1) * video.clip(0, 1)).astype(np.uint8)))
    for picture in pictures:
        picture.putpalette(palette)
    durations = [1000 * _SLOWING / rate] * (len(pictures) - 1) + [_HOLD]
    file = io.BytesIO()
    pictures[0].save(file, "GIF", save_all=True, append_images=pictures[1:], duration=durations, loop=0)
    return data_uri("image/gif", file.getvalue())


def _examples(forecasts: VideoForecasts, style: FigureStyle) -> Chart:
    """The moments are chosen by how much the picture then changed, and not by how well the model did."""
    change = _mean_squares(forecasts.real - forecasts.last[:, None]).mean(1)
    ranks = np.unique(np.round(np.linspace(0.25, 1, _SHOWN_MOMENTS) * (len(change) - 1)).astype(int))
    moments = np.argsort(change)[ranks]
    steps = np.unique(np.linspace(0, len(forecasts.ahead) - 1, _SHOWN_STEPS).round().astype(int))
    rows = {"real": forecasts.real, "expected": forecasts.expected, "one future": forecasts.drawn}
    height, width = forecasts.last.shape[1:]
    brightest = np.quantile(forecasts.real, 0.999)

    figure = style.figure(DOUBLE_COLUMN, 100)
    for place, moment in enumerate(moments):
        axes = figure.add_subplot(2, 2, place + 1, title=f"From {forecasts.times[moment]:.1f} s")
        sheet = np.block([[forecasts.last[moment], *each[moment, steps]] for each in rows.values()])
        axes.imshow(sheet, _COLOURS, vmin=0, vmax=brightest, interpolation="none")
        axes.axvline(width - 0.5, color="white", lw=0.6)
        labels = ["seen", *(f"+{ahead:.2f} s" for ahead in forecasts.ahead[steps])]
        axes.set_xticks(width * (np.arange(len(labels)) + 0.5), labels)
        axes.set_yticks(height * (np.arange(len(rows)) + 0.5), list(rows))
        axes.tick_params(length=0)
    errors = np.sqrt(_mean_squares(forecasts.real - forecasts.expected))[np.ix_(moments, steps)]
    index = pd.MultiIndex.from_product(
        [forecasts.times[moments], forecasts.ahead[steps]], names=["time", "ahead"]
    )
    return Chart("forecasts", figure, pd.DataFrame({"error": errors.ravel()}, index))


def _errors(forecasts: VideoForecasts, style: FigureStyle) -> Chart:
    guesses = {
        "the model": (forecasts.expected, DISTINCT[1]),
        "the last picture": (forecasts.last[:, None], DISTINCT[2]),
        "the mean picture": (forecasts.real.mean((0, 1)), INK),
    }
    figure = style.figure(SINGLE_COLUMN, 50)
    axes = figure.add_subplot(xlabel="Seconds ahead", ylabel="Root mean square error")
    errors = pd.DataFrame(index=pd.Index(forecasts.ahead, name="ahead"))
    for name, (guess, colour) in guesses.items():
        errors[name] = np.sqrt(_mean_squares(forecasts.real - guess).mean(0))
        axes.plot(errors[name], color=colour, label=name)
    axes.set_ylim(bottom=0)
    axes.legend(loc="lower right")
    return Chart("forecast_errors", figure, errors)


def _mean_squares(pictures: np.ndarray) -> np.ndarray:
    return np.mean(pictures**2, (-2, -1))
