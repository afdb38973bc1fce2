"""Which rows of a text table are its titles, its header and its data."""

import re
from collections import Counter

from conjugax.io.source import Source, listing
from conjugax.io.tables.table import MISSING, is_index_name

_NUMBER = re.compile(r"[-+−]?((\d[\d.,'\s]*|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)|true|false", re.IGNORECASE)
DECIMAL = re.compile(r"[-+−]?\d*([.,])\d+(e[-+]?\d+)?", re.IGNORECASE)


def find_header(
    source: Source, head: list[list[str]], sample: list[list[str]], spaced: list[bool]
) -> tuple[int, int]:
    """The range of header rows, empty if there are none. Titles lie above it and data below.

    Args:
        spaced: for each row of the head, whether a space follows a separator, as in a sentence.
    """
    width = Counter(map(len, sample[::-1])).most_common(1)[0][0]
    columns = list(zip(*(cells for cells in sample if len(cells) == width), strict=True))
    used = [i for i, column in enumerate(columns) if any(column)]
    numeric = [i for i in used if 0 < sum(map(is_number, columns[i])) >= sum(map(is_word, columns[i]))]

    def names_columns(cells: list[str]) -> bool:
        under = [cells[i] for i in numeric if i < len(cells)]
        return not numeric or sum(map(is_word, under)) > sum(map(is_number, under))

    def fills(cells: list[str]) -> bool:
        return cells[0] == "scorer" or all(i < len(cells) and cells[i] for i in used if i)

    titles = [not any(cells[1:]) or cells[0].startswith("# ") for cells in head]
    for i, below in enumerate(head[1:]):  # "Mouse 3, day 2" is as wide as a table of two columns.
        if numeric and spaced[i] and not spaced[i + 1] and fills(below) and names_columns(below):
            titles[i] = True
    first = next((i for i, cells in enumerate(head) if fills(cells) and not titles[i]), None)
    if first is not None and (names_columns(head[first]) or _numbers_columns(source, head[first], sample)):
        return first, _header_end(head, first)

    # The data begin at the first row that has the table's width and is not a title.
    start = next((i for i, cells in enumerate(head) if len(cells) >= width and _is_data(cells)), len(head))
    if start < len(head) - 1 and not any(head[start]) and any(map(any, head[:start])):
        start += 1  # the empty row under a title
    above = head[start - 1] if start else []
    if len(above) == width and above[0].startswith("# ") and names_columns(above):
        above[0] = above[0][2:]  # as numpy.savetxt writes a header
        return start - 1, start
    if 2 * sum(map(bool, above)) > len(used) and not any(map(is_number, above)):
        return start - 1, start  # a header that leaves some columns unnamed, as R's does
    whole = not any(DECIMAL.fullmatch(cell) for cells in sample for cell in cells)
    if whole and 2 * len(above) == width and all(above) and not above[0].startswith(("#", "sep=")):
        raise source.error(
            f"{','.join(above)[:40]!r} stands above twice as many whole numbers, so it is either a title or "
            "a header over decimal commas. Name every column, or save the file with decimal points."
        )
    return start, start


def _is_data(cells: list[str]) -> bool:
    return not cells[0].startswith("# ") and (any(map(is_number, cells)) or not any(map(is_word, cells)))


def _numbers_columns(source: Source, cells: list[str], sample: list[list[str]]) -> bool:
    """Whether the row is a header of numbers: `time,1,2,3`, or pandas' `,0,1,2` and `0,1,2`."""
    cells = cells[: filled_width(cells)]
    counting = [str(i) for i in range(len(cells))]
    if cells == ["", *counting[:-1]]:
        return all(row[0] for row in sample[1:])
    if is_index_name(cells[0]):
        return all(row[0] != cells[0] for row in sample[1:])
    fractional = any(DECIMAL.fullmatch(cell) for row in sample for cell in row)
    if cells == counting and (fractional or len(cells) >= 4):
        source.note("its first row counts 0, 1, ... and is read as a header, as pandas writes one.")
        return True
    numbers = [int(cell) for cell in cells if cell.isdecimal()]
    rising = len(numbers) >= max(2, len(cells) - 1) and numbers == sorted(set(numbers))
    if cells == counting or (rising and len(numbers) >= (3 if fractional else 8)):
        source.note(
            f"its first row ({listing(cells)}) is read as data. If it is a header, put letters in the names."
        )
    return False


def _header_end(head: list[list[str]], first: int) -> int:
    """A DeepLabCut header runs down to its row of x and y, and pandas may put the index's name below that."""
    # A pose table that was read and saved again has row numbers even beside its header.
    margin = 1 if head[first][1:2] == ["scorer"] else 0
    for row in range(first + 1, min(first + 4, len(head))):
        cells = head[row][margin:]
        if {"x", "y"} <= {cell.casefold() for cell in head[row]} and not any(map(is_number, cells)):
            below = head[row + 1] if row + 1 < len(head) else [""]
            return row + 1 + (is_word(below[0]) and not any(below[1:]))
    return first + 1


def filled_width(cells: list[str]) -> int:
    return max((i + 1 for i, cell in enumerate(cells) if cell), default=0)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_word(cell: str) -> bool:
    return cell not in MISSING and not is_number(cell)
