"""From a video that dropped frames to the times of its syllables and the frames of its movies."""

import numpy as np
import pandas as pd
import pytest

from conjugax import behavior, io, report
from conjugax.errors import DataError
from conjugax.io.video.frames import open_video
from tests.behavior.filming import animal, film, lap
from tests.io.recorders import record

pytestmark = pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")

FPS = 20
STEPS = np.resize(np.repeat([3, 0.5], 10), 400)
PLACES, HEADINGS = lap(STEPS)
KEPT = np.delete(np.arange(400), [45, *range(100, 160)])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dropped")
    frames = film(list(map(animal, PLACES[KEPT], HEADINGS[KEPT]))).clip(0, 255).astype(np.uint8)
    record(folder / "mouse.mp4", frames, times=KEPT / FPS, fps=FPS)
    behavior.extract(folder / "mouse.mp4", folder / "mouse.h5", preview=False)
    report.write_run(
        behavior.segment(folder / "mouse.h5", kind="arhmm", num_states=2, check=False), folder / "run"
    )
    return folder


def test_crops_keep_their_times_and_speed_does_not_jump_at_a_gap(home):
    crops = io.read_crops(home / "mouse.h5")
    assert crops.fps == FPS
    np.testing.assert_allclose(crops.times, KEPT / FPS, atol=1e-6)
    np.testing.assert_allclose(crops.scalars["speed"][[44, 45]], 3, atol=0.3)


def test_syllables_have_the_videos_frames_and_times(home):
    table = pd.read_csv(home / "run/syllables/mouse.csv")
    np.testing.assert_array_equal(table["frame"], np.arange(len(KEPT)))
    np.testing.assert_allclose(table["time"], KEPT / FPS, atol=1e-4)
    np.testing.assert_allclose(table["centroid_x"], PLACES[KEPT].real, atol=2)


def test_apply_reads_the_video_alike_and_refuses_another_rate(home):
    run = report.read_run(home / "run")
    assert run.segmenter.apply(home / "mouse.mp4").frames("mouse")["time"].iloc[-1] == pytest.approx(
        399 / FPS
    )
    for name in ("mouse.mp4", "mouse.h5"):
        with pytest.raises(DataError, match="timestamps give 20 frames per second, but fps says 30"):
            run.segmenter.apply(home / name, fps=30)


def test_clips_start_on_the_animal_on_both_sides_of_the_gap(home, monkeypatch):
    monkeypatch.setattr("conjugax.report.movie.folder.write_skeletons", lambda *_: None)
    monkeypatch.setattr("conjugax.report.movie.folder._write_figures", lambda *_: None)
    report.movies(home / "run", examples=100, overlay=0)
    bouts = report.read_run(home / "run").bouts()
    assert bouts["frame"].max() > 200
    for syllable, count in bouts["syllable"].value_counts().items():
        (onset,) = open_video(home / f"run/movies/grids/{syllable}.mp4").frames([8])
        across = (onset.shape[1] - 2) // 162
        top = len(onset) - 162 * -(-count // across)
        rows, columns = np.divmod(np.arange(count), across)
        assert onset[top + 162 * rows + 80, 162 * columns + 82].max() < 80
