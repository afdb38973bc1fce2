"""A short form of benchmarks/rig.py, on simulated mice: other rigs change neither syllables nor findings."""

import dataclasses

import pytest

from benchmarks import rig
from conjugax import behavior

pytestmark = pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")

LEAST_KEPT = {
    "Zoom of 0.6": 0.99,
    "Rotated by 40°": 0.99,
    "Mirrored": 0.98,
    "Frame rate × 1.5": 0.9,
    "5% of frames dropped": 0.92,
    "Jitter of 1.2%": 0.92,
    "Pair marked 12% further forward": 0.88,
    "Nose and tail swapped in 5% of frames": 0.95,
    "Left and right swapped in 5% of frames": 0.95,
    "Nose lost in 25% of frames": 0.85,
}


@pytest.fixture(scope="module")
def mice():
    """Six controls, and then six that groom more and dart less."""
    return rig.simulated(per_group=6, seconds=60)


@pytest.fixture(scope="module")
def run(mice):
    return behavior.segment(mice, num_states=12, check=False)


def against(run, originals, changes):
    copies = originals
    for change in changes:
        copies = rig.changed(copies, rig.SIMULATED, change)
    copies = [dataclasses.replace(each, name=f"copy_{each.name}") for each in copies]
    both = run.segmenter.apply([*originals, *copies])
    return behavior.compare(both, {name: name.partition("_")[0] for name in both.syllables}, classifier=False)


@pytest.mark.parametrize("change", LEAST_KEPT)
def test_frames_keep_their_syllable(run, mice, change):
    assert (
        rig.share_kept(run, rig.changed(mice[:2], rig.SIMULATED, rig.CHANGES[change])) >= LEAST_KEPT[change]
    )


def test_another_rig_gives_no_finding_and_is_reported(run, mice):
    titles = ["Pair marked 12% further forward", "Jitter of 1.2%", "Nose and tail swapped in 5% of frames"]
    result = against(run, mice[:6], [rig.CHANGES[title] for title in [*titles, "Mirrored", "Zoom of 0.6"]])
    assert rig.findings(result) == 0 and not result.overall["significant"].any()
    assert {"body length", "jitter", "swaps of head and tail", "mirrored cameras", "shape"} <= {
        *rig.flagged(result)
    }


def test_a_faster_mouse_is_found(run, mice):
    result = against(run, mice[:6], [rig.REAL_CHANGES["1.5 times as fast"]])
    speed = result.summary.set_index("measure").loc["speed"]
    assert speed["significant"] and speed["mean_copy"] / speed["mean_control"] == pytest.approx(1.5, rel=0.07)


def test_a_change_of_posture_is_found(run, mice):
    assert against(run, mice[:6], [rig.REAL_CHANGES["Head drawn in when slow"]]).usage["significant"].any()


def test_the_treated_group_is_found_and_its_tracking_is_not_doubted(run):
    result = behavior.compare(run, {name: name.partition("_")[0] for name in run.syllables}, classifier=False)
    assert result.overall["significant"][0] and result.usage["significant"].any()
    assert set(rig.flagged(result)) <= {"body length"}  # The simulated mice differ in size.
