"""Annotations as BORIS and laboratories keep them: many recordings, several raters, and time with no bout."""

import warnings

import numpy as np
import pandas as pd
import pytest

from conjugax.behavior.quality.labels import read_labels
from conjugax.errors import ConjugaxError, ConjugaxWarning
from conjugax.io import Timeline
from tests.io.test_annotations import BOUTS, FORMS, FPS, WHOLE, boris, labels_in, painted, read, rows

pytestmark = pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")


def aggregated(bouts=BOUTS, name="m1", videos=("m1",), offset=0, subject="No focal subject"):
    """BORIS 8's export of aggregated events, of videos that last 10 s each."""
    about = {
        "Observation id": name,
        "Observation date": "2025-01-02 10:00:00.000",
        "Description": "",
        "Source": "player #1:" + ";".join(f"C:/v/{video}.mp4" for video in videos),
        "Time offset (s)": offset,
        "Coding duration": 10 * len(videos),
        "Media duration (s)": ";".join(["10.000"] * len(videos)),
        "FPS (frame/s)": ";".join(["20.000"] * len(videos)),
        "Subject": subject,
    }
    return pd.DataFrame(
        about
        | {"Behavior": label, "Behavioral category": "Not defined", "Behavior type": "STATE"}
        | {"Start (s)": a / FPS + offset, "Stop (s)": b / FPS + offset, "Duration (s)": (b - a) / FPS}
        | {"Media file name": f"C:/v/{videos[a // 200]}.mp4", "Image index start": "NA", "Comment stop": ""}
        for label, a, b in bouts
    )


def tabular(table):
    """The same observation as BORIS 8's tabular events."""
    events = [
        table.assign(**{"Behavior type": edge.upper(), "Time": table[f"{edge} (s)"]})
        for edge in ("Stop", "Start")
    ]
    times = ["Start (s)", "Stop (s)", "Duration (s)"]
    return pd.concat(events).sort_values("Time", kind="stable").drop(columns=times)


def as_csv(*tables):
    return pd.concat(tables).to_csv(index=False)


@pytest.mark.parametrize("export", [pd.DataFrame, tabular])
@pytest.mark.parametrize("offset", [0, 5, -2.5])
def test_the_time_offset_of_boris_is_taken_off(tmp_path, export, offset):
    assert read(tmp_path, as_csv(export(aggregated(offset=offset)))) == {"m1": WHOLE.tolist()}


def test_one_cell_typed_another_way_changes_nothing(tmp_path):
    events = tabular(aggregated(offset=5)).assign(Rater="Ann").reset_index(drop=True)
    events.loc[0, ["Time offset (s)", "Rater", "Observation id"]] = [np.nan, "ANN.", "M1"]
    events.loc[1, "Behavior"] = "Walk"
    assert read(tmp_path, as_csv(events)) == {"m1": WHOLE.tolist()}
    events.loc[0, "Time offset (s)"] = 4
    with pytest.raises(ConjugaxError, match="line 2 begins an observation that has several time offsets"):
        read(tmp_path, as_csv(events))


@pytest.mark.parametrize("marks", [",.", ";,"])
def test_so_is_the_one_that_boris_7_states_above_its_table(tmp_path, marks):
    late = boris([(label, a + 50, b + 50) for label, a, b in BOUTS]).replace("m1.avi", "m1")
    text = late.replace("Time,Media", "Time offset (s),2.5,,,,\nTime,Media").translate(
        str.maketrans(",.", marks)
    )
    assert read(tmp_path, text) == {"m1": WHOLE.tolist()}


def test_outside_boris_a_time_offset_is_the_end_of_a_bout(tmp_path):
    text = rows("time onset (s),time offset (s),label", lambda label, a, b: f"{a / FPS},{b / FPS},{label}")
    assert read(tmp_path, text) == {"m1": WHOLE.tolist()}


@pytest.mark.parametrize("export", [pd.DataFrame, tabular])
def test_videos_that_boris_played_in_turn_each_get_their_own_time(tmp_path, export):
    bouts = [*BOUTS[:3], ("rear", 180, 230), ("walk", 300, 390)]
    text = as_csv(export(aggregated(bouts, "day", ["am", "pm"])))
    assert ",20.000;20.000," in text
    whole = painted(bouts, 400)
    assert read(tmp_path, text, ["am", "pm"]) == {"am": whole[:200], "pm": whole[200:]}
    assert read(tmp_path, text, ["day"], 400) == {"day": whole}


def test_bouts_that_differ_in_their_modifier_may_overlap(tmp_path):
    table = aggregated([("sniff", 10, 60), ("sniff", 40, 90), ("rear", 150, 190)])
    table["Modifier #1"] = ["left", "right", ""]
    found = read(tmp_path, as_csv(tabular(table)))
    assert found == {"m1": painted([("sniff", 10, 90), ("rear", 150, 190)])}


def test_observations_of_one_video_are_its_raters(tmp_path):
    tables = [aggregated(BOUTS, "Ann"), aggregated(BOUTS[1:], "Bo"), aggregated(BOUTS[:-1], "Cy")]
    other = aggregated(BOUTS[2:], "Ann again", ["m2"])
    found = read(tmp_path, as_csv(*tables, other), ["m1", "m2"])
    assert found == {"m1": WHOLE.tolist(), "m2": painted(BOUTS[2:])}


def test_each_sheet_of_a_workbook_may_label_a_recording(tmp_path):
    with pd.ExcelWriter(tmp_path / "scores.xlsx") as book:
        pd.DataFrame({"Scored by": ["Ann", "in May"]}).to_excel(book, sheet_name="Notes", index=False)
        tabular(aggregated(offset=5)).to_excel(book, sheet_name="first", index=False)
        aggregated(BOUTS[2:])[["Start (s)", "Stop (s)", "Behavior"]].to_excel(
            book, sheet_name="m2", index=False
        )
    with pytest.warns(ConjugaxWarning, match="sheet 'Notes' is passed over"):
        found = labels_in(tmp_path / "scores.xlsx", ["m1", "m2"])
    assert found == {"m1": WHOLE.tolist(), "m2": painted(BOUTS[2:])}


def study(by_rater, name="m1DLC_net.csv"):
    """Rows of a table whose `file` is the rater's own, and not the recording's."""
    return pd.DataFrame(
        {"file": f"x_{rater}.csv", "Experimenter": rater, "from": a / FPS, "to": b / FPS}
        | {"type": label, "DLCFile": name}
        for rater, bouts in by_rater.items()
        for label, a, b in bouts
    )


def test_a_frame_has_the_label_of_most_raters_and_other_recordings_do_not_matter(tmp_path):
    ours = study(
        {
            "Ann": [("rear", 10, 50), ("walk", 100, 120), ("walk", 150, 190)],
            "Bo": [("Rear", 20, 60), ("groom", 100, 120), ("walk", 150, 190)],
            "Cy": [("rear", 30, 70)],
        }
    )
    broken = study({"Ann": [("sleep", 90, 10), ("dig", 9000, np.nan)]}, "m1_day2DLC_net.csv")
    found = read(tmp_path, as_csv(broken, ours), ["m1DLC_net", "m7DLC_net"])
    assert found == {"m1DLC_net": painted([("rear", 20, 60), (None, 100, 120), ("walk", 150, 190)])}


@pytest.mark.parametrize(
    ("header", "first", "second", "recordings"),
    [
        ("animal", "m1", "m2", ["m1_top", "m2_top"]),
        ("ID", "7", "12", ["7DLC_net", "12DLC_net"]),
        ("video", "D:\\v\\a.mp4", "D:\\v\\b.mp4", ["a", "b"]),
        ("mouse,day", "m1,1", "m1,2", ["m1_day1", "m1_day2"]),
    ],
)
def test_the_column_that_names_the_recordings_is_found(tmp_path, header, first, second, recordings):
    text = rows(
        f"{header},start,stop,label",
        lambda label, a, b: f"{second if a > 50 else first},{a / FPS},{b / FPS},{label}",
    )
    (tmp_path / "all.csv").write_text(text)
    found = labels_in(tmp_path / "all.csv", recordings)
    assert found == dict(zip(recordings, [painted(BOUTS[:2]), painted(BOUTS[2:])], strict=True))


def test_the_start_of_a_long_video_is_told_from_a_wrong_frame_rate(tmp_path):
    text = as_csv(study({"Ann": [*BOUTS, ("rear", 1501, 1533)]}))
    with pytest.warns(ConjugaxWarning, match="first 10.0 s of a longer video"):
        assert read(tmp_path, text) == {"m1": WHOLE.tolist()}
    with pytest.raises(ConjugaxError, match="Check fps"):
        read(tmp_path, text, length=760)


def bout_list(bouts):
    return rows("start (s),stop (s),label", lambda label, a, b: f"{a / FPS},{b / FPS},{label}", bouts)


def test_time_after_the_rater_stopped_is_unknown_unless_it_is_listed(tmp_path):
    bouts = [(["rear", "groom"][n % 2], 50 * n + 10, 50 * n + 30) for n in range(20)]
    with pytest.warns(ConjugaxWarning, match="scored only from 0.0 to 49.0 s"):
        assert read(tmp_path, bout_list(bouts), length=2000)["m1"] == painted(bouts, 980) + [None] * 1020
    assert read(tmp_path, bout_list([*bouts, ("Other", 980, 2000)]), length=2000)["m1"] == painted(
        bouts, 2000, "Other"
    )


def test_markers_bound_the_scored_time_and_an_unnamed_bout_is_unknown(tmp_path):
    bouts = [("Start/End", 20, 25), *BOUTS[1:4], ("na", 140, 150), ("Start/End", 170, 180)]
    expected = painted([(None, 0, 20), *BOUTS[1:4], (None, 140, 150), (None, 180, 200)])
    assert read(tmp_path, bout_list(bouts))["m1"] == expected


def test_the_pauses_between_bouts_that_fill_the_time_are_no_class(tmp_path):
    bouts = [("walk", 0, 99), ("rear", 100, 199)]
    assert read(tmp_path, bout_list(bouts))["m1"] == painted(bouts, rest=None)


def test_the_default_of_the_caltech_annotator_is_unknown_only_at_the_ends(tmp_path):
    text = FORMS["Caltech"].replace("other", "base")
    assert read(tmp_path, text)["m1"] == [*WHOLE[:190], *[None] * 10]


def test_whatever_could_be_labels_in_a_folder_is_read_or_named(tmp_path):
    (tmp_path / "m1.txt").write_text(FORMS["seconds"].replace(",", "\t"), "utf-16")
    aggregated(name="m2", videos=["m2"]).to_excel(tmp_path / "m2.xlsx", index=False)
    unread = {
        "m3.ods": "PK",
        "m4.boris": "{}",
        "m5.csv": "a,b\nsit,sit\ndig,sit\n",
        "m6.txt": "1 2 walk\n3 4 rear\n5 6 dig\n",
    }
    for name, text in {**unread, "m1.mp4": "video"}.items():
        (tmp_path / name).write_text(text)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert labels_in(tmp_path, ["m1", "m2", "m3"]) == {"m1": WHOLE.tolist(), "m2": WHOLE.tolist()}
    notes = " ".join(str(each.message) for each in caught if "passed over" in str(each.message))
    assert [name for name in [*unread, "m1.mp4"] if name in notes] == list(unread)


@pytest.mark.parametrize(
    ("name", "bouts"),
    [
        ("agg.csv", [("groom", 60, 120), ("rear", 180, 240)]),
        ("tab_offset5.csv", [("groom", 60, 120), ("rear", 180, 240)]),
        ("tab_modifiers.csv", [("sniff", 60, 180), ("rear", 210, 240)]),
        ("caltech_attack_first.txt", [("attack", 60, 120), ("mount", 180, 240)]),
    ],
)
def test_the_files_that_went_wrong(shared_data, name, bouts):
    assert labels_in(shared_data / "cases/boris" / name, length=600, fps=30) == {"m1": painted(bouts, 600)}


def test_a_public_table_of_twenty_mice_and_three_raters(shared_data):
    folder = shared_data / "pose/sturman"
    table = pd.read_csv(folder / "AllLabDataOFT_final.csv", sep=";")
    found = labels_in(folder, [path.stem for path in folder.glob("*DeepCut*")], 2000, 25)
    assert len(found) == 2
    assert set().union(*found.values()) == {"Supported", "Unsupported", "other", None}
    middles = (np.arange(2000) + 0.5) / 25
    for name, labels in found.items():
        bouts = table[(table["DLCFile"] == f"{name}.csv") & (table["type"] == "Supported")]
        votes = sum(
            (start < middles) & (middles <= stop)
            for start, stop in zip(bouts["from"], bouts["to"], strict=True)
        )
        assert np.mean((np.array(labels) == "Supported") == (votes >= 2)) > 0.995


@pytest.mark.parametrize("export", [pd.DataFrame, tabular])
@pytest.mark.parametrize(("clock", "first"), [(0.8, 0), (-0.5, 0), (0, 16)])
def test_boris_counts_from_the_start_of_the_video_whatever_the_clock(tmp_path, export, clock, first):
    """The recording's clock has an offset, or else the recording lacks the first frames of the video."""
    (tmp_path / "m1.csv").write_text(as_csv(export(aggregated())))
    found = read_labels(tmp_path, {"m1": Timeline.of(clock + np.arange(first, 200) / FPS)})
    assert np.array(found.names)[found.frames["m1"]].tolist() == WHOLE[first:].tolist()


@pytest.mark.parametrize(("unit", "seconds"), [("msec", 1e-3), ("milliseconds", 1e-3), ("minutes", 60)])
def test_a_unit_may_be_spelt_out(tmp_path, unit, seconds):
    text = rows(
        f"Start ({unit}),Stop ({unit}),label",
        lambda label, a, b: f"{a / FPS / seconds},{b / FPS / seconds},{label}",
    )
    assert read(tmp_path, text) == {"m1": WHOLE.tolist()}
    frames = pd.DataFrame({f"time_{unit}": np.arange(100) * 2 / FPS / seconds, "label": WHOLE[::2]})
    assert read(tmp_path, as_csv(frames)) == {"m1": WHOLE[::2].repeat(2).tolist()}


def test_a_workbook_gives_way_to_the_csv_file_that_was_saved_from_it(tmp_path):
    aggregated(BOUTS[:2]).to_excel(tmp_path / "m1.xlsx", index=False)
    aggregated().to_csv(tmp_path / "m1.csv", index=False)
    with pytest.warns(ConjugaxWarning, match="m1.xlsx: passed over"):
        assert labels_in(tmp_path) == {"m1": WHOLE.tolist()}


def test_times_are_negative_only_on_a_clock_that_is(tmp_path):
    text = rows("start_time,stop_time,label", lambda label, a, b: f"{a / FPS - 5},{b / FPS - 5},{label}")
    with pytest.raises(ConjugaxError, match="negative time -5 s, but the recording m1 starts at 0 s"):
        read(tmp_path, text)
    found = read_labels(tmp_path, {"m1": Timeline.of(np.arange(200) / FPS - 5)})
    assert np.array(found.names)[found.frames["m1"]].tolist() == WHOLE.tolist()
