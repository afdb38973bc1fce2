"""`--kind svae`, and the video that it draws and forecasts."""

import base64
import dataclasses
import io
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from benchmarks.video_syllables import filmed
from conjugax import report, simulate
from conjugax.behavior import Segmenter, agreement, draw_video, forecast_video, segment
from conjugax.behavior.features.stretch import stretches_of
from conjugax.behavior.kinds.svae import Embedded
from conjugax.errors import DataError, ModelError
from tests.behavior.test_segment import recordings_of
from tests.report import browser

pytestmark = pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")


@pytest.fixture(scope="module")
def study():
    crops, truth = filmed(animals=3, seconds=20, seed=5)
    return crops, truth, segment(crops, num_states=9, check=False)


@pytest.fixture(scope="module")
def run(study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    report.write_run(study[2], folder)
    return folder


def test_it_is_the_default_for_video_and_its_syllables_carry_over_between_animals(study):
    _, truth, result = study
    assert result.segmenter.kind == "svae"
    assert agreement(list(result.syllables.values()), truth)["accuracy"] > 0.75


def test_its_labels_are_nearly_those_of_mean_field(study):
    segmenter = study[2].segmenter
    (stretch,) = stretches_of(study[2].tracks["mouse_0"], segmenter.preparation.body, segmenter.clock, 1)
    states = segmenter.fitted.states(Embedded().observe(stretch, segmenter.projection))
    assert np.mean(segmenter.numbering[states] == study[2].syllables["mouse_0"]) > 0.9


def test_a_saved_run_labels_alike_and_its_latents_pass_through_the_network(study, run):
    crops, _, result = study
    segmenter = report.read_run(run).segmenter
    np.testing.assert_equal(dict(segmenter.apply(crops).syllables), dict(result.syllables))

    params = {
        **segmenter.fitted.params,
        "encoder.reader.gain": 0 * segmenter.fitted.params["encoder.reader.gain"],
    }
    linear = dataclasses.replace(
        segmenter, fitted=dataclasses.replace(segmenter.fitted, params=params)
    ).apply(crops)
    assert not np.allclose(linear.latents["mouse_0"], result.latents["mouse_0"], atol=0.01)


def test_a_drawn_syllable_looks_like_its_own_frames(study):
    _, _, result = study
    syllables = np.concatenate(list(result.syllables.values()))
    amounts = np.concatenate([track.appearance for track in result.tracks.values()])
    common = np.flatnonzero(result.usage() > 0.05)
    real = result.segmenter.preparation.appearance.pictures(
        np.stack([amounts[syllables == k].mean(0) for k in common])
    )
    drawn = np.mean([[draw_video(result, k, seed=seed) for k in common] for seed in range(8)], (0, 2))
    distances = np.sum((drawn[:, None] - real) ** 2, (2, 3))
    assert np.diag(distances).mean() < distances.mean() / 4
    with pytest.raises(DataError, match="no syllable 9"):
        draw_video(result, 9)


def test_a_forecast_beats_guessing_and_has_not_seen_the_future(study):
    _, _, result = study
    found = forecast_video(result, "mouse_0")
    guesses = found.expected, found.last[:, None], found.real.mean((0, 1))
    model, *others = (np.mean((found.real - guess) ** 2) for guess in guesses)
    assert model < min(others)
    model, last = (np.mean((found.real - guess)[:, 0] ** 2) for guess in guesses[:2])
    assert model < last

    track = result.tracks["mouse_0"]
    first = round(30 * found.times[0])
    np.testing.assert_allclose(
        found.real[0, 0], result.segmenter.preparation.appearance.pictures(track.appearance[first]), atol=0.01
    )
    later = np.r_[:first, len(track.points) - 1 : first - 1 : -1]
    arrays = {name: getattr(track, name)[later] for name in ("points", "centre", "heading", "appearance")}
    other = dataclasses.replace(result, tracks={"mouse_0": dataclasses.replace(track, **arrays)})
    np.testing.assert_array_equal(forecast_video(other, "mouse_0").expected[0], found.expected[0])


def test_the_report_plays_each_syllable_and_shows_the_forecasts(study, run):
    gifs = re.findall(r'"data:image/gif;base64,(.*?)"', (run / "report.html").read_text("utf-8"))
    assert len(gifs) == np.count_nonzero(study[2].usage())
    assert Image.open(io.BytesIO(base64.b64decode(gifs[0]))).n_frames == 18
    errors = pd.read_csv(run / "figures/forecast_errors.csv")
    assert errors["the model"].iloc[0] < errors["the mean picture"].iloc[0]
    assert browser.faults(run / "report.html") == []


@pytest.mark.slow
def test_of_keypoints_it_does_as_well_as_the_default_and_a_saved_run_labels_alike(tmp_path):
    mice = simulate.mice(per_group=2, seconds=30)
    recordings = recordings_of(mice)
    result, default = (
        segment(recordings, fps=30, kind=kind, num_states=8, check=False) for kind in ("svae", None)
    )
    own, usual = (
        agreement(list(each.syllables.values()), [mouse.syllables for mouse in mice])["nmi"]
        for each in (result, default)
    )
    assert own > max(0.45, usual - 0.03)
    with pytest.raises(ModelError, match="Only a run of video"):
        draw_video(result, 0)

    result.segmenter.save(tmp_path / "model.cjx")
    again = Segmenter.load(tmp_path / "model.cjx").apply(recordings)
    np.testing.assert_equal(dict(again.syllables), dict(result.syllables))
