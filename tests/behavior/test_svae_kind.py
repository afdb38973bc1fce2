"""`--kind svae`, with shorter training than it ships with."""

import numpy as np
import pytest

from benchmarks.cohorts import crops_of
from conjugax import simulate
from conjugax.behavior import Segmenter, agreement, segment
from conjugax.inference import NaturalGradient
from tests.behavior.test_segment import recordings_of


def poses():
    mice = simulate.mice(per_group=2, seconds=30)
    return recordings_of(mice), [mouse.syllables for mouse in mice]


def pictures():
    videos, truth = simulate.depth_video(4, 900, 20)
    return crops_of(videos), truth


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")
@pytest.mark.parametrize("study", [poses, pictures])
def test_it_finds_the_syllables_and_a_saved_run_labels_alike(study, monkeypatch, tmp_path):
    monkeypatch.setattr("conjugax.behavior.kinds.svae._HELD", NaturalGradient(iterations=25, holdout=0))
    monkeypatch.setattr("conjugax.behavior.kinds.svae._FREE", NaturalGradient(iterations=50, holdout=0))
    recordings, truth = study()
    result = segment(recordings, fps=30, kind="svae", num_states=8, check=False)
    assert agreement(list(result.syllables.values()), truth)["nmi"] > 0.45
    assert all(each.shape[1] == 8 and np.isfinite(each[:]).any() for each in result.latents.values())

    result.segmenter.save(tmp_path / "model.cjx")
    again = Segmenter.load(tmp_path / "model.cjx").apply(recordings)
    np.testing.assert_equal(dict(again.syllables), dict(result.syllables))
