"""The pinwheel, the dots and the depth video."""

import numpy as np
import pytest

import conjugax as cx
from conjugax.errors import ModelError


def test_untwisting_the_pinwheel_gives_back_its_gaussian():
    points, arms = cx.simulate.pinwheel(3, 2000, twist=0.0, scale=2.0)
    straight = points @ [1, 1j] / 2 * np.exp(2j * np.pi * arms / 3)
    found = straight.real.mean(), straight.real.std(), straight.imag.std()
    np.testing.assert_allclose(found, [1, 0.3, 0.05], rtol=0.03)


def test_a_dot_repeats_after_its_period_and_noise_leaves_its_path():
    clean, noisy = (np.array(cx.simulate.bouncing_dot(20, 30, period=10, noise=noise)) for noise in (0, 0.1))
    np.testing.assert_allclose(clean[:, 10:], clean[:, :-10], atol=1e-5)
    assert np.std(noisy - clean) == pytest.approx(0.1, rel=0.05)


def test_a_switching_dot_moves_at_the_speed_of_its_state():
    (video,), (states,) = cx.simulate.switching_dots(1, 600, 401, period=40, noise=0)
    steps = abs(np.diff(video.argmax(1))) / 200
    np.testing.assert_allclose([np.median(steps[states[1:] == k]) for k in (0, 1)], [0.1, 0.19], atol=0.006)
    with pytest.raises(ModelError, match="speeds"):
        cx.simulate.switching_dots(speeds=[1])


def test_the_animal_is_tallest_when_it_rears_and_stillest_when_it_pauses():
    (video,), (syllables,) = cx.simulate.depth_video(1, 2000, 12, noise=0)
    motion = np.diff(video, axis=0, prepend=video[:1]).std((1, 2))
    assert np.argmax([video[syllables == k].max((1, 2)).mean() for k in range(6)]) == 4
    assert max(np.median(motion[syllables == k]) for k in (0, 4)) < min(
        np.median(motion[syllables == k]) for k in (1, 2, 3, 5)
    )


@pytest.mark.parametrize(("repertoire", "quickest"), [("exploring", "dart"), ("rhythmic", "run")])
def test_a_filmed_mouse_travels_head_first_and_is_tallest_when_it_rears(repertoire, quickest):
    (mouse,) = cx.simulate.filmed_mice(1, 20, repertoire=repertoire, lighting=0, noise=0)
    forwards = (np.gradient(mouse.centroid, axis=0) @ [1, 1j] * np.exp(-1j * mouse.heading)).real

    def most(values):
        means = np.bincount(mouse.syllables, values) / np.bincount(mouse.syllables)
        return mouse.syllable_names[means.argmax()]

    assert (most(forwards), most(mouse.pictures.max((1, 2)))) == (quickest, "rear")
