import numpy as np
import pytest
from PIL import Image, ImageSequence

import conjugax as cx
from conjugax.data.schema import Schema
from conjugax.errors import ConjugaxError


def played(path):
    """Each frame's pixels and milliseconds."""
    with Image.open(path) as gif:
        assert gif.info["loop"] == 0
        frames = [
            (np.array(frame.convert("RGB")), frame.info["duration"]) for frame in ImageSequence.Iterator(gif)
        ]
    return tuple(map(np.array, zip(*frames, strict=True)))


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-3, 5)])
def test_an_animation_holds_the_frames_from_black_to_white(low, high, tmp_path):
    video = np.random.default_rng(0).random((5, 6))
    video[0, :2] = 0, 1

    cx.plots.animate(low + (high - low) * video, tmp_path / "a.gif", shape=(2, 3), fps=10)

    pixels, durations = played(tmp_path / "a.gif")
    assert pixels.shape == (5, 80, 120, 3) and set(durations) == {100}
    np.testing.assert_allclose(pixels[:, ::40, ::40, 0], 255 * video.reshape(5, 2, 3), atol=1.1)


def test_videos_stand_side_by_side_and_what_is_missing_is_blue(tmp_path):
    cx.plots.animate([np.full((2, 4), 0.5), np.array([[1, 1, 1, np.nan]])], tmp_path / "a.gif")

    cells = played(tmp_path / "a.gif")[0][:, ::60, ::60]
    blue = cells[..., 2] > cells[..., 0]
    assert blue.tolist() == [[[0, 0, 1, 0, 0], [0, 0, 1, 0, 1]], [[0, 0, 1, 1, 1]] * 2]
    assert cells[0, 0, :, 0].tolist() == [128, 128, 0, 255, 255]


@pytest.mark.parametrize(
    ("video", "name", "settings", "cause"),
    [
        (np.zeros((2, 6)), "a.gif", {}, "no square"),
        (np.zeros((2, 6)), "a.gif", {"shape": (-2, -3)}, "whose product is 6"),
        (np.zeros((2, 4)), "a.png", {}, "End its name in .gif"),
        (np.zeros((2, 4)), "a.gif", {"fps": 0}, "fps must be"),
        (np.full((2, 4), np.inf), "a.gif", {}, "finite numbers"),
    ],
)
def test_what_is_no_video_is_not_written(video, name, settings, cause, tmp_path):
    with pytest.raises(ConjugaxError, match=cause):
        cx.plots.animate(video, tmp_path / name, **settings)
    assert not list(tmp_path.iterdir())


def test_each_filter_is_a_tile_in_reading_order():
    weights = np.arange(18.0).reshape(6, 3)
    fitted = cx.Fitted(cx.TSBN(hidden=(3,)), {"emission.given": weights}, Schema.unscaled(6))

    (image,) = cx.plots.filters(fitted, shape=(2, 3)).axes[0].images

    assert image.get_array().tolist() == [
        [0, 3, 6, None, 1, 4, 7],
        [9, 12, 15, None, 10, 13, 16],
        [None] * 7,
        [2, 5, 8, *[None] * 4],
        [11, 14, 17, *[None] * 4],
    ]
    assert image.norm(0) == 0.5
