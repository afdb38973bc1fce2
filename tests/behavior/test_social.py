"""Syllables that describe a partner."""

import dataclasses

import numpy as np
import pytest

from conjugax.behavior import Segmenter, agreement, segment
from conjugax.behavior.prepare.track import Track, with_partners
from conjugax.errors import DataError
from conjugax.io import Timeline
from tests.behavior.test_segment import OPTIONS, cohort, recordings_of


def rod(centres, heading, length):
    centres, ends = (
        np.array(centres, float) / length,
        np.outer([0.5, -0.5], [np.cos(heading), np.sin(heading)]),
    )
    return Track(
        Timeline(len(centres), 30),
        length,
        centres[:, None] + ends,
        centres,
        np.full(len(centres), heading),
        None,
        None,
    )


def test_the_nearest_partner_is_described_in_the_animals_own_lengths():
    tracks = {
        "self": rod([[0, 0]] * 3, 0, 10),
        "ahead": rod([[30, 0], [np.nan] * 2, [90, 0]], np.pi, 20),
        "beside": rod([[0, 50], [np.nan] * 2, [0, 50]], np.pi / 2, 10),
    }
    partner = with_partners(tracks)[0]["self"].partner
    np.testing.assert_allclose(np.stack(partner)[:, 0], [3, 1.5, 1, 1, 2], atol=1e-12)
    np.testing.assert_allclose(np.stack(partner)[:, 2], [5, np.hypot(0.5, 4.5), 0, -1, 1], atol=1e-12)
    assert partner.distance[1] == pytest.approx(4)


@pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")
def test_company_shows_only_in_a_social_run(tmp_path):
    # Each partner copies its mate's every move, now at its side and now far off.
    near = np.arange(1800) // 150 % 2
    away = np.convolve(np.where(near, 60, 500), np.ones(15) / 15, "same")[:, None, None] * [0, 1]
    pairs = [
        [each, dataclasses.replace(each, name=f"{each.name}_mate", positions=each.positions + away)]
        for each in recordings_of(cohort())[:2]
    ]
    alone, together = (segment(pairs, social=social, **OPTIONS) for social in (False, True))

    def accuracy(result):
        return agreement([result.syllables[pair[0].name] for pair in pairs], [near] * 2)["accuracy"]

    assert accuracy(alone) < 0.6 < 0.9 < accuracy(together)
    assert together.frames("control_1")["partner_distance"][near == 1].median() == pytest.approx(60, rel=0.02)

    together.segmenter.save(tmp_path / "model.cjx")
    restored = Segmenter.load(tmp_path / "model.cjx")
    np.testing.assert_array_equal(
        restored.apply(pairs).syllables["control_1"], together.syllables["control_1"]
    )
    with pytest.raises(DataError, match="never tracked beside another"):
        restored.apply(pairs[0])  # Not in a list of their own, so they are strangers.
