"""Other layouts of a pose table, as sleap-io writes them, turned into one row for each animal in each frame."""

import dataclasses
import re
from pathlib import PureWindowsPath

import numpy as np
import pandas as pd

from conjugax.io.stamps import is_time_name
from conjugax.io.tables.table import FRAME, Table, fold

TRACK = r"(track|individual|identity|animal|subject)s?(_(id|name))?"
_VIDEO_NAME = r"video_(path|idx)"
_POINT_NAME = r"(node|key_?point|body_?part|joint|landmark|marker)s?(_name)?"
_POINT_FIELD = r"[xyz]|score|confidence|likelihood"
_SLOT = re.compile(r"(.+)\.track(_score)?")
_IMAGE = r"labeled-data[/\\](?P<video>.+)[/\\]img(?P<frame>\d+)\.\w+$"


def video_tables(table: Table) -> list[tuple[str, Table]]:
    """A table for each video, with its name. One that has the usual layout comes back as it is."""
    if len(table.header) > 1 and table.is_text(0) and table.cells[0].str.contains("labeled-data").any():
        return _by_image(table)
    column = table.find(_VIDEO_NAME)
    if column is None or len(table.header) > 1:
        return [("", _by_instance(table))]
    table = table.without_spacers()
    videos = table.cells[column].fillna("").astype(str)
    table = table.take(np.arange(len(videos)), _columns(table).drop(columns=table.names[column]))
    return [(PureWindowsPath(path).stem, _by_instance(part)) for path, part in table.grouped(videos).items()]


def _by_image(table: Table) -> list[tuple[str, Table]]:
    """DeepLabCut's layout for training frames, which names an image in each row. sleap-io uses it for a video."""
    images = table.cells[0].str.extract(_IMAGE)
    frames = images["frame"].astype(float)
    is_export = "likelihood" in table.header[-1] or "sleap-io" in table.header[0]
    if not is_export or not 2 * len(frames) >= (frames.groupby(images["video"]).max() + 1).sum() > 0:
        raise table.source.other_content(
            "it holds images labelled for training, not a recording. Give the result of analysing a video."
        )
    header = [["", *names[1:]] for names in table.header]
    header[-1][0] = "frame_idx"
    cells = table.cells.copy()
    cells[0] = frames
    numbered = dataclasses.replace(table, header=header, cells=cells)
    return list(numbered.grouped(images["video"].fillna("")).items())


def _by_instance(table: Table) -> Table:
    if len(table.header) != 1:
        return table
    if slots := list(dict.fromkeys(match[1] for match in map(_SLOT.fullmatch, table.names) if match)):
        return _stack_slots(table, slots)
    column = table.find(_POINT_NAME)
    if column is None or not {"x", "y"} <= set(map(fold, table.names)):
        return table
    clocks = [name for name in table.names if re.fullmatch(FRAME, fold(name)) or is_time_name(name)]
    if not clocks:
        raise table.source.error(f"its rows name points in {table.names[column]!r}. Add a `frame` column.")
    keys = clocks + [table.names[at] for at in table.find_all(TRACK)]
    if _columns(table).duplicated(keys).mean() < 0.25:  # Rows are frames, and `marker` holds events.
        return table
    return _join_points(table.without_spacers(), column, keys)


def _stack_slots(table: Table, slots: list[str]) -> Table:
    """From a row for each frame, with columns such as `inst0.nose.x`. A slot may hold any animal."""
    cells = _columns(table)
    shared = [name for name in cells if not name.startswith(tuple(f"{slot}." for slot in slots))]
    parts = []
    for slot in slots:
        own = {name: name.removeprefix(f"{slot}.") for name in cells if name.startswith(f"{slot}.")}
        part = cells[[*shared, *own]].rename(columns=own)
        parts.append(part if "track" in part else part.assign(track=slot))
    stacked = pd.concat(parts).sort_index(kind="stable")
    return table.take(stacked.index.to_numpy(), stacked)


def _join_points(table: Table, column: int, keys: list[str]) -> Table:
    """From a row for each point, which `column` names. The `keys` tell its frame and its animal."""
    cells = _columns(table)
    points = pd.Series(table.words(column)).fillna("")
    owners = [
        pd.Series(table.words(table.names.index(name))) if re.fullmatch(TRACK, fold(name)) else cells[name]
        for name in keys
    ]
    repeats = cells.groupby([*owners, points], dropna=False).cumcount()
    instances = cells.groupby([*owners, repeats], dropna=False).ngroup().to_numpy()
    _, first = np.unique(instances, return_index=True)
    joined = {name: cells[name].to_numpy()[first] for name in keys}
    fields = table.find_all(_POINT_FIELD)
    names, which = np.unique(points.to_numpy(str), return_inverse=True)
    values = np.full((len(first), len(names), len(fields)), np.nan)
    values[instances, which] = table.numbers(fields)
    for point in pd.unique(which):
        for place, field in enumerate(fields):
            joined[f"{names[point]}.{fold(table.names[field])}"] = values[:, point, place]
    return table.take(first, pd.DataFrame(joined))


def _columns(table: Table) -> pd.DataFrame:
    return table.cells.set_axis(table.names, axis=1)
