"""New frames as something to hear or to watch: the MIDI and GIF outputs of `sample` and `forecast`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from conjugax.cli.models.options import MIDI_ENDINGS
from conjugax.cli.models.saved import Saved
from conjugax.cli.models.wording import blaming
from conjugax.cli.options import picture_shape
from conjugax.cli.terminal import tell
from conjugax.errors import ModelError
from conjugax.io.midi import KEYS, STEPS_PER_BEAT, check_grid, write_midi

Writer = Callable[[np.ndarray], None]

_SLOW_BPM = 60.0  # Rolls that are published as arrays have coarser steps than the reader's.


def media_writer(saved: Saved, output: Path | None, bpm: float | None, shape: str | None) -> Writer | None:
    """What writes frames to `output`, unless that takes a table. Mistakes are found here, before the work."""
    ending = "" if output is None else output.suffix.lower()
    for flag, value, endings in (("--bpm", bpm, MIDI_ENDINGS), ("--shape", shape, (".gif",))):
        if value is not None and ending not in endings:
            raise ModelError(f"{flag} is for an output that ends in {endings[0]}. Leave it out.")
    with blaming(str(saved.path)):
        if output is not None and ending in MIDI_ENDINGS:
            return _midi_writer(saved, output, bpm)
        if output is not None and ending == ".gif":
            return _gif_writer(saved, output, picture_shape(shape) or saved.picture)
    return None


def _midi_writer(saved: Saved, output: Path, bpm: float | None) -> Writer:
    fitted = saved.fitted
    layout = saved.layout
    named = set(saved.headings) <= set(KEYS)
    if fitted.model.needs.support not in ("binary", "unit") or not (
        named or len(saved.headings) == len(KEYS)
    ):
        raise ModelError(
            f"{saved.path} is not a model of piano rolls, which have 88 binary columns, so it cannot write MIDI. "
            "Write a .csv file, or fit tunes with --observations binary."
        )
    keys = list(map(KEYS.index, saved.headings if named else KEYS))
    steps_per_beat = layout.steps_per_beat or STEPS_PER_BEAT
    tempo = (layout.bpm or _SLOW_BPM) if bpm is None else bpm
    check_grid(steps_per_beat, tempo)
    if layout.steps_per_beat is None:
        tell(
            f"Note: {saved.path} does not know how long a frame is, so it lasts {60 / tempo / steps_per_beat:.3g} s. "
            "Change that with --bpm, or fit with --steps-per-beat."
        )

    def write(frames: np.ndarray) -> None:
        roll = np.zeros((len(frames), len(KEYS)))
        roll[:, keys] = frames
        with blaming(str(output)):
            write_midi(output, roll, steps_per_beat=steps_per_beat, bpm=tempo)

    return write


def _gif_writer(saved: Saved, output: Path, shape: tuple[int, ...] | None) -> Writer:
    from conjugax.report.plots.images import animate, picture_shape

    shape = picture_shape(saved.fitted.schema.features, shape)
    return lambda frames: animate(frames, output, shape=shape)
