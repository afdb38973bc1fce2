"""Extraction from rendered depth video, against the renderer's truth and against a solid of known size."""

import h5py
import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier

from conjugax import behavior, simulate
from conjugax.errors import ConjugaxWarning
from conjugax.io.video.frames import write_depth
from tests.behavior.filming import PLACES, errors, lap

# The camera of the small videos has pixels 2 mm wide on a floor at 640 mm.
CAMERA = {"shape": (96, 128), "field_of_view": np.degrees(2 * np.arctan(128 / 640)), "preview": False}


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    folder, truth = tmp_path_factory.mktemp("depth"), simulate.depth_recording(12, seed=1)
    write_depth(folder / "depth.dat", truth.frames(), truth.fps)
    yield truth, behavior.extract(folder / "depth.dat", folder / "crops.h5", preview=False)
    (folder / "depth.dat").unlink()


def test_a_rendered_mouse_is_followed_despite_its_cable_and_holes(rendered):
    truth, crops = rendered
    assert crops.depth
    assert 0.05 < 1 - truth.present.mean() < 0.15
    np.testing.assert_array_equal(crops.present, truth.present)
    distances, turns = errors(crops, truth.centroid @ [1, 1j], truth.heading)
    assert distances.max() < 10  # The truth is the middle of the spine, and the rump is the heavier end.
    assert turns.max() < 30
    pictures = crops.pictures[crops.present]
    assert pictures.max() < 100  # The cable rises to 490 mm.
    assert pictures[:, 29:35, 26:35].min() > 10


def test_the_crops_show_the_syllables_that_differ_in_posture(rendered):
    truth, crops = rendered
    names = np.array(truth.syllable_names)[truth.syllables]
    postures = np.where(np.isin(names, ["pause", "rear", "groom"]), names, "other")
    settled = crops.present & (names == np.roll(names, 4))
    pictures, labels = crops.pictures[settled].reshape(settled.sum(), -1) / 50, postures[settled]
    assert len(set(labels)) == 4
    assert RidgeClassifier().fit(pictures[::5], labels[::5]).score(pictures, labels) > 0.95
    height, speed = (crops.scalars[name][settled] for name in ("height", "speed"))
    assert height[labels == "rear"].min() > height[labels != "rear"].max()
    assert np.median(speed[names[settled] == "run"]) == pytest.approx(8 / 1.85, rel=0.1)


def extract_solid(folder, course, no_reading=0, **settings):
    """Half an ellipsoid, 64 by 32 mm and 40 mm high, on a tilted floor with a tenth of its readings lost."""
    random = np.random.default_rng(0)
    own = (PLACES - course[0][:, None, None]) * np.exp(-1j * course[1][:, None, None])
    heights = 40 * np.sqrt(np.clip(1 - (own.real / 16) ** 2 - (own.imag / 8) ** 2, 0, 1))
    depths = 640 + 0.1 * (PLACES.real - 64) - heights + random.normal(0.5, 2, heights.shape)
    depths[random.random(depths.shape) < 0.1] = no_reading
    depths.astype("<u2").tofile(folder / "solid.raw")
    return behavior.extract(folder / "solid.raw", folder / "crops.h5", **CAMERA, **settings)


@pytest.mark.parametrize(
    ("steps", "no_reading"),
    [([2] * 60, 0), ([2] * 60, 65535), ([0] * 60 + [3] * 15, 0), ([0] * 30 + [1] * 10, 0)],
    ids=["runs", "runs with holes of 65535", "sits and leaves", "sits and shuffles"],
)
def test_a_solid_is_measured_in_millimetres(tmp_path, steps, no_reading):
    course = lap(steps)
    crops = extract_solid(tmp_path, course, no_reading)
    distances, turns = errors(crops, *course)
    assert crops.present.all()
    assert distances.max() < 1
    assert turns.max() < 8
    with h5py.File(crops.source) as file:
        assert file.attrs["mm_per_pixel"] == pytest.approx(2, rel=0.01)
    volume = 2 / 3 * np.pi * 32 * 16 * 40
    assert np.median(crops.pictures[:].sum((1, 2))) * 2.5**2 == pytest.approx(volume, rel=0.05)
    medians = [np.median(crops.scalars[name]) for name in ("length", "width", "height")]
    np.testing.assert_allclose(medians, [32, 16, 2 / 3 * 40], rtol=0.07)


def test_an_animal_that_never_moves_is_found_with_a_note(tmp_path):
    course = lap([0] * 20)
    with pytest.warns(ConjugaxWarning, match="Nothing moves"):
        crops = extract_solid(tmp_path, course)
    assert crops.present.all()
    assert errors(crops, *course)[0].max() < 1


def test_an_animal_too_large_for_its_crop_gets_a_note(tmp_path):
    with pytest.warns(ConjugaxWarning, match=r"is 6\d mm long, and fills the crops. Give span 12\d"):
        extract_solid(tmp_path, lap([3] * 30), span=70)
