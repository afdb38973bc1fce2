import numpy as np
import pytest

from conjugax import simulate
from conjugax.behavior.measures.bouts import bouts
from conjugax.errors import ModelError


@pytest.fixture(scope="module")
def mice():
    return simulate.mice(per_group=3, seconds=90)


def share(mouse, name):
    return np.mean(mouse.syllables == mouse.syllable_names.index(name))


def test_the_groups_differ_as_documented(mice):
    control, treated = mice[:3], mice[3:]
    assert [mouse.group for mouse in mice] == ["control"] * 3 + ["treated"] * 3
    assert min(share(mouse, "groom") for mouse in treated) > max(share(mouse, "groom") for mouse in control)
    assert sum(share(mouse, "dart") for mouse in treated) < sum(share(mouse, "dart") for mouse in control)


def test_the_truth_describes_the_movement(mice):
    mouse = mice[0]
    speed = np.linalg.norm(np.diff(mouse.positions[:, 3], axis=0), axis=-1)
    typical = {
        name: np.nanmedian(speed[mouse.syllables[1:] == k]) for k, name in enumerate(mouse.syllable_names)
    }
    assert typical["dart"] > 2 * typical["walk"] > 3 * typical["pause"]
    assert np.median(bouts(mouse.syllables)[2]) / 30 == pytest.approx(0.4, abs=0.04)


def test_one_seed_gives_the_same_behaviour_at_any_frame_rate():
    slow, fast = (simulate.mice(per_group=1, seconds=20, fps=fps, seed=3)[0] for fps in (30, 60))
    np.testing.assert_array_equal(slow.syllables, fast.syllables[::2])
    assert np.nanmedian(np.abs(slow.positions - fast.positions[::2])) < 1
    assert (slow.syllables != simulate.mice(per_group=1, seconds=20, seed=4)[0].syllables).any()


@pytest.mark.parametrize("options", [{"per_group": 0}, {"seconds": 0}, {"fps": np.nan}, {"seed": -1}])
def test_impossible_settings_are_refused(options):
    with pytest.raises(ModelError, match="needs at least"):
        simulate.mice(**options)
