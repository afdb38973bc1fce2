"""Pairing files with recordings, and scores against scikit-learn and plain loops."""

from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

from conjugax.behavior import agreement, score_labels
from conjugax.behavior.prepare.pairing import Candidate, pair
from conjugax.behavior.quality.scores import adjusted_rand, mutual_information
from conjugax.errors import ConjugaxWarning, DataError


def paired(recordings, files):
    origins = recordings if isinstance(recordings, dict) else {name: name for name in recordings}
    pairing = pair(origins, [Candidate(Path(file), [Path(file).stem]) for file in files])
    return {name: files[number] for name, number in pairing.chosen.items()}, pairing.doubts


@pytest.mark.parametrize(
    ("expected", "strays"),
    [
        ({"demo1_tracking": "demo1_labels.csv", "demo10_tracking": None}, ["demo2_labels.csv"]),
        ({"1DLC_resnet_ratJan24": "1_annot.txt", "12DLC_resnet_ratJan24": None}, []),
        ({"m3v1mp4DLC_resnet50_30000": "m3v1mp4.mp4"}, ["m3v1mp4DLC_resnet50_30000_labeled.mp4", "m4s1.mp4"]),
        ({"adult_6112": "adult_6112.csv", "adult_8294": None}, ["adult_6115.csv"]),
        ({"Mouse_01.analysis": "labels-mouse1.csv", "Mouse_02.analysis": None}, []),
        ({"m1": "m1.csv", "m1_day2": "m1_day2_boris.csv", "m1_day3": None}, []),
        ({"m1_xy": "m1_byhand.csv", "m2_xy": None}, ["m3_byhand.csv"]),
        ({"m1_day2": None, "cage_a": None}, ["m1_day1.csv", "cage_b.csv"]),
        ({"day1/mouse": "v/day1/mouse.mp4", "day2/mouse": "day2_mouse.mp4", "day3/mouse": None}, []),
        ({"a/pose": "a/labels.csv", "b/pose": None}, ["c/labels.csv"]),
        ({"7DLC_net_rat1": "7_rat1.csv", "7DLC_net_rat2": "7_rat2.csv"}, []),
        ({"m1_pose_est_v6": "m1.csv", "m2_superanimal_hrnet_w32": "m2.csv", "m3_FacemapPose": "m3.csv"}, []),
        ({"anything": "whatever.csv"}, []),
    ],
)
def test_files_find_their_own_recordings_and_no_others(expected, strays, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The names of the folders above a file count too.
    files = [*strays, *filter(None, expected.values())]
    assert paired(list(expected), files) == ({name: file for name, file in expected.items() if file}, [])


@pytest.mark.parametrize(
    ("name", "title", "guessed"),
    [
        ("m1", "m1_day2", True),
        ("m1", "m1_top", False),
        ("m1_rat2", "m1", False),
        ("7DLC_net_rat1", "7_rat1", False),
    ],
)
def test_a_file_with_a_further_number_is_only_a_guess(name, title, guessed):
    pairing = pair({name: 0, "other": 1}, [Candidate(Path(f"{title}.csv"), [title])])
    assert (pairing.chosen, pairing.guessed) == ({name: 0}, [name] * guessed)


def test_only_the_tracks_of_one_file_share_a_candidate():
    assert paired({"pair_f": 0, "pair_m": 0}, ["pair.mp4"])[0] == {"pair_f": "pair.mp4", "pair_m": "pair.mp4"}
    assert paired(["m1_pre", "m1_post"], ["m1.mp4"]) == (
        {},
        ["m1.mp4 could belong to any of m1_pre, m1_post."],
    )
    assert paired(["m1"], ["m1.mp4", "m1.avi"]) == ({}, ["m1 could go with any of m1.mp4, m1.avi."])


@pytest.mark.parametrize(("size", "kinds"), [(50, 1), (50, 4), (300_000, 3)])
def test_indices_match_scikit_learn(size, kinds):
    random = np.random.default_rng(0)
    a = random.integers(-1, kinds, size)
    b = np.where(random.random(size) < 0.6, 2 * a, random.integers(-1, kinds, size))
    both = (a >= 0) & (b >= 0)
    assert adjusted_rand(a, b) == pytest.approx(metrics.adjusted_rand_score(a[both], b[both]))
    assert mutual_information(a, b) == pytest.approx(metrics.normalized_mutual_info_score(a[both], b[both]))


def study(seed, count):
    """Syllables, and labels that mostly group them in threes."""
    random = np.random.default_rng(seed)
    syllables = {
        f"m{n}": np.repeat(random.integers(-1, 9, 200), random.integers(5, 20, 200)) for n in range(count)
    }
    labels = {
        name: np.where(np.arange(len(each)) // 40 % 7 == 0, np.arange(len(each)) // 280 % 4 - 1, each // 3)
        for name, each in syllables.items()
    }
    return syllables, dict.fromkeys(syllables, 20.0), labels


@pytest.mark.parametrize("count", [1, 3])
def test_scores_match_their_definitions(count):
    syllables, rates, labels = study(count, count)
    words = {name: np.array(["a", "b", "c", "na"])[each] for name, each in labels.items()}
    scores = score_labels(syllables | {"unlabelled": np.zeros(9, int)}, words, fps=rates | {"unlabelled": 20})

    found, truth = (np.concatenate(list(each.values())) for each in (syllables, labels))
    found, truth = found[(found >= 0) & (truth >= 0)], truth[(found >= 0) & (truth >= 0)]
    parts = [list(each.values()) for each in (syllables, labels)]
    expected = (
        agreement(*parts) if count > 1 else agreement(np.array_split(found, 4), np.array_split(truth, 4))
    )
    assert (scores.names, scores.frames, scores.hint) == (("a", "b", "c"), len(found), None)
    assert (scores.accuracy, scores.nmi) == pytest.approx((expected["accuracy"], expected["nmi"]))
    assert scores.adjusted_rand == pytest.approx(metrics.adjusted_rand_score(found, truth))
    np.testing.assert_array_equal(scores.confusion, metrics.cluster.contingency_matrix(found, truth))
    np.testing.assert_allclose(scores.recall, metrics.recall_score(truth, found // 3, average=None))


def test_boundaries_count_changes_within_a_tenth_of_a_second():
    syllables, labels = np.repeat([0, 1, 0, 1], 25), np.repeat([0, 1, 0, 1], [27, 26, 22, 25])
    scores = score_labels({"m": syllables}, {"m": labels}, fps=20)
    assert (scores.boundaries, scores.boundaries_by_chance) == pytest.approx((2 / 3, 15 / 99))


@pytest.mark.parametrize("late", [9, -5])
def test_late_labels_get_a_hint_and_a_shift_undoes_them(late):
    syllables, rates, labels = study(0, 2)
    moved = {name: np.roll(each, late) for name, each in labels.items()}
    scores = score_labels(syllables, moved, fps=rates)
    assert scores.better_shift == late / 20
    assert f"run {abs(late) / 20} s {'late' if late > 0 else 'early'}" in scores.hint
    undone = score_labels(syllables, moved, fps=rates, label_shift=scores.better_shift)
    assert undone.hint is None
    assert undone.nmi == pytest.approx(score_labels(syllables, labels, fps=rates).nmi, abs=0.005)


def test_a_list_of_rare_bouts_is_scored_against_the_rest_of_the_time(tmp_path):
    """The syllables tell rearing from all else, though not its two kinds apart."""
    random = np.random.default_rng(0)
    syllables, truth, lines = {}, {}, ["recording,start (s),stop (s),label"]
    for name in "m1", "m2":
        truth[name] = np.full(2000, 2)
        for start in np.arange(20, 2000, 100) + random.integers(0, 50, 20):
            truth[name][start : start + 22] = kind = random.integers(2)
            lines.append(f"{name},{start / 20},{(start + 22) / 20},{['free', 'wall'][kind]}")
        syllables[name] = np.repeat(random.integers(0, 4, 250), 8) + 4 * (truth[name] < 2)
    (tmp_path / "rears.csv").write_text("\n".join(lines))
    with pytest.warns(ConjugaxWarning, match="counts as 'other'"):
        scores = score_labels(syllables, tmp_path / "rears.csv", fps=20)
    assert (scores.names, scores.frames, scores.hint) == (("free", "wall", "other"), 4000, None)
    assert scores.recall[2] == 1
    assert scores.accuracy == pytest.approx(agreement([*syllables.values()], [*truth.values()])["accuracy"])


@pytest.mark.parametrize("seed", range(5))
def test_scattered_labels_are_not_shifted_onto_more_varied_syllables(seed):
    """There, each of a few bouts would meet a syllable of its own, and so agree with it by luck."""
    random = np.random.default_rng(seed)
    syllables, labels = {}, {}
    for name in "ab":
        labels[name] = np.repeat(random.choice([-1, 0, 1], 66, p=[0.8, 0.1, 0.1]), 30)
        within = np.repeat(random.integers(0, 3, 198), 10)
        between = np.repeat(random.integers(3, 25, 66), 30)
        syllables[name] = np.where(labels[name] >= 0, within, between)
    assert score_labels(syllables, labels, fps=25).hint is None


@pytest.mark.parametrize("seed", range(5))
def test_unrelated_labels_get_no_hint(seed):
    syllables, rates, _ = study(seed, 1)
    unrelated = np.resize(study(seed + 10, 1)[2]["m0"], len(syllables["m0"]))
    assert score_labels(syllables, {"m0": unrelated}, fps=rates).hint is None


@pytest.mark.parametrize(
    ("labels", "shift", "message"),
    [
        ({"x": [0, 1] * 5}, 0, "labels for 'x', but the recordings are a, b"),
        ({"a": [0, 1] * 4}, 0, r"shape \(8,\), but it has 10 frames"),
        ({"a": [0, 1] * 5}, 60, "fewer than two different labels"),
        ({"a": [0, 1] * 5}, np.nan, "number of seconds"),
        ("c_labels.csv", 0, r"No labels \(c_labels\) are named like a recording \(a, b\)"),
    ],
)
def test_mistakes_are_named(labels, shift, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("c_labels.csv").write_text("label\n" + "x\ny\n" * 5)
    with pytest.raises(DataError, match=message):
        score_labels({"a": np.arange(10), "b": np.arange(12)}, labels, fps=10, label_shift=shift)


def test_animals_that_share_an_annotation_are_not_predicted_from_each_other():
    """Each pair has syllables of its own, which say nothing of another pair's labels."""
    random = np.random.default_rng(0)
    first, second = (np.repeat(random.integers(2, size=40), 10) for _ in range(2))
    syllables = {"a1": first, "a2": first, "b1": second + 2, "b2": second + 2}
    labels = {"a1": first, "a2": first, "b1": second, "b2": second}
    assert score_labels(syllables, labels, fps=30).accuracy == 0
    # In one pair, each animal has syllables for its own part in what both do.
    assert score_labels({"a1": first, "a2": first + 2}, {"a1": first, "a2": first}, fps=30).accuracy == 1
