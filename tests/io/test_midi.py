import struct
import sys

import mido
import numpy as np
import pytest

import conjugax as cx
from conjugax.errors import ConjugaxWarning, DataError, FileError, ModelError

BEAT = 96
C4, E4 = 60, 64


def on(note, **rest):
    return mido.Message("note_on", note=note, **rest)


def off(note, **rest):
    return mido.Message("note_off", note=note, **rest)


def tempo(bpm):
    return mido.MetaMessage("set_tempo", tempo=round(60e6 / bpm))


def save(path, *tracks, **settings):
    """Each track lists (beat, message) in order."""
    file = mido.MidiFile(**{"type": int(len(tracks) > 1), "ticks_per_beat": BEAT} | settings)
    for events in tracks:
        waits = np.diff([round(beat * BEAT) for beat, _ in events], prepend=0).tolist()
        file.tracks.append([event.copy(time=wait) for wait, (_, event) in zip(waits, events, strict=True)])
    file.save(path)
    return path


def held(roll):
    """The steps at which each pitch sounds."""
    return {21 + key: np.flatnonzero(roll[:, key]).tolist() for key in np.flatnonzero(roll.any(0))}


PLAIN = [(0, on(C4)), (0.5, on(E4)), (1, off(C4)), (2, off(E4))]
EXPECTED = {C4: [0, 1, 2, 3], E4: [2, 3, 4, 5, 6, 7]}
SAME_TUNE = {
    "type 0": [PLAIN],
    "type 1, with a track of tempo changes": [[(0, tempo(60)), (0.75, tempo(200))], PLAIN[::2], PLAIN[1::2]],
    "velocity 0 as release": [[*PLAIN[:2], (1, on(C4, velocity=0)), (2, on(E4, velocity=0))]],
    "played by hand": [[(0.04, on(C4)), (0.46, on(E4)), (0.95, off(C4)), (2.05, off(E4))]],
    "struck again before the release": [[*PLAIN[:3], (1, on(E4)), (1, off(E4)), PLAIN[3]]],
    "struck twice and released once": [[PLAIN[0], (0.25, on(C4)), *PLAIN[1:]]],
    "doubled briefly on another track": [PLAIN, [(0.75, on(E4)), (1, off(E4))]],
    "doubled on another channel": [[*PLAIN[:3], (1, on(E4, channel=3)), (1.5, off(E4, channel=3)), PLAIN[3]]],
    "a stray release": [[(0, off(E4)), *PLAIN]],
    "all notes off": [[*PLAIN[:3], (2, mido.Message("control_change", control=123))]],
}


@pytest.mark.parametrize("form", SAME_TUNE)
def test_every_way_to_write_a_tune_gives_its_roll(form, tmp_path):
    roll = cx.io.read_midi(save(tmp_path / "tune.mid", *SAME_TUNE[form]))
    assert roll.shape == (8, 88) and held(roll) == EXPECTED


def test_bytes_written_from_the_standard_with_running_status(tmp_path):
    track = bytes([0, 0x90, 21, 64, 0, 108, 64, 0x81, 0x40, 21, 0, 0x60, 108, 0, 0x60, 0xFF, 0x2F, 0])
    header = struct.pack(">4sLhhh4sL", b"MThd", 6, 0, 1, 96, b"MTrk", len(track))
    (tmp_path / "tune.kar").write_bytes(header + track)

    (tune,) = cx.io.read_sequences(tmp_path / "tune.kar", steps_per_beat=1)

    assert held(tune.values) == {21: [0, 1], 108: [0, 1, 2]} and len(tune.values) == 4
    assert (tune.columns[0], tune.columns[C4 - 21], tune.columns[-1], tune.bpm) == ("A0", "C4", "C8", 120)


@pytest.mark.parametrize(
    ("track", "note", "added"),
    [
        ([(0, on(38, channel=9)), (1, off(38, channel=9))], "left out the drums", {}),
        ([(0, on(20)), (0, on(109)), (1, off(20)), (1, off(109))], "beyond a piano's 88 keys", {}),
        ([(1, on(70)), (1.5, tempo(120))], "never released", {70: [4, 5]}),
        ([(1 / 3, on(70)), (1 / 3, off(70))], "between steps", {70: [1]}),
    ],
)
def test_what_is_dropped_or_moved_is_said(track, note, added, tmp_path):
    with pytest.warns(ConjugaxWarning, match=f"tune.mid: .*{note}") as notes:
        roll = cx.io.read_midi(save(tmp_path / "tune.mid", PLAIN, track))
    assert held(roll) == EXPECTED | added and len(notes) == 1


def test_a_folder_gives_each_tune_its_usual_tempo_and_passes_over_drum_loops(tmp_path):
    save(tmp_path / "air.MID", [(0, tempo(80)), (1.5, tempo(20))], PLAIN)
    save(tmp_path / "reel.midi", [(0, tempo(30)), (0.25, tempo(150))], PLAIN)
    loop = save(tmp_path / "loop.mid", [(0, on(38, channel=9))])
    (tmp_path / "notes.txt").write_text("Collected in Derbyshire.")

    with pytest.warns(ConjugaxWarning, match="loop.mid: left out, as it has no notes"):
        tunes = cx.io.read_sequences(tmp_path)

    assert [(tune.name, tune.bpm) for tune in tunes] == [("air", 80), ("reel", 150)]
    with pytest.raises(FileError, match=r"loop\.mid: it has no notes"):
        cx.io.read_sequences(loop)
    with pytest.raises(FileError, match="neither it nor any other"):
        cx.io.read_sequences(tmp_path / "l*.mid")
    with pytest.warns(ConjugaxWarning, match="not among the columns"):
        (tune,) = cx.io.read_sequences(tmp_path / "air.MID", columns="e4,F#4")
    assert tune.values.sum(0).tolist() == [6, 0]


def test_a_file_cut_anywhere_is_refused(tmp_path):
    whole = save(tmp_path / "tune.mid", PLAIN[::2], PLAIN[1::2]).read_bytes()
    for length in range(len(whole)):
        (tmp_path / "cut.mid").write_bytes(whole[:length])
        with pytest.raises(FileError, match=r"cut\.mid: .*(cut short|empty|not a MIDI file)"):
            cx.io.read_sequences(tmp_path / "cut.mid")


@pytest.mark.parametrize(
    ("track", "settings", "cause"),
    [
        (PLAIN, {"type": 2}, "type 2"),
        (PLAIN, {"ticks_per_beat": -25 * 256 + 40}, "SMPTE"),
        ([(0, on(C4)), (2e6, off(C4))], {"ticks_per_beat": 1}, "the limit is"),
    ],
)
def test_a_file_that_gives_no_roll_is_refused(track, settings, cause, tmp_path):
    with pytest.raises(FileError, match=cause):
        cx.io.read_midi(save(tmp_path / "tune.mid", track, **settings))


@pytest.mark.parametrize("steps_per_beat", [1, 3, 4, 96])
def test_a_written_roll_reads_back_and_plays_for_its_time(steps_per_beat, tmp_path):
    roll = np.random.default_rng(steps_per_beat).random((40, 88)) < 0.3
    roll[:2] = roll[-3:] = False

    cx.io.write_midi(tmp_path / "new.mid", roll, steps_per_beat=steps_per_beat, bpm=75)

    np.testing.assert_array_equal(cx.io.read_midi(tmp_path / "new.mid", steps_per_beat=steps_per_beat), roll)
    played = mido.MidiFile(tmp_path / "new.mid")
    assert played.length == pytest.approx(40 / steps_per_beat * 60 / 75)
    assert sum(message.type == "note_on" for message in played) == np.sum(roll[1:] & ~roll[:-1])


@pytest.mark.parametrize(
    ("roll", "settings", "cause"),
    [
        (np.zeros((4, 87)), {}, "steps, 88"),
        (np.full((4, 88), 0.5), {}, "only 0 and 1"),
        (np.full((4, 88), np.nan), {}, "only 0 and 1"),
        (np.zeros((4, 88)), {"bpm": 0}, "bpm must be"),
        (np.zeros((4, 88)), {"steps_per_beat": 0}, "steps_per_beat must be"),
    ],
)
def test_what_is_no_roll_is_not_written(roll, settings, cause, tmp_path):
    with pytest.raises((DataError, ModelError), match=cause):
        cx.io.write_midi(tmp_path / "new.mid", roll, **settings)
    assert not list(tmp_path.iterdir())


def test_without_the_extra_the_message_names_it(tmp_path, monkeypatch):
    save(tmp_path / "tune.mid", PLAIN)
    monkeypatch.setitem(sys.modules, "mido", None)
    with pytest.raises(FileError, match=r"conjugax\[midi\]"):
        cx.io.read_midi(tmp_path / "tune.mid")


def test_a_public_jig_has_the_length_and_the_pitches_that_mido_plays(shared_data):
    path = shared_data / "formats" / "midi" / "jigs1.mid"
    played, roll = mido.MidiFile(path), cx.io.read_midi(path)

    expected, now = np.zeros_like(roll), 0
    for message in played:  # in seconds, at 120 beats a minute
        now += message.time
        if message.type in ("note_on", "note_off"):
            expected[round(8 * now) :, message.note - 21] += 1 if message.type == "note_on" else -1
    assert len(roll) == 8 * played.length
    np.testing.assert_array_equal(roll, expected > 0)
