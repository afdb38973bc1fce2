"""Syllables that describe the tracker, and those that the user excludes, on a rigid animal whose moves are known."""

import dataclasses
import json
import warnings

import numpy as np
import pandas as pd
import pytest

from conjugax import behavior, report
from conjugax.behavior.exclusions import without_artefacts
from conjugax.behavior.quality.artefacts import is_told_without_point
from conjugax.errors import ConjugaxWarning, DataError
from conjugax.io import Recording
from conjugax.report.run.movement import typical_partners
from tests.report import scene
from tests.report.scene import PAUSE, POINTS, RUN, SYLLABLES, TURN, WALK

pytestmark = pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")


def with_track(found, name, **fields):
    return dataclasses.replace(
        found, tracks={**found.tracks, name: dataclasses.replace(found.tracks[name], **fields)}
    )


def without_nose(found, name, frames):
    missing = np.zeros((len(SYLLABLES), 4), bool)
    missing[frames, found.keypoints.index("nose")] = True
    return with_track(found, name, missing=missing)


@pytest.fixture(scope="module")
def found():
    return scene.segmentation(scene.recording("a"), scene.recording("b"))


def test_a_well_tracked_run_has_no_artefacts(found):
    assert without_artefacts(found).excluded == {}
    assert "excluded" not in found.frames("a")


def test_a_syllable_that_mostly_lacks_a_point_is_marked(found):
    lacking = without_nose(without_nose(found, "a", SYLLABLES == PAUSE), "b", np.arange(320) % 40 // 4 == 4)
    with pytest.warns(ConjugaxWarning, match=r"leave them out: 2 \(75% of its frames lack nose, against 0% "):
        marked = without_artefacts(lacking)
    assert list(marked.excluded) == [PAUSE]
    assert [marked.quality[each].lacking for each in (WALK, PAUSE)] == [0, 0.75]
    assert marked.frames("a")["excluded"].tolist() == np.where(SYLLABLES == PAUSE, "artefact", "").tolist()
    assert marked.excluding(include=[PAUSE]).excluded == {}


def test_a_point_that_a_recording_always_lacks_makes_no_artefact_of_its_own_syllables(found):
    own = {"a": np.where(SYLLABLES == RUN, WALK, SYLLABLES), "b": SYLLABLES}
    lacking = without_nose(dataclasses.replace(found, syllables=own), "b", slice(None))
    assert lacking.quality[RUN].lacking == 1
    assert without_artefacts(lacking).excluded == {}


@pytest.mark.parametrize(("lengths", "excluded"), [(0.5, []), (3, [PAUSE])])
def test_points_that_a_partner_hides_make_no_artefact(found, lengths, excluded):
    for name in "ab":
        found = without_nose(found, name, SYLLABLES == PAUSE)
        distance = np.where(SYLLABLES == PAUSE, lengths, 3) * scene.LENGTH
        found = with_track(found, name, scalars={"partner_distance": distance})
    assert found.quality[PAUSE].lacking == 1
    assert list(without_artefacts(found).excluded) == excluded


def test_a_syllable_is_real_if_the_other_points_tell_it_apart(found):
    track = without_nose(found, "a", SYLLABLES == PAUSE).tracks["a"]
    nose = found.keypoints.index("nose")

    def is_real(track, label):
        return is_told_without_point(PAUSE, ["a"], {"a": track}, {"a": SYLLABLES}, np.ones(4, bool), label)

    assert is_real(track, lambda _: SYLLABLES)
    assert not is_real(track, lambda given: np.where(given.missing[:, nose], PAUSE, SYLLABLES))
    two_lost = dataclasses.replace(track, missing=track.missing | np.roll(track.missing, 1, 1))
    assert not is_real(two_lost, lambda _: SYLLABLES)


@pytest.mark.slow
def test_head_dips_that_hide_the_snout_are_no_artefact(shared_data):
    maze = behavior.segment(
        shared_data / "pose/topview/SLEAP_single-mouse_EPM.analysis.h5", fps=30, check=False
    )
    assert max(each.lost - each.lost_elsewhere for each in maze.quality.values()) > 0.5
    assert maze.excluded == {}


def test_an_impossible_turn_is_marked(found):
    spinning = np.cumsum(SYLLABLES == TURN) * np.radians(2000) / scene.FPS
    marked = without_artefacts(with_track(with_track(found, "a", heading=spinning), "b", heading=spinning))
    assert marked.excluded == {TURN: "it turns at 2,000° a second"}


def test_exclusion_follows_merges_and_never_swallows_a_syllable_that_counts(found):
    both = found.named({WALK: "go", RUN: "go"}).excluding([WALK])
    assert list(both.excluded) == [WALK] and list(both.named({RUN: ""}).excluded) == [WALK, RUN]
    apart = found.excluding([WALK]).named({WALK: "go", RUN: "go"})
    np.testing.assert_array_equal(apart.syllables["a"], SYLLABLES)
    for exclude, include, message in [
        ([9], [], "no syllable 9"),
        ([1], [1], "both"),
        (range(4), [], "every"),
    ]:
        with pytest.raises(DataError, match=message):
            found.excluding(exclude, include)


def test_the_run_keeps_an_exclusion_for_apply_compare_and_export(found, tmp_path):
    report.write_run(found, tmp_path)
    report.name_syllables(tmp_path, exclude=[TURN])
    assert json.loads((tmp_path / "run.json").read_text())["excluded"] == {"1": "excluded by you"}
    assert "<b>Left out:</b> excluded by you" in (tmp_path / "report.html").read_text("utf-8")

    new = behavior.Segmenter.load(tmp_path / "model.cjx").apply(scene.recording("new")).frames("new")
    assert set(new["syllable"][new["excluded"] == "user"]) == {TURN}

    comparison = behavior.compare(tmp_path, {"a": "one", "b": "two"})
    assert comparison.usage["syllable"].tolist() == [WALK, PAUSE, RUN]
    assert comparison.usage["mean_one"].tolist() == pytest.approx([1 / 3] * 3)
    assert comparison.transitions[["syllable", "next"]].to_numpy().tolist() == [[PAUSE, RUN]]

    paths = report.export(tmp_path, formats="bouts,moseq")
    assert set(pd.read_csv(paths["bouts"])["syllable"]) == {WALK, PAUSE, RUN}
    exported = pd.read_csv(paths["moseq"] / "results/a.csv")["syllable"]
    np.testing.assert_array_equal(exported, np.where(SYLLABLES == TURN, -1, SYLLABLES))


def test_a_social_card_shows_the_partner_where_it_is(tmp_path):
    """One animal keeps two body lengths to the other's left."""
    beside = POINTS + 2j * scene.LENGTH * np.exp(1j * scene.HEADING)[:, None]
    pair = [scene.recording("a"), scene.recording("b", beside)]
    stranger = Recording("c", scene.KEYPOINTS, pair[0].positions + 1, None, scene.FPS)
    with warnings.catch_warnings(action="ignore"):
        social = behavior.segment(
            [pair, [stranger, dataclasses.replace(pair[1], name="d")]], num_states=4, social=True, check=False
        )
    report.write_run(social, tmp_path)
    partners = typical_partners(report.read_run(tmp_path))
    assert set(partners) == set(np.flatnonzero(social.usage()))
    for poses in partners.values():
        assert abs(poses[0, :, 1].mean()) == pytest.approx(2, abs=0.2)
    assert (tmp_path / "report.html").read_text("utf-8").count('class="partner"') == 5 * len(partners)
