"""Parts of a data set: an even sample to initialise on, and the minibatches of stochastic methods."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset, Layout, Piece, padded_length

_SAMPLE_WINDOW = 256


def subsample(data: Dataset, frames: int, rng: np.random.Generator) -> Dataset:
    """About `frames` frames, in stretches spread evenly over the data."""
    if data.num_frames <= frames:
        return data
    if data.independent:
        return data.select(_rows(data, rng.choice(data.num_frames, frames, replace=False)))
    windows = _windows(data, _SAMPLE_WINDOW, 0, 0)
    count = math.ceil(len(windows) * frames / data.num_frames)
    # One from each stratum, so that no recording or period is passed over by chance.
    return data.select(
        [windows[rng.choice(stratum)] for stratum in np.array_split(range(len(windows)), count)]
    )


def minibatches(
    data: Dataset, frames: int, window: int | None, buffer: int, rng: np.random.Generator
) -> Iterator[tuple[list[Batch], float]]:
    """One epoch in random order: batches of about `frames` frames, each with the factor that scales it to all.

    Sequences longer than `window` are cut into windows, each read with `buffer` frames of context on both sides.
    """
    count = math.ceil(data.num_frames / frames)
    if data.independent:
        groups = [_rows(data, rows) for rows in np.array_split(rng.permutation(data.num_frames), count)]
    else:
        pieces = _windows(data, window or max(data.sequences.lengths), buffer, buffer)
        shuffled = np.array_split(rng.permutation(len(pieces)), min(count, len(pieces)))
        groups = [[pieces[index] for index in group] for group in shuffled]
    pieces = [piece for group in groups for piece in group]
    shape = max(map(len, groups)), padded_length(max(piece.size for piece in pieces))
    gaps, windowed = data.gaps(pieces, shape[1]), any(any(piece.margins) for piece in pieces)
    for group in groups:
        # Every piece is in one group, so scaling by their number is unbiased whatever their sizes.
        yield [data.load(Layout(group, shape, gaps, windowed))], float(len(groups))


def cut(data: Dataset, window: int, before: int, after: int) -> Dataset:
    """The data as windows with some context on each side or, if its rows are independent, as single rows."""
    return data.select(_windows(data, 1, 0, 0) if data.independent else _windows(data, window, before, after))


def _windows(data: Dataset, window: int, before: int, after: int) -> list[Piece]:
    pieces = []
    for index, length in enumerate(data.sequences.lengths):
        edges = np.linspace(0, length, math.ceil(length / window) + 1).round().astype(int).tolist()
        for start, stop in itertools.pairwise(edges):
            margins = min(before, start), min(after, length - stop)
            pieces.append(Piece(index, slice(start - margins[0], stop + margins[1]), margins))
    return pieces


def _rows(data: Dataset, chosen: np.ndarray) -> list[Piece]:
    """The pieces that hold the chosen rows, counted through all the sequences."""
    starts = np.cumsum([0, *data.sequences.lengths])
    chosen = np.sort(chosen)
    parts = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))
    return [Piece(index, rows - starts[index]) for index, rows in enumerate(parts) if len(rows)]
