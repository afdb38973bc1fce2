"""The text files of the Caltech Behavior Annotator, as `behaviorData.m` in Piotr Dollár's toolbox writes them."""

import re

import numpy as np

from conjugax.io.labels.annotation import BACKGROUND, BoutLabels
from conjugax.io.source import Source, listing

_STREAM = re.compile(r"^(S\d+):\s+start\s+end\s+type\s*$", re.MULTILINE)
_NO_BEHAVIOUR = re.compile(r"other|base(line)?|background|none|default", re.IGNORECASE)


def is_caltech(text: str) -> bool:
    return text.lstrip().startswith("Caltech Behavior Annotator")


def read_caltech(source: Source, text: str) -> BoutLabels:
    """The first stream, whose frames count from 1 and are inclusive."""
    head, *streams = _STREAM.split(text)
    lines = streams[1].split("\n") if streams else []
    starts, stops, labels = [], [], []
    for number, line in enumerate(lines, head.count("\n") + 1):
        if bout := re.fullmatch(r"\s*(\d{1,9})\s+(\d{1,9})\s+(\S.*?)\s*", line):
            starts.append(int(bout[1]) - 1)
            stops.append(int(bout[2]))
            labels.append(bout[3])
        elif line.strip(" \t-"):
            raise source.error(f"line {number} ({line.strip()[:40]!r}) is not `start end type`. Correct it.")
    if not labels:
        raise source.error("it has no bouts under `S1: start end type`. Save it again from the annotator.")
    if len(streams) > 2:
        source.note(f"its stream {streams[0]} is scored, and not {listing(streams[2::2])}.")

    marked = np.array([BACKGROUND if _NO_BEHAVIOUR.fullmatch(label) else label for label in labels], object)
    default = _default_behaviour(head)
    if default != "other" and (unseen := [row for row in (0, -1) if labels[row] == default]):
        marked[unseen] = None
        source.note(
            f"the annotator gives {default!r} to every frame that nobody marked, so it is not scored at the "
            "start and the end of the recording."
        )
    return BoutLabels(
        source, marked, np.array(starts), "frames", np.array(stops), exact=True, exhaustive=False
    )


def _default_behaviour(head: str) -> str | None:
    """That of unmarked frames. It should come first in the configuration, but some laboratories list it last."""
    configured = re.findall(r"^\s*(\S+)", head.partition("Configuration file:")[2], re.MULTILINE)
    return next(iter([*filter(_NO_BEHAVIOUR.fullmatch, configured), *configured]), None)
