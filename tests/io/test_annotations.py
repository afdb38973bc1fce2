"""One annotation, saved in every way that people save one, must fall on the same frames."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest

from conjugax.behavior.quality.labels import read_labels
from conjugax.errors import ConjugaxError, ConjugaxWarning
from conjugax.io import Timeline

pytestmark = pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")

FPS = 20
BOUTS = [("walk", 0, 30), ("rear", 30, 47), ("groom", 60, 95), ("walk", 95, 131), ("rear", 150, 190)]
TRUTH = np.full(200, None, object)
for _label, _start, _stop in BOUTS:
    TRUTH[_start:_stop] = _label
# Bouts and marks say what did not happen too, where an empty cell says nothing.
WHOLE = np.where(pd.isna(TRUTH), "other", TRUTH)
FRAMES = pd.DataFrame({"frame": range(200), "time": np.arange(200) / FPS, "label": TRUTH})
MARKS = pd.get_dummies(FRAMES["label"])


def rows(header, row, bouts=BOUTS):
    return "\n".join([header, *(row(*bout) for bout in bouts)]) + "\n"


def painted(bouts, length=200, rest="other"):
    frames = [rest] * length
    for label, start, stop in bouts:
        frames[start:stop] = [label] * (stop - start)
    return frames


def boris(bouts=BOUTS, subject="adult"):
    return rows(
        "Observation id,one,,,,\n,,,,,\nPlayer #1,C:\\v\\m1.avi,,,,\n,,,,,\n"
        "Time,Media file path,FPS,Subject,Behavior,Status",
        lambda label, a, b: "\n".join(
            f"{time / FPS:.3f},C:\\v\\m1.avi,20.0,{subject},{label},{status}"
            for time, status in [(a, "START"), (b, "STOP")]
        ),
        bouts,
    )


def caltech():
    runs = [(label, len(list(run))) for label, run in itertools.groupby(TRUTH)]
    ends = itertools.accumulate(count for _, count in runs)
    lines = [
        f"   \t{end - n + 1}\t{end}\t{label or 'other'}" for (label, n), end in zip(runs, ends, strict=True)
    ]
    head = "Caltech Behavior Annotator - Annotation File\n\nConfiguration file:\nwalk\tw\nother\to\n\n"
    stream = "S{}:\tstart\tend\ttype\n-----\n{}\n  \n"
    return head + stream.format(1, "\n".join(lines)) + stream.format(2, "\t1\t200\tbite")


FORMS = {
    "frames and times": FRAMES.to_csv(index=False),
    "an index too": FRAMES.to_csv(na_rep="na"),
    "frames from 1": FRAMES[["frame", "label"]].assign(frame=range(1, 201)).to_csv(index=False, sep="\t"),
    "semicolons": FRAMES[["time", "label"]].to_csv(index=False, sep=";", decimal=","),
    "a series": pd.Series(TRUTH, FRAMES["time"].to_numpy()).to_csv(na_rep="na"),
    "no header": FRAMES[["frame", "label"]].to_csv(index=False, header=False),
    "one column": FRAMES[["label"]].to_csv(index=False),
    "blank lines after": "sep=,\n" + FRAMES[["label"]].to_csv(index=False) + "\n" * 5,
    "bare words": "".join(f"{label or ''}\n" for label in TRUTH),
    "labelled rows only": FRAMES.dropna().to_csv(index=False),
    "shuffled rows": FRAMES.sample(frac=1, random_state=0).to_csv(index=False),
    "twice the rate": rows("time,behaviour", lambda i: f"{i / 40},{TRUTH[i // 2] or ''}", zip(range(400))),
}
LISTS = {
    "indicators": MARKS.astype(int).to_csv(index=False),
    "true and false": MARKS.to_csv(index_label="frame"),
    "seconds": rows("start,stop,label", lambda label, a, b: f"{a / FPS},{b / FPS},{label}"),
    "milliseconds": rows("What,Start (ms),End (ms)", lambda label, a, b: f"{label},{a * 50},{b * 50}"),
    "clock times": rows("from,to,label", lambda label, a, b: f"0:{a / FPS:05.2f},0:{b / FPS:05.2f},{label}"),
    "durations": rows("onset,duration,trial_type", lambda label, a, b: f"{a / FPS},{(b - a) / FPS},{label}"),
    "touching frames": rows("start,end,behavior", lambda label, a, b: f"{a},{b},{label}"),
    "inclusive frames": rows("start_frame,end_frame,label", lambda label, a, b: f"{a},{b - 1},{label}"),
    "inclusive from 1": rows("StartFrame,EndFrame,Label", lambda label, a, b: f"{a + 1},{b},{label}"),
    "BORIS events": boris(),
    "BORIS aggregated": rows(
        "Observation id,Start time,Stop time,Behavior,Behavior type,Start (s),Stop (s),Duration (s)",
        lambda label, a, b: (
            f"x,2000-01-01T00:00:00,2000-01-01T00:00:00,{label},"
            f"{'STATE' if b > a else 'POINT'},{a / FPS},{b / FPS},{(b - a) / FPS}"
        ),
        [*BOUTS, ("squeak", 70, 70)],
    ),
    "Caltech": caltech(),
}
FORMS |= LISTS


def read(tmp_path, text, recordings=("m1",), length=200):
    (tmp_path / "m1_labels.csv").write_bytes(text.encode())
    return labels_in(tmp_path / "m1_labels.csv", recordings, length)


def labels_in(path, recordings=("m1",), length=200, fps=FPS):
    found = read_labels(path, dict.fromkeys(recordings, Timeline(length, fps)))
    return {name: np.array([*found.names, None])[frames].tolist() for name, frames in found.frames.items()}


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_frames(tmp_path, form, windows):
    text = "\ufeff" + FORMS[form].replace("\n", "\r\n") if windows else FORMS[form]
    assert read(tmp_path, text) == {"m1": (WHOLE if form in LISTS else TRUTH).tolist()}


@pytest.mark.parametrize("header", ["label\n", "0\n", ""])
def test_numbers_are_labels_unless_negative(tmp_path, header):
    codes = np.random.default_rng(0).choice([-1, 0, 2, 10], 200)
    found = read(tmp_path, header + "\n".join(map(str, codes)))["m1"]
    assert found == [str(code) if code >= 0 else None for code in codes]


@pytest.mark.parametrize(
    "text",
    [
        MARKS[["walk"]].astype(int).to_csv(index_label="frame"),
        boris([bout for bout in BOUTS if bout[0] == "walk"]),
    ],
)
def test_one_behaviour_is_scored_against_the_rest(tmp_path, text):
    assert read(tmp_path, text)["m1"] == np.where(TRUTH == "walk", "walk", "not walk").tolist()


def test_a_log_of_changes_lasts_from_row_to_row(tmp_path):
    with pytest.warns(ConjugaxWarning, match="until the next row"):
        found = read(tmp_path, "time,label\n0,walk\n1.5,rear\n2,walk\n7.5,groom\n")["m1"]
    assert found == ["walk"] * 30 + ["rear"] * 10 + ["walk"] * 110 + ["groom"] * 50


def test_whole_numbers_are_seconds_if_they_fit_and_overlaps_are_left_out(tmp_path):
    with pytest.warns(ConjugaxWarning) as notes:
        found = read(tmp_path, "start,stop,label\n0,4,Walk\n3,9,rear\n9,10,walk.\n")["m1"]
    assert found == ["Walk"] * 60 + [None] * 20 + ["rear"] * 100 + ["Walk"] * 20
    assert "read as seconds" in str(notes[0].message)
    assert "two behaviours at once" in str(notes[1].message)


def test_subjects_go_to_their_own_tracks(tmp_path):
    text = boris(BOUTS[:2], "Adult") + "\n".join(boris(BOUTS[2:], "pup").split("\n")[5:])
    found = read(tmp_path, text, ["m1_adult", "m1_pup"])
    assert found == {"m1_adult": painted(BOUTS[:2]), "m1_pup": painted(BOUTS[2:])}


def test_one_table_labels_several_recordings(tmp_path):
    text = rows(
        "recording,start,stop,label", lambda label, a, b: f"{'ab'[a > 50]},{a / FPS},{b / FPS},{label}"
    )
    found = read(tmp_path, text, ["a", "b", "c"])
    assert found == {"a": [*WHOLE[:50], *["other"] * 150], "b": painted(BOUTS[2:])}


def test_boris_is_paired_through_the_video_that_it_cites(tmp_path):
    (tmp_path / "observation.csv").write_text(boris())
    lengths = {"m1DLC_resnet50": 200, "m2DLC_resnet50": 300}
    assert list(
        read_labels(tmp_path, {name: Timeline(each, FPS) for name, each in lengths.items()}).frames
    ) == ["m1DLC_resnet50"]


def test_a_folder_may_hold_poses_groups_and_notes(tmp_path):
    (tmp_path / "m1_labels.csv").write_text(FORMS["one column"])
    (tmp_path / "m1.csv").write_text("nose_x,nose_y\n" + "1.5,2.5\n" * 200)
    (tmp_path / "groups.csv").write_text("recording,group\nm1,a\nm2,b\n")
    (tmp_path / "README.txt").write_text("Scored in May, by two people.\nAsk for the videos\nThanks\n")
    with warnings.catch_warnings(action="error"):
        assert read_labels(tmp_path, {"m1": Timeline(200, FPS)}).files == {"m1": tmp_path / "m1_labels.csv"}


@pytest.mark.parametrize(
    ("text", "length", "note"),
    [
        (FORMS["one column"], 201, "end after 200 frames, and the recording m1 after 201"),
        (FORMS["blank lines after"], 200, "205 rows for the 200 frames"),
        (FORMS["frames and times"], 900, "end after 200 frames, and the recording m1 after 900"),
        (
            FRAMES.assign(time=np.arange(200) / 30)[["time", "label"]].to_csv(index=False),
            200,
            "30 rows a second",
        ),
    ],
)
def test_small_or_explained_mismatches_get_a_note(tmp_path, text, length, note):
    with pytest.warns(ConjugaxWarning, match=note):
        assert read(tmp_path, text, length=length)["m1"] == [*TRUTH, *[None] * (length - 200)]


@pytest.mark.parametrize(
    ("text", "length", "message"),
    [
        (FORMS["one column"], 205, "200 rows of labels, but the recording m1 has 205 frames"),
        (FRAMES[["label"]].to_csv(), 205, "200 rows of labels"),
        (FORMS["frames and times"], 150, "run to frame 200"),
        (FORMS["seconds"], 100, r"run to frame 190 \(9.5 s\).*Check fps"),
        (boris().rsplit("\n", 2)[0], 200, "'rear' starts in line 14 and never stops"),
        (boris().replace("START", "STOP", 1), 200, "in line 6, 'walk' stops before it starts"),
        (caltech().replace("31\t47", "31"), 200, "line 10 .* is not `start end type`"),
        ("start,stop,label\n1.5,0.5,walk\n2,3,rear\n", 200, "line 2 ends before it starts"),
        ("start,stop,label\n1.5,,walk\n2,3,rear\n", 200, "line 2 has an empty or negative stop"),
        ("label\n", 200, "a header but no rows"),
        (boris().replace("Behavior", "Other"), 200, "lacks `Time` or `Behavior`"),
        ("start,label\n1.5,walk\n2,rear\n", 200, "no stop or duration"),
        (FRAMES.rename(columns={"label": "ann"}).assign(bob=TRUTH).to_csv(), 200, "Name one `label`"),
        (FRAMES.assign(label="walk").to_csv(), 200, r"has 1 \(walk\)"),
        (pd.concat([FRAMES, FRAMES]).to_csv(index=False), 200, "line 202 repeats an earlier frame"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_are_named(tmp_path, text, length, message):
    with pytest.raises(ConjugaxError, match=message):
        read(tmp_path, text, length=length)


def test_public_annotations_hold_what_their_authors_state(shared_data):
    def counts(folder, lengths, fps):
        found = read_labels(
            shared_data / "pose" / folder, {name: Timeline(each, fps) for name, each in lengths.items()}
        )
        return {
            name: dict(zip(found.names, np.bincount(frames[frames >= 0]).tolist(), strict=True))
            for name, frames in found.frames.items()
        }

    assert counts("freezing", {"demo1_tracking": 6000}, 50)["demo1_tracking"]["freezing"] // 60 in (22, 23)
    rats = counts("rat_pairs", {"1DLC_x_a": 14734, "1DLC_x_b": 14734, "12DLC_x_a": 12987}, 30)
    assert [sum(each.values()) for each in rats.values()] == [12000] * 3
    assert rats["1DLC_x_a"] == rats["1DLC_x_b"] != rats["12DLC_x_a"]

    events = pd.read_csv(next((shared_data / "pose/mouse_pair").glob("*reencode.csv")), skiprows=15)
    (mice,) = counts("mouse_pair", {"e3v813a-20210610T122332-122642DLC_x": 5700}, 30).values()
    assert mice["interact"] == np.diff((30 * events["Time"]).round())[::2].sum()

    table = pd.read_csv(shared_data / "pose/subtle/labels/young_7678.csv", na_values="na")
    found = counts("subtle/labels", {"young_7678": 12541, "young_8765": 11997}, 20)
    assert found == {"young_7678": table["0"].value_counts().to_dict()}
