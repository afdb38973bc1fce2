"""The table that names syllables."""

import re
from pathlib import Path

from conjugax.io.labels.grids import read_grids
from conjugax.io.source import Source, report_notes
from conjugax.io.tables.table import fold

_COLUMNS = "syllable", "name"


def read_names(path: Path) -> dict[int, str]:
    """The columns `syllable` and `name` of a text table or a workbook. A blank name is no name."""
    source = Source(path)
    if not path.is_file():
        raise source.error("there is no such file. Give a table with the columns syllable and name.")
    for grid in read_grids(source):
        rows = list(grid.items())
        for top, (_, cells) in enumerate(rows):
            if set(_COLUMNS) <= set(header := list(map(fold, cells))):
                names = _names(source, header, rows[top + 1 :])
                report_notes([source])
                return names
    raise source.error("no row has the headings syllable and name. Add them above the numbers and the names.")


def _names(source: Source, header: list[str], rows: list[tuple[str, list[str]]]) -> dict[int, str]:
    names: dict[int, str] = {}
    for place, cells in rows:
        if any(cells[len(header) :]):
            raise source.error(
                f"{place} has more cells than the header. Put quotes around a name with a separator."
            )
        number, name = (dict(zip(header, cells, strict=False)).get(column, "") for column in _COLUMNS)
        if not (number or name):
            continue
        if not (digits := re.fullmatch(r"(\d{1,9})([.,]0+)?", number)):
            raise source.error(f"{place} has {number!r} for a syllable. Give its number, as in the report.")
        if names.setdefault(int(digits[1]), name) != name:
            raise source.error(f"{place} names syllable {number} a second time. Give each syllable one row.")
    if not names:
        raise source.error("it lists no syllables. Add a row for each one that you want to name.")
    return names
