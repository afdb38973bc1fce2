"""`behavior.compare`, on labels whose answers are known."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.cohorts import cohort, independent, paired
from conjugax import behavior
from conjugax.errors import ConjugaxError, ConjugaxWarning, DataError

pytestmark = pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")

SIX_AND_SIX = {f"{group}{at}": group for group in "ab" for at in range(6)}


def compare(labels, groups, **settings):
    return behavior.compare(labels, groups, **{"classifier": False, "permutations": 5000} | settings)


def small_cohort(plan, seed=0, **changes):
    return cohort(plan, seed, syllables=6, bouts=200, **changes)


def ten_frame_bouts(count, syllables, seed):
    return np.repeat(np.cumsum(np.random.default_rng(seed).integers(1, syllables, count)) % syllables, 10)


def values(result, animal, measure):
    table = result.animals[(result.animals["animal"] == animal) & (result.animals["measure"] == measure)]
    return table.dropna(subset="syllable")["value"].tolist()


def test_an_animal_that_never_uses_a_syllable_has_no_usage_and_no_duration():
    labels = {name: np.tile(np.repeat([0, 1], 10), 30) for name in SIX_AND_SIX}
    labels["b3"] = np.tile(np.repeat([0, 1, 2], 10), 20)
    result = compare(labels, SIX_AND_SIX)
    assert result.usage[["syllable", "mean_a", "mean_b"]].iloc[2].tolist() == pytest.approx([2, 0, 1 / 18])
    assert values(result, "b0", "usage") == [0.5, 0.5, 0]
    np.testing.assert_array_equal(values(result, "b0", "duration"), [10, 10, np.nan])
    duration = result.durations.iloc[2]
    assert np.isnan(duration["mean_a"]) and duration["mean_b"] == 10
    assert np.isnan(duration["p"]) and "too few" in duration["note"]


def test_no_duration_differs_if_every_bout_lasts_ten_frames():
    """The groups differ in their syllables and lengths, and the times are rounded as in a file."""
    labels = {}
    for seed, (name, group) in enumerate(SIX_AND_SIX.items()):
        syllable = ten_frame_bouts(40 + 3 * seed, 3 if group == "a" else 5, seed)
        labels[name] = pd.DataFrame({"syllable": syllable, "time": (np.arange(len(syllable)) / 30).round(3)})
    result = compare(labels, SIX_AND_SIX)
    assert result.usage["significant"][3:].all()
    assert result.durations["p"][:3].tolist() == [1, 1, 1]
    assert result.durations["difference"][:3].tolist() == [0, 0, 0]
    assert result.durations["mean_b"].tolist() == pytest.approx([1 / 3] * 5, rel=1e-4)
    assert result.overall.set_index("measure")["p"]["duration"] == 1


def test_measures_are_those_worked_out_by_hand():
    """Animal x has two recordings. The first has a frame with no animal, and the second a jump in its frames."""
    first = {
        "frame": range(7),
        "syllable": [0, 0, 1, None, 1, 1, 0],
        "centroid_x": [0, 3, 6, 999, 0, 0, 0],
        "centroid_y": [0, 4, 8, 999, 0, 1, 2],
        "heading": np.radians([175, -175, -165, 0, 0, -2, 0]),
        "area": [2, 4, 1, 99, 1, 1, 6],
    }
    second = {"frame": [0, 1, 2, 9, 10], "syllable": [0, 0, 0, 2, 0], "centroid_x": [0, 0, 0, 50, 52]}
    second |= {"centroid_y": 0, "heading": 0, "area": 4}
    labels = {"x1": pd.DataFrame(first), "x2": pd.DataFrame(second), "y": pd.DataFrame(first)}
    table = pd.DataFrame({"recording": list(labels), "group": list("aab"), "animal": list("xxy")})
    result = compare(labels, table, fps=10)
    assert values(result, "x", "usage") == pytest.approx([7 / 11, 3 / 11, 1 / 11])
    assert values(result, "x", "duration") == pytest.approx([0.7 / 4, 0.3 / 2, 0.1])
    assert values(result, "x", "speed") == pytest.approx([100 / 4, 10, 20])
    assert values(result, "x", "turning") == pytest.approx([200 / 4, 20, 0])
    assert values(result, "x", "area") == pytest.approx([4, 1, 4])
    transitions = result.transitions.set_index(["syllable", "next"])["mean_a"].to_dict()
    assert transitions == pytest.approx({(0, 1): 1 / 3, (1, 0): 1 / 3, (2, 0): 1 / 3})

    other = compare(labels, table, usage="bouts", transitions="row")
    assert values(other, "x", "usage") == pytest.approx([4 / 7, 2 / 7, 1 / 7])
    assert other.transitions["mean_a"].tolist() == [1, 1, 1]
    assert other.durations["unit"][0] == "frames"


def test_the_entropy_rate_is_in_bits_for_each_transition():
    labels = {"a": [0, 1, 2] * 9, "b": [0, 1, 0, 2] * 9 + [0]}
    entropy = compare(labels, {"a": "a", "b": "b"}).summary.set_index("measure").loc["entropy rate"]
    assert (entropy["mean_a"], entropy["mean_b"]) == pytest.approx((0, 0.5))


def test_a_rare_syllable_keeps_its_row_and_is_not_tested():
    labels = {name: ten_frame_bouts(100, 4, seed) for seed, name in enumerate(SIX_AND_SIX)}
    labels["a0"][:3] = 17
    usage = compare(labels, SIX_AND_SIX).usage
    assert usage["syllable"].tolist() == [0, 1, 2, 3, 17]
    assert usage["p_adjusted"].isna().tolist() == [False] * 4 + [True]
    assert (usage["mean_a"][4], usage["note"][4]) == (pytest.approx(0.003 / 6), "not tested: rare")


def test_planted_changes_are_found_each_in_its_own_measure():
    change = {"b": 3}
    labels, table = cohort(independent(a=12, b=12), 0, {"b": 6}, change, change, syllables=12, bouts=300)
    result = compare(labels, table, classifier=True)
    assert result.overall["p"][0] < 0.005
    assert result.usage["significant"][2] and result.usage["difference_low"][2] > 0
    duration, movement = (each.loc[each["p"].idxmin()] for each in (result.durations, result.kinematics))
    assert duration["syllable"] == 3 and duration["p_adjusted"] < 0.01
    assert (movement["measure"], movement["syllable"]) == ("speed", 4) and movement["p_adjusted"] < 0.01
    assert 2 in result.transitions.query("significant and difference > 0")["next"].tolist()
    scores = result.classifier.set_index("features")
    assert scores["f1"]["syllables"] > 0.85 and scores["p"]["syllables"] <= 0.01
    assert 0.4 < scores["f1"]["shuffled"] < 0.55


def test_more_recordings_of_the_same_animals_are_no_more_evidence():
    labels, table = small_cohort(independent(a=5, b=5))
    copies = {f"{name}_{day}": each for name, each in labels.items() for day in range(3)}
    longer = table.loc[table.index.repeat(3)].assign(recording=list(copies))
    once, thrice = compare(labels, table), compare(copies, longer.iloc[::-1], control="a")
    columns = ["mean_a", "difference_low", "p", "relabellings"]
    pd.testing.assert_frame_equal(once.usage[columns], thrice.usage[columns])


def test_pairing_finds_a_change_that_the_differences_among_animals_hide():
    table = pd.DataFrame(paired(9, "a", "b"), columns=["animal", "group"]).assign(recording=range(18))
    labels = {at: [0] * (10 * (at // 2 + 1) + at % 2) + [1] * 50 for at in range(18)}
    within, between = (compare(labels, each).usage.iloc[0] for each in (table, table.drop(columns="animal")))
    assert (within["relabellings"], within["p"]) == (2**9, 2 / 2**9)
    assert within["difference_low"] > 0 > between["difference_low"] and between["p"] > 0.5


def test_a_dose_response_shows_as_a_trend_and_in_the_pairs():
    sizes = {"10 mg/kg": 6, "Vehicle": 6, "3 mg/kg": 6, "0,5 mg/kg": 6}
    labels, table = small_cohort(independent(**sizes), duration={"3 mg/kg": 2, "10 mg/kg": 4})
    result = compare(labels, table, control="vehicle")
    assert list(result.durations.filter(like="mean_")) == [
        f"mean_{name}" for name in ("Vehicle", "0,5 mg/kg", "3 mg/kg", "10 mg/kg")
    ]
    trend = result.trend.query("measure == 'duration' and significant").dropna(subset="syllable")
    assert trend["syllable"].tolist() == [3] and trend["correlation"].iloc[0] > 0.7
    pairs = result.pairs.query("measure == 'duration'").dropna(subset="syllable")
    assert set(pairs["reference"]) == {"Vehicle"}
    assert pairs["significant"][pairs["syllable"] == 3].tolist() == [False, True, True]
    assert pairs["p"][pairs["syllable"] != 3].isna().all() and pairs["difference"].notna().all()


@pytest.mark.parametrize(
    ("groups", "doses", "order"),
    [
        (["high", "control", "low dose"], None, ["control", "low dose", "high"]),
        (["G1", "G2", "G3"], [3, 0, 0.5], ["G2", "G3", "G1"]),
        (["cohort1", "cohort2", "cohort3"], None, []),
        (["1 mg", "500 µg", "3 mg"], None, []),
        (["saline", "cocaine", "caffeine"], [0, 10, 30], []),
    ],
)
def test_groups_are_ordered_only_if_they_are_doses_of_one_thing(groups, doses, order):
    table = pd.DataFrame({"recording": list("abcdef"), "group": groups * 2})
    table = table.assign(dose=doses * 2) if doses else table
    assert compare(dict.fromkeys("abcdef", (0, 1)), table).settings["order"] == order


def test_a_sample_that_is_too_small_says_so():
    labels = {
        f"{group}{at}": [0] * (at + 1) + [1] * (9 if group == "a" else 1) for group in "ab" for at in range(3)
    }
    with pytest.warns(ConjugaxWarning, match="too small for any result to pass.*only 20 ways.*below 0.1,"):
        result = compare(labels, {name: name[0] for name in labels})
    assert result.usage["p"].tolist() == [0.1, 0.1]


def test_pairs_of_groups_that_are_too_small_say_so():
    table = pd.DataFrame(paired(5, "a", "b", "c"), columns=["animal", "group"]).assign(recording=range(15))
    labels = {
        at: [0] * (10 + 10 * "abc".index(group) + at) + [1] * 50 for at, group in enumerate(table["group"])
    }
    result = compare(labels, table)
    assert result.usage["significant"].all() and not result.pairs["significant"].any()
    assert "no p-value can be below 0.062, so after the correction for 3 pairs" in " ".join(result.notes)


def test_unequal_recordings_and_misspelt_labels_are_noted():
    labels = {name: ["walk", "rear"] * (10 if name < "b" else 30) for name in SIX_AND_SIX} | {
        "a0": ["Walk"] * 20
    }
    notes = " ".join(compare(labels, SIX_AND_SIX).notes)
    assert "'b' have 3.0 times as much labelled time" in notes and "'Walk' and 'walk'" in notes


def test_what_would_mislead_is_noted():
    labels = {name: np.tile(np.repeat([0, 1], 10), 20) for name in SIX_AND_SIX}
    table = pd.DataFrame({"recording": list(labels), "group": ["WT"] * 6 + ["KO"] * 6, "animal": range(12)})

    def notes(labels, table=table, **settings):
        return " ".join(compare(labels, table, **settings).notes)

    timed = {
        name: pd.DataFrame({"syllable": each, "time": np.arange(400) / 25}) for name, each in labels.items()
    }
    assert not notes(timed, fps=25)
    with pytest.raises(DataError, match="a0: its timestamps give 25 frames per second, but fps says 30"):
        notes(timed, fps=30)
    assert "b2: under 20% of the usual time" in notes(labels | {"b2": labels["b2"][:60]})
    gappy = {
        name: np.where(np.arange(400) % 40 == 5, -1, each) for name, each in labels.items() if name > "b"
    }
    assert "cut 20% of the bouts of 'KO' short, and 0% of those of 'WT'" in notes(labels | gappy)
    renumbered = table.assign(animal=table["animal"] % 6)
    assert "'0' is in several groups (KO, WT)" in notes(labels, renumbered)
    assert "several groups" not in notes(labels, renumbered.replace({"WT": "before", "KO": "after"}))


@pytest.mark.parametrize("column", [None, "name"])
def test_in_keypoint_moseqs_data_frame_name_is_the_recording(column):
    rows = {
        "name": list("aaabbb"),
        "syllable": [0, 0, 1, 1, 0, 1],
        "frame_index": [0, 1, 2] * 2,
        "onset": True,
    }
    table = pd.DataFrame({"name": ["a", "b"], "group": ["x", "y"]})
    usage = compare({"moseq_df": pd.DataFrame(rows)}, table, recording_column=column).usage
    assert "name" not in usage and usage["mean_x"].tolist() == pytest.approx([2 / 3, 1 / 3])


def test_a_file_that_is_not_listed_adds_no_syllables():
    result = compare({"a": [2, 10], "b": [10, 2], "counts": [977, "total"]}, {"a": "a", "b": "b"})
    assert result.usage["syllable"].tolist() == [2, 10]


def test_part_of_a_name_is_enough_if_one_spare_recording_has_it():
    files = [
        "m1/depth",
        "m10/depth",
        "labels-m2_final",
        "m3",
        "m3_old",
        "m4DLC_resnet50_open-fieldshuffle1_9",
    ]
    result = compare(dict.fromkeys(files, (0, 1)), {"m1": "a", "M2": "a", "m3": "b", "m4": "b"})
    assert result.groups["recording"].tolist() == [files[0], files[2], files[3], files[5]]
    assert "m1 for m1/depth, M2 for labels-m2_final." in result.notes[0]
    with pytest.raises(DataError, match="'depth' on row 1 could be any of m1/depth, m10/depth"):
        compare(dict.fromkeys(files, (0, 1)), {"depth": "a", "m3": "b"})
    with pytest.raises(DataError, match="'m' on row 1 could be any of m_day1, m_day2"):
        compare(dict.fromkeys(["m_day1", "m_day2", "n"], (0, 1)), {"m": "a", "n": "b"})


def test_recordings_are_matched_as_people_name_them():
    files = ["day1/m1", "day2/m1", "007", "m2DLC_resnet50_openMay9shuffle1_1000", "spare", "empty"]
    table = {"day1\\M1.csv": "a", "D:/study/day2/m1.mp4": "a", 7: "b", "m2.avi": "b", "empty": "b"}
    result = compare(dict.fromkeys(files, (0, 1)) | {"empty": [-1, -1]}, table)
    assert result.groups["recording"].tolist() == files[:4]
    assert "left out: spare" in result.notes[0] and "no labelled frame" in result.notes[1]


@pytest.mark.parametrize(
    ("groups", "settings", "message"),
    [
        ({"day1/m1": "a", "mouse_3": "b"}, {}, "have no labels: mouse_3. Is 'mouse_3' meant to be 'mouse3'"),
        ({"m1": "a", "mouse3": "b"}, {}, "'m1' on row 1 could be any of day1/m1, day2/m1"),
        (
            {"mouse3": "a", "mouse3.csv": "b"},
            {},
            "row 1 and row 2 give the recording 'mouse3' different groups",
        ),
        ({"day1/m1": "a", "mouse3": "a"}, {}, "only those of 'a'"),
        ({"day1/m1": "a", "day2/m1": "b", "mouse3": "c"}, {}, "a group of its own"),
        ({"day1/m1": "a", "mouse3": "b"}, {"control": "c"}, "not a group. The groups are a, b"),
        ({"day1/m1": "a", "mouse3": "b"}, {"order": "a,a"}, "each named once"),
        ({"day1/m1": "a", "mouse3": "b"}, {"alpha": 5}, "alpha must be below 1"),
        (["a", "b"], {}, "groups must be a path"),
    ],
)
def test_mistakes_are_named(groups, settings, message):
    with pytest.raises(ConjugaxError, match=message):
        compare(dict.fromkeys(["day1/m1", "day2/m1", "mouse3"], (0, 1)), groups, **settings)


def test_seconds_and_frames_are_never_mixed():
    labels = {"a": pd.DataFrame({"syllable": [0, 1], "time": [0, 0.1]}), "b": [0, 1]}
    with pytest.raises(DataError, match=r"these have none: b\. Give fps"):
        compare(labels, {"a": "a", "b": "b"})


def test_the_published_difference_in_stressed_mice_is_found(shared_data):
    folder = shared_data / "groups/stress_openfield"
    states = pd.read_csv(folder / "states.csv.gz", usecols=["recording", "cluster"])
    labels = {name: each.to_numpy() for name, each in states.groupby("recording")["cluster"]}
    result = compare(labels, folder / "metadata.csv", permutations=100_000)
    assert result.overall.set_index("measure")["p"]["transitions"] <= 0.001
    found = result.transitions.query("significant").nsmallest(2, "p")
    assert found[["syllable", "next"]].to_numpy().tolist() == [[16, 14], [14, 3]]


def test_labels_that_are_all_rare_are_refused():
    with pytest.raises(DataError, match="None of the 400 labels"):
        compare({"a": range(400), "b": range(400)}, {"a": "a", "b": "b"})
