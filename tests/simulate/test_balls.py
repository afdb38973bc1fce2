import tracemalloc

import numpy as np
import pytest
from scipy import special

import conjugax as cx
from conjugax.simulate import balls as _balls


def test_videos_have_the_statistics_of_the_benchmark():
    videos = np.stack(cx.simulate.bouncing_balls(200))

    assert videos.shape == (200, 100, 900) and videos.dtype == np.float32
    assert videos.mean() == pytest.approx(0.123, abs=0.001)
    assert (special.entr(videos) + special.entr(1 - videos)).sum(-1).mean() == pytest.approx(55.5, abs=0.2)
    assert np.square(np.diff(videos, axis=1)).sum(-1).mean() == pytest.approx(11.8, abs=0.2)
    assert np.square(videos - videos.mean((0, 1))).sum(-1).mean() == pytest.approx(74.8, abs=0.5)
    assert videos.max() == 1 and videos[videos > 0].min() >= 1e-12


@pytest.mark.parametrize("size", [1, 7, 30, 45])
def test_painting_near_each_ball_equals_painting_every_pixel(size):
    centres = np.random.default_rng(size).uniform(0.8, 9.2, (50, 3, 2))
    pixels = np.stack(np.meshgrid(*[(np.arange(size) + 0.5) * 10 / size] * 2, indexing="ij"), -1)
    squared = np.square(pixels - centres[:, :, None, None]).sum(-1)
    pictures = np.zeros((50, size, size), np.float32)

    _balls._draw(centres, pictures)

    expected = np.minimum(1, np.exp(-((squared / 1.2**2) ** 4)).sum(1))
    np.testing.assert_allclose(pictures, expected, rtol=1e-4, atol=3e-12)


def test_balls_that_meet_head_on_swap_velocities_and_walls_reflect():
    position = np.array([[[3.0, 3.0], [6.0, 3.0], [5.0, 8.5]]])
    velocity = np.array([[[0.3, 0.0], [-0.1, 0.0], [0.05, 0.2]]])

    path = _balls._paths(position, velocity, 6)[0]

    np.testing.assert_allclose(path[5] - path[4], [[-0.1, 0], [0.3, 0], [0.05, -0.2]], atol=1e-12)


def test_more_videos_and_frames_extend_the_same_ones():
    few, more = cx.simulate.bouncing_balls(2, 5, seed=3), cx.simulate.bouncing_balls(4, 9, seed=3)

    np.testing.assert_array_equal(few, [video[:5] for video in more[:2]])
    assert not np.array_equal(few, cx.simulate.bouncing_balls(2, 5, seed=4))


def test_simulating_needs_little_more_memory_than_the_videos():
    tracemalloc.start()
    videos = cx.simulate.bouncing_balls(100)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < 1.1 * sum(video.nbytes for video in videos)


def test_an_empty_simulation_is_refused():
    with pytest.raises(cx.errors.ModelError, match="videos must be a whole number of at least 1"):
        cx.simulate.bouncing_balls(0)
