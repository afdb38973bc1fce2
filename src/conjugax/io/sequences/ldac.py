"""Sparse counts in the LDA-C format: one document a line, as `n id:count id:count ...`."""

import re
from collections.abc import Sequence

import scipy.sparse

from conjugax.io.source import Source
from conjugax.io.tables.table import match_columns
from conjugax.io.tables.text import read_text
from conjugax.runtime.settings import MAX_COLUMNS

_DOCUMENT = re.compile(r"\s*[0-9]{1,9}(\s+[0-9]{1,9}:[0-9]{1,15})*\s*")
_NUMBERED = re.compile(r"word([0-9]{1,7})")


def is_ldac(source: Source, text: str) -> bool:
    return source.path.suffix.lower() == ".ldac" or bool(
        re.match(r"(0\s+)*\d+ +\d+:\d+(\s+\d+:\d+)*\s*?\n", text)
    )


def read_ldac(
    source: Source, text: str, columns: Sequence[str] | None
) -> tuple[scipy.sparse.csr_array, tuple[str, ...]]:
    """The (documents, words) counts, and the words: those of a vocabulary file, or else word0, word1, ..."""
    words: list[int] = []
    counts: list[int] = []
    starts = [0]
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        if not _DOCUMENT.fullmatch(line):
            raise source.error(
                f"line {number} ({line[:40]!r}) is not LDA-C. Write the number of distinct words, then "
                "id:count for each, all as whole numbers that are not negative."
            )
        stated, *pairs = map(int, line.replace(":", " ").split())
        if 2 * stated != len(pairs):
            raise source.error(
                f"line {number} announces {stated} words and has {len(pairs) // 2}. Export the file again."
            )
        words += pairs[::2]
        counts += pairs[1::2]
        starts.append(len(words))

    vocabulary = _vocabulary(source)
    width = max(words, default=0) + 1
    if width > (limit := len(vocabulary) or MAX_COLUMNS):
        raise source.error(
            f"it has the word id {width - 1}, but ids must run from 0 to {limit - 1}. Renumber them."
        )
    if not vocabulary:
        # A word that this file never uses has a count of zero, so it cannot be a missing column.
        asked = [int(match[1]) + 1 for name in columns or () if (match := _NUMBERED.fullmatch(name))]
        vocabulary = tuple(f"word{word}" for word in range(max([width, *asked])))
    matrix = scipy.sparse.csr_array(
        (counts, words, starts), shape=(len(starts) - 1, len(vocabulary)), dtype=float
    )
    matrix.sum_duplicates()
    if columns is None:
        return matrix, vocabulary
    chosen = matrix[:, match_columns(source, vocabulary, columns)]
    if dropped := int(matrix.sum() - chosen.sum()):
        source.note(f"left out {dropped} occurrences of words that are not among the columns in use.")
    return chosen, tuple(columns)


def _vocabulary(source: Source) -> tuple[str, ...]:
    for suffix in (".tokens", ".vocab"):
        if (path := source.path.with_suffix(suffix)).is_file():
            return tuple(line.strip() for line in read_text(Source(path)).rstrip().split("\n"))
    return ()
