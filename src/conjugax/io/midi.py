"""MIDI files as piano rolls on a grid of beats, and back."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from conjugax.errors import DataError, FileError
from conjugax.io.source import Source, report_notes
from conjugax.runtime.atomic import replacing
from conjugax.runtime.messages import called
from conjugax.runtime.settings import check_between, check_count

STEPS_PER_BEAT = 4
USUAL_BPM = 120.0  # of a file that sets no tempo

_LOWEST = 21
_NAMES = ("C", "C#", "D", "D#", "E", "F", "F#", "G", "G#", "A", "A#", "B")
KEYS = tuple(f"{_NAMES[pitch % 12]}{pitch // 12 - 1}" for pitch in range(_LOWEST, _LOWEST + 88))

_DRUMS = 9  # channel 10, to a musician
_SILENCERS = (120, 123)  # the controls "all sound off" and "all notes off"
_MOST_STEPS_PER_BEAT = 96
_TICKS_PER_STEP = 120
_VELOCITY = 80


def read_midi(path: str | os.PathLike[str], *, steps_per_beat: int = STEPS_PER_BEAT) -> np.ndarray:
    """Reads a MIDI file as a piano roll: (steps, 88), with 1 where a key from A0 to C8 is down and 0 elsewhere.

    Steps divide the beat, which is a quarter note, so changes of tempo move no note. Every note lasts at least a
    step. What is left out or moved is reported as a `ConjugaxWarning`. For a folder, see `read_sequences`.

    Args:
        path: A standard MIDI file, of type 0 or 1.
        steps_per_beat: The rows that a beat becomes.

    Raises:
        FileError: The file is damaged, or has no beats or no notes on the keyboard.
    """
    source = Source(Path(path))
    source.check_exists("Check the path; `read_sequences` reads folders.")
    with source.reading():
        roll, _ = read_tune(source, steps_per_beat)
    report_notes([source])
    return roll


def write_midi(
    path: str | os.PathLike[str],
    roll: ArrayLike,
    *,
    steps_per_beat: int = STEPS_PER_BEAT,
    bpm: float = USUAL_BPM,
) -> None:
    """Writes a piano roll, (steps, 88) of 0 and 1, as a MIDI file. A key that stays down is one note.

    Args:
        path: The file to write.
        roll: 1 where a key from A0 to C8 is down.
        steps_per_beat: The rows that make a beat.
        bpm: The tempo, in beats a minute.
    """
    check_grid(steps_per_beat, bpm)
    keys = np.asarray(roll)
    if keys.ndim != 2 or keys.shape[1] != len(KEYS) or not len(keys):
        raise DataError(f"A piano roll has the shape (steps, 88), not {keys.shape}.")
    if not np.isin(keys, (0, 1)).all():
        raise DataError("A piano roll holds only 0 and 1. Fill in missing cells, and draw or round the rest.")
    mido = _mido(path)
    track = mido.MidiTrack([mido.MetaMessage("set_tempo", tempo=mido.bpm2tempo(bpm))])
    changes = np.diff(keys.astype(np.int8), axis=0, prepend=0, append=0)
    now = 0
    for step, key in np.argwhere(changes).tolist():
        kind = "note_on" if changes[step, key] > 0 else "note_off"
        wait = (step - now) * _TICKS_PER_STEP
        track.append(mido.Message(kind, note=_LOWEST + key, velocity=_VELOCITY, time=wait))
        now = step
    track.append(mido.MetaMessage("end_of_track", time=(len(keys) - now) * _TICKS_PER_STEP))
    with replacing(path) as temporary:
        mido.MidiFile(type=0, ticks_per_beat=steps_per_beat * _TICKS_PER_STEP, tracks=[track]).save(temporary)


def check_grid(steps_per_beat: int, bpm: float = USUAL_BPM) -> None:
    check_count("steps_per_beat", steps_per_beat, most=_MOST_STEPS_PER_BEAT)
    check_between("bpm", bpm, 4, 10_000)  # MIDI cannot hold a slower tempo


def read_tune(source: Source, steps_per_beat: int) -> tuple[np.ndarray, float]:
    """The piano roll, and the usual tempo in beats a minute."""
    check_grid(steps_per_beat)
    file = _open(source)
    notes = [note for track in file.tracks for note in _notes(source, track)]
    if not notes:
        raise source.other_content("it has no notes on the 88 keys of a piano, drums aside. Leave it out.")
    keys, *ticks = np.array(notes).T
    exact = np.array(ticks) * steps_per_beat / file.ticks_per_beat
    starts, stops = np.floor(exact + 0.5).astype(int)
    stops = np.maximum(stops, starts + 1)
    if (np.abs(exact[0] - starts) > 0.25).any():
        source.note(
            f"moved notes that start between steps, of which a beat has {steps_per_beat}, to the nearest. "
            f"To keep them in place, raise {called('steps_per_beat')}."
        )
    end = max(sum(message.time for message in track) for track in file.tracks)
    steps = max(int(stops.max()), math.floor(end * steps_per_beat / file.ticks_per_beat + 0.5))
    source.check_size(steps * len(KEYS))
    roll = np.zeros((steps, len(KEYS)))
    for key, start, stop in zip(keys, starts, stops, strict=True):
        roll[start:stop, key] = 1
    return roll, _usual_tempo(file, max(end, 1))


def _open(source: Source) -> Any:
    with source.path.open("rb") as stream:
        if stream.read(4) != b"MThd":
            raise source.error("this is not a MIDI file. Export it as a standard MIDI file.")
    try:
        file = _mido(source.path).MidiFile(source.path)
    except EOFError as error:
        raise source.error("it is cut short, or still being written. Copy or export it again.") from error
    if file.type not in (0, 1):
        raise source.error(
            f"it is MIDI of type {file.type}, which is not one piece. Export it as type 0 or 1."
        )
    if file.ticks_per_beat <= 0:
        raise source.error("it counts time in SMPTE frames, so it has no beats. Export it in bars and beats.")
    return file


def _timed(track: Any) -> Iterator[tuple[int, Any]]:
    tick = 0
    for message in track:
        tick += message.time
        yield tick, message


def _notes(source: Source, track: Any) -> Iterator[tuple[int, int, int]]:
    """The key, the first tick and the last tick of each note."""
    struck: dict[tuple[int, int], list[int]] = defaultdict(list)

    def release(channel: int, key: int, tick: int) -> Iterator[tuple[int, int, int]]:
        # Some programs strike a key again before they release it, on the same tick.
        starts = struck[channel, key]
        ended = [start for start in starts if start < tick] or starts
        struck[channel, key] = starts[len(ended) :]
        return ((key, start, tick) for start in ended)

    tick = 0
    for tick, message in _timed(track):
        if message.type == "note_on" and message.velocity > 0:
            if message.channel == _DRUMS:
                source.note("left out the drums, on channel 10.")
            elif not 0 <= message.note - _LOWEST < len(KEYS):
                source.note("left out the notes beyond a piano's 88 keys, A0 to C8.")
            else:
                struck[message.channel, message.note - _LOWEST].append(tick)
        elif message.type in ("note_on", "note_off"):
            yield from release(message.channel, message.note - _LOWEST, tick)
        elif message.type == "control_change" and message.control in _SILENCERS:
            for key in [key for channel, key in struck if channel == message.channel]:
                yield from release(message.channel, key, tick)
    for (_, key), starts in struck.items():
        for start in starts:
            source.note("notes that are never released last until their track ends.")
            yield key, start, tick


def _usual_tempo(file: Any, end: int) -> float:
    """The tempo of the median beat, so that a closing fermata does not slow the whole."""
    changes = {0: USUAL_BPM} | {
        tick: 60e6 / message.tempo
        for track in file.tracks
        for tick, message in _timed(track)
        if message.type == "set_tempo" and message.tempo > 0
    }
    ticks, tempi = np.array(sorted(changes.items())).T
    return float(np.quantile(tempi, 0.5, weights=np.diff(ticks, append=end), method="inverted_cdf"))


def _mido(path: str | os.PathLike[str]) -> ModuleType:
    try:
        import mido
    except ImportError as error:
        raise FileError(
            f"{path}: MIDI needs an extra. Install it with: pip install 'conjugax[midi]'"
        ) from error
    return mido
